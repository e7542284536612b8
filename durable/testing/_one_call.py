"""One call in a run of its own, with its approvals decided by the test."""

from __future__ import annotations

import inspect
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import Any

from durable._declare import forwarding
from durable._engine import seams
from durable._engine.plan import Plan
from durable._errors import ApprovalPending, UsageError
from durable._operator.journal import Journal
from durable.testing._fakes import functions_of
from durable.testing._redirect import is_redirected

_IN_A_TRIAL: ContextVar[bool] = ContextVar("durable_in_a_trial", default=False)


@dataclass(frozen=True, kw_only=True)
class Approve:
    """One person's approval, for `in_a_run`. The fields are as in `Journal.approve`."""

    by: str | None = None
    roles: str | Iterable[str] = ()
    set: Mapping[str, Any] | None = None
    reason: str = ""

    def _make(self, journal: Journal, approval_id: str) -> None:
        journal.approve(approval_id, by=self.by, roles=self.roles, set=self.set, reason=self.reason)


@dataclass(frozen=True)
class Deny:
    """One person's denial, for `in_a_run`. The fields are as in `Journal.deny`."""

    reason: str = ""
    _: KW_ONLY
    by: str | None = None
    roles: str | Iterable[str] = ()
    final: bool = True

    def _make(self, journal: Journal, approval_id: str) -> None:
        journal.deny(approval_id, self.reason, by=self.by, roles=self.roles, final=self.final)


def in_a_run(function: object, *decisions: Approve | Deny) -> Callable[..., Any]:
    """`function`, with each call in a new run: `in_a_run(refund, Approve())("A-7", 250)`.

    The journal is that of `temporary_journal` or `durable_journal`, or else an empty one for each call. A call that
    needs more decisions than it was given raises `ApprovalPending`. One that returns with some left over raises
    `AssertionError`.

    Args:
        function: Anything to call, or a framework's tool that was made from a decorated function. If it is async,
            await the call. A generator is read to its end, and its chunks are returned as a list.
        decisions: One is made each time that the run waits for an approval, under the gate's real policy.
    """
    target = next(iter(functions_of(function)), function)
    if not callable(target):
        if inspect.iscoroutine(target):
            target.close()
        raise UsageError(f"in_a_run takes a function, as in in_a_run(refund)('A-7'), and not {function!r:.80}.")
    for decision in decisions:
        if not isinstance(decision, Approve | Deny):
            raise UsageError(
                f"in_a_run was given {decision!r:.80}, which is no Approve() or Deny(). The function's own arguments "
                "come afterwards, as in in_a_run(refund, Approve())('A-7')."
            )
    is_async, streams = forwarding.nature(target)

    def called(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        trial = _Trial(decisions)
        while True:
            with trial.deciding(), trial.journal.run(trial.run_id):
                value = target(*args, **kwargs)
                _require_not_async(value)
                return list(value) if streams or inspect.isgenerator(value) else value

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        trial = _Trial(decisions)
        while True:
            with trial.deciding():
                async with trial.journal.run(trial.run_id):
                    value = target(*args, **kwargs)
                    return [chunk async for chunk in value] if streams else await value

    return awaited if is_async else called


def _require_not_async(value: object) -> None:
    """Its body would start only after the run had ended."""
    if inspect.iscoroutine(value):
        value.close()
    if inspect.iscoroutine(value) or inspect.isasyncgen(value):
        raise UsageError(
            "in_a_run was given a plain function that returns a coroutine or an async generator. Use `async def`."
        )


class _NoRealJournal(seams.Wrapper):
    """The call may open a run on a `Journal` of its own, where a faked effect would mark its real key as done."""

    def attempt(self, plan: Plan) -> tuple[Plan, Callable[[seams.Ending], None]]:
        if _IN_A_TRIAL.get() and not is_redirected() and plan.backend.store.location != "memory://":
            raise UsageError(
                f"The function given to in_a_run would open run {plan.run_id!r} in the real journal, {plan.backend}. "
                "Call in_a_run inside durable.testing.temporary_journal(), or use the durable_journal fixture."
            )
        return super().attempt(plan)


class _Trial:
    """One call of the function: its run, and the decisions that are still to be made."""

    def __init__(self, decisions: Iterable[Approve | Deny]) -> None:
        self.journal = Journal("memory://")  # Inside `temporary_journal`, every URL leads to that one.
        self.run_id = f"test:{secrets.token_hex(8)}"
        self._left = list(decisions)

    @contextmanager
    def deciding(self) -> Iterator[None]:
        """Around one attempt. If that stops for an approval, make the next decision and let the caller go round."""
        __tracebackhide__ = True
        token = _IN_A_TRIAL.set(True)
        try:
            with seams.installed(seams.wrappers, _NoRealJournal()):
                yield
        except ApprovalPending as stop:
            if not self._left:
                stop.add_note("in_a_run has no decision left for this. Give it another Approve() or Deny().")
                raise
            self._left.pop(0)._make(self.journal, stop.approval_id)
        else:
            if self._left:
                raise AssertionError(f"The call returned without waiting for {self._left[0]}.")
        finally:
            _IN_A_TRIAL.reset(token)
