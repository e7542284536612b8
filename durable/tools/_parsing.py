"""What a framework makes of a model's reply after the reply has been recorded.

Parsing runs again on each replay. It may fill in a fresh id, and it may fail, and then it would fail for ever.
"""

from __future__ import annotations

from typing import TypeVar

from durable._engine import context
from durable._engine.calls import Call
from durable._format import identity
from durable._format.records import Failed, Returned
from durable._model.calls import Past
from durable._replay.failures import Given
from durable._scheduler import host
from durable._scheduler.drivers import SYNC

T = TypeVar("T")


def first_value(name: str, source: object, value: T) -> T:
    """`value` or, on a replay, the value that was first given here. It needs no lane, and never diverges a run.

    Args:
        name: What its record is called.
        source: What the value was made from. A replay must give the same.
        value: Such as parsed arguments, in which a schema has filled in the time.
    """
    frame = context.running()
    if frame is None:
        return value
    call = Call(SYNC, frame, name, "value", {"source": identity.digest(source)})
    attempt = call.attempt
    if call.past and isinstance(call.past.outcome, Returned):
        attempt.scheduler.order.skip(call.past.position)
        recorded: T = call.decode(call.past.outcome.value)
        return recorded
    if attempt.lease and not attempt.stops.fault:
        call.optional = True  # It has no place in its lane, so a run that passed here without one can still add it.
        attempt.scheduler.order.skip(call.post(call.record(Returned, value=call.encode(value, "value"))))
        attempt.writer.send()
    return value


class Reply:
    """The result that a step has just given its caller, live or replayed. Make it only inside a run.

    Args:
        step_id: What `durable.current().step_id` was in that step's body.
    """

    def __init__(self, step_id: str) -> None:
        self.step_id = step_id
        self._frame = frame = context.required("Reply")
        self._ref = (frame.lane.id, step_id)
        past = frame.attempt.history.past(self._ref)
        self._position = past.position if past else frame.attempt.history.outcomes

    def reject(self, error: BaseException) -> None:
        """The reply is the cause of `error`. If that ends the run, the next attempt asks for another.

        A reply that an effect or a tool has followed stands, since another could lead to that in another form.
        """
        frame, attempt = self._frame, self._frame.attempt
        if attempt.closed or any(map(self._may_rest_on_it, attempt.history.within(frame.lane.id))):
            return
        failure = Failed(at=attempt.now(), id=self.step_id, name="", scope=frame.lane.id, supersedes=[self._ref])
        given = Given(self._ref, frame.lane, False, error, failure, self._position, host.monotonic(), cut_after=None)
        frame.trail.append(given)

    def _may_rest_on_it(self, past: Past) -> bool:
        return past.recorded_after >= self._position and (past.is_guarded or past.latest.kind == "tool")
