"""Whether a replay returned what the first run did."""

from __future__ import annotations

from typing import Any

from msgspec import Raw

from durable._format import codec


def difference(first: bytes, again: bytes) -> str:
    """How two stored results differ, or nothing."""
    was, now = (_comparable(codec.stored_tree(Raw(each))) for each in (first, again))
    if was == now:
        return ""
    while parts := _first_differing_parts(was, now):
        was, now = parts
    return f"where it returned {was!r:.300}, a replay returns {now!r:.300}"


def _first_differing_parts(was: Any, now: Any) -> tuple[Any, Any] | None:
    if isinstance(was, dict) and isinstance(now, dict) and was.keys() == now.keys():
        was, now = list(was.values()), [now[key] for key in was]
    if isinstance(was, list | tuple) and isinstance(now, list | tuple) and len(was) == len(now):
        return next((pair for pair in zip(was, now, strict=True) if pair[0] != pair[1]), None)
    return None


def _comparable(tree: Any) -> Any:
    if isinstance(tree, list):
        return [_comparable(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    tag, _, name = str(tree.get("$", "")).partition(" ")
    if tag in ("set", "frozenset"):
        return tag, sorted(repr(_comparable(item)) for item in tree["of"])
    if name.startswith("langchain") and "Message" in name and isinstance(tree["of"], dict):
        # LangGraph gives each message that lacks an id a new one, on every call.
        return name, _comparable({field: item for field, item in tree["of"].items() if field not in ("id", "$unset")})
    return {key: _comparable(item) for key, item in tree.items()}
