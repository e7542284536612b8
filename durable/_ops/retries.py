"""The tries of a call with a `Retry`, and the waits between them.

tenacity runs the loop, and starts from the count on record. A failed try is recorded with the time of the next one
before any wait begins. So neither a crash, a drain nor an early resume refills the tries or shortens a wait.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from durable._declare import retry_after
from durable._declare.retry import Retry
from durable._engine import live, outcomes
from durable._engine.calls import Call
from durable._engine.context import outside_the_run
from durable._engine.live import Result
from durable._errors import Waiting
from durable._format.durations import moment, stamp
from durable._format.records import Wait
from durable._format.trees import describe
from durable._journal.stream import log

if TYPE_CHECKING:
    from tenacity import RetryCallState


async def run(
    call: Call, retry: Retry, try_once: Callable[[int], Awaitable[Result]], is_safe: Callable[[], bool]
) -> Result:
    """`try_once` is given the number of its try. `is_safe` says whether the one that failed left nothing behind."""
    used, until = call.past.tries if call.past else 0, 0.0

    async def record_failed_try(state: RetryCallState) -> None:
        nonlocal until
        until = call.attempt.now() + state.upcoming_sleep
        error = state.outcome.exception() if state.outcome else None
        assert error is not None
        call.post(outcomes.failure(call, error, "raised", retrying=True, until=until))
        call.drop_inner_records()
        await call.attempt.writer.confirm(call.io)
        await call.ask(call.attempt.pin_failures, call.id)

    async def sleep(seconds: float) -> None:
        await _wait(call, retry, until, seconds)

    async for attempt in retry._loop(used, partial(_asked, call, retry, sys.exception()), record_failed_try, sleep):
        tries = used + attempt.retry_state.attempt_number
        try:
            return await try_once(tries)
        except retry.on:
            # An error that ends the call goes straight out. Raised again by tenacity, it would lose its context,
            # which says what to reopen when the run is tried again.
            if tries >= retry.attempts or not is_safe() or (call.inner and call.inner.stopped):
                raise
            with attempt:
                raise
    raise AssertionError


async def finish_waiting(call: Call, retry: Retry) -> None:
    """Wait out the rest of what an earlier attempt began to wait."""
    until = call.past.retry_at if call.past else None
    if until is not None and (left := until - call.attempt.now()) > 0:
        call.drop_inner_records()  # As after the try that failed, so that no other branch waits for them meanwhile.
        await _wait(call, retry, until, left)


async def _wait(call: Call, retry: Retry, until: float, left: float) -> None:
    may_suspend = not call.frame.is_inside_an_effect
    while may_suspend and left > retry._longest_in_place:
        error = Waiting(f"{call} failed, and is tried again at {stamp(until)}. `durable recover` then wakes the run.")
        error.until = moment(until)
        await call.park(error, Wait("retry", call.name, until))
        left = until - call.attempt.now()
    await call.pause(max(left, 0))
    if may_suspend:
        await live.wait_out_deadlines(call, call.frame)  # A test's clock skips the pause, and so passes them unseen.
    call.require_no_fault()


def _asked(call: Call, retry: Retry, handling: BaseException | None, error: BaseException) -> float:
    asked = _asked_by_after(call, retry, error)
    if asked is None:
        asked = retry_after.asked_by(error, call.attempt.now(), handling)
    return asked or 0.0


def _asked_by_after(call: Call, retry: Retry, error: BaseException) -> float | None:
    """A reply without the expected header must not cost the call its tries, or hide its error."""
    if retry._after is None:
        return None
    try:
        with outside_the_run(call):
            answer = retry._after(error)
    except Exception as problem:
        log.warning("Retry(after=) of %s is ignored for this try, since it raised %s", call, describe(problem))
        return None
    asked = retry_after.as_seconds(answer, call.attempt.now())
    if asked is None and answer is not None:
        log.warning("Retry(after=) of %s is ignored for this try, since %.80r is no wait or time", call, answer)
    return asked
