"""Agents on the scripted model, and each way to call one."""

import asyncio
import os

from durable_langchain import DurableMiddleware
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI

os.environ["LANGSMITH_TRACING"] = "false"
QUESTION = "Refund order 7."


def chat(url, **options):
    # No connection is kept, since the client is shared between event loops and between forked processes.
    settings = {"model": "scripted", "api_key": "sk-secret", "max_retries": 0, "stream_usage": True}
    return ChatOpenAI(base_url=url, default_headers={"Connection": "close"}, **settings | options)


def agent_on(server, offered=(), /, *, before=(), after=(), bare=False, agent=None, **options):
    ours = [] if bare else [DurableMiddleware(**options)]
    return create_agent(chat(server.openai_url), offered, middleware=[*before, *ours, *after], **agent or {})


def _stream(agent, state):
    return [part for mode, part in agent.stream(state, stream_mode=["messages", "values"]) if mode == "values"][-1]


async def _astream(agent, state):
    parts = agent.astream(state, stream_mode=["messages", "values"])
    return [part async for mode, part in parts if mode == "values"][-1]


async def _astream_events(agent, state):
    return [event async for event in agent.astream_events(state)][-1]["data"]["output"]


MODES = {
    "invoke": lambda agent, state: agent.invoke(state),
    "ainvoke": lambda agent, state: asyncio.run(agent.ainvoke(state)),
    "stream": _stream,
    "astream": lambda agent, state: asyncio.run(_astream(agent, state)),
    "astream_events": lambda agent, state: asyncio.run(_astream_events(agent, state)),
}


def ask(agent, mode="invoke", question=QUESTION):
    """The agent's final state."""
    return MODES[mode](agent, {"messages": [HumanMessage(question)]})


def ask_in(journal, agent, mode="invoke", question=QUESTION):
    with journal.run("r"):
        return ask(agent, mode, question)


def said(state):
    return [(message.type, message.content, getattr(message, "status", None)) for message in state["messages"]]
