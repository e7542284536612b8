"""Makes LangChain agents, chat models and tools durable."""

from importlib.util import find_spec

if find_spec("langchain") is None:
    raise ModuleNotFoundError(
        "durable_langchain needs LangChain. Install it with: pip install 'durable-kit[langchain]'", name="langchain"
    )

from durable_langchain._middleware import DurableMiddleware
from durable_langchain._models import durable_model
from durable_langchain._tools import durable_tool

__all__ = ["DurableMiddleware", "durable_model", "durable_tool"]
