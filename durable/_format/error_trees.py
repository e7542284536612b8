"""An exception as a tree, and back. It must reach its `except` on replay, so no part of it is ever refused."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property
from typing import Any, Protocol

from durable._format import error_parts, exceptions, stand_ins
from durable._format.classes import Refused, reference
from durable._format.credentials import MASK, masked
from durable._format.stand_ins import LeftOut

LEFT_OUT = "leftout"
_SAME = "same"
_READ_OF_MESSAGE = 20_000  # More than is shown, so that the cut leaves no credential too short to recognise.
_LONGEST_CONTEXT = 8
_NUMBERS = ("errno", "code", "status", "status_code", "returncode")


class Enclosing:
    """An error that a walk is inside."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    @cached_property
    def shown(self) -> str:
        return _text(str, self.error) + _text(repr, self.error)

    def may_show(self, item: object) -> bool:
        """Printing an object can run a query, so an attribute is printed only if the error may do that too."""
        is_attribute = any(item is each for each in vars(self.error).values())
        return not is_attribute or _has_own_text(self.error) or any(item is each for each in self.error.args)


class Walk(Protocol):
    canonical: bool
    errors: list[Enclosing]
    """The outermost first."""

    def tree(self, value: Any, depth: int = 0) -> Any: ...


def tree_of(error: BaseException, walk: Walk, depth: int) -> dict[str, Any]:
    if any(error is outer.error for outer in walk.errors):
        raise Refused("contains itself")
    walk.errors.append(Enclosing(error))
    try:
        return _for_digest(error, walk, depth) if walk.canonical else _for_record(error, walk, depth)
    finally:
        walk.errors.pop()


def _for_digest(error: BaseException, walk: Walk, depth: int) -> dict[str, Any]:
    args, attributes = exceptions.take_apart(error)
    tree: dict[str, Any] = {"args": [], "attributes": {}}
    for item in args:
        try:
            tree["args"].append(walk.tree(item, depth))
        except Refused:
            tree["args"].append(f"<{stand_ins.kind_name(item)}>")
    for name, item in attributes.items():
        with suppress(Refused):
            tree["attributes"][name] = walk.tree(item, depth)
    return tree


def _for_record(error: BaseException, walk: Walk, depth: int) -> dict[str, Any]:
    # A wrapper often holds its inner error in two or three places. Storing each would double the size at every level.
    places: dict[int, int | str] = {}

    def part(item: object, place: int | str) -> Any:
        if isinstance(item, BaseException) and places.setdefault(id(item), place) != place:
            return {"$": _SAME, "of": places[id(item)]}
        if isinstance(item, str) and isinstance(place, int) and not isinstance(item, Enum):
            item = masked(str.__str__(item))  # A message may be of a subclass, which the masks pass over.
        try:
            return walk.tree(item, depth)
        except Refused:
            return left_out(item, walk)

    args, attributes = exceptions.take_apart_masked(error)
    is_inner = len(walk.errors) > 1
    tree: dict[str, Any] = {
        "args": [part(item, place) for place, item in enumerate(args)],
        "attributes": {name: part(item, name) for name, item in attributes.items()},
        **stand_ins.lineage(type(error), is_inner=is_inner),
    }
    if "bases" in tree and _has_own_text(error):
        tree["says"] = _storable(masked(_text(str, error)))
    if error.__cause__ is not None:
        tree["cause"] = part(error.__cause__, "__cause__")
    elif (context := error.__context__) is not None and not error.__suppress_context__:
        if id(context) in places:
            tree["context"] = part(context, "__context__")
        elif exceptions.is_plain(type(context)):
            tree["context"] = _outline(context, _LONGEST_CONTEXT)
    if not is_inner:
        tree["text"] = describe(error)
    return tree


def _outline(error: BaseException, links: int) -> dict[str, Any]:
    """Its class and its numbers, and no text: an error is often raised to replace one that says too much."""
    _, attributes = exceptions.take_apart(error)
    kept: dict[str, object] = {name: {"$": LEFT_OUT, "of": [type(item).__name__]} for name, item in vars(error).items()}
    kept |= {name: item for name, item in attributes.items() if item is None or (name in _NUMBERS and _is_code(item))}
    cls: type = type(error)
    tree = {"args": [MASK], "attributes": kept, **stand_ins.lineage(cls, is_inner=True)}
    before = error.__cause__ if error.__suppress_context__ else error.__context__
    if before is not None and links > 1 and exceptions.is_plain(type(before)):
        tree["cause" if error.__suppress_context__ else "context"] = _outline(before, links - 1)
    return {"$": f"exception {reference(cls)}", "of": tree}


def _is_code(item: object) -> bool:
    return type(item) is int and abs(item) < 2**31


def left_out(item: object, walk: Walk) -> dict[str, Any]:
    """Its own text is kept only if the error shows it, since nothing says what else an unknown object prints."""
    outer = walk.errors[-1]
    texts = [_text(show, item) for show in (repr, str)] if outer.may_show(item) else []
    kept = [_storable(masked(text)) if text and text in outer.shown else None for text in texts]
    return {"$": LEFT_OUT, "of": item.stored if isinstance(item, LeftOut) else [type(item).__name__, *kept]}


def error_of(name: str, tree: dict[str, Any], value_of: Callable[[Any], Any]) -> BaseException:
    cls = stand_ins.error_class(name, tree, is_inner="text" not in tree)
    built: dict[int | str, Any] = {}

    def part(item: Any, place: int | str) -> Any:
        try:
            is_same = type(item) is dict and item.get("$") == _SAME
            built[place] = built[item["of"]] if is_same else value_of(item)
        except (Refused, TypeError):  # It may come from a module that only a live request loads.
            if isinstance(place, int):
                raise  # An error's text is made of its arguments, so the run waits for the import.
            built[place] = LeftOut(item["$"].rpartition(":")[2] if "$" in item else type(item).__name__)
        return built[place]

    args = [part(item, place) for place, item in enumerate(tree["args"])]
    attributes = {name: part(item, name) for name, item in tree["attributes"].items()}
    error: BaseException = exceptions.build(cls, args, attributes)
    error_parts.reopen(error)
    for link in ("cause", "context"):
        if link in tree and isinstance(before := part(tree[link], f"__{link}__"), BaseException):
            object.__setattr__(error, f"__{link}__", before)
    return error


def describe(error: BaseException) -> str:
    """One line for an operator, with no credential."""
    return _storable(f"{type(error).__name__}: {masked(_text(str, error)):.2000}".removesuffix(": "))


def _has_own_text(error: BaseException) -> bool:
    return hasattr(type(error).__str__, "__code__")


def _text(show: Callable[[Any], str], item: object) -> str:
    try:
        return show(item)[:_READ_OF_MESSAGE]
    except Exception:
        return ""


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
