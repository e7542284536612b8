"""Divergence: whether a call may do real work, given the records that are still to be replayed."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from durable._calls.call import SCOPE_KINDS, STEP_KINDS, Call, diverge
from durable._calls.frames import Frame
from durable._errors import JournalCorrupt, UsageError
from durable._format import identity
from durable._format.records import Drifted
from durable._journal import names
from durable._journal.history import Past, unpacked

_DOUBT_PAUSE = 0.025
_DOUBT_PAUSES = 400


async def go_live(call: Call, *, may_park: bool = False) -> None:
    """Return only if this call, which has no outcome on record, may run now."""
    attempt, frame = call.attempt, call.frame
    if frame.call:
        require_unsealed(call)
    if frame.pending:
        await _check_place(call)
    outer = frame.call
    while outer and outer.kind in SCOPE_KINDS and not outer.in_order:
        # A scope that holds no record leaves none, so its own place is checked when its first call goes live.
        outer.io = call.io
        await _check_place(outer)
        outer.in_order = True
        outer = outer.frame.call
    if attempt.lease is None:
        if not attempt.checking:
            raise call.diverge(f"it has succeeded, and now makes a new call to {call.name}")
        if call.kind == "effect":
            await require_no_doubt(call)
        attempt.stopping = True
        raise call.stop()
    if attempt.stopping:
        call.check_going(stop_for_siblings=not may_park)
        call.late = True
    attempt.check_lease()
    if attempt.unawaited and call.kind != "value":
        await _require_awaited(call)


async def _require_awaited(call: Call) -> None:
    """A forgotten `await` would skip the wait in silence. One handed to a task starts in a turn of the loop."""
    await call.io.pause(0)
    for who, name in list(call.attempt.unawaited.values()):
        if who == call.who and call.kind not in ("sleep", "signal"):
            raise call.attempt.halt(UsageError(f"{call} did not run: the wait for {name} before it was not awaited."))


def require_unsealed(call: Call) -> None:
    for frame in call.frame.outward():
        if frame.sealed:
            raise frame.sealed


def require_finished(frame: Frame) -> None:
    """A scope may not end with ordered records left over."""
    for expected in _expected(frame, ""):
        if not expected.reopened:
            where = frame.call.name if frame.call else "it"
            raise diverge(frame, f"{where} finished without making the recorded call to {expected.first.name}")


def has_records_ahead(frame: Frame) -> bool:
    return any(
        past.outcome or not (past.reopened or past.loose) for past in map(unpacked, list(frame.pending.values()))
    )


def is_past_its_end(frame: Frame) -> bool:
    """Whether the run has already gone on from this scope, or undone it."""
    around = (outer for outer in frame.outward() if outer.body is frame.body)
    return any(outer.sealed or any(not past.reopened for past in _expected(outer, "")) for outer in around)


def require_lane(frame: Frame, ordered: bool, what: str, remedy: str = "") -> None:
    if not ordered:
        raise UsageError(
            f"{what} was called in run {frame.attempt.run_id!r} from a thread or task with no order of its own, so a "
            f"replay could not tell it from another. {remedy}Open `with durable.scope(name):` in that thread or task."
        )


def require_whole(call: Call) -> None:
    if losses := call.attempt.stream.losses:
        raise call.attempt.halt(
            JournalCorrupt(
                f"{call} did not run, since line {losses[0].line} of the run is damaged and may have recorded it. "
                "Restore the journal, or accept the loss: durable verify --accept "
                + names.shell(call.attempt.stream.name)
            )
        )


async def note_doubts(call: Call) -> None:
    """A new call out of order may be a recorded one whose arguments changed. Only the rest of the replay can tell."""
    frame = call.frame
    if frame.by_name is None:
        by_name: dict[str, list[str]] = {}
        for other, entry in list(frame.pending.items()):
            by_name.setdefault(unpacked(entry).first.name, []).append(other)
        frame.by_name = by_name
    own = identity.first_occurrence(call.id)
    for other in frame.by_name.get(call.name, ()):
        if (found := frame.pending.get(other)) is None or identity.first_occurrence(other) == own:
            continue
        past = unpacked(found)
        only_parked = past.started and past.started.approval and not (past.started.key or past.outcome)
        if past.loose or past.first.doubted or only_parked or (past.reopened and not await _pinned(call, past)):
            continue
        call.doubted = True
        call.attempt.doubts[other] = frame.pending


async def require_no_doubt(call: Call) -> None:
    doubts = call.attempt.doubts
    quiet, replayed = 0, call.attempt.replayed
    while left := [entry for other, pending in list(doubts.items()) if (entry := pending.get(other))]:
        # The patience runs only while the replay is getting nowhere.
        quiet = 0 if call.attempt.held_up or call.attempt.replayed != replayed else quiet + 1
        replayed = call.attempt.replayed
        if quiet > _DOUBT_PAUSES:
            break
        call.check_going(stop_for_siblings=not call.attempt.checking)
        await call.pause(_DOUBT_PAUSE)
    else:
        return
    raise call.diverge(
        f"a thread or task called {unpacked(left[0]).first.name} with new arguments and never with the recorded ones, "
        f"so the effect {call.name} could be a repeat"
    )


async def drift(call: Call, allowed: bool) -> Past | None:
    """The record that stands in for this new step, whose arguments have changed."""
    frame, attempt = call.frame, call.attempt
    recorded = attempt.history.drifted.get(call.id)
    if recorded not in frame.pending:
        expected = next((past for past in _expected(frame, "") if not past.reopened), None)
        if not (allowed and expected and _may_drift(call, expected)):
            return None
        recorded = expected.first.id
        if attempt.lease:
            changed = identity.changed(expected.first.args, call.digests)
            note = Drifted(at=attempt.clock.time(), id=call.id, recorded=recorded, name=call.name, changed=changed)
            await attempt.write(call.io, note)
    assert recorded
    first = identity.first_occurrence(recorded)
    frame.counts[first] = frame.counts.get(first, 0) + 1
    past = unpacked(frame.pending.pop(recorded))
    if past.outcome:
        call.id = recorded
    return past if past.outcome else None


def _may_drift(call: Call, expected: Past) -> bool:
    same_step = expected.first.name == call.name and expected.first.kind in STEP_KINDS
    gated = expected.started is not None and bool(expected.started.digest)
    half_done = expected.outcome is None and expected.first.id in call.attempt.history.lanes
    return call.ordered and same_step and not (gated or half_done)


async def _check_place(call: Call) -> None:
    if not call.ordered:
        if call.past is None or call.past.first.doubted:
            await note_doubts(call)
        return
    for expected in _expected(call.frame, call.id):
        if expected.reopened and not await _pinned(call, expected):
            expected.loose = True
        elif expected.first.id in call.attempt.history.after_loss:
            call.attempt.history.after_loss.remove(expected.first.id)
            return
        else:
            raise call.diverge(_mismatch(call, expected))


def _expected(frame: Frame, until: str) -> Iterator[Past]:
    """The ordered records not yet replayed that come before the call `until`."""
    order = frame.order
    if not (frame.pending and isinstance(order, deque)):
        return
    while order and order[0] != until and not _awaited(frame, order[0]):
        order.popleft()
    for other in order:
        if other == until:
            return
        if past := _awaited(frame, other):
            yield past


def _awaited(frame: Frame, call: str) -> Past | None:
    past = unpacked(entry) if (entry := frame.pending.get(call)) else None
    return past if past and not (past.loose or past.first.unordered) else None


async def _pinned(call: Call, failed: Past) -> bool:
    """Whether a failed call must be made again as it was, because other arguments could repeat an effect in it."""
    for past in (failed, *call.attempt.history.within(failed.first.id)):
        if past.started and past.started.key:
            key = await call.ask(call.attempt.backend.key, past.started.key)
            ours = key.claim is None or key.claim.run == call.attempt.run_id
            if (key.open and ours) or (past.started.keyless and key.state in ("done", "undone")):
                return True
    return False


def _mismatch(call: Call, expected: Past) -> str:
    name = expected.first.name
    if name != call.name:
        return f"it now calls {call.name} where it recorded a call to {name}"
    changed = identity.changed(expected.first.args, call.digests)
    if call.kind in SCOPE_KINDS:
        return f"it now opens another {name} than the one that it recorded"
    if not changed:
        return f"it now calls {name} out of its recorded order"
    problem = f"{name} is now called with another value for {', '.join(map(repr, changed))}"
    if expected.reopened:
        return f"{problem}, which cannot be corrected while it holds an unknown or keyless effect (durable effects)"
    drifts = _may_drift(call, expected) and call.kind in STEP_KINDS
    return problem + " (`durable resume --accept-drift` would keep its recorded result)" * drifts
