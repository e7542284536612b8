"""The chunks of a stream, stored in a size that is linear in the reply even if each repeats all the text so far.

A chunk is stored whole, or as `{"$": "edit", "of": [NUMBER, BASE, EDIT]}`: chunk NUMBER of its stream is the earlier
chunk BASE with an edit. An edit is made between stored forms, so it knows no SDK and gives back the same bytes.

    [VALUE]             this value instead
    [COUNT, TEXT]       the first COUNT characters, and then TEXT
    {PLACE: EDIT}       the same list or dict, with these items changed or added at its end
    [OUTLINE, {...}]    as above, once a list is cut to this length, or a dict is given these keys
"""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw

_OPENING = re.compile(rb'\{\s*"\$"\s*:\s*"edit"')  # An export may have been indented.
_SMALL = 256
"""Bytes. A chunk of this size is not worth an edit, nor an item of a quarter of it."""
_BASES = 16
"""How many kinds of event, choices or tool calls can grow side by side."""
_PATIENCE = 16
"""After so many chunks in a row that repeat nothing, only one in so many is compared."""

_to_json = msgspec.json.Encoder().encode
_from_json = msgspec.json.Decoder().decode
_one_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | str | int | float | bool | None).decode


class Packer:
    """Gives each chunk of one stream, in order, its stored form."""

    def __init__(self) -> None:
        self._number = self._misses = 0
        self._bases: dict[int, Raw] = {}

    def pack(self, chunk: Raw) -> Raw:
        self._number += 1
        if len(chunk) <= _SMALL:
            return chunk
        is_worth_a_look = self._misses < _PATIENCE or self._misses % _PATIENCE == 0
        stored = self._shortest(chunk) if is_worth_a_look else chunk
        self._misses = self._misses + 1 if stored is chunk else 0
        self._bases[self._number] = chunk
        if len(self._bases) > _BASES:
            del self._bases[next(iter(self._bases))]
        return stored

    def _shortest(self, chunk: Raw) -> Raw:
        best = chunk
        likeliest_first = sorted(self._bases.items(), key=lambda base: (abs(len(base[1]) - len(chunk)), -base[0]))
        for number, base in likeliest_first:
            stored = Raw(_to_json({"$": "edit", "of": [self._number, number, _edit(base, chunk)]}))
            if len(stored) > min(len(best), len(chunk) // 2):
                continue
            best = stored
            if len(stored) <= 2 * (_SMALL + max(len(chunk) - len(base), 0)):
                # It holds little more than what is new. So this chunk carries on from that one, and takes its place.
                del self._bases[number]
                break
        return best


def unpacked(chunks: Sequence[Raw | bytes]) -> Iterator[Raw]:
    """Each chunk of a stream, whole. One that cannot be restored stays an edit, which no reader takes for a value."""
    last_use = {edit[1]: number for number, chunk in enumerate(chunks, 1) if (edit := _stored_edit(chunk, number))}
    bases: dict[int, Any] = {}
    for number, chunk in enumerate(chunks, 1):
        whole = Raw(bytes(chunk))
        edit = _stored_edit(chunk, number)
        if edit and edit[1] in bases:
            base = bases.pop(edit[1]) if last_use[edit[1]] == number else bases[edit[1]]
            whole = Raw(_to_json(_edited(base, edit[2])))
        if number in last_use and not is_edit(whole):
            bases[number] = whole
        yield whole


def is_edit(chunk: Raw | bytes) -> bool:
    return bool(_OPENING.match(memoryview(chunk)))


def _stored_edit(chunk: Raw | bytes, number: int) -> list[Any] | None:
    """If a line before it was lost, its numbers no longer point at the right chunks."""
    edit = _from_json(chunk)["of"] if is_edit(chunk) else None
    return edit if edit and edit[0] == number else None


def _edit(old: Raw, new: Raw) -> object:
    """Items are compared as bytes, since `==` on values takes 1 for 1.0 and ignores the order of keys."""
    if len(new) <= _SMALL // 4:
        return [new]
    was, now = _one_level(old), _one_level(new)
    if isinstance(was, str) and isinstance(now, str):
        count = _common_start(was, now)
        return [count, now[count:]]
    if isinstance(was, list) and isinstance(now, list):
        changes = _changes(dict(enumerate(was)), dict(enumerate(now)))
        return changes if len(now) >= len(was) else [len(now), changes]
    if isinstance(was, dict) and isinstance(now, dict):
        changes = _changes(was, now)
        return changes if list(now)[: len(was)] == list(was) else [list(now), changes]
    return [new]


def _changes(was: dict[Any, Raw], now: dict[Any, Raw]) -> dict[Any, object]:
    changed = ((place, item) for place, item in now.items() if item != was.get(place))
    return {place: _edit(was[place], item) if place in was else [item] for place, item in changed}


def _common_start(was: str, now: str) -> int:
    if now.startswith(was):
        return len(was)
    return bisect(range(1, len(was)), False, key=lambda count: not now.startswith(was[:count]))


def _edited(old: Raw | None, edit: Any) -> object:
    if isinstance(edit, list) and len(edit) == 1:
        return edit[0]
    assert old is not None
    was = _one_level(old)
    outline, changes = edit if isinstance(edit, list) else (None, edit)
    if isinstance(was, str):
        return was[:outline] + changes
    if isinstance(was, list):
        items = dict(enumerate(was[:outline]))
        items |= {int(place): _edited(items.get(int(place)), change) for place, change in changes.items()}
        return [items[place] for place in range(len(items))]
    now = was if outline is None else {key: was.get(key) for key in outline}
    return now | {key: _edited(was.get(key), change) for key, change in changes.items()}
