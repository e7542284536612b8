"""Decorators that make AI agents survive crashes, with effects that happen at most once."""

from durable._declare.answers import AskAgain, Done, NotDone
from durable._declare.budget import Budget
from durable._declare.limit import Limit
from durable._declare.providers import provide
from durable._declare.retry import Retry
from durable._declare.schedule import Schedule
from durable._decorators import Description, approval_gate, describe, durable_step, side_effect, workflow
from durable._errors import (
    AlreadyDecided,
    ApprovalDenied,
    ApprovalPending,
    Diverged,
    DurableError,
    EffectUndone,
    JournalCorrupt,
    KeyConflict,
    NoActiveRun,
    NotAllowed,
    NotFound,
    NotRecordable,
    OutcomeUnknown,
    RunBusy,
    RunCancelled,
    RunPruned,
    StoreError,
    Suspended,
    UsageError,
    Waiting,
)
from durable._events.run_journal import RunJournal
from durable._events.shapes import (
    KIND_APPROVAL,
    KIND_ITERATION,
    KIND_MODEL_DECISION,
    KIND_TOOL_CALL,
    KIND_TOOL_RESULT,
    KIND_VERIFICATION,
    VALID_KINDS,
    JournalEvent,
    RunMeta,
)
from durable._format.classes import register
from durable._format.durations import to_seconds
from durable._format.lines import Damage
from durable._journal.clock import Clock
from durable._journal.transfer import Migration, migrate
from durable._journal.views import (
    Approval,
    Consent,
    Effect,
    Grant,
    RunInfo,
    Settlement,
    Signal,
    Spend,
    Update,
    WaitingFor,
)
from durable._operator.aio import AsyncJournal
from durable._operator.audit import AuditEntry
from durable._operator.journal import Journal
from durable._operator.replies import Reply, ToolCall
from durable._operator.stats import Stats, Tally
from durable._operator.timeline import Event, FailedTry, Timeline
from durable._ops.compensation import compensating
from durable._ops.gate import Amendment
from durable._ops.run import Run
from durable._ops.scope import bind, scope
from durable._ops.timeout import timeout
from durable._ops.values import Current, current, iteration, now, patched, random, uuid4
from durable._ops.wait import close_signals, sleep, wait_for_signal
from durable._worker.dispatch import Report
from durable._worker.schedules import ScheduleInfo
from durable._worker.worker import Worker

__all__ = [
    "KIND_APPROVAL",
    "KIND_ITERATION",
    "KIND_MODEL_DECISION",
    "KIND_TOOL_CALL",
    "KIND_TOOL_RESULT",
    "KIND_VERIFICATION",
    "VALID_KINDS",
    "AlreadyDecided",
    "Amendment",
    "Approval",
    "ApprovalDenied",
    "ApprovalPending",
    "AskAgain",
    "AsyncJournal",
    "AuditEntry",
    "Budget",
    "Clock",
    "Consent",
    "Current",
    "Damage",
    "Description",
    "Diverged",
    "Done",
    "DurableError",
    "Effect",
    "EffectUndone",
    "Event",
    "FailedTry",
    "Grant",
    "Journal",
    "JournalCorrupt",
    "JournalEvent",
    "KeyConflict",
    "Limit",
    "Migration",
    "NoActiveRun",
    "NotAllowed",
    "NotDone",
    "NotFound",
    "NotRecordable",
    "OutcomeUnknown",
    "Reply",
    "Report",
    "Retry",
    "Run",
    "RunBusy",
    "RunCancelled",
    "RunInfo",
    "RunJournal",
    "RunMeta",
    "RunPruned",
    "Schedule",
    "ScheduleInfo",
    "Settlement",
    "Signal",
    "Spend",
    "Stats",
    "StoreError",
    "Suspended",
    "Tally",
    "Timeline",
    "ToolCall",
    "Update",
    "UsageError",
    "Waiting",
    "WaitingFor",
    "Worker",
    "approval_gate",
    "bind",
    "close_signals",
    "compensating",
    "current",
    "describe",
    "durable_step",
    "iteration",
    "migrate",
    "now",
    "patched",
    "provide",
    "random",
    "register",
    "scope",
    "side_effect",
    "sleep",
    "timeout",
    "to_seconds",
    "uuid4",
    "wait_for_signal",
    "workflow",
]
