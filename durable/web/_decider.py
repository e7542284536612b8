"""The person behind a request."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, init=False)
class Decider:
    """What `decider` returns for a person who holds roles. Your login vouches for both the name and the roles."""

    name: str
    roles: tuple[str, ...]

    def __init__(self, name: str, roles: str | Iterable[str] = ()) -> None:
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "roles", (roles,) if isinstance(roles, str) else tuple(roles))
