"""Runs that need an engineer are counted, listed, told of, and can be made ready again."""

import asyncio
from contextlib import suppress
from unittest.mock import patch

import pytest

import durable
from durable import AlreadyDecided, Journal, UsageError, approval_gate, durable_step, side_effect, workflow
from durable._engine import opening


@durable_step
def think(prompt):
    return prompt


@side_effect(key="pay")
def pay():
    raise TimeoutError("The answer was lost.")


@approval_gate
def refund():
    pass


class App:
    def __init__(self, journal):
        self.journal, self.prompt, self.is_down = journal, "old", True

        @durable_step
        def fetch():
            if self.is_down:
                raise ConnectionError("It is down.")

        @workflow(id="{kind}", journal=journal, name="flow")
        def flow(kind):
            answer = think(self.prompt)
            if kind == "failed":
                fetch()
            elif kind == "unknown":
                with suppress(TimeoutError):
                    pay()
                pay()
            elif kind == "approval":
                refund()
            elif kind in ("blocked", "waiting"):
                durable.wait_for_signal("go")
            return answer

        self.flow = flow

    def make(self, kind):
        if kind == "set aside":
            self.journal.submit(self.flow, kind)
            with patch.object(opening, "RECOVERY_LIMIT", 0):
                self.journal.recover(kind)
            return
        with suppress(ConnectionError, durable.Suspended):
            self.flow(kind)
        if kind == "blocked":
            self.journal.signal(kind, "go")
            with patch.object(self, "prompt", "new"):
                self.journal.recover(kind)


TROUBLES = ("failed", "blocked", "set aside", "unknown")


@pytest.mark.parametrize("kind", TROUBLES[:3])
def test_a_retried_run_is_ready_and_a_worker_finishes_it(each_journal, kind):
    app, woken = App(each_journal), []
    app.make(kind)
    each_journal.on_wake(woken.append)
    for _ in range(2):
        info = each_journal.retry(kind, by="ann", reason="Fixed")
    assert (info.status, info.blocked, info.set_aside, woken) == ("suspended", False, False, [kind] * 2)
    assert ([run.id for run in each_journal.ready()], each_journal.runs(stuck=True)) == ([kind], [])
    app.is_down = False
    assert [report.outcome for report in each_journal.recover()] == ["succeeded"]
    notes = [event.detail for event in each_journal.show(kind).events if event.kind == "retry"]
    assert notes == ["Retried by ann: Fixed"]


def test_a_retry_accepts_drift_only_if_asked_and_only_for_its_own_attempt(journal):
    app = App(journal)
    app.make("failed")
    outcomes = []
    for app.prompt, accept_drift in (("new", False), ("new", True), ("newer", False)):
        journal.retry("failed", accept_drift=accept_drift)
        outcomes += [report.outcome for report in journal.recover("failed")]
    assert outcomes == ["diverged", "failed", "diverged"]


def test_only_a_failed_or_stuck_workflow_can_be_retried(journal):
    app = App(journal)
    for kind in ("succeeded", "waiting", "failed"):
        app.make(kind)
    journal.cancel("failed")
    for kind in ("succeeded", "waiting", "failed"):
        with pytest.raises(AlreadyDecided, match="nothing to retry"):
            journal.retry(kind)
    with suppress(ValueError), journal.run("block"):
        raise ValueError
    with pytest.raises(UsageError, match="no worker can call it"):
        journal.retry("block")


def test_stuck_runs_are_listed_in_pages_and_every_status_still_lists_its_own(each_journal, clock):
    app = App(each_journal)
    for kind in (*TROUBLES, "waiting"):
        app.make(kind)
        clock.skipped += 1

    def ids(*status, **options):
        return [run.id for run in each_journal.runs(*status, **options)]

    assert ids(stuck=True) == ids(stuck=True, workflow="flow") == ["set aside", "blocked"]
    assert ids(stuck=True, limit=1) + ids(stuck=True, after="set aside") == ["set aside", "blocked"]
    assert ids("suspended", stuck=True) == ids(stuck=True, search="BLO") == ["blocked"]
    assert ids(workflow="other") == [] and ids(workflow="flow") == ids() and len(ids()) == 5
    each_journal.on_failure(lambda run: None)
    each_journal.notify_pending()
    assert (ids("suspended"), ids("failed")) == (["waiting", "unknown", "blocked"], ["failed"])
    assert each_journal.prune(0) == ["failed"]


def test_stats_count_each_run_once_and_name_the_oldest(each_journal, clock):
    app = App(each_journal)
    assert {(tally.count, tally.oldest) for tally in vars(each_journal.stats()).values()} == {(0, None)}
    for kind in ("waiting", *TROUBLES, "approval", "succeeded"):
        app.make(kind)
        clock.skipped += 10
    each_journal.submit(app.flow, "ready")
    with each_journal.run("running"):
        stats = vars(each_journal.stats())
    counts = {name: tally.count for name, tally in stats.items()}
    assert counts == {"running": 1, "ready": 1, "waiting": 3, "stuck": 2, "approvals": 1, "unknown": 1}
    for name, run in (("running", "running"), ("ready", "ready"), ("waiting", "waiting"), ("stuck", "blocked")):
        assert stats[name].oldest.timestamp() == pytest.approx(each_journal.info(run).created_at.timestamp(), abs=1e-3)


@pytest.mark.parametrize("kind", TROUBLES)
def test_the_hook_hears_of_each_trouble_at_once_and_once(each_journal, kind):
    app, heard = App(each_journal), []
    each_journal.on_failure(heard.append)
    for fine in ("succeeded", "waiting", "approval"):
        app.make(fine)
    app.make(kind)
    assert heard == [each_journal.info(kind)]
    if kind in ("blocked", "unknown"):  # Another attempt meets the same trouble.
        with patch.object(app, "prompt", "new" if kind == "blocked" else "old"), pytest.raises(durable.DurableError):
            each_journal.resume(kind)
    each_journal.notify_pending()
    assert len(heard) == 1


@pytest.mark.parametrize("first", ["has no hook", "has a hook that fails"])
def test_a_notice_stays_due_until_a_hook_has_taken_it(url, first):
    with Journal(url) as journal:
        if first == "has a hook that fails":
            journal.on_failure(lambda run: 1 / 0)
        for kind in TROUBLES:
            App(journal).make(kind)
    heard = []
    for _ in range(2):
        with Journal(url) as journal:
            journal.on_failure(lambda run: heard.append(run.id))
            journal.notify_pending()
    assert sorted(heard) == sorted(TROUBLES)


def test_a_hook_may_retry_the_run_and_hears_of_its_next_failure(journal):
    app, heard = App(journal), []

    @journal.on_failure
    def retry_once(run):
        heard.append(run.status)
        if len(heard) == 1:
            journal.retry(run.id)

    app.make("failed")
    assert [report.outcome for report in journal.recover()] == ["failed"]
    assert heard == ["failed", "failed"]


def test_an_async_hook_runs_on_the_loop_of_the_run_that_failed(journal):
    loops = []

    @journal.on_failure
    async def page(run):
        loops.append(asyncio.get_running_loop())

    @workflow(id="r", journal=journal)
    async def flow():
        loops.append(asyncio.get_running_loop())
        raise ValueError

    with pytest.raises(ValueError):
        asyncio.run(flow())
    assert len(loops) == 2 and loops[0] is loops[1]
