"""Names as file names that cannot escape a folder or collide on a disk that ignores case or accents."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from durable._errors import StoreError
from durable._stores.flushing import write_flushed

_LONGEST = 120  # With a tag and a group in front, it is still within a disk's 255.
_UNSAFE = re.compile(rb"[^a-z0-9_-]")
_GROUP = re.compile(r"[a-z]{1,20}/(?=.)", re.DOTALL)


def stem_of(name: str) -> str:
    """The name, percent-encoded. One that is too long is cut, and ends in `~` and a hash."""
    stem = _UNSAFE.sub(lambda byte: b"%%%02x" % byte[0][0], name.encode()).decode()
    if 0 < len(stem) <= _LONGEST:
        return stem
    return f"{stem[: _LONGEST - 41]}~{hashlib.sha256(name.encode()).hexdigest()[:40]}"


def split(stream: str) -> tuple[str, str]:
    """A first word such as `run/`, which becomes a folder, and the rest."""
    group = _GROUP.match(stream)
    return (group[0], stream[group.end() :]) if group else ("", stream)


def remember(base: str, name: str) -> None:
    """Keep beside `base` a name that was cut. It is flushed, since lines without their name could not be listed."""
    if "~" in os.path.basename(base):
        write_flushed(f"{base}.name", name.encode())


def name_of(folder: str, stem: str) -> str | None:
    """The name behind a stem, or `None` for a stray file, such as an editor's copy."""
    if not re.fullmatch(r"[a-z0-9_%-]*~[0-9a-f]{40}", stem):
        name = unquote(stem)
        return name if stem.isascii() and stem_of(name) == stem else None
    name = Path(f"{folder}{stem}.name").read_bytes().decode(errors="replace")
    if stem_of(name) != stem:
        raise StoreError(
            f"{folder}{stem}.name no longer holds the name that it was made for. Restore it from a backup."
        )
    return name


def entries(folder: str) -> Iterator[str]:
    """What a folder holds. One that has not been needed yet holds nothing."""
    try:
        found = os.scandir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return
    with found:
        yield from (entry.name for entry in found)
