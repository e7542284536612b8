"""What another library's decorator does with a call, as far as its source shows.

`functools.wraps` gives a wrapper the signature of the body, whatever the wrapper passes on, and hides that the body is
async. Both must be known before anything runs, so the wrapper is read and never tried.
"""

from __future__ import annotations

import ast
import inspect
from enum import IntEnum
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import wrapt

from durable._declare.layers import closure_of, layers

_KEEP_POSITIONS = ("functools", "pydantic")
"""Packages whose wrappers pass arguments on as they came, by a route that cannot be read."""
_ANY_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Positions(IntEnum):
    """What becomes of positional arguments on their way to the body. The worst layer decides."""

    KEPT = 0
    UNKNOWN = 1
    MOVED = 2


class Reading(NamedTuple):
    positions: Positions = Positions.UNKNOWN
    hands_back: bool = False
    """It returns what the layer below returned, so a coroutine comes out of it unstarted."""


class Nature(NamedTuple):
    """What calling a function gives."""

    is_async: bool
    streams: bool


def positions(function: object) -> Positions:
    worst = Positions.KEPT
    for layer, inner in pairwise(layers(function)):
        if getattr(layer, "__signature__", None) is not getattr(inner, "__signature__", None):
            break  # It says itself what it takes.
        worst = max(worst, _read(layer, inner).positions)
    return worst


def nature(function: object) -> Nature:
    stack = _down_to_the_body(function)
    for layer, inner in zip(stack, [*stack[1:], None], strict=True):
        found = _declared(layer)
        if any(found):
            return found
        if inner is None or not any(any(_declared(each)) for each in stack) or not _read(layer, inner).hands_back:
            break
    return Nature(is_async=False, streams=False)


def is_unstarted_body(value: object, function: object) -> bool:
    """Whether a wrapper has returned the body's own coroutine, of which no line has run."""
    if not inspect.iscoroutine(value) or inspect.getcoroutinestate(value) != inspect.CORO_CREATED:
        return False
    return any(value.cr_code is getattr(layer, "__code__", None) for layer in _down_to_the_body(function))


def _declared(layer: object) -> Nature:
    is_async = inspect.iscoroutinefunction(layer) or inspect.isasyncgenfunction(layer)
    return Nature(is_async, streams=inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer))


def _down_to_the_body(function: object) -> list[Any]:
    """A wrapper with no `functools.wraps` is known by taking any arguments and capturing one function."""
    stack = layers(function)
    while type(stack[-1]) is FunctionType and stack[-1].__code__.co_flags & _ANY_ARGUMENTS == _ANY_ARGUMENTS:
        captured = [each for each in closure_of(stack[-1]).values() if inspect.isfunction(each)]
        if len(captured) != 1 or any(captured[0] is layer for layer in stack):
            break
        stack += layers(captured[0])
    return stack


def _read(layer: Any, inner: object) -> Reading:
    kind = type(layer)
    if kind in (MethodType, classmethod, staticmethod, partial) or hasattr(kind, "_is_durable_proxy"):
        return Reading(Positions.KEPT, hands_back=True)
    home = layer.__globals__.get("__name__", "") if kind is FunctionType else kind.__module__
    if home.partition(".")[0] in _KEEP_POSITIONS:
        return Reading(Positions.KEPT)
    if kind is FunctionType:
        names = frozenset(name for name, value in closure_of(layer).items() if value is inner)
        return _read_source(layer.__code__, names, None)
    if issubclass(kind, wrapt.FunctionWrapper | wrapt.BoundFunctionWrapper):
        wrapper = layer._self_wrapper
        code = getattr(wrapper if inspect.isroutine(wrapper) else type(wrapper).__call__, "__code__", None)
        if code and code.co_argcount >= 4:
            wrapped, _, args, _ = code.co_varnames[code.co_argcount - 4 : code.co_argcount]
            return _read_source(code, frozenset([wrapped]), args)
    return Reading()


@lru_cache(1024)
def _read_source(code: CodeType, inner: frozenset[str], wrapt_args: str | None) -> Reading:
    """`inner` is what the wrapper calls the layer below. A wrapt wrapper gets all its arguments in `wrapt_args`."""
    definition = _definition(code)
    if definition is None:
        return Reading()
    signature = definition.args
    named = [] if wrapt_args else [each.arg for each in (*signature.posonlyargs, *signature.args)]
    rest = wrapt_args or (signature.vararg.arg if signature.vararg else None)
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    passed = [(arguments, call) for call in calls if (arguments := _passed_on(call, inner)) is not None]
    verdicts = [_compare(arguments, {each.arg for each in call.keywords}, named, rest) for arguments, call in passed]
    found = max(verdicts, default=Positions.UNKNOWN)
    if any(isinstance(node, ast.Name) and node.id == rest and isinstance(node.ctx, ast.Store) for node in nodes):
        found = max(found, Positions.UNKNOWN)
    return Reading(found, _hands_back(nodes, [call for call in calls if _is_one_of(call.func, inner)]))


def _definition(code: CodeType) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    try:
        source = inspect.getsource(code)
        statement = ast.parse(f"if True:\n{source}" if source[0].isspace() else source).body[0]
    except (OSError, SyntaxError, IndexError):
        return None
    statement = statement.body[0] if isinstance(statement, ast.If) else statement
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) and statement.name == code.co_name:
        return statement
    return None


def _passed_on(call: ast.Call, inner: frozenset[str]) -> list[ast.expr] | None:
    """The positional arguments for the layer below, in `inner(...)` or in the likes of `run(inner, *args)`."""
    if _is_one_of(call.func, inner):
        return call.args
    for place, argument in enumerate(call.args):
        after = call.args[place + 1 :]
        if _is_one_of(argument, inner) and any(isinstance(each, ast.Starred) for each in after):
            return after
    return None


def _compare(passed: list[ast.expr], keywords: set[str | None], named: list[str], rest: str | None) -> Positions:
    """Each argument must come from the wrapper's own parameter at that position. The rest may go by keyword."""
    for place, argument in enumerate(passed):
        if isinstance(argument, ast.Starred):
            if rest is None or not _is_one_of(argument.value, frozenset([rest])):
                return Positions.UNKNOWN
            return Positions.KEPT if place == len(named) else Positions.MOVED
        mentioned = {node.id for node in ast.walk(argument) if isinstance(node, ast.Name)}
        if rest in mentioned:
            return Positions.UNKNOWN
        if place < len(named) and named[place] not in mentioned:
            return Positions.MOVED if mentioned & set(named) or len(passed) > len(named) else Positions.UNKNOWN
    return Positions.KEPT if rest is None and keywords.issuperset(named[len(passed) :]) else Positions.UNKNOWN


def _hands_back(nodes: list[ast.AST], calls: list[ast.Call]) -> bool:
    if any(isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) for node in nodes):
        return False  # A `return` may be that of the nested function.
    assigned = [node.targets[0] for node in nodes if isinstance(node, ast.Assign) and node.value in calls]
    results = frozenset(target.id for target in assigned if isinstance(target, ast.Name))
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    return bool(returned) and all(value in calls or _is_one_of(value, results) for value in returned)


def _is_one_of(node: ast.AST | None, names: frozenset[str]) -> bool:
    return isinstance(node, ast.Name) and node.id in names
