"""How Pydantic AI's values are stored and digested. Importing this registers them, for the user's own steps too."""

from __future__ import annotations

import json
from hashlib import sha256
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelRequest, ModelResponse
from pydantic_core import to_jsonable_python

import durable
from durable.tools import ignore_type

_SAID = ("part_kind", "content", "tool_name", "args", "outcome")
"""What a part says. Its time, and any id that Pydantic AI makes up for it, are new on every replay."""


def stored(message: ModelMessage) -> dict[str, Any]:
    """Pydantic AI's own form for a message, which its later releases go on reading."""
    [fields] = ModelMessagesTypeAdapter.dump_python([message], warnings=False)
    return {name: value for name, value in fields.items() if value is not None}


def rebuilt(fields: dict[str, Any]) -> Any:
    return ModelMessagesTypeAdapter.validate_python([fields])[0]


def said(message: ModelMessage) -> str:
    """A digest of what a model is told by this message."""
    fields = stored(message)
    return digest([fields.get("instructions"), *([part.get(name) for name in _SAID] for part in fields["parts"])])


def digest(value: object) -> str:
    return sha256(_text(value).encode()).hexdigest()[:32]


def _text(value: object) -> str:
    return json.dumps(value, default=_plain, skipkeys=True)


def _plain(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(map(_text, value))  # A set has another order in each process.
    return to_jsonable_python(value, bytes_mode="hex", fallback=lambda other: type(other).__name__)


durable.register("pydantic_ai")
durable.register(ModelRequest, encode=stored, decode=rebuilt, digest=said, name="pydantic_ai.ModelRequest")
durable.register(ModelResponse, encode=stored, decode=rebuilt, digest=said, name="pydantic_ai.ModelResponse")
ignore_type(RunContext, name="pydantic_ai.RunContext")
