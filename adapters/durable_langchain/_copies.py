"""Copies of a chat model or a tool that record their calls, and are still instances of their own class."""

from __future__ import annotations

from copy import copy
from functools import lru_cache
from typing import Any, TypeVar

T = TypeVar("T")


def mixed(original: T, mixin: type, **attributes: object) -> T:
    """A copy with `mixin` in front of its class. LangChain picks behaviour by class, so a proxy would change it."""
    return recast(original, _subclass(type(original), mixin), **attributes)  # type: ignore[arg-type]


def recast(original: T, cls: type, **attributes: object) -> T:
    made = copy(original)
    object.__setattr__(made, "__class__", cls)
    vars(made).update(attributes)
    return made


@lru_cache(256)
def _subclass(cls: Any, mixin: type) -> Any:
    # It keeps the name, which traces, events and serialised models show.
    return type(cls)(cls.__name__, (mixin, cls), {"__module__": cls.__module__})
