"""A record as a line, and what can be recovered from lines that were cut, merged or edited."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import Annotated
from zlib import crc32

import msgspec

from durable._errors import JournalCorrupt
from durable._format import audit_records  # noqa: F401 - `kinds` finds the classes that have been defined.
from durable._format.records import Record, kinds
from durable.store import UNTERMINATED

VERSION = 2
"""The format that is written. Every earlier one is read."""
_HEAD = b'{"v":%d,' % VERSION
_HEADS = {b'{"v":%d,' % version: version for version in range(VERSION, 0, -1)}
_READABLE = tuple(_HEADS)
_SEAL = b',"crc":"%08x"}'
_SEAL_SIZE = len(_SEAL % 0)
# Only a record starts like this: the codec never writes a value whose first keys are these two.
_START = re.compile(rb'\{"v":\d{1,9},"t":"')
_END = re.compile(rb',"crc":"[0-9a-f]{8}"\}')
_VERSION = re.compile(rb'\{\s*"v"\s*:\s*(\d{1,9})\s*[,}]')
_NOTHING = b" \t\r\xef\xbb\xbf"
_encode = msgspec.json.Encoder().encode
_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(reduce(or_, kinds()))
decode = _decoder.decode
"""The record in a line that is already known to be whole."""


@dataclass(frozen=True)
class Damage:
    """Bytes in a stream that are not a record."""

    stream: str
    line: int
    """Counted from 1."""
    size: int
    """In bytes."""
    torn: bool
    """A write that was cut short and so never acknowledged. It blocks nothing."""
    fingerprint: str
    accepted: bool = False


class _Versioned(msgspec.Struct):
    v: Annotated[int, msgspec.Meta(ge=1, le=VERSION)] = VERSION


def to_line(record: Record) -> bytes:
    body = _HEAD + _encode(record)[1:-1]
    return body + _SEAL % crc32(body)


def version_of(line: bytes) -> int:
    """The format of a line that is already known to be whole."""
    return _HEADS[line[: len(_HEAD)]]


def from_export(exported: bytes | msgspec.Raw) -> bytes:
    """The line for a record of an export, in the format that it was written in, whose rules it is replayed by."""
    body = b'{"v":%d,' % msgspec.json.decode(exported, type=_Versioned).v + _encode(decode(exported))[1:-1]
    return body + _SEAL % crc32(body)


def whole(line: bytes) -> Record | None:
    """The record, if the line is exactly one that this release can read."""
    if line.startswith(_READABLE) and line.endswith(_SEAL % crc32(line[:-_SEAL_SIZE])):
        try:
            return decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
    return None


def recover(line: bytes, stream: str, position: int) -> list[tuple[Record, bytes] | Damage]:
    """The whole records in a line that is not one, with the damage around them, in order."""
    torn = line.rstrip(b"\r").endswith(UNTERMINATED)
    found: list[tuple[Record, bytes] | Damage] = []
    cuts = sorted({0, len(line), *(start.start() for start in _START.finditer(line))})
    for start, end in pairwise(cuts):
        piece = line[start:end].strip(_NOTHING)
        _refuse_newer(piece, stream)
        size = _sealed_size(piece)
        if size and (record := whole(piece[:size])):
            found.append((record, piece[:size]))
            piece = piece[size:].strip(_NOTHING)
        if piece:
            fingerprint = hashlib.sha256(b"%d %s" % (position, piece)).hexdigest()[:16]
            # A piece that reaches its seal was written whole, so it may have been acknowledged and damaged since.
            cut_short = torn and end == len(line) and not _END.fullmatch(piece[-_SEAL_SIZE:])
            found.append(Damage(stream, position + 1, len(piece), cut_short, fingerprint))
    return found


def _sealed_size(piece: bytes) -> int:
    checked = checksum = 0
    for seal in _END.finditer(piece):
        checksum = crc32(piece[checked : seal.start()], checksum)
        checked = seal.start()
        if seal.group() == _SEAL % checksum:
            return seal.end()
    return 0


def _refuse_newer(piece: bytes, stream: str) -> None:
    version = _VERSION.match(piece)
    if version and int(version[1]) > VERSION:
        raise JournalCorrupt(
            f"The stream {stream!r} has a record in format version {int(version[1])}, which is newer than this "
            f"release's version {VERSION}. Install that release; nothing was changed."
        )
