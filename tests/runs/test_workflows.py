import asyncio
import os
import sys
from contextlib import suppress

import pytest

import durable
from durable import durable_step, workflow


def test_a_workflow_stores_its_input_and_result(journal):
    ran = []

    @workflow(id="ticket:{ticket}", journal=journal)
    def handle(ticket, priority=1):
        ran.append(ticket)
        return (ticket, priority)

    assert handle("42") == handle(ticket="42", priority=1) == journal.resume("ticket:42") == ("42", 1)
    assert ran == ["42"] and journal.result("ticket:42") == ("42", 1)
    with pytest.raises(durable.Diverged, match="'priority'"):
        handle("42", 2)
    with pytest.raises(durable.Diverged, match="belongs to the workflow"):
        workflow(id="ticket:{ticket}", journal=journal)(lambda ticket, priority=1: None)("42")


def test_a_second_taker_in_the_same_process_is_busy(journal):
    with journal.run("r"), pytest.raises(durable.RunBusy), durable.Journal(journal.url).run("r"):
        pass


def test_resume_needs_a_provider_for_what_was_not_stored(journal):
    class Agent:
        def __init__(self, name):
            self.__durable_id__ = name

        @workflow(id="{task}", journal=journal, ignore="client", name="providers")
        def handle(self, task, client):
            return self.__durable_id__, client, durable.wait_for_signal("go")

    with pytest.raises(durable.Waiting):
        Agent("billing").handle("r", object())
    journal.signal("r", "go", 1)
    assert [report.outcome for report in journal.recover()] == ["needs caller"]
    durable.provide("self", lambda durable_id: Agent(durable_id), only="providers")
    durable.provide("client", lambda task, run_id: f"{task} {run_id}", only="providers")
    assert journal.resume("r") == ("billing", "r r", 1)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("sqlte:///a.db", "sqlte"),
        ("a.db", "scheme"),
        ("", "DURABLE_URL"),
        ("sqlite:///notes.txt", "not a durable journal"),
        ("sqlite:///notes.txt/a.db", "folder"),
    ],
)
def test_a_bad_url_is_named_and_nothing_is_written(tmp_path, monkeypatch, url, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("my notes\n" * 100)
    with pytest.raises(durable.DurableError, match=cause):
        durable.Journal(url)
    assert os.listdir() == ["notes.txt"] and (tmp_path / "notes.txt").read_text() == "my notes\n" * 100


def test_a_record_from_a_newer_release_is_refused_by_name(journal):
    with suppress(KeyboardInterrupt), journal.run("r"):
        raise KeyboardInterrupt
    store = journal._backend.store
    store.append(durable.store.Append("run/r", length := store.length("run/r"), b'{"v":3,"t":"new"}'))
    with pytest.raises(durable.JournalCorrupt, match="format version 3"), journal.run("r"):
        pass
    assert store.length("run/r") == length + 1


def test_the_event_loop_never_waits_for_the_store(journal, monkeypatch):
    store, on_loop = journal._backend.store, []
    for name in ("append", "append_many", "read", "hold", "length", "tagged", "liveness"):
        real = getattr(store, name)

        def watched(*args, real=real, name=name, **kwargs):
            on_loop.extend([name] * bool(asyncio._get_running_loop()))
            return real(*args, **kwargs)

        monkeypatch.setattr(store, name, watched)

    @durable.approval_gate(standing="all")
    @durable.side_effect
    async def act():
        return durable.now()

    @workflow(id="r", journal=journal)
    async def flow():
        durable.iteration(0), await durable.sleep(0), await act()

    with pytest.raises(durable.ApprovalPending) as pending:
        asyncio.run(flow())
    journal.approve(pending.value.approval_id)
    asyncio.run(flow())
    assert on_loop == []


@pytest.fixture
def family(journal):
    ran = []

    @workflow(id="{run_id}/{part}")
    def child(part):
        got = durable.wait_for_signal("go")
        return durable_step(name="divide")(lambda: ran.append(part) or 1 / got)()

    @workflow(id="parent", journal=journal)
    def parent():
        try:
            return child("a")
        except (ZeroDivisionError, durable.RunCancelled) as error:
            return type(error).__name__

    with pytest.raises(durable.Waiting):
        parent()
    return ran


def test_a_childs_suspension_suspends_its_parent_and_its_signal_wakes_both(journal, family):
    assert journal.info("parent/a").parent == "parent" and journal.ready() == []
    assert [(wait.on, wait.ref) for wait in journal.info("parent").waiting_for] == [("child", "parent/a")]
    journal.signal("parent/a", "go", 2)
    journal.recover()
    assert journal.result("parent") == journal.result("parent/a") == 0.5
    assert journal.show("parent").children == ("parent/a",)


def test_a_child_that_failed_by_itself_gives_its_parent_that_failure(journal, family):
    journal.signal("parent/a", "go", 0)
    assert [report.outcome for report in journal.recover("parent/a")] == ["failed"]
    journal.recover()
    assert journal.result("parent") == "ZeroDivisionError" and family == ["a"]


def test_cancelling_a_parent_cancels_its_child(journal, family):
    journal.cancel("parent")
    assert [run.id for run in journal.runs("cancelled")] == ["parent/a", "parent"]


def test_cancelling_a_child_tells_its_parent(journal, family):
    journal.cancel("parent/a")
    journal.recover()
    assert journal.result("parent") == "RunCancelled"


def test_a_child_that_a_cancel_missed_cancels_itself(journal, family, monkeypatch):
    monkeypatch.setattr("durable._journal.runs.withdraw_approvals", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        journal.cancel("parent")
    monkeypatch.undo()
    journal.signal("parent/a", "go", 2)
    assert [report.outcome for report in journal.recover()] == ["cancelled"] and family == []


def test_a_parent_is_not_ready_while_its_child_is_held(journal, family):
    journal.signal("parent/a", "go", 2)
    lease = journal._backend.hold("parent/a")
    assert journal.recover() == []
    lease.release()


def test_the_child_of_a_fork_runs_afresh_and_re_arms_no_key(journal):
    ran = []

    @workflow(id="{run_id}/child", name="forked child")
    def child():
        durable_step(name="step")(lambda: ran.append("step"))()
        durable.side_effect(key="{run_id}:{value}", name="act")(lambda value: ran.append("act"))(durable.uuid4())

    workflow(id="r", journal=journal, name="forked parent")(lambda: child())()
    journal.fork("r", at="forked child", new_id="fork")
    journal.resume("fork")
    assert ran == ["step", "act", "step"] and journal.info("fork/child").parent == "fork"


def test_a_parameter_that_was_added_with_a_default_is_not_other_input(journal):
    workflow(id="r", journal=journal, name="grows")(lambda a: a)(1)
    grown = workflow(id="r", journal=journal, name="grows")(lambda a, b=None: a)
    assert grown(1) == 1
    with pytest.raises(durable.Diverged, match="'b'"):
        grown(1, 2)


@pytest.fixture(params=[1000, 3000])
def recursion_limit(request):
    """Set here, since a library that another test has run may have raised it."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(request.param)
    yield
    sys.setrecursionlimit(before)


@pytest.mark.usefixtures("recursion_limit")
def test_a_chain_of_children_that_outgrows_the_stack_is_refused_by_name_and_an_async_one_finishes(journal):
    @workflow(id="page:{page}", journal=journal)
    def crawl(page):
        return crawl(page + 1)

    @workflow(id="async:{page}", journal=journal)
    async def crawl_async(page):
        return "finished" if page == 120 else await crawl_async(page + 1)

    with pytest.raises(durable.UsageError, match=r"child run \d+ deep"):
        crawl(1)
    assert asyncio.run(crawl_async(1)) == "finished"
