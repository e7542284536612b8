"""A decorated run, read as PraisonAI's kinds of event."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from durable._events import shapes
from durable._events.shapes import JournalEvent, RunMeta
from durable._journal.runs import FINISHED
from durable._journal.views import RunInfo
from durable._operator.timeline import Event, Timeline

_STEPS = ("model", "step", "tool", "effect", "iteration")


def meta(run: RunInfo) -> RunMeta:
    outcome = run.status if run.status in FINISHED else None
    return RunMeta(
        run.id,
        run.agent or run.workflow or "",
        run.task,
        status=outcome or "running",
        outcome=outcome,
        created_at=run.created_at.timestamp(),
        updated_at=run.updated_at.timestamp(),
        metadata=run.metadata or {},
    )


def events(run: Timeline) -> list[JournalEvent]:
    steps = (event for event in run.events if event.kind in _STEPS)
    return [
        JournalEvent(run.id, seq, kind, payload, step.at.timestamp())
        for seq, step in enumerate(steps)
        if step.status != "superseded"
        for kind, payload in _payloads(step)
    ]


def _payloads(step: Event) -> Iterator[tuple[str, dict[str, Any]]]:
    if step.kind == "iteration":
        yield shapes.KIND_ITERATION, {"index": step.result}
        return
    if step.kind != "model":
        yield shapes.KIND_TOOL_CALL, {"name": step.name, "args": step.arguments, "idempotency_key": step.key}
    if approval := step.approval:
        decision = {"status": approval.status, "by": approval.decided_by, "reason": approval.reason}
        yield shapes.KIND_APPROVAL, {"name": step.name, "id": approval.id, **decision, "amended": approval.amended}
    if step.status in ("done", "failed"):
        outcome = {"result": step.chunks or step.result} if step.status == "done" else {"error": step.detail}
        kind = shapes.KIND_MODEL_DECISION if step.kind == "model" else shapes.KIND_TOOL_RESULT
        yield kind, {"name": step.name, **outcome}
