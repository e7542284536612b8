"""The clock, random values and markers, the same on every replay. Outside a run each is plain."""

from __future__ import annotations

import asyncio
import hashlib
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

from durable._calls import order
from durable._calls.attempt import Attempt
from durable._calls.call import Call
from durable._calls.driver import SYNC, drive
from durable._calls.frames import ASIDE, FRAME, Frame, active, caller
from durable._calls.gates import Amendment
from durable._errors import UsageError
from durable._format import identity
from durable._format.durations import moment
from durable._format.records import Marked, Record, Returned
from durable._journal import names

T = TypeVar("T")


@dataclass(frozen=True)
class Current:
    """Where the calling code stands in its run."""

    run_id: str
    step_id: str | None
    """The id of the step or effect whose body this is."""
    effect_key: str | None
    """The key of the effect that this is inside. Pass it on as the provider's idempotency key."""
    replaying: bool
    """Whether this code has run before, and recorded calls are still ahead of it."""
    amendments: tuple[Amendment, ...] = ()
    """The gated calls made so far in this scope that a person amended."""


def current() -> Current | None:
    """Where the calling code stands, or `None` outside a run."""
    frame = FRAME.get()
    if frame is None or frame.attempt.closed:
        call = ASIDE.get()
        return Current(call.attempt.run_id, call.id, call.key or None, False) if call else None
    body = frame.body
    ahead = any(outer.pending for outer in frame.outward() if outer.body is body)
    key = next((call.key for call in frame.calls() if call.key), None)
    return Current(frame.attempt.run_id, body.id or None, key, ahead and not body.went_live, frame.amendments)


def now() -> datetime:
    """The time in UTC when this point of the run was first reached."""
    return _recorded("now", lambda call: moment(call.attempt.clock.time()) if call else datetime.now(UTC))


def uuid4() -> uuid.UUID:
    """A random UUID."""
    return _recorded("uuid4", lambda call: uuid.UUID(bytes=_entropy(call)[:16], version=4))


def random() -> float:
    """A random number from 0 up to, and not including, 1."""
    return _recorded("random", lambda call: (int.from_bytes(_entropy(call)[:7]) >> 3) / 2**53)


def iteration(i: int) -> int:
    """Mark the start of turn `i` of a loop, for `durable show`. Adding or removing a mark never diverges a run."""
    if type(i) is not int or abs(i) >= 2**63:
        raise UsageError(f"durable.iteration takes a whole number, but it was given {i!r:.80}.")
    if frame := active():
        first = identity.call_id(frame.id, "durable.iteration", {"i": str(i)})
        count = frame.counts[first] = frame.counts.get(first, -1) + 1
        _mark(frame, Marked(at=_time(frame), id=identity.occurrence(first, count), kind="iteration", value=i))
    return i


def patched(name: str) -> bool:
    """`False` in a run that passed this point before the patch `name` was written, and `True` in any other."""
    names.checked(name, "name of a patch")
    frame = active()
    if frame is None:
        return True
    attempt = frame.attempt
    order.require_lane(frame, frame.in_lane(caller()), "durable.patched")
    mark = identity.call_id(frame.id, "durable.patched", {"name": name})
    if known := attempt.history.marks.get(mark):
        return bool(known.value)
    finished = attempt.lease is None and not attempt.checking
    new = not (finished or order.has_records_ahead(frame) or order.is_past_its_end(frame))
    _mark(frame, Marked(at=_time(frame), id=mark, kind="patch", name=name, value=int(new)))
    return new


def _time(frame: Frame) -> float:
    return frame.attempt.clock.time()


def _mark(frame: Frame, mark: Marked) -> None:
    attempt = frame.attempt
    mark.scope = frame.id
    if (
        attempt.history.marks.setdefault(mark.id, mark) is mark
        and attempt.lease
        and not (frame.stopped or attempt.fault)
    ):
        _write(attempt, mark)


def _recorded(name: str, make: Callable[[Call | None], T]) -> T:
    frame = active()
    if frame is None:
        return make(None)
    order.require_lane(frame, frame.in_lane(caller()), f"durable.{name}")
    call = Call(SYNC, frame, f"durable.{name}", "value", {})
    if call.past and isinstance(call.past.outcome, Returned):
        recorded: T = call.decode(call.past.outcome.value)
        return recorded
    drive(order.go_live(call))
    call.take_off()
    del call.attempt.flying[call]
    value = make(call)
    _write(call.attempt, call.record(Returned, value=call.encode(value, "value")))
    return value


def _write(attempt: Attempt, record: Record) -> None:
    """These functions cannot be awaited, so on an event loop the write goes on behind. No body runs before it lands."""
    if asyncio._get_running_loop():
        attempt.post(record)
        attempt.stream.queue.start()
    else:
        drive(attempt.write(SYNC, record))


def _entropy(call: Call | None) -> bytes:
    """Derived from the run's random seed, so that a crash just before the value is recorded does not change it."""
    seed = call and call.attempt.opened.seed
    return hashlib.sha256(f"{seed} {call.id}".encode()).digest() if call and seed else os.urandom(32)
