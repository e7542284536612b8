"""Agents whose model is the scripted server, and the three ways to run one. Tracing is off."""

import asyncio

import pytest

pytest.importorskip("agents")

from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)
APIS = {"responses": OpenAIResponsesModel, "chat": OpenAIChatCompletionsModel}
MODES = ("run_sync", "run", "run_streamed")


def client_on(url):
    """It keeps no connection, which would outlive the loop of one call."""
    return AsyncOpenAI(base_url=url, api_key="test", max_retries=0, default_headers={"Connection": "close"})


def agent_on(url, api="responses", name="support", **fields):
    return Agent(name=name, **{"model": APIS[api]("scripted", client_on(url)), "instructions": name} | fields)


async def answer(agent, mode, prompt, **options):
    if mode != "run_streamed":
        return await Runner.run(agent, prompt, **options)
    result = Runner.run_streamed(agent, prompt, **options)
    async for _ in result.stream_events():
        pass
    return result


def ask(agent, mode, prompt="Refund order 7.", **options):
    if mode == "run_sync":
        with asyncio.Runner() as loop:  # The SDK would keep one open, and a fork cannot use its parent's.
            loop.get_loop()
            return Runner.run_sync(agent, prompt, **options)
    return asyncio.run(answer(agent, mode, prompt, **options))


def by_agent(**scripts):
    """A script for each agent."""
    return lambda request: scripts[speaker(request)](request)


def speaker(request):
    """An agent's instructions are its name."""
    return request.body.get("instructions") or request.messages[0]["content"]
