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

from durable._declare.callees import Callees, only_looks, passes_on
from durable._declare.layers import below, closure_of, holds, layers

_KEEP_POSITIONS = ("functools", "pydantic", "tenacity")
"""Packages whose wrappers pass arguments on as they came, by a route that cannot be read."""
_ANY_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_DEEPEST_HELPER = 3
_MOST_ABOVE = 100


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


def own_parameters(outermost: object, proxy: object, by_position: int) -> list[str]:
    """What the layers above `proxy`, which takes `by_position` positional arguments, may keep for themselves."""
    names: list[str] = []
    layer = outermost
    for _ in range(_MOST_ABOVE):
        if layer is proxy or layer is None:
            break
        inner = below(layer) or next((each for each in closure_of(layer).values() if holds(each, [proxy])), None)
        if wrapper := _wrapt_wrapper(layer):
            names += _popped(wrapper.__code__, wrapper.__code__.co_varnames[wrapper.__code__.co_argcount - 1])
        elif type(layer) is FunctionType:
            code = layer.__code__
            arguments = inspect.getargs(code)
            # One that is required, and is passed on in its place, is a parameter of the body under another name.
            required = code.co_argcount - len(layer.__defaults__ or ())
            renamed = min(required, by_position) if _read(layer, inner).positions is Positions.KEPT else 0
            names += [*arguments.args[renamed:], *_popped(code, arguments.varkw)]
        elif type(call := inspect.getattr_static(type(layer), "__call__", None)) is FunctionType:
            arguments = inspect.getargs(call.__code__)
            names += [*arguments.args[1:], *_popped(call.__code__, arguments.varkw)]
        layer = inner
    return names


def _popped(code: CodeType, keywords: str | None) -> list[str]:
    """The names in each `kwargs.pop("name")`."""
    definition = _definition(code)
    return [
        str(node.args[0].value)
        for node in (ast.walk(definition) if definition and keywords else ())
        if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant)
        if ast.unparse(node.func) == f"{keywords}.pop"
    ]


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
        captured = closure_of(layer)
        names = frozenset(name for name, value in captured.items() if value is inner)
        others = frozenset(name for name, value in captured.items() if value is not inner and holds(value, [inner]))
        return _Source(layer, names).reading(others)
    if wrapper := _wrapt_wrapper(layer):
        wrapped, _, args, _ = inspect.getargs(wrapper.__code__).args[: wrapper.__code__.co_argcount][-4:]
        return _Source(wrapper, frozenset([wrapped]), wrapt_args=args).reading()
    return Reading()


def _wrapt_wrapper(layer: Any) -> FunctionType | None:
    """The function whose last parameters are `wrapped, instance, args, kwargs`."""
    if not issubclass(type(layer), wrapt.FunctionWrapper | wrapt.BoundFunctionWrapper):
        return None
    wrapper = layer._self_wrapper
    function = layers(wrapper if inspect.isroutine(wrapper) else type(wrapper).__call__)
    first = next((each for each in function if type(each) is FunctionType), None)
    return first if first and first.__code__.co_argcount >= 4 else None


class _Source:
    """A function that is given the layer below, which it calls `inner`. Each use of that name must be accounted for.

    A wrapt wrapper gets all its arguments in `wrapt_args`. A helper's first `skip` parameters are not passed on.
    """

    def __init__(
        self, function: FunctionType, inner: frozenset[str], *, wrapt_args: str = "", skip: int = 0, depth: int = 0
    ) -> None:
        self._inner, self._depth = inner, depth
        definition = _definition(function.__code__)
        self._is_readable = definition is not None
        self._nodes = [node for statement in definition.body for node in ast.walk(statement)] if definition else []
        self._calls = [node for node in self._nodes if isinstance(node, ast.Call)]
        self._callees = Callees(function, self._nodes)
        arguments = inspect.getargs(function.__code__)
        self._named = [] if wrapt_args else arguments.args[skip : function.__code__.co_argcount]
        self._rest = wrapt_args or arguments.varargs

    def reading(self, other_routes: frozenset[str] = frozenset()) -> Reading:
        """`other_routes` are captured values that can call the layer below too, such as a partial of it."""
        verdicts = self._verdicts()
        if any(_is_one_of(call.func, other_routes) and call.args for call in self._calls):
            verdicts.append(Positions.UNKNOWN)
        direct = [call for call in self._calls if _is_one_of(call.func, self._inner)]
        return Reading(max(verdicts, default=Positions.UNKNOWN), _hands_back(self._nodes, direct))

    def _verdicts(self) -> list[Positions]:
        """One for each use that could lead to a call of the layer below."""
        if not self._is_readable:
            return [Positions.UNKNOWN]
        verdicts = [
            verdict
            for parent in self._nodes
            for use in ast.iter_child_nodes(parent)
            if _is_one_of(use, self._inner) and (verdict := self._verdict(use, parent)) is not None
        ]
        stored = {node.id for node in self._nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        return [*verdicts, Positions.UNKNOWN] if verdicts and self._rest in stored else verdicts

    def _verdict(self, use: ast.AST, parent: ast.AST) -> Positions | None:
        if isinstance(parent, ast.Attribute):
            is_called = any(call.func is parent and call.args for call in self._calls)
            return Positions.UNKNOWN if is_called else None
        if isinstance(parent, ast.FormattedValue | ast.Compare | ast.Subscript):
            return None
        if not isinstance(parent, ast.Call):
            return Positions.UNKNOWN
        keywords = {each.arg for each in parent.keywords}
        if use is parent.func:
            return _compare(parent.args, keywords, self._named, self._rest)
        callee = self._callees.find(parent.func)
        if only_looks(callee):
            return None
        place = next(place for place, argument in enumerate(parent.args) if argument is use)
        inside = [Positions.KEPT] if passes_on(callee) else self._inside(callee, parent, place)
        if not inside:
            return None
        if max(inside) is not Positions.KEPT:
            return Positions.UNKNOWN
        after = parent.args[place + 1 :]
        # With nothing after it, as in `partial(inner, db=db)`, the arguments come by a route that is not followed.
        return _compare(after, keywords, self._named, self._rest) if after else Positions.UNKNOWN

    def _inside(self, helper: object, call: ast.Call, place: int) -> list[Positions]:
        """What a plain function does with the layer below, which is its argument at `place`."""
        if not isinstance(call.func, ast.Name) or type(helper) is not FunctionType or self._depth >= _DEEPEST_HELPER:
            return [Positions.UNKNOWN]
        code = helper.__code__
        if place >= code.co_argcount or any(isinstance(each, ast.Starred) for each in call.args[:place]):
            return [Positions.UNKNOWN]
        return _Source(helper, frozenset([code.co_varnames[place]]), skip=place + 1, depth=self._depth + 1)._verdicts()


@lru_cache(1024)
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
