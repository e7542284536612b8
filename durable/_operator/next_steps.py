"""What an operator must know after an action, decided once for the command line and the console."""

from __future__ import annotations

from contextlib import suppress

from durable._errors import NotFound, RunPruned
from durable._journal.views import RunInfo
from durable._operator.runs import Runs

CALLER_RESUMES = "It has no @workflow, so no worker takes it. Its caller must resume it, with journal.run and this id."
EFFECTS_IN_A_FORK = (
    "An effect whose key is already done returns that result and does not run. An effect with any other key, as when "
    "its arguments come out differently, really happens."
)


def run_to_retry(journal: Runs, run_id: str | None) -> RunInfo | None:
    """This run if it has failed or, if its parents failed with it, the outermost. That one calls the others again."""
    failed = None
    with suppress(NotFound, RunPruned):  # A key outlives its run.
        while run_id and (run := journal.info(run_id)).status == "failed":
            failed, run_id = run, run.parent
    return failed


def doubt_about_signal(run: RunInfo, name: str) -> str | None:
    """Why the run, as it stood before the signal was sent, may never use it."""
    if run.status == "failed":
        return "The run has failed. The signal is kept, and is received only if the run is retried or resumed."
    if run.blocked or run.set_aside:
        return "The run is stuck. The signal is kept, and is received only if the run is retried or resumed."
    awaited = [wait.ref for wait in run.waiting_for if wait.on == "signal"]
    if name in awaited or run.status != "suspended":  # Only a suspended run says what it waits for.
        return None
    instead = f", but for {' and '.join(map(repr, awaited[:3]))}" if awaited else ""
    return f"The run is not waiting for {name!r}{instead}. The signal is kept, and is used only if it later does."
