"""Finding the tools of a graph before it runs, so that a rule under a misspelt name can be refused."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel


def tools_in(graph: Pregel[Any, Any, Any, Any]) -> list[BaseTool]:
    """Those that its nodes hold or name, as far down as the sub-agents in a tool's closure."""
    pending: list[object] = [graph]
    seen: dict[int, object] = {}
    while pending:
        if id(each := pending.pop()) not in seen:
            seen[id(each)] = each
            pending += _parts(each)
    return [each for each in seen.values() if isinstance(each, BaseTool)]


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, Pregel):
        return [node.bound for node in value.nodes.values()]
    if isinstance(value, Runnable):
        return [*vars(value).values()]
    if isinstance(value, dict | list | tuple):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, getattr(value.__self__, "__dict__", None)]
    return _used_by(value) if type(value) is FunctionType else ()


def _used_by(function: FunctionType) -> list[object]:
    used: list[object] = [function.__defaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            used.append(cell.cell_contents)
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, type(code))]
        used += [function.__globals__.get(name) for name in code.co_names]
    return used
