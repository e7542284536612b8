"""`create_agent` with `DurableMiddleware`."""

from types import SimpleNamespace

from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import tool

from tests.adapters.langchain_adapter import agents


def ask(url, way, functions, prompt, *, bare=False, **options):
    retries = ToolRetryMiddleware(max_retries=1, initial_delay=0)
    tools = [tool(description="A tool.")(function) for function in functions]
    agent = agents.agent_on(SimpleNamespace(openai_url=url), tools, before=[retries], bare=bare, **options)
    return agents.ask(agent, way, prompt)["messages"][-1].content
