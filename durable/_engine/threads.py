"""Threads and pool jobs that a run starts carry the run, as its tasks do.

Python gives a new thread an empty context, so a step in it would be a plain call, and would run again on every resume.
`Thread.start` and the standard pools are therefore wrapped, once, when the first run begins. Outside a run the wrappers
do nothing. Only the kit's own context variables are carried, so no other library sees a difference.

A pool's job carries the run that submitted it, and a callback the run that added it. The pool's own threads carry none,
so a pool that outlives a run keeps none of it.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

import wrapt

from durable._engine import context
from durable._errors import NoActiveRun, RunBusy
from durable._scheduler.stops import Stop

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
_OURS = "durable_"
_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_METHODS_WITH_CALLBACKS = ("apply_async", "map_async", "starmap_async")
_CALLBACK_POSITIONS = {"callback": 3, "error_callback": 4}


@cache
def install() -> None:
    wrapt.wrap_function_wrapper(threading.Thread, "start", _start)
    wrapt.wrap_function_wrapper(ThreadPoolExecutor, "submit", _submit)
    wrapt.wrap_function_wrapper(Future, "add_done_callback", _add_done_callback)
    wrapt.register_post_import_hook(_wrap_process_executor, "concurrent.futures.process")
    wrapt.register_post_import_hook(_wrap_thread_pool, "multiprocessing.pool")


def _wrap_process_executor(module: ModuleType) -> None:
    wrapt.wrap_function_wrapper(module.ProcessPoolExecutor, "submit", _start_workers)


def _wrap_thread_pool(module: ModuleType) -> None:
    wrapt.wrap_function_wrapper(module.Pool, "__init__", _start_workers)
    for method in _POOL_METHODS:
        wrapt.wrap_function_wrapper(module.ThreadPool, method, _submit)
    for method in _METHODS_WITH_CALLBACKS:  # These go on the outside, since `_submit` leaves the run.
        wrapt.wrap_function_wrapper(module.ThreadPool, method, _submit_with_callbacks)
        wrapt.wrap_function_wrapper(module.Pool, method, _submit_with_callbacks)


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


def _add_done_callback(add: Callable[..., None], future: object, args: Arguments, kwargs: Keywords) -> None:
    callback = args[0] if args else kwargs.get("fn")
    # That of asyncio only wakes the loop, and would count as a branch of the run.
    if context.FRAME.get() and getattr(callback, "__module__", "") != "asyncio.futures" and context.running():
        return add(partial(_Callbacks().call, callback))
    return add(*args, **kwargs)


def _submit_with_callbacks(submit: Callable[..., Any], pool: object, args: Arguments, kwargs: Keywords) -> Any:
    if not (context.FRAME.get() and context.running()):
        return submit(*args, **kwargs)
    callbacks, by_position = _Callbacks(), list(args)
    for name, position in _CALLBACK_POSITIONS.items():
        if position < len(args) and args[position]:
            by_position[position] = partial(callbacks.call, args[position])
        elif kwargs.get(name):
            kwargs = kwargs | {name: partial(callbacks.call, kwargs[name])}
    return submit(*by_position, **kwargs)


class _Callbacks:
    """Carries the run to whichever of a job's callbacks is called. It then lets go, as the result may be kept."""

    def __init__(self) -> None:
        self._values = _our_variables()

    def call(self, callback: Any, outcome: object) -> None:
        values, self._values = self._values, {}
        # The run knows that it has stopped or ended. Raising that here would only kill a thread of the pool.
        with suppress(Stop):
            try:
                _call_with(values, callback, outcome)
            except (NoActiveRun, RunBusy):
                frame = values.get(context.FRAME)
                if not (frame and frame.attempt.closed):
                    raise


def _start_workers(start: Callable[..., Any], pool: object, args: Arguments, kwargs: Keywords) -> Any:
    if context.FRAME.get() is None:
        return start(*args, **kwargs)
    with context.outside_the_run(None):
        return start(*args, **kwargs)


def _carrying(function: Callable[..., Any]) -> Callable[..., Any]:
    return partial(_call_with, _our_variables(), function)


def _our_variables() -> dict[contextvars.ContextVar[Any], Any]:
    return {
        variable: value for variable, value in contextvars.copy_context().items() if variable.name.startswith(_OURS)
    }


def _call_with(
    values: dict[contextvars.ContextVar[Any], Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    tokens = [variable.set(value) for variable, value in values.items()]
    try:
        return function(*args, **kwargs)
    finally:
        for token in tokens:
            token.var.reset(token)
