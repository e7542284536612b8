"""Every error that the kit raises."""

from __future__ import annotations

from datetime import datetime


class DurableError(Exception):
    """The base of every error that the kit raises."""


class Suspended(DurableError):
    """The run stopped to wait. It holds no process; run it again, or let `recover` do so."""

    run_id: str = ""


class ApprovalPending(Suspended):
    """The run waits for a person to decide `approval_ids`."""

    approval_ids: tuple[str, ...] = ()

    @property
    def approval_id(self) -> str:
        """The first of `approval_ids`."""
        return self.approval_ids[0]


class OutcomeUnknown(Suspended):
    """Nobody knows whether the effect with this `key` happened, so it will not run again until it is settled."""

    key: str = ""


class Waiting(Suspended):
    """The run waits for a timer, a retry, a signal, a child run or another caller's effect."""

    until: datetime | None = None


class Diverged(DurableError):
    """The code no longer makes the calls that the run recorded. The run is unharmed."""


class RunBusy(DurableError):
    """Another attempt holds the run."""


class RunCancelled(DurableError):
    """An operator cancelled the run."""


class RunPruned(DurableError):
    """The run was pruned, and its id cannot be used again."""


class NoActiveRun(DurableError):
    """An effect, a gate or a wait was called outside a run."""


class ApprovalDenied(DurableError):
    """A person denied the call, or nobody answered before the approval `expired`."""

    name: str = ""
    """The name of the gated call."""
    approval_id: str = ""
    reason: str = ""
    expired: bool = False
    final: bool = True
    """It is false if the person said "not yet", so that the same call may be asked for again."""
    over_budget: bool = False
    """What was denied is more budget, for a model step. No retry or fallback should hide that."""


class KeyConflict(DurableError):
    """The key was already used by another function, or with other arguments."""


class EffectUndone(DurableError):
    """The key's effect was compensated, so its old result no longer holds."""


class NotRecordable(DurableError):
    """A value cannot be stored, digested or rebuilt."""


class JournalCorrupt(DurableError):
    """A stream is damaged, or was written by a newer release."""


class StoreError(DurableError):
    """The store cannot be opened, read or written."""


class UsageError(DurableError, ValueError, TypeError):
    """The kit was given bad input, or was used in a way that it cannot make safe."""


class NotFound(DurableError, LookupError):
    """There is no such run, approval, grant, key or workflow."""


class AlreadyDecided(DurableError):
    """An earlier decision, settlement or ending stands, and this one contradicts it."""


class NotAllowed(DurableError):
    """The gate's policy does not let this person make this decision. Nothing was changed."""


for _error in [value for value in globals().values() if isinstance(value, type) and issubclass(value, DurableError)]:
    _error.__module__ = "durable"  # Recorded exceptions name their module, and only this name is kept for good.
