"""A bare Anthropic SDK loop that streams its replies and survives crashes.

    pip install . anthropic
    ANTHROPIC_API_KEY=... python examples/anthropic_stream.py 42 "Tell buyer@example.com that the order has shipped."

Kill it anywhere and run the same command again. A reply that was complete is replayed, and one that was cut off starts
again. An email is never sent twice.
"""

import argparse
import os
import sys
from collections.abc import Iterator

from anthropic import Anthropic, APIConnectionError, InternalServerError, OverloadedError, RateLimitError
from anthropic.types import Message

from durable import Retry, Suspended, durable_step, iteration, side_effect, workflow

TURNS = 10
SEND_EMAIL = {
    "name": "send_email",
    "description": "Send an email.",
    "input_schema": {
        "type": "object",
        "properties": {"to": {"type": "string"}, "body": {"type": "string"}},
        "required": ["to", "body"],
    },
}


@durable_step(kind="model", retry=Retry(on=(APIConnectionError, InternalServerError, OverloadedError, RateLimitError)))
def ask(messages: list[dict]) -> Iterator[str | Message]:
    """Yields the text as it comes, and then the whole message."""
    model = os.environ.get("MODEL", "claude-haiku-4-5")
    client = Anthropic(max_retries=0)  # The client does not retry by itself, so the journal counts every try.
    with client.messages.stream(model=model, max_tokens=1024, messages=messages, tools=[SEND_EMAIL]) as stream:
        yield from stream.text_stream
        yield stream.get_final_message()


@side_effect
def send_email(to: str, body: str) -> str:
    print(f"Sending {body!r} to {to!r}")
    return "Sent."


@workflow(id="task:{task_id}")
def work(task_id: str, text: str) -> None:
    messages = [{"role": "user", "content": text}]
    for turn in range(TURNS):
        iteration(turn)
        # The stream is read to its end before any tool runs, since one that is cut off may say something else next.
        for part in ask(messages):
            if isinstance(part, str):
                print(part, end="", flush=True)
            else:
                reply = part
        print()
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": send_email(**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not results:
            return
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    raise RuntimeError(f"The model did not finish in {TURNS} turns.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Carry out a task by email.")
    parser.add_argument("task_id")
    parser.add_argument("text")
    try:
        work(**vars(parser.parse_args()))
    except Suspended as suspended:
        sys.exit(str(suspended))
