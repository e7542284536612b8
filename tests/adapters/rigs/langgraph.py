"""`create_agent` under `durable_graph`, with no middleware of ours."""

from types import SimpleNamespace

from durable_langchain import durable_graph
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool

from tests.adapters.langchain_adapter import agents


def ask(url, way, functions, prompt, *, bare=False, **options):
    retries = ToolRetryMiddleware(max_retries=1, initial_delay=0)
    tools = [tool(description="A tool.")(function) for function in functions]
    agent = agents.agent_on(SimpleNamespace(openai_url=url), tools, before=[retries], bare=True)
    return agents.ask(agent if bare else durable_graph(agent, **options), way, prompt)["messages"][-1].content
