"""The three ways in that return a copy: of a graph, a chat model and a tool."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from durable import Limit, UsageError
from durable.tools import Rules
from durable_langchain._context import OnDrift, Options
from durable_langchain._copies import mixed
from durable_langchain._graphs import MARK, own_options
from durable_langchain._hooks import install
from durable_langchain._models import RecordedModel, Steps
from durable_langchain._offered import tools_in
from durable_langchain._tools import recorded, require_reachable
from durable_langchain._unsupported import unsupported

G = TypeVar("G", bound=Pregel[Any, Any, Any, Any])
M = TypeVar("M", bound=BaseChatModel)
T = TypeVar("T", bound=BaseTool)


def durable_graph(
    graph: G,
    *,
    tools: Rules | None = None,
    effects: bool | None = None,
    on_drift: OnDrift = None,
    limit: Limit | None = None,
) -> G:
    """A copy of a compiled graph that records each node, and the subgraphs, chat models and tools that a node calls.

    Args:
        graph: What `compile()`, `create_agent` or `create_deep_agent` returned.
        tools: Decorators by tool name, as for `DurableMiddleware`. They hold in every subgraph and sub-agent.
        effects: `True` makes each undecorated tool an effect. `False` lets one that was killed in mid-call run again.
        on_drift: With `"replay"`, a resumed run goes on from its recorded input even if it is given another.
        limit: For each call of a chat model that has no limit of its own.
    """
    if not isinstance(graph, Pregel):
        advice = " Call its compile() first." if hasattr(graph, "compile") else ""
        raise UsageError(f"durable_graph takes a compiled graph, not a {type(graph).__name__}.{advice}")
    if own_options(graph):
        raise UsageError("This graph is durable already. Wrap it once.")
    if problem := unsupported(graph, {}):
        raise UsageError(problem)
    if limit is not None:
        Steps("model", None, limit)  # A bad one is refused here, and not at the first call.
    options = Options(tools, effects, on_drift, limit)
    if options.named or effects:
        offered = tools_in(graph)
        options.toolbox.require_tools({tool.name: None for tool in offered})
        for tool in offered:
            require_reachable(tool, options)
    install()
    return graph.with_config(configurable={MARK: options})


def durable_model(model: M, *, name: str = "model", on_drift: OnDrift = None, limit: Limit | None = None) -> M:
    """A copy of a chat model that records each call, streamed or not. It is still an instance of the model's class.

    Args:
        model: The chat model. Call `bind_tools` or `with_structured_output` on the copy.
        name: What its records are called.
        on_drift: With `"replay"`, a resumed run gets the recorded reply even if the prompt has changed.
        limit: For each of its calls.
    """
    if not isinstance(model, BaseChatModel):
        raise UsageError(
            f"durable_model takes a chat model, not a {type(model).__name__}. Wrap the model itself, and call "
            "bind_tools or with_structured_output afterwards."
        )
    if isinstance(model, RecordedModel):
        raise UsageError("This chat model is durable already. Wrap it once.")
    install()
    return mixed(model, RecordedModel, _steps=Steps(name, on_drift, limit))


def durable_tool(tool: T, *decorators: Callable[[Any], Any]) -> T:
    """A copy of a tool that records each call. It is still an instance of the tool's class.

    Args:
        tool: The tool. If it is undecorated, and no `decorators` are given, it is not run again after a kill.
        decorators: Such as `approval_gate(...)` and `side_effect(...)`, for a tool whose source cannot be decorated.
    """
    if not isinstance(tool, BaseTool):
        raise UsageError(f"durable_tool takes a LangChain tool, not a {type(tool).__name__}. Apply @tool first.")
    install()
    return recorded(tool, Options({tool.name: decorators} if decorators else None))
