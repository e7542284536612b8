"""The conversation: a run that waits for a message, answers it, and waits again.

Whatever the page shows is a chunk of a generator step, so `follow` gives a browser the whole transcript.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from typing import Any

import durable
from durable import Journal, approval_gate, durable_step, side_effect, workflow
from examples.support_agent import ledger
from examples.support_agent.agent import ORDERS, ask_provider
from examples.support_agent.model import schema_of

from . import model

PROMPT = (
    "You are the support agent of a shop. If a customer says that an order arrived broken, look it up and refund its "
    "total. Answer in two or three sentences."
)
MOST_CALLS_TO_THE_MODEL = 6

journal = Journal(os.environ.get("DURABLE_URL", "sqlite:///.durable/chat.db"))
client = model.connect()  # One client serves every run, since they all run on the app's loop.


@durable_step
async def show(said: dict[str, str]) -> AsyncIterator[dict[str, str]]:
    yield said


@durable_step(kind="model")
async def reply(messages: list[Any]) -> AsyncIterator[dict[str, Any]]:
    """Each piece of text as it comes, and then the tools to call."""
    name, calls = os.environ.get("OPENAI_MODEL", "gpt-4o-mini"), {}
    async with await client.chat.completions.create(
        model=name, messages=messages, tools=SCHEMAS, stream=True
    ) as events:
        async for event in events:
            for choice in event.choices:
                if choice.delta.content:
                    yield {"role": "assistant", "text": choice.delta.content}
                for part in choice.delta.tool_calls or ():
                    function = {"name": part.function.name, "arguments": ""}
                    call = calls.setdefault(part.index, {"id": part.id, "type": "function", "function": function})
                    call["function"]["arguments"] += part.function.arguments or ""
    if calls:
        yield {"calls": list(calls.values())}


@durable_step(kind="tool")
async def look_up_order(order_id: str) -> dict[str, Any]:
    """Get an order's item and its total in dollars."""
    return ORDERS.get(order_id, {"error": "There is no such order."})


@approval_gate(summary="Refund ${amount} for order {order_id}")
@side_effect(key="refund:{order_id}", reconcile=ask_provider)
async def refund(order_id: str, amount: int) -> str:
    """Refund an order, in whole dollars."""
    key = durable.current().effect_key
    return await asyncio.to_thread(ledger.add, "refund", key=key, order_id=order_id, amount=amount)


TOOLS = {tool.__name__: tool for tool in (look_up_order, refund)}
SCHEMAS = [schema_of(tool) for tool in TOOLS.values()]


@workflow(id="chat:{chat_id}", journal=journal)
async def chat(chat_id: str) -> None:
    """Each message replays the earlier ones. For chats of thousands of turns, see docs/conversations.md."""
    messages: list[Any] = [{"role": "system", "content": PROMPT}]
    while True:
        message = await durable.wait_for_signal("message")
        await read(show({"role": "user", **message}))
        messages.append({"role": "user", "content": message["text"]})
        try:
            await answer(messages)
        except Exception as error:  # One bad reply must not end the chat. A suspension is not caught here.
            await read(show({"role": "error", "text": f"The model did not answer ({type(error).__name__})."}))


async def answer(messages: list[Any]) -> None:
    for _ in range(MOST_CALLS_TO_THE_MODEL):
        chunks = await read(reply(messages))
        text = "".join(chunk.get("text", "") for chunk in chunks)
        calls = [call for chunk in chunks for call in chunk.get("calls", ())]
        messages.append({"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {}))
        if not calls:
            return
        for call in calls:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(await use(call))})
    raise RuntimeError("The model kept calling tools.")


async def use(call: dict[str, Any]) -> object:
    try:
        return await TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
    except Exception as error:  # A denial is told to the model too.
        return {"error": str(error)}


async def read(chunks: AsyncIterator[dict[str, Any]]) -> list[dict[str, Any]]:
    return [chunk async for chunk in chunks]
