"""What a tool adds to its agent's run through `ctx`, beside its result. A replay skips the tool, and adds the same.

That is the usage of an agent that it runs with `usage=ctx.usage`, and the messages that it enqueues.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.usage import RunUsage

from durable import bind
from durable.tools import first_value


class Additions:
    def __init__(self, name: str, lane: str, ctx: RunContext[Any]) -> None:
        self._agents = ctx
        self._before = copy(ctx.usage)
        self._enqueued: list[tuple[tuple[Any, ...], dict[str, Any]]] = []
        self._first_value = bind(partial(first_value, f"additions of {name}", lane))
        self._recorded: dict[str, Any] | None = None
        self.ctx = replace(ctx, usage=copy(ctx.usage))
        """For the tool. Its usage is a copy, so that what it adds can be told from what the tools beside it add."""
        vars(self.ctx)["enqueue"] = self._enqueue

    def _enqueue(self, *content: Any, **options: Any) -> str | None:
        enqueue_id = self._agents.enqueue(*content, **options)
        self._enqueued.append((content, options))
        return enqueue_id

    def record(self, result: Any = None) -> Any:
        """Call this before the tool's own outcome is recorded, so that no kill can leave that without these."""
        if self._recorded is None:
            usage = {field: count for field, count in vars(self.ctx.usage - self._before).items() if count}
            self._recorded = self._first_value({"usage": usage, "enqueued": self._enqueued})
        return result

    def apply(self) -> None:
        self.record()
        assert self._recorded
        self._agents.usage.incr(RunUsage(**self._recorded["usage"]))
        for content, options in self._recorded["enqueued"][len(self._enqueued) :]:
            self._agents.enqueue(*content, **options)
