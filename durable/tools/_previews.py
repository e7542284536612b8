"""Text that a framework pushes to a callback while a plain step runs, passed on to whoever follows the run.

A preview is a chunk that bears its step's name. The step's result records the reply, so no replay reads a preview.
"""

from __future__ import annotations

from collections.abc import Callable

from durable._engine import context
from durable._format.records import Chunk


def previewer() -> Callable[[str], None]:
    """In the body of a step that is no generator: a function that gives `journal.follow` a piece of its text.

    Any thread may call that function. It does nothing once the step has ended, or outside a step.
    """
    frame = context.running()
    call = frame.body.call if frame else None

    def preview(text: str) -> None:
        if call is None or not text:
            return
        attempt = call.attempt
        value = call.encode(text, "chunk")
        with attempt.scheduler.lock:
            if call not in attempt.scheduler.room.live or attempt.stops.fault or not attempt.lease:
                return
            chunk = Chunk(at=attempt.now(), id=call.id, scope=call.frame.lane.id, name=call.name, value=value)
            attempt.post(chunk, keep_value=False)
        attempt.writer.send()

    return preview
