"""The methods of LangChain and LangGraph that the adapter stands in for, for the whole process.

Libraries keep subgraphs, models and tools in closures, where no copy of a graph can replace them. So the adapter meets
their calls at the base classes. Each stand-in goes straight to the original unless its caller is in a durable graph, or
in a call that the adapter is recording.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from inspect import iscoroutinefunction
from typing import Any

from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.output_parsers import PydanticOutputParser, PydanticToolsParser
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore

from durable_langchain import _graphs, _models, _outages, _parsing, _routes, _unsupported


@cache
def install() -> None:
    for name in ("stream", "astream", "astream_events"):
        _stand_in(Pregel, name, getattr(_graphs, name))
    for name in ("generate", "agenerate", "stream", "astream"):
        _stand_in(BaseChatModel, name, _models.in_a_node(name))
    for name in ("stream_events", "astream_events"):
        _stand_in(BaseChatModel, name, _models.events_in_a_node)
    _stand_in(BaseTool, "run", _routes.run)
    _stand_in(BaseTool, "arun", _routes.arun)
    for parser in (PydanticOutputParser, PydanticToolsParser):
        _stand_in(parser, "parse_result", _parsing.parse_result)
        _stand_in(parser, "_transform", _parsing.transform)
        _stand_in(parser, "_atransform", _parsing.atransform)
    _stand_in(ModelRetryMiddleware, "_handle_failure", _outages.handle_failure)
    _stand_in(GraphInterrupt, "__init__", _unsupported.interrupt)
    for name in ("batch", "abatch"):
        _stand_in(InMemoryStore, name, _unsupported.in_memory_batch)


def _stand_in(cls: type, name: str, function: Callable[..., Any]) -> None:
    """`function` is given the original method, and then the instance and the arguments."""
    original = getattr(cls, name)

    def called(*args: Any, **kwargs: Any) -> Any:
        return function(original, *args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await function(original, *args, **kwargs)

    setattr(cls, name, wraps(original)(awaited if iscoroutinefunction(original) else called))
