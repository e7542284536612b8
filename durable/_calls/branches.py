"""Calls from parallel branches: the order in which they replay, and when a waiting one suspends the others."""

from __future__ import annotations

import asyncio
from heapq import heappop, heappush
from itertools import count

from durable._calls.call import Call

_arrivals = count()
_LULL = 0.01
_LULLS = 3


def in_a_branch(call: Call) -> bool:
    return not all(each.ordered for each in (call, *call.frame.calls()))


async def take_turn(call: Call, at: float) -> None:
    """Tasks get their outcomes in the recorded order, since `gather` and `as_completed` show that order to the code."""
    loop = asyncio.get_running_loop()
    turns = call.attempt.turns.setdefault(loop, [])
    turn = loop.create_future()
    if not turns:
        loop.call_soon(_next_turn, loop, turns)
    heappush(turns, (at, next(_arrivals), turn))
    await turn


def _next_turn(loop: asyncio.AbstractEventLoop, turns: list[tuple[float, int, asyncio.Future[None]]]) -> None:
    turn = heappop(turns)[2]
    if not turn.done():
        turn.set_result(None)
    if turns:  # Queued behind the task just woken, so that its next call can take its place first.
        loop.call_soon(_next_turn, loop, turns)


async def let_others_work(call: Call) -> None:
    """A suspension stops every branch. A timer or signal can take weeks, so the others first go as far as they can."""
    attempt = call.attempt
    attempt.lingering[call] = None
    try:
        lulls, replayed = 0, attempt.replayed
        while lulls < _LULLS and in_a_branch(call) and not attempt.stopping:
            await call.io.pause(_LULL)
            idle = {each for waiting in list(attempt.lingering) for each in (waiting, *waiting.frame.calls())}
            busy = attempt.held_up or attempt.replayed != replayed or not idle.issuperset(list(attempt.flying))
            lulls, replayed = 0 if busy else lulls + 1, attempt.replayed
    finally:
        del attempt.lingering[call]
