"""The tags of the file store.

A stream's tag is logged in a `.tag` file beside it. An empty marker file, in a folder for the tag's leading words,
lets `tagged` list streams without opening the others.

Some ways of copying a folder leave out empty files. So one more empty file says that the markers are complete. Without
it they are worked out from the logs.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from durable._stores import privacy
from durable._stores.file_names import entries

# An entry is written before its line and gets its + after. Without the +, it counts only if the line is there.
_ENTRY = re.compile(rb"\n(\d+) (\d+) (\d+) ([a-z0-9/]*);(\+?)")
_RECENT = 4096


class Tags(NamedTuple):
    current: str
    marked: set[str]
    """Every tag that may have a marker."""


def announce(base: str, offset: int, data: bytes, tag: str) -> None:
    _log(base, b"\n%d %d %d %s;" % (offset, len(data), crc32(data), tag.encode()))


def confirm(base: str) -> None:
    _log(base, b"+")


def tags_of(base: str) -> Tags:
    try:
        with open(f"{base}.tag", "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _RECENT, 0))
            log = file.read()
            if b"+" not in log:
                file.seek(0)
                log = file.read()
    except FileNotFoundError:
        return Tags("", set())
    current = None
    marked = set()
    for offset, size, checksum, tag, confirmed in reversed(_ENTRY.findall(log)):
        marked.add(tag.decode())
        if current is None and (confirmed or _checksum(base, int(offset), int(size)) == int(checksum)):
            current = tag.decode()
        if confirmed:
            break
    return Tags(current or "", marked - {""})


class Markers:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._complete = f"{folder}complete"

    def are_complete(self) -> bool:
        return os.path.exists(self._complete)

    def note_complete(self) -> None:
        self.add(self._complete)

    def add(self, path: str) -> bool:
        """Says whether a folder had to be made for it."""
        try:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, privacy.FILE))
        except FileNotFoundError:
            privacy.make_folders(os.path.dirname(path))
            Path(path).touch(privacy.FILE)
            return True
        return False

    def path(self, tag: str, group: str, stem: str) -> str:
        cut = tag.rfind("/") + 1
        return f"{self.folder}+{tag[:cut].replace('/', '+')}/{tag[cut:]}@{group[:-1]}@{stem}"

    def remove(self, tags: set[str], group: str, stem: str) -> None:
        for tag in tags:
            with suppress(FileNotFoundError):
                os.unlink(self.path(tag, group, stem))

    def scan(self, prefix: str) -> Iterator[tuple[str, str, str]]:
        """The tag, group and stem of each marker whose tag starts with `prefix`."""
        for folder in entries(self.folder):
            head = folder[1:].replace("+", "/")
            if not (head.startswith(prefix) or (prefix.startswith(head) and "/" not in prefix[len(head) :])):
                continue
            for marker in entries(self.folder + folder):
                if marker.count("@") == 2 and not marker.startswith("."):
                    leaf, group, stem = marker.split("@")
                    if (head + leaf).startswith(prefix):
                        yield head + leaf, group and f"{group}/", stem


def _log(base: str, data: bytes) -> None:
    with open(os.open(f"{base}.tag", os.O_WRONLY | os.O_APPEND | os.O_CREAT, privacy.FILE), "ab") as file:
        file.write(data)


def _checksum(base: str, offset: int, size: int) -> int:
    with Path(f"{base}.jsonl").open("rb") as file:
        file.seek(offset)
        return crc32(file.read(size))
