"""The state of one run of a graph: what an update may refer to, and which changes in place a replay repeats."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from langchain_core.messages import BaseMessage
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.pregel import Pregel

from durable.tools import StateWatch
from durable_langchain._private import READ, ensure_message_ids, is_add_messages
from durable_langchain._updates import Sources, Writes

_on_record: WeakValueDictionary[int, BaseMessage] = WeakValueDictionary()
"""The messages that have been in a recorded update, whose ids are therefore the same on every replay."""


class State:
    def __init__(self, graph: Pregel[Any, Any, Any, Any]) -> None:
        self._channels = graph.channels
        self.names = [name for name in graph.stream_channels_list if name in graph.channels]
        self._lock = threading.Lock()
        self._watch = StateWatch()
        self._step: int | None = None
        self._fields: dict[str, Any] = {}
        self._sources = Sources({})

    def before(self, config: Any) -> Sources:
        """The state that the nodes of this step start from. The first of them reads it, before any has run."""
        with self._lock:
            if self._step != config["metadata"]["langgraph_step"]:
                self._step = config["metadata"]["langgraph_step"]
                self._fields = config["configurable"][READ](self.names, False)
                self._watch.start(self._fields)
                shared = {name: value for name, value in self._fields.items() if self._is_repeatable(name, value)}
                self._sources = Sources(_copies(shared), self._watch.changed)
            return self._sources

    def changed(self) -> list[str]:
        return self._watch.changed()

    def carries_change(self, name: str, writes: Writes) -> bool:
        """Whether these writes alone give the field the value that they give it after its change in place."""
        channel, written = self._channels[name], [value for each, value in writes if each == name]
        if isinstance(channel, LastValue):
            return bool(written)
        if not is_add_messages(getattr(channel, "operator", None)):
            return False
        was, now = self._sources.fields.get(name, []), self._fields[name]
        has_only_grown = len(now) >= len(was) and all(map(operator.is_, was, now))
        return has_only_grown and self._watch.is_changed_only_in(name, written)

    def give_ids(self, writes: Writes) -> None:
        """Later updates name a message by its id. One that a reducer gave it would be new on each replay."""
        ensure_message_ids(self._channels, writes)
        for name, value in writes:
            for message in _messages(value):
                if message.id is None and self._has_own_reducer(name):
                    message.id = str(uuid4())
                _on_record[id(message)] = message

    def _has_own_reducer(self, name: str) -> bool:
        channel = self._channels.get(name)
        return isinstance(channel, BinaryOperatorAggregate) and channel.operator is not operator.add

    def _is_repeatable(self, name: str, value: object) -> bool:
        """A reducer such as `list(set(a + b))` gives another order in another process."""
        if isinstance(self._channels[name], LastValue) or type(value) is dict:
            return True
        is_history = type(value) is list and bool(value) and isinstance(value[0], BaseMessage)
        return is_history or getattr(self._channels[name], "operator", None) is operator.add


def sources_in(given: object) -> Sources:
    """Those of a graph's own input. A chat that calls the graph for each turn passes it the turns before."""
    fields = given if isinstance(given, dict) else {"": given}
    lists = {name: value for name, value in fields.items() if type(value) is list}
    known = {id(item) for items in lists.values() for item in items if id(item) in _on_record}
    return Sources(_copies(lists), may_share=lambda item: id(item) in known)


def _copies(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.copy() if type(value) in (list, dict) else value for name, value in fields.items()}


def _messages(value: object) -> Iterator[BaseMessage]:
    return (item for item in (value if type(value) is list else [value]) if isinstance(item, BaseMessage))
