"""Whether a replay returned what the first run did."""

from __future__ import annotations

from typing import Any

from msgspec import Raw

from durable._format import codec


def difference(first: bytes, again: bytes) -> str:
    """How two stored results differ, or nothing."""
    if _comparable(codec.stored_tree(Raw(first))) == _comparable(codec.stored_tree(Raw(again))):
        return ""
    return f"it returned {codec.plain(Raw(first))!r:.300}, and a replay returns {codec.plain(Raw(again))!r:.300}"


def _comparable(tree: Any) -> Any:
    if isinstance(tree, list):
        return [_comparable(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    tag, _, name = str(tree.get("$", "")).partition(" ")
    if tag in ("set", "frozenset"):
        return tag, sorted(repr(_comparable(item)) for item in tree["of"])
    if tag == "model" and name.startswith("langchain_core.messages"):  # LangGraph gives each a new id on every call.
        return name, _comparable({field: item for field, item in tree["of"].items() if field not in ("id", "$unset")})
    return {key: _comparable(item) for key, item in tree.items()}
