"""Digests of arguments, and the ids of calls. Both are part of the stored format."""

from __future__ import annotations

from hashlib import sha256

from durable._format.codec import refusal
from durable._format.pieces import sorted_json
from durable._format.trees import Walk, is_bare

_SHORT = 8


def digest(value: object, what: str = "value") -> str:
    """128 bits of the SHA-256 of the value's canonical JSON."""
    if is_bare(value):
        return sha256(sorted_json(value)).hexdigest()[:32]
    hasher = sha256()
    try:
        Walk(canonical=True).hash_into(hasher, value)
    except Exception as error:
        raise refusal(what, error) from error
    return hasher.hexdigest()[:32]


def counts_as_a_default(value: object) -> bool:
    """Format 1 left out of a call's id any default that it could not digest, such as a client, and ids never change."""
    walk = Walk(canonical=True)
    walk.later_kinds = False
    try:
        walk.tree(value)
    except Exception:
        return False
    return True


def combined(digests: dict[str, str]) -> str:
    """The digest of all of a call's arguments."""
    return sha256(sorted_json(digests)).hexdigest()[:32]


def shortened(digests: dict[str, str]) -> dict[str, str]:
    short = {}
    for name, text in digests.items():
        short[name] = text[:_SHORT]
    return short


def call_id(scope: str, name: str, digests: dict[str, str]) -> str:
    """The id of the first call with this scope, name and arguments."""
    return sha256(sorted_json((scope, name, digests))).hexdigest()[:24]


def occurrence(first: str, count: int) -> str:
    return f"{first}.{count}" if count else first


def first_occurrence(call: str) -> str:
    return call.partition(".")[0]


def changed(recorded: dict[str, str], digests: dict[str, str]) -> list[str]:
    """The names of the arguments that differ from the shortened ones on record."""
    now = shortened(digests)
    return sorted(name for name in recorded.keys() | now.keys() if recorded.get(name) != now.get(name))
