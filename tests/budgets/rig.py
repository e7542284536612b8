"""Model steps that count their real calls outside the journal."""

import asyncio
import inspect
from itertools import count

import pytest

from durable import ApprovalPending, durable_step


def reply(tokens=10):
    return {"usage": {"prompt_tokens": tokens - 1, "completion_tokens": 1}} if tokens else {"text": "No usage."}


class Model:
    """`ask` takes anything that tells one call from another. `answer` makes its reply."""

    def __init__(self, answer=lambda turn: reply(), **options):
        self.asked = []

        def ask(turn):
            self.asked.append(turn)
            return answer(turn)

        async def aask(turn):
            self.asked.append(turn)
            await asyncio.sleep(0)
            return answer(turn)

        self.ask, self.aask = map(durable_step(name="ask", kind="model", **options), (ask, aask))

    def loop(self, name=""):
        for turn in count():
            assert turn < 500, "Nothing stopped the loop."
            self.ask(f"{name}{turn}")


def attempt(journal, budget, body, run_id="r"):
    async def awaited():
        async with journal.run(run_id, budget=budget):
            return await body()

    if inspect.iscoroutinefunction(body):
        return asyncio.run(awaited())
    with journal.run(run_id, budget=budget):
        return body()


def parked(function, *args, **options):
    with pytest.raises(ApprovalPending) as pending:
        if inspect.iscoroutine(value := function(*args, **options)):
            asyncio.run(value)
    [approval] = pending.value.approval_ids
    return approval


def spent(journal, run_id="r"):
    spend = journal.info(run_id).spend
    return spend.calls, spend.tokens, spend.unknown_replies
