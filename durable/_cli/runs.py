"""Looking at runs, and acting on one from outside."""

from __future__ import annotations

from typing import Annotated

import typer

from durable import RunInfo
from durable._cli import terminal, text, timeline
from durable._cli.options import By, Limit, Reason, RunId, Shared, from_json
from durable._operator import next_steps


def runs(
    shared: Shared,
    status: Annotated[
        str | None,
        typer.Option("--status", metavar="S", help="running, interrupted, suspended, succeeded, failed or cancelled."),
    ] = None,
    search: Annotated[str, typer.Option(metavar="TEXT", help="Only ids that hold this.", show_default=False)] = "",
    stuck: Annotated[bool, typer.Option("--stuck", help="Only those that are blocked or set aside.")] = False,
    workflow: Annotated[str | None, typer.Option(metavar="NAME", help="Only those of this workflow.")] = None,
    limit: Limit = None,
) -> None:
    """List runs, the newest first.

    \b
    Examples:
      durable runs --status suspended
      durable runs --stuck --workflow support
      durable runs --search ticket: --limit 20 --json
    """

    def rows(run: RunInfo) -> list[terminal.Row]:
        why = "; ".join(timeline.waits(run)) if run.waiting_for and not run.blocked else text.cut(run.detail, 120)
        why = "; ".join(filter(None, [why, f"spent {run.spend}" if run.spend else ""]))
        return [[text.word(run.id), run.status, run.workflow or run.agent, text.moment(run.updated_at), why]]

    found = shared.journal.runs(status, search=search, stuck=stuck, workflow=workflow, limit=limit)
    what = "matching runs" if status or search or stuck or workflow else "runs"
    shared.listing(found, what, ["RUN", "STATUS", "WORKFLOW", "UPDATED", "DETAIL"], rows)


def show(
    shared: Shared,
    run: RunId,
    everything: Annotated[bool, typer.Option("--all", help="Every event of a long run.")] = False,
    start: Annotated[
        int | None, typer.Option("--from", metavar="N", min=1, max=10**9, help="Start at this event.")
    ] = None,
    limit: Limit = None,
    full: Annotated[bool, typer.Option("--full", help="Whole values, in place of their gist.")] = False,
) -> None:
    """Show a run and its timeline.

    Of a long run it shows the start, the end, and whatever is unfinished between them. JSON leaves nothing out.

    \b
    Examples:
      durable show ticket:42
      durable show ticket:42 --from 7 --limit 1 --full
    """
    found = shared.journal.show(run, offset=(start or 1) - 1, limit=limit)
    if shared.json:
        terminal.data(found)
    else:
        timeline.draw(found, abridge=not (everything or start or limit), full=full)


def stats(shared: Shared) -> None:
    """Count the open runs, the pending approvals and the unknown keys.

    \b
    Example:
      durable stats --json
    """
    found = shared.journal.stats()
    if shared.json:
        terminal.data(found)
    else:
        rows = ([name, f"{tally.count:,}", text.moment(tally.oldest)] for name, tally in vars(found).items())
        terminal.table(["WHAT", "COUNT", "OLDEST"], rows)


def retry(
    shared: Shared,
    run: RunId,
    accept_drift: Annotated[
        bool, typer.Option("--accept-drift", help="Let steps whose arguments changed return their recorded results.")
    ] = False,
    by: By = None,
    reason: Reason = "",
) -> None:
    """Make a failed or stuck run ready for the workers.

    It imports no code, and runs nothing itself.

    \b
    Example:
      durable retry ticket:42 --reason "The provider is back"
    """
    info = shared.journal.retry(run, by=by, reason=reason, accept_drift=accept_drift)
    shared.result(info, f"Run {text.word(run)} is ready. A worker takes it, or: durable recover --app MODULE")


def cancel(shared: Shared, run: RunId, by: By = None, reason: Reason = "") -> None:
    """Stop a run and its children for good.

    A live run stops at its next boundary. Its approvals are withdrawn, and nothing is undone.

    \b
    Example:
      durable cancel ticket:42 --reason "A duplicate of ticket 41"
    """
    info = shared.journal.cancel(run, reason, by=by)
    how = "will stop at its next boundary" if info.status == "running" else f"is {info.status}"
    shared.result(info, f"Run {text.word(run)} {how}.")


def signal(
    shared: Shared,
    run: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="What the run passes to wait_for_signal.")],
    payload: Annotated[str | None, typer.Argument(metavar="JSON", help="What that returns, or null.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Sending an id again changes nothing.")] = None,
    by: By = None,
) -> None:
    """Send a signal to a run.

    It is kept until the run waits for it.

    \b
    Example:
      durable signal order:7 paid '{"amount": 250}' --id evt_81
    """
    sent = None if payload is None else from_json(payload, "The payload")
    before = shared.journal.info(run)
    signal_id = shared.journal.signal(run, name, sent, id=id, by=by)
    doubt = next_steps.doubt_about_signal(before, name)
    if doubt and before.status != "failed":  # The journal itself warns of that.
        terminal.note(f"warning: {doubt}")
    shared.result(
        {"id": signal_id, "run_id": run, "name": name, "payload": sent},
        f"Sent {text.word(name)} to run {text.word(run)}, with the id {text.word(signal_id)}.",
    )


def fork(
    shared: Shared,
    run: RunId,
    at: Annotated[str, typer.Option(metavar="STEP", help="The first step to run afresh: its number, id or name.")],
    new_id: Annotated[str, typer.Option("--as", metavar="NEW_RUN", help="The fork's id.")],
    by: By = None,
    reason: Reason = "",
) -> None:
    """Copy a run up to a step, as a new run.

    An effect whose key is done does not run again, but one with a new key does. Approvals are not inherited.

    \b
    Example:
      durable fork ticket:42 --at 7 --as ticket:42-retry
    """
    info = shared.journal.fork(run, at=at, new_id=new_id, by=by, reason=reason)
    made = text.word(info.id)
    how = f"To run it: durable resume {made} --app MODULE" if info.workflow else next_steps.CALLER_RESUMES
    shared.result(info, f"Forked {text.word(run)} as {made}. {how}")
