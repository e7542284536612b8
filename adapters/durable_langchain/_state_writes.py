"""What a tool does to a graph's state: by the `Command` that it returns, or directly, as deepagents' file tools do.

A replayed tool does not run, so its record must hold both.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from langgraph.types import Command

import durable
from durable.tools import recording_as
from durable_langchain._context import enclosing_node
from durable_langchain._private import SEND
from durable_langchain._updates import Sources, Writes


@dataclass
class _WithWrites:
    packed: list[list[Any]]
    """The direct writes, and last the tool's result."""


class StateWrites:
    """Those of one call. The tool must be given `config`."""

    def __init__(self, config: Any) -> None:
        configurable = (config or {}).get("configurable", {})
        self._send = configurable.get(SEND)
        self.config = config | {"configurable": configurable | {SEND: self._write}} if self._send else config
        self._writes: Writes = []
        self._result: list[Any] = []
        """It holds the tool's result once the state has been given the tool's writes."""

    def kept_with(self, result: Any, *, may_refer: bool) -> Any:
        """What to record for a tool that has run. With `may_refer` it leaves out what the node's state holds."""
        self._result = [result]
        node = enclosing_node() if may_refer else None
        if not (self._writes or (node and isinstance(result, Command))):
            return result
        return _WithWrites((node.sources if node else Sources({})).pack([*self._writes, ("", result)]))

    def kept_by(self, function: object) -> AbstractContextManager[None]:
        """Around a tool that may carry the kit's decorators. Its own record is then the one that a replay meets."""
        return recording_as(function, partial(self.kept_with, may_refer=False))

    def restored(self, recorded: Any) -> Any:
        """The tool's result. If the tool has not run, its writes are made again."""
        if not isinstance(recorded, _WithWrites):
            return recorded
        if self._result:
            return self._result[0]
        node = enclosing_node()
        *writes, (_, result) = (node.sources if node else Sources({})).unpack(recorded.packed)
        if self._send:
            self._write(writes)
        self._result = [result]
        return result

    def _write(self, writes: Writes) -> None:
        writes = list(writes)
        self._writes += writes
        self._send(writes)


def result_in(recorded: object) -> object:
    """The tool's own result, less whatever part of it refers to the state."""
    return recorded.packed[-1][1] if isinstance(recorded, _WithWrites) else recorded


durable.register(_WithWrites, encode=lambda kept: kept.packed, decode=_WithWrites, name="langgraph.WithWrites")
