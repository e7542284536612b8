"""What a wrapper's source calls, where that can be told without running any of it.

A name alone proves nothing: `pool.submit` passes arguments on as they came, and a connection's `submit` may not.
"""

from __future__ import annotations

import ast
import asyncio
import builtins
import contextvars
import inspect
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from types import FunctionType
from typing import Any

from durable._declare.layers import closure_of, layers

_MAKES: dict[Any, type] = {
    contextvars.copy_context: contextvars.Context,
    asyncio.get_running_loop: asyncio.BaseEventLoop,
    asyncio.get_event_loop: asyncio.BaseEventLoop,
}
_PASS_ON = (
    asyncio.to_thread,
    asyncio.BaseEventLoop.run_in_executor,
    contextvars.Context.run,
    Executor.submit,
    ThreadPoolExecutor.submit,
    ProcessPoolExecutor.submit,
)
_PASS_ON_BY_NAME = ("functools.partial", "anyio.to_thread.run_sync", "starlette.concurrency.run_in_threadpool")
_ONLY_LOOK = (callable, getattr, hasattr, hash, id, isinstance, print, repr, str, type, asyncio.iscoroutinefunction)


class Callees:
    def __init__(self, function: FunctionType, nodes: list[ast.AST]) -> None:
        code = function.__code__
        self._outer = (closure_of(function), function.__globals__, vars(builtins))
        self._parameters = inspect.getargs(code).args
        self._assigned: dict[str, list[ast.expr | None]] = {}
        """What each local variable is given. `None` stands for a value that the source does not show."""
        values = {node.targets[0]: node.value for node in nodes if isinstance(node, ast.Assign)}
        values |= {
            node.optional_vars: node.context_expr
            for node in nodes
            if isinstance(node, ast.withitem) and node.optional_vars
        }
        for node in nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._assigned.setdefault(node.id, []).append(values.get(node))

    def find(self, node: ast.expr | None, seen: frozenset[str] = frozenset()) -> Any:
        """The value of an expression, or `None`. The class stands for an object that the wrapper makes."""
        if isinstance(node, ast.Attribute):
            owner = self.find(node.value, seen)
            return None if owner is None else inspect.getattr_static(owner, node.attr, None)
        if isinstance(node, ast.Call):
            maker = self.find(node.func, seen)
            return maker if issubclass(type(maker), type) else next((k for m, k in _MAKES.items() if m is maker), None)
        if not isinstance(node, ast.Name) or node.id in seen or node.id in self._parameters:
            return None
        if values := self._assigned.get(node.id):
            return self.find(values[0], seen | {node.id}) if len(values) == 1 else None
        return next((scope[node.id] for scope in self._outer if node.id in scope), None)


def passes_on(callee: object) -> bool:
    """Whether `callee(function, *args)` is known to give the function exactly those positional arguments."""
    name = _full_name(callee)
    if name in _PASS_ON_BY_NAME or name.startswith("tenacity."):
        return True
    # Tracing libraries wrap some of these, and so does the kit.
    return callee is not None and any(layers(callee)[-1] is layers(each)[-1] for each in _PASS_ON)


def only_looks(callee: object) -> bool:
    """Whether it is known never to call a function that it is given."""
    return any(callee is each for each in _ONLY_LOOK) or _full_name(callee).startswith(("inspect.", "logging."))


def _full_name(callee: Any) -> str:
    named = callee if issubclass(type(callee), FunctionType | type) else type(callee)
    return f"{named.__module__}.{named.__qualname__}"
