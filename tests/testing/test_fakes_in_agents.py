"""A tool that an agent calls through an adapter, with the model behind real HTTP."""

import asyncio
from unittest.mock import Mock

import pytest

from durable import approval_gate, side_effect
from durable.testing import Approve, fake, in_a_run
from tests.support.model_server import ModelServer, ToolCall, calls, turns


def langchain(function, url):
    pytest.importorskip("langchain_openai")
    from durable_langchain import DurableMiddleware
    from langchain.agents import create_agent
    from langchain.tools import tool
    from langchain_openai import ChatOpenAI

    made = tool(function)
    agent = create_agent(ChatOpenAI(model="m", base_url=url, api_key="test"), [made], middleware=[DurableMiddleware()])
    return made, lambda: agent.invoke({"messages": ["Go."]})


def openai_agents(function, url):
    agents = pytest.importorskip("agents")
    from durable_openai_agents import durable_agent
    from openai import AsyncOpenAI

    made = agents.function_tool(function)

    async def run():
        async with AsyncOpenAI(base_url=url, api_key="test") as client:
            agent = agents.Agent(name="a", model=agents.OpenAIChatCompletionsModel("m", client), tools=[made])
            await agents.Runner.run(durable_agent(agent), "Go.")

    return made, lambda: asyncio.run(run())


def pydantic_ai(function, url):
    library = pytest.importorskip("pydantic_ai")
    from durable_pydantic_ai import DurableCapability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    made = library.Tool(function)
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="test"))
    agent = library.Agent(model, tools=[made], capabilities=[DurableCapability()])
    return made, lambda: agent.run_sync("Go.")


def praisonai(function, url):
    library = pytest.importorskip("praisonaiagents")
    from durable_praisonai import durable_agent

    made = library.tool(function)

    def run():
        agent = library.Agent(
            name="a", instructions="Pay.", model="openai/m", base_url=url, api_key="test", tools=[made]
        )
        return durable_agent(agent).chat("Go.")

    return made, run


@pytest.mark.parametrize("framework", [langchain, openai_agents, pydantic_ai, praisonai])
def test_an_agents_tool_is_faked_and_still_gated(framework, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    @approval_gate
    @side_effect(key="refund:{order}")
    def refund(order: str) -> str:
        """Pay an order back."""
        return "real"

    with ModelServer(turns(calls(ToolCall("refund", {"order": "7"})), "Done.")) as server:
        tool, run = framework(refund, server.openai_url)
        with fake(tool, Mock(return_value="a fake receipt")) as body:
            in_a_run(run, Approve())()
            assert body.call_count == 1
            assert in_a_run(tool, Approve())("8") == "a fake receipt"
        assert "a fake receipt" in server.requests[-1].results[0]
