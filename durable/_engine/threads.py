"""Threads and pool jobs that a run starts carry the run, as its tasks do.

Python gives a new thread an empty context, so a step in it would be a plain call, and would run again on every resume.
`Thread.start` and the standard pools are therefore wrapped, once, when the first run begins. Outside a run the wrappers
do nothing. Only the kit's own context variables are carried, so no other library sees a difference.

A pool's job carries the run that submitted it. Its worker carries none, so a pool that outlives a run keeps none of it.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from types import ModuleType
from typing import Any

import wrapt

from durable._engine import context

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
_OURS = "durable_"
_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


@cache
def install() -> None:
    wrapt.wrap_function_wrapper(threading.Thread, "start", _start)
    wrapt.wrap_function_wrapper(ThreadPoolExecutor, "submit", _submit)
    wrapt.register_post_import_hook(_wrap_thread_pool, "multiprocessing.pool")


def _wrap_thread_pool(module: ModuleType) -> None:
    wrapt.wrap_function_wrapper(module.Pool, "__init__", _start_workers)
    for method in _POOL_METHODS:
        wrapt.wrap_function_wrapper(module.ThreadPool, method, _submit)


def _start(start: Callable[..., None], thread: threading.Thread, args: Arguments, kwargs: Keywords) -> None:
    if context.FRAME.get() and context.running():
        run = _carrying(thread.run)

        def run_once() -> None:
            vars(thread).pop("run", None)  # Or the finished thread would hold on to the run.
            run()

        thread.run = run_once  # type: ignore[method-assign]
    start(*args, **kwargs)


def _submit(submit: Callable[..., Any], pool: object, args: Arguments, kwargs: Keywords) -> Any:
    if context.FRAME.get() and context.running():
        if args:
            args = (_carrying(args[0]), *args[1:])
        elif "func" in kwargs:
            kwargs = kwargs | {"func": _carrying(kwargs["func"])}
    return _start_workers(submit, pool, args, kwargs)


def _start_workers(start: Callable[..., Any], pool: object, args: Arguments, kwargs: Keywords) -> Any:
    if context.FRAME.get() is None:
        return start(*args, **kwargs)
    with context.outside_the_run(None):
        return start(*args, **kwargs)


def _carrying(function: Callable[..., Any]) -> Callable[..., Any]:
    ours = {
        variable: value for variable, value in contextvars.copy_context().items() if variable.name.startswith(_OURS)
    }
    return partial(_call_with, ours, function)


def _call_with(
    values: dict[contextvars.ContextVar[Any], Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    tokens = [variable.set(value) for variable, value in values.items()]
    try:
        return function(*args, **kwargs)
    finally:
        for token in tokens:
            token.var.reset(token)
