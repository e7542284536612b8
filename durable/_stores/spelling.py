"""Paths that hold a leftover of the place they were copied from, such as a query, quotes or a comment.

Nearly any text is a legal file name, so such a slip would make a new, empty journal. It is refused by its cause. Only
the part of the path that does not exist yet is judged: a folder may well be called `C# (Ann's)`, and a journal that
already has an odd name holds keys.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

from durable._errors import StoreError

_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_INVISIBLE = r"\x00-\x1f\x7f\xa0\u200b\u200e\u200f\u2060\ufeff"
_LEFTOVERS = {
    r"\?": "a query (?), and this store takes no options",
    r"#": "a comment (#)",
    rf'["`]|^[{_QUOTES}]|[{_QUOTES}]$': "quotes",
    r"\$|%[A-Za-z_]{3,}%|^~|[{}<>]": "a variable or a placeholder that nothing has expanded",
    r"\\": "a backslash, where folders are parted by /",
    r"^[A-Za-z]:$": "a Windows drive",
    r"^(file|sqlite):": "a second scheme",
    r";|,$": "a separator (; or ,)",
    rf"^\s|\s$|[{_INVISIBLE}]": "a stray space or an invisible character",
}
_ESCAPE = {r"%[0-9A-Fa-f]{2}": "a percent escape, which a sqlite: URL does not decode"}
_TAIL = re.compile(rf"\s*[?#;].*|[\s,{_QUOTES}{_INVISIBLE}]+", re.DOTALL)


def require_meant(typed: str, path: str, is_journal: Callable[[str], bool], *, escaped: bool = False) -> None:
    """Refuse to make a journal by a slip, or to choose between the journals of two spellings.

    Args:
        typed: The path as the URL has it.
        path: Where that leads.
        is_journal: Whether a journal is at a path.
        escaped: Whether the URL is percent-encoded, which is then the way to ask for an odd name.
    """
    parts = [part for part in typed.split("/") if part]
    if is_journal(path):
        twin = _cleaned(typed, path)
        if _cause(parts, escaped) and twin != path and is_journal(twin):
            raise StoreError(
                f"There are journals at both {path!r} and {twin!r}, each with its own keys, and the URL could mean "
                "either. Rename the first, and put the name of the one that you mean in the URL."
            )
        return
    if cause := _cause(parts[max(len(parts) - _missing(path), 0) :], escaped):
        raise StoreError(
            f"The path in the journal's URL holds {cause}. As it stands, it names a new, empty journal. "
            "Write the plain path in the URL (--url or DURABLE_URL)."
        )
    if odd := next(filter(is_journal, _with_leftovers(path)), None):
        raise StoreError(
            f"There is no journal at {path}, but there is one at {odd!r}, whose keys a new one would lack. Stop what "
            "uses that journal and rename it, with any -wal file beside it."
        )


def _cause(parts: list[str], escaped: bool) -> str | None:
    leftovers = _LEFTOVERS if escaped else _LEFTOVERS | _ESCAPE
    return next((cause for pattern, cause in leftovers.items() if any(re.search(pattern, p) for p in parts)), None)


def _missing(path: str) -> int:
    """How many of the last parts of the path do not exist."""
    return 0 if os.path.lexists(path) else 1 + _missing(os.path.dirname(path))


def _cleaned(typed: str, path: str) -> str:
    """Where the path would lead without its leftovers."""
    base = path.removesuffix(os.path.normpath(typed))
    plain = re.sub(rf"\s*[?#;].*|[{_QUOTES}{_INVISIBLE}]|,$", "", typed, flags=re.DOTALL).strip()
    plain = os.path.expandvars(unquote(plain.removeprefix("file:")).replace("\\", "/"))
    return os.path.realpath(os.path.join(base, os.path.expanduser(plain)))


def _with_leftovers(path: str) -> list[str]:
    """The neighbours of `path` that have its name and then a leftover."""
    folder, name = os.path.split(path)
    with suppress(OSError):
        longer = (entry for entry in sorted(os.listdir(folder)) if entry.startswith(name))
        return [os.path.join(folder, entry) for entry in longer if _TAIL.fullmatch(entry, len(name))]
    return []
