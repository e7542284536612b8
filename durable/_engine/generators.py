"""Runs that a generator holds open across a `yield`.

A generator has no context of its own. So the run that it opens would leak to its consumer, and is lost to the generator
itself when it is resumed from another context. Only the stack tells whose code is calling, and it is looked at only
when such a run is involved.
"""

from __future__ import annotations

import inspect
import sys
from types import FrameType

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_LENDERS = ("contextlib", "_pytest", "pytest_asyncio", "anyio.pytest_plugin")
"""These drive a generator so as to lend what it has opened to other code."""
_ENTERING = ("__enter__", "__aenter__")


def holder() -> FrameType | None:
    """Called while a run is being entered: the generator whose `with` that is, if it is one."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (_is_entering(frame) or (_is_generator(frame) and _is_lender(frame.f_back))):
        frame = frame.f_back
    return frame if frame and _is_generator(frame) else None


def is_running(generator: FrameType) -> bool:
    """Whether the calling code is the generator's, or something that it called."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not generator:
        frame = frame.f_back
    return frame is not None


def _is_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _GENERATOR)


def _is_entering(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return frame.f_code.co_name in _ENTERING or module == "contextlib" or module.startswith("durable._")


def _is_lender(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_globals.get("__name__", "").startswith(_LENDERS)
