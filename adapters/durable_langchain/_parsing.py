"""Structured output, which LangChain parses from a reply after the reply has been recorded."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, get_args

from langchain_core.messages import BaseMessage

from durable.tools import Reply, first_value
from durable_langchain._context import own_node
from durable_langchain._values import allow_schema

_CONSTANT = (None, dataclasses.MISSING, list, dict, set, tuple, str)
_replies: dict[int, Reply] = {}
"""By the identity of each message that a recorded call gave."""


def note_reply(step_id: str, messages: Iterable[BaseMessage]) -> None:
    reply = Reply(step_id)
    for message in messages:
        _replies[id(message)] = reply
        weakref.finalize(message, _replies.pop, id(message), None)
    if node := own_node():
        node.last_reply = reply


def parse_result(original: Callable[..., Any], parser: Any, result: list[Any], *, partial: bool = False) -> Any:
    """Stands in for that method of the parsers that build a model."""
    message = getattr(result[0], "message", None) if result else None
    reply = None if partial else _replies.get(id(message))
    if message is None or reply is None:
        return original(parser, result, partial=partial)
    try:
        parsed = original(parser, result, partial=partial)
    except Exception as error:
        reply.reject(error)
        raise
    schemas = getattr(parser, "tools", None) or [getattr(parser, "pydantic_object", None)]
    schemas = [schema for schema in schemas if isinstance(schema, type)]
    if not any(map(has_fresh_defaults, schemas)):
        return parsed
    for schema in schemas:
        allow_schema(schema)
    return first_value("structured output", [reply.step_id, message, [each.__name__ for each in schemas]], parsed)


@lru_cache(256)
def has_fresh_defaults(schema: type) -> bool:
    """Whether it has a `default_factory`, at any depth, that may give another value each time."""
    pending: list[Any] = [schema]
    seen: set[type] = set()
    while pending:
        part = pending.pop()
        pending += get_args(part)
        if isinstance(part, type) and part not in seen:
            seen.add(part)
            fields = getattr(part, "model_fields", None) or getattr(part, "__dataclass_fields__", {})
            if any(field.default_factory not in _CONSTANT for field in fields.values()):
                return True
            pending += [getattr(field, "annotation", None) or getattr(field, "type", None) for field in fields.values()]
    return False
