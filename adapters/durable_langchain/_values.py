"""How LangChain's values are stored and digested. Importing this registers them, for the user's own steps too."""

from __future__ import annotations

from functools import partial
from typing import Any

from langchain.tools import ToolRuntime
from langchain_core import messages
from langchain_core.messages.base import TextAccessor
from langgraph.types import Send

import durable
from durable.tools import ignore_type

_MESSAGES = ("AIMessage", "ChatMessage", "FunctionMessage", "HumanMessage", "SystemMessage", "ToolMessage")
_SENT = ("name", "role", "tool_call_id", "status", "tool_calls", "invalid_tool_calls", "additional_kwargs")


def sent(message: messages.BaseMessage) -> dict[str, Any]:
    """The part of a message that a model is given. The ids that LangChain makes up are new on every replay."""
    fields, content = vars(message), message.content
    if not isinstance(content, str):
        content = [_without_made_up_id(block) for block in content]
    return {name: value for name in _SENT if (value := fields.get(name))} | {"content": content}


def _without_made_up_id(block: Any) -> Any:
    made_up = isinstance(block, dict) and str(block.get("id")).startswith("lc_")
    return {name: value for name, value in block.items() if name != "id"} if made_up else block


def _stored(message: messages.BaseMessage) -> dict[str, Any]:
    return {name: value for name, value in message if name in message.model_fields_set or value}


def _rebuilt(cls: type[messages.BaseMessage], fields: dict[str, Any]) -> messages.BaseMessage:
    return cls.model_construct(**fields)  # Validators ran on the first run, and some of them rewrite tool calls.


def _stored_send(send: Send) -> list[Any]:
    return [send.node, send.arg, send.timeout] if send.timeout else [send.node, send.arg]


def _rebuilt_send(data: list[Any]) -> Send:
    return Send(data[0], data[1], timeout=data[2] if len(data) > 2 else None)


for _package in ("langchain", "langchain_core", "langgraph"):
    durable.register(_package)
for _name in (*_MESSAGES, *(f"{name}Chunk" for name in _MESSAGES)):
    _cls = getattr(messages, _name)
    durable.register(_cls, encode=_stored, decode=partial(_rebuilt, _cls), digest=sent, name=f"langchain.{_name}")
durable.register(Send, encode=_stored_send, decode=_rebuilt_send, name="langgraph.Send")
# What `message.text` and `StrOutputParser` give is a subclass of `str`, and workflows often return it.
durable.register(TextAccessor, encode=lambda text: "".join(text), decode=TextAccessor, name="langchain.Text")
ignore_type(ToolRuntime, name="langgraph.ToolRuntime")
