"""A guardrail's verdict is a step. A resumed run must not be turned back by a judge that has since changed its mind."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from agents import ToolInputGuardrailData

from durable import durable_step
from durable.tools import stop_on_refusal
from durable_openai_agents._conversation import active


def recorded(guardrails: Sequence[Any], stage: str) -> list[Any]:
    return [_recorded(guardrail, f"{stage} guardrail {place}") for place, guardrail in enumerate(guardrails, 1)]


def _recorded(guardrail: Any, lane: str) -> Any:
    if isinstance(guardrail.guardrail_function, _Verdict):
        return guardrail
    made = copy.copy(guardrail)
    made.name = guardrail.get_name()
    made.guardrail_function = _Verdict(made.name, lane, guardrail.guardrail_function)
    return made


class _Verdict:
    """It is known by its place alone. What it judges has been recorded, or has identified a call, before it."""

    def __init__(self, name: str, lane: str, judge: Callable[..., Any]) -> None:
        self._name = name
        self._lane = lane
        self._judge = judge

    async def __call__(self, *given: Any) -> Any:
        judge = partial(self._judge, *given)
        if (conversation := active()) is None:
            return await _ask(judge)
        lane = self._lane
        if isinstance(data := given[0], ToolInputGuardrailData):  # The class for a tool's output is a subclass.
            lane += f" {conversation.turn} {data.context.tool_call_id}"
        with stop_on_refusal(), conversation.scope(lane):
            return await _step(self._name)(judge)


@cache
def _step(name: str) -> Callable[..., Any]:
    return durable_step(name=name, ignore="judge")(_ask)


async def _ask(judge: Callable[[], Any]) -> Any:
    verdict = judge()
    return await verdict if inspect.isawaitable(verdict) else verdict
