import asyncio
import sys
import threading
from datetime import UTC, datetime

import pytest

import durable
from durable import approval_gate, durable_step, workflow
from durable._worker import finding
from tests.support.modes import both_modes
from tests.support.world import until


def test_async_with_runs_async_workflows_on_its_loop_and_sync_ones_on_threads(journal):
    places = {}

    @workflow(id="async")
    async def on_the_loop():
        places["async"] = asyncio.get_running_loop()

    @workflow(id="sync")
    def on_a_thread():
        places["sync"] = asyncio._get_running_loop()

    async def main():
        async with journal.worker():
            for flow in (on_the_loop, on_a_thread):
                await journal.aio.result(await journal.aio.submit(flow), timeout=60)
        assert places == {"async": asyncio.get_running_loop(), "sync": None}

    asyncio.run(main())


def test_every_plain_way_to_call_an_async_workflow_uses_one_loop_which_survives_an_exit(journal):
    loops = []

    async def leave():
        sys.exit(3)

    @workflow(id="{how}")
    async def flow(how):
        loops.append(asyncio.get_running_loop())
        if how == "exit":
            await asyncio.create_task(leave())

    journal.submit(flow, "check"), journal.check()
    journal.recover()
    journal.recover(journal.submit(flow, "by id"))
    with pytest.raises(SystemExit):
        journal.resume(journal.submit(flow, "exit"))
    journal.cancel("exit")
    journal.resume(journal.submit(flow, "resume"))
    with journal.worker():
        journal.result(journal.submit(flow, "worker"), timeout=60)
    assert len(loops) == 6 and len(set(loops)) == 1 and loops[0].is_running()


def test_a_workflow_on_the_shared_loop_can_resume_another(journal):
    @workflow(id="inner")
    async def inner():
        return 1

    @workflow(id="outer")
    async def outer():
        return journal.resume(journal.submit(inner)) + 1

    assert journal.resume(journal.submit(outer)) == 2


@both_modes
def test_news_from_this_process_needs_no_poll(journal, mode, no_polling):
    gated = approval_gate(mode.function("async def gated(): return 'approved'"))
    child = mode.function("async def child(): return await durable.wait_for_signal('go')", durable=durable)
    child = workflow(id="child", name="child")(child)
    flow = mode.function("async def flow(): return await child(), await gated()", child=child, gated=gated)
    flow = workflow(id="parent", name="parent")(flow)
    with journal.worker(), durable.Journal(journal.url) as another_object:
        journal.result(journal.submit(workflow(id="first", name="first")(lambda: None)), timeout=20)
        journal.submit(flow)
        until(lambda: [wait.on for wait in journal.info("parent").waiting_for] == ["child"], 20)
        another_object.signal("child", "go", 1)
        journal.approve(until(journal.approvals, 20)[0].id)
        assert journal.result("parent", timeout=20) == (1, "approved")


def test_a_signal_that_comes_as_its_run_suspends_needs_no_poll(journal, no_polling):
    sent = []

    @workflow(id="r")
    def flow():
        try:
            return durable.wait_for_signal("go")
        finally:
            sent.append(sent or journal.signal("r", "go", 1))

    with journal.worker():
        assert journal.result(journal.submit(flow), timeout=20) == 1


def test_a_worker_finds_what_another_process_has_done(world):
    world.write("""
        @workflow(id="r")
        async def flow():
            return await wait_for_signal("go")

        async def serve():
            async with journal.worker():
                return await journal.aio.result(await journal.aio.submit(flow), timeout=60)
    """)
    server = world.start("serve()")
    until(lambda: [wait for run in world.journal.runs() for wait in run.waiting_for if wait.on == "signal"])
    world.journal.signal("r", "go", 7)
    assert world.finish(server).value == 7


def test_async_runs_go_together_up_to_the_concurrency_and_take_no_thread_each(journal):
    inside, most = set(), []

    async def main():
        full = asyncio.Event()

        @durable_step
        async def work(number):
            inside.add(number), most.append((len(inside), threading.active_count()))
            if len(inside) == 60:
                full.set()
            await full.wait()
            inside.remove(number)

        @workflow(id="{number}")
        async def flow(number):
            await work(number)

        run_ids = [journal.submit(flow, number) for number in range(70)]
        async with journal.worker(concurrency=60):
            for run_id in run_ids:
                await journal.aio.result(run_id, timeout=60)

    before = threading.active_count()
    asyncio.run(main())
    assert max(most)[0] == 60 and max(threads for _, threads in most) - before < 40


def test_a_worker_outlives_a_store_that_fails_and_a_run_that_exits(journal, monkeypatch):
    failures, ready = [durable.StoreError("down")], finding.ready

    def flaky(*args, **kwargs):
        if failures:
            raise failures.pop()
        return ready(*args, **kwargs)

    @workflow(id="{exits}")
    async def flow(exits):
        return sys.exit(1) if exits else "done"

    async def main():
        async with journal.worker(concurrency=1):
            return await journal.aio.result("False", timeout=60)

    journal.submit(flow, True), journal.submit(flow, False)
    monkeypatch.setattr(finding, "ready", flaky)
    assert asyncio.run(main()) == "done" and not failures


@pytest.fixture
def edited(journal):
    """A run that has its signal, under code whose prompt has changed. Its attempts are counted."""
    code = {"prompt": "old", "amount": 1, "attempts": 0}
    ask = durable_step(name="ask")(lambda prompt: prompt)
    pay = approval_gate(durable_step(name="pay")(lambda amount: amount))

    @workflow(id="r", journal=journal)
    def flow():
        code["attempts"] += 1
        return ask(code["prompt"]), pay(code["amount"]), durable.wait_for_signal("go")

    with pytest.raises(durable.ApprovalPending) as pending:
        flow()
    journal.approve(pending.value.approval_id)
    code.update(prompt="new", attempts=0)
    return code


def test_a_run_that_has_diverged_rests_until_somebody_moves_it(journal, edited):
    with journal.worker():
        until(lambda: journal.info("r").blocked)
        journal.result(journal.submit(workflow(id="other", name="other")(lambda: None)), timeout=20)
        assert edited["attempts"] == 1
        with pytest.raises(durable.Waiting):
            until(lambda: not journal._backend.store.is_held("run/r")), journal.resume("r", accept_drift=True)
        journal.signal("r", "go", 2)
        assert journal.result("r", timeout=20) == ("old", 1, 2)


def test_recover_and_a_worker_can_accept_drift(journal, edited):
    assert [report.outcome for report in journal.recover(accept_drift=True)] == ["suspended"]
    edited["prompt"] = "newer"
    journal.signal("r", "go", 2)
    with journal.worker(accept_drift=True):
        assert journal.result("r", timeout=20) == ("old", 1, 2)


def test_check_sees_a_changed_gate_behind_an_edited_prompt(journal, edited):
    before = journal.export("r")
    assert journal.check(accept_drift=True) == []
    assert "'amount'" not in journal.check()[0].detail
    edited["amount"] = 1000
    [both], [gate] = journal.check(), journal.check(accept_drift=True)
    assert "'prompt'" in both.detail and "'amount'" in both.detail
    assert gate.outcome == "diverged" and "'amount'" in gate.detail
    assert journal.export("r") == before


def test_a_sweep_leaves_out_what_a_worker_would(journal, edited):
    child = workflow(id="child", name="swept child")(lambda: durable.wait_for_signal("go"))
    with pytest.raises(durable.Waiting):
        workflow(id="parent", name="swept parent", journal=journal)(lambda: child())()
    journal.signal("child", "go")
    assert {run.id for run in journal.sweep()} == {"r", "parent"}
    assert {run.id for run in journal.sweep(lambda run: run.id != "parent")} == {"r", "child"}
    with durable.Journal(journal.url) as elsewhere:
        assert elsewhere.recover("r")[0].outcome == "diverged"
    assert [run.id for run in journal.sweep()] == ["parent"]
    assert {run.id for run in journal.sweep(loaded=datetime.now(UTC))} == {"r", "parent"}


@pytest.mark.parametrize("options", [{"concurrency": 0}, {"concurrency": "4"}, {"drain": "soon"}, {"drain": -1}])
def test_a_bad_option_is_refused_before_anything_starts(journal, options):
    with pytest.raises(durable.UsageError):
        journal.worker(**options)


def test_a_retry_from_a_failure_hook_needs_no_poll_and_ends_the_rest(journal, edited, no_polling):
    journal.on_failure(lambda run: journal.retry(run.id, accept_drift=True))
    journal.signal("r", "go", 2)
    with journal.worker():
        assert journal.result("r", timeout=20) == ("old", 1, 2)


def test_an_async_hook_that_was_missed_runs_on_the_workers_loop(journal):
    with pytest.raises(durable.ApprovalPending), journal.run("r"):
        approval_gate(lambda: None)()

    async def main():
        told = asyncio.get_running_loop().create_future()

        @journal.on_approval
        async def hook(approval):
            told.set_result(asyncio.get_running_loop())

        async with journal.worker():
            assert await asyncio.wait_for(told, 20) is asyncio.get_running_loop()

    asyncio.run(main())


def test_a_forked_child_leaves_its_parents_worker_alone_and_can_have_its_own(world):
    world.write(
        """
        import os, signal

        @workflow(id="job:{name}", journal=journal)
        async def job(name):
            did(name)

        def fork_inside_a_worker():
            with journal.worker():
                journal.result(journal.submit(job, "before"), timeout=60)
                if child := os.fork():
                    status = os.waitpid(child, 0)[1]
                    journal.result(journal.submit(job, "after"), timeout=60)
                    return status
                signal.alarm(20)
            with journal.worker():
                journal.result(journal.submit(job, "child"), timeout=60)
            os._exit(0)
        """
    )
    assert world.call("fork_inside_a_worker()").value == 0
    assert world.did == ["before", "child", "after"]


@pytest.mark.parametrize("progress", [True, False])
def test_a_run_is_set_aside_only_if_the_runs_below_it_made_no_progress_either(journal, progress):
    @durable_step
    def step(number):
        nonlocal deaths
        if deaths and number == (8 - deaths if progress else 0):
            deaths -= 1
            raise SystemExit

    @workflow(id="grandchild")
    def grandchild():
        for number in range(8):
            step(number)

    @workflow(id="child")
    def child():
        grandchild()

    @workflow(id="parent")
    def parent():
        child()

    deaths = 8
    journal.submit(parent)
    outcomes = [report.outcome for _ in range(9 if progress else 6) for report in journal.recover("parent")]
    assert outcomes == (["error"] * 8 + ["succeeded"] if progress else ["error"] * 5 + ["set aside"])
