"""Agents on the scripted server, and each way to call one."""

import asyncio

from durable_pydantic_ai import DurableCapability
from openai import AsyncOpenAI
from pydantic_ai import Agent, AgentRunResultEvent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

WAYS = ("run_sync", "run", "run_stream", "run_stream_sync", "run_stream_events", "iter")


def model_at(url, name="gpt-test"):
    client = AsyncOpenAI(base_url=url, api_key="test", max_retries=0)
    return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))


def agent_on(url, functions=(), *, bare=False, beside=(), **options):
    given = {name: options.pop(name, None) for name in ("tools", "effects", "on_drift", "limit")}
    ours = [] if bare else [DurableCapability(**given)]
    options.setdefault("model", model_at(url))
    return Agent(tools=functions, capabilities=[*beside, *ours], **options)


def ask(agent, way, prompt, **options):
    """The agent's output."""
    if not way.endswith("_sync"):
        return asyncio.run(asked(agent, way, prompt, **options))
    with asyncio.Runner():  # Pydantic AI would otherwise keep one loop for good, which a fork cannot use.
        if way == "run_sync":
            return agent.run_sync(prompt, **options).output
        with agent.run_stream_sync(prompt, **options) as stream:
            return stream.get_output()


async def asked(agent, way, prompt, **options):
    if way == "run":
        return (await agent.run(prompt, **options)).output
    if way == "run_stream":
        async with agent.run_stream(prompt, **options) as stream:
            return [output async for output in stream.stream_output()][-1]
    if way == "run_stream_events":
        async with agent.run_stream_events(prompt, **options) as events:
            [end] = [event async for event in events if isinstance(event, AgentRunResultEvent)]
        return end.result.output
    async with agent.iter(prompt, **options) as run:
        async for node in run:
            if Agent.is_model_request_node(node) or Agent.is_call_tools_node(node):
                async with node.stream(run.ctx) as events:
                    async for _ in events:
                        pass
    return run.result.output
