"""What a `RunJournal` takes and returns. The names and fields are PraisonAI's."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

KIND_MODEL_DECISION = "model_decision"
KIND_TOOL_CALL = "tool_call"
KIND_TOOL_RESULT = "tool_result"
KIND_APPROVAL = "approval"
KIND_ITERATION = "iteration"
KIND_VERIFICATION = "verification"
VALID_KINDS = frozenset(
    [KIND_MODEL_DECISION, KIND_TOOL_CALL, KIND_TOOL_RESULT, KIND_APPROVAL, KIND_ITERATION, KIND_VERIFICATION]
)


@dataclass
class JournalEvent:
    """What happened at step `seq` of a run. A step has at most one event of each of `VALID_KINDS`."""

    run_id: str
    seq: int
    kind: str
    payload: dict[str, Any] = field(default_factory=dict)
    created_at: float = field(default_factory=time.time)


@dataclass
class RunMeta:
    """How a run stands. Times are Unix seconds."""

    run_id: str
    agent: str = ""
    task: str = ""
    status: str = "running"
    """`running` until it is closed, and then `done`, `succeeded`, `failed` or `cancelled`."""
    outcome: str | None = None
    """What it was last closed with."""
    checkpoint_id: str | None = None
    created_at: float = field(default_factory=time.time)
    updated_at: float = field(default_factory=time.time)
    metadata: dict[str, Any] = field(default_factory=dict)
