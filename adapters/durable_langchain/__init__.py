"""Makes LangGraph graphs, and LangChain's agents, chat models and tools, durable."""

from importlib.util import find_spec

from durable.tools import missing_extra

if find_spec("langchain") is None:
    raise ModuleNotFoundError(missing_extra("durable_langchain", "langchain"), name="langchain")

import durable_langchain._private
import durable_langchain._values  # noqa: F401  It registers how messages are stored.
from durable_langchain._entry import durable_graph, durable_model, durable_tool
from durable_langchain._middleware import DurableMiddleware

__all__ = ["DurableMiddleware", "durable_graph", "durable_model", "durable_tool"]
