"""Every private part of LangChain and LangGraph that the adapter leans on. Importing this checks that each is there.

One that had gone would not always raise. A tool could then run with no record and no gate.
"""

from __future__ import annotations

from functools import reduce
from importlib import import_module
from importlib.metadata import version
from typing import Any

_WORKS_WITH = {"langchain": "1.7", "langchain-core": "1.9", "langgraph": "1.3"}


def _required(module: str, path: str) -> Any:
    try:
        return reduce(getattr, path.split("."), import_module(module))
    except (ImportError, AttributeError) as missing:
        installed = ", ".join(f"{name} {version(name)}" for name in _WORKS_WITH)
        wanted = " ".join(f'"{name}=={release}.*"' for name, release in _WORKS_WITH.items())
        raise ImportError(
            f"durable_langchain needs {module}.{path}, which is not in {installed}. These versions work: "
            f"pip install {wanted}"
        ) from missing


for _name in ("_run", "_arun", "_filter_injected_args", "_injected_args_keys"):
    _required("langchain_core.tools", f"BaseTool.{_name}")
for _name in ("_should_stream", "_convert_input"):
    _required("langchain_core.language_models", f"BaseChatModel.{_name}")
for _name in ("_transform", "_atransform"):
    _required("langchain_core.output_parsers", f"BaseCumulativeTransformOutputParser.{_name}")
for _name in ("node", "flat_writers"):
    _required("langgraph.pregel._read", f"PregelNode.{_name}")
_required("langchain.agents.middleware", "ModelRetryMiddleware._handle_failure")

SEND: str = _required("langgraph._internal._constants", "CONFIG_KEY_SEND")
"""In a node's config, what takes its writes: pairs of a channel and a value."""
READ: str = _required("langgraph._internal._constants", "CONFIG_KEY_READ")
CALL: str = _required("langgraph._internal._constants", "CONFIG_KEY_CALL")
CHECKPOINTER: str = _required("langgraph._internal._constants", "CONFIG_KEY_CHECKPOINTER")
RUNTIME: str = _required("langgraph._internal._constants", "CONFIG_KEY_RUNTIME")
NO_BODY = _required("langgraph.pregel._read", "DEFAULT_BOUND")
RunnableSeq = _required("langgraph._internal._runnable", "RunnableSeq")
ChannelWrite = _required("langgraph.pregel._write", "ChannelWrite")
without_task_ids = _required("langgraph._internal._config", "recast_checkpoint_ns")
ensure_message_ids = _required("langgraph.pregel._messages", "ensure_message_ids")
is_add_messages = _required("langgraph.pregel._messages", "_is_add_messages")
