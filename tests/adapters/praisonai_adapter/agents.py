"""Real PraisonAI agents on each path to a model, and each way of asking one."""

import asyncio
import os

from tests.adapters.praisonai_adapter import offline  # noqa: F401

# isort: split
from praisonaiagents import Agent, ExecutionConfig

API_KEY = "sk-test-0123456789abcdef"
MODELS = {
    "openai": "gpt-4o-mini",
    "openai-responses": "gpt-4o-mini",
    "litellm": "openai/scripted",
    "litellm-responses": "openai/gpt-4o-mini",
}
MODES = {
    "chat": lambda agent, prompt: agent.chat(prompt),
    "achat": lambda agent, prompt: asyncio.run(agent.achat(prompt)),
    "start": lambda agent, prompt: agent.start(prompt),
    "stream": lambda agent, prompt: "".join(agent.start(prompt, stream=True)),
    "astream": lambda agent, prompt: asyncio.run(agent.achat(prompt, stream=True)),
}


def make_agent(path, url, tools=(), *, instructions="Help the customer.", execution=None, **options):
    os.environ.update(OPENAI_API_KEY=API_KEY, OPENAI_BASE_URL=url)
    settings = {"parallel_tool_calls": True, "retry_initial_delay": 0.001} | (execution or {})
    if path.startswith("litellm"):
        options |= {"base_url": url, "api_key": API_KEY}
    options = {"name": "support", "model": MODELS[path]} | options
    agent = Agent(instructions=instructions, tools=list(tools), execution=ExecutionConfig(**settings), **options)
    assert agent._using_custom_llm == path.startswith("litellm")
    if path == "openai-responses":
        # PraisonAI uses that API only when it sees no base URL. The SDK still reads ours from the environment.
        agent._openai_client.base_url = None
    return agent
