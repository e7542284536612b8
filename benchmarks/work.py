"""The work that every system is given. It is made before the watch starts, so only the recording is timed."""

from __future__ import annotations

import asyncio
import json
import random
from collections.abc import Awaitable, Iterable
from hashlib import sha256
from time import perf_counter
from typing import Any

from benchmarks.watch import watch

AT_ONCE = 100
PROCESSES = 8
STEPS_PER_RUN = 3
WAITING = 100
_WORDS = ["order", "refund", "the", "customer", "shipped", "of", "invoice", "and", "was", "café", '"late"', "ticket\n"]


class Interrupted(Exception):
    """Leaves a run unfinished, so that it can be resumed again and again."""


def text(size: int, seed: int = 0) -> str:
    """About `size` bytes of prose."""
    page = " ".join(random.Random(seed).choices(_WORDS, k=min(size, 100_000))).encode()
    return (page * (size // len(page) + 1))[:size].decode(errors="ignore")


def ticket(name: str, number: int) -> str:
    """Keys fall all over an index, as real ones do."""
    return sha256(f"{name}:{number}".encode()).hexdigest()[:16]


async def together(calls: Iterable[Awaitable[object]]) -> None:
    began = perf_counter()

    async def timed(call: Awaitable[object]) -> None:
        await call
        watch.calls.append(perf_counter() - began)

    await asyncio.gather(*map(timed, calls))


class Script:
    """What the model and the tool answer at each turn of an agent."""

    def write(self, turns: int) -> None:
        from openai.types.chat import ChatCompletion

        bodies = [_response(turn) for turn in range(turns)]
        self._responses = [ChatCompletion.model_validate(body) for body in bodies]
        self._pages = [text(1000, turn) for turn in range(turns)]
        sent = [*(json.dumps(body, separators=(",", ":"), ensure_ascii=False) for body in bodies), *self._pages]
        watch.facts["results"] = sum(len(one.encode()) for one in sent)

    def model(self, history: list[Any]) -> Any:
        watch.lap()
        return self._responses[len(history) // 2]

    def tool(self, arguments: str) -> str:
        return self._pages[json.loads(arguments)["page"]]


script = Script()


def opening() -> list[Any]:
    return [{"role": "user", "content": "Find out why this order is late."}]


def arguments_in(response: Any) -> str:
    return str(response.choices[0].message.tool_calls[0].function.arguments)


def answer_to(response: Any, page: str) -> dict[str, str]:
    return {"role": "tool", "tool_call_id": response.choices[0].message.tool_calls[0].id, "content": page}


def _response(turn: int) -> dict[str, Any]:
    function = {"name": "search", "arguments": json.dumps({"query": "late orders", "page": turn})}
    call = {"id": f"call_{ticket('call', turn)}", "type": "function", "function": function}
    message = {"role": "assistant", "content": text(400, -turn), "refusal": None, "tool_calls": [call]}
    return {
        "id": f"chatcmpl-{ticket('reply', turn)}",
        "object": "chat.completion",
        "created": 1_790_000_000 + turn,
        "model": "scripted-model",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": "tool_calls"}],
        "usage": {
            "prompt_tokens": 400 * turn,
            "completion_tokens": 120,
            "total_tokens": 400 * turn + 120,
            "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
        },
    }
