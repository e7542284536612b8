import asyncio
import threading
import time
from contextlib import contextmanager

import pytest

import durable
from durable import Retry, approval_gate, durable_step, side_effect, workflow
from durable._journal import runs
from durable._worker import dispatcher
from tests.support.modes import both_modes
from tests.support.world import until


@pytest.fixture
def journal(tmp_path):
    """On the real clock, so that a pause lasts."""
    with durable.Journal(f"sqlite:///{tmp_path}/journal.db") as made:
        yield made


class Stage:
    """Bodies note what they did. One that calls `hold` stays in flight until the drain has begun."""

    def __init__(self, journal):
        self.journal, self.did, self.drain = journal, [], None

    def hold(self):
        self.did.append("hold")
        until(lambda: self.drain.has_begun)

    async def hold_async(self):
        self.did.append("hold")
        while not self.drain.has_begun:
            await asyncio.sleep(0.005)

    def names(self, mode):
        return {"did": self.did.append, "hold": mode.pick(self.hold, self.hold_async), "durable": durable}

    @contextmanager
    def serving(self, flow, **options):
        with self.journal.worker(**options) as worker:
            self.drain = worker._dispatcher._drain
            self.journal.submit(flow)
            yield

    def drain_at(self, mark, flow, **options):
        with self.serving(flow, **options):
            until(lambda: mark in self.did)

    def require_left_ready(self):
        assert "r" in [run.id for run in self.journal.ready()]
        assert self.journal.info("r").status == "suspended"
        assert runs.load(self.journal._backend, "r")[1].run.crashes == 0


@pytest.fixture
def stage(journal):
    return Stage(journal)


AROUND = {
    "nothing": lambda function: function,
    "a step": durable_step(name="outer"),
    "a child": workflow(id="child", name="drained child"),
    "an effect": side_effect(key="outer", name="outer"),
}


@both_modes
@pytest.mark.parametrize("around", AROUND)
def test_a_run_stops_at_its_next_call_outside_an_effect_and_the_next_worker_finishes_it(journal, stage, mode, around):
    names = stage.names(mode)
    first = durable_step(mode.function("async def first(): await hold()", **names))
    second = durable_step(mode.function("async def second(): did('second')", **names))
    third = side_effect(key="third")(mode.function("async def third(): did('third')", **names))
    both = AROUND[around](mode.function("async def both(): await first(), await second()", first=first, second=second))
    flow = workflow(id="r")(mode.function("async def flow(): await both(), await third()", both=both, third=third))
    stage.drain_at("hold", flow)
    assert stage.did == (["hold", "second"] if around == "an effect" else ["hold"])
    stage.require_left_ready()
    journal.recover()
    assert journal.info("r").status == "succeeded" and stage.did == ["hold", "second", "third"]


@both_modes
def test_the_wait_for_a_retry_ends_at_once_and_costs_no_try(journal, clock, stage, mode):
    source = """
        async def flaky():
            did("try")
            return 1 / (len(tries) - 1)
    """
    retry = Retry(ZeroDivisionError, attempts=2, initial="1h", maximum="1h")
    flaky = durable_step(retry=retry)(mode.function(source, tries=stage.did, **stage.names(mode)))
    stage.drain_at("try", workflow(id="r")(mode.function("async def flow(): return await flaky()", flaky=flaky)))
    stage.require_left_ready()
    clock.skipped += 3600
    with durable.Journal(journal.url, clock=clock) as later:
        assert stage.did == ["try"] and later.resume("r") == 1


def test_a_gate_that_is_approved_during_the_drain_does_not_run(journal, stage):
    @approval_gate
    async def pay():
        stage.did.append("pay")

    @durable_step
    async def slow():
        await stage.hold_async()
        await journal.aio.approve((await journal.aio.approvals())[0].id)
        await asyncio.sleep(0.5)

    @workflow(id="r")
    async def flow():
        await asyncio.gather(pay(), slow())

    with stage.serving(flow):
        until(lambda: stage.did and journal.approvals())
    stage.require_left_ready()
    assert stage.did == ["hold"]
    journal.resume("r")
    assert stage.did == ["hold", "pay"]


def test_a_run_that_its_own_caller_drives_is_not_drained(journal, stage):
    step = durable_step(name="step")(lambda number: number)
    with journal.run("own"):
        with journal.worker():
            step(1)
        assert step(2) == 2


@pytest.mark.parametrize("where", ["awaited", "in a child", "in a task that nobody awaits"])
def test_when_the_drain_runs_out_async_bodies_are_cancelled_and_no_replay_waits_for_that(journal, stage, where):
    @durable_step
    async def slow():
        if stage.did:
            return "again"
        stage.did.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            stage.did.append("cancelled")

    @workflow(id="child")
    async def child():
        return await slow()

    @workflow(id="r")
    async def flow():
        if where == "in a task that nobody awaits":
            return await asyncio.shield(slow())
        return await (child() if where == "in a child" else slow())

    stage.drain_at("began", flow, drain=0)
    until(lambda: journal.info("r").status != "running")
    assert stage.did == ["began", "cancelled"]
    stage.require_left_ready()
    assert b'"how":"cancelled"' not in b"".join(journal._backend.store.read("run/r"))
    assert journal.resume("r") == "again"


def test_a_gated_body_that_the_drain_cut_is_treated_as_a_killed_one(journal, stage):
    @approval_gate
    async def act():
        stage.did.append("began")
        await asyncio.sleep(60 * (len(stage.did) == 1))

    @workflow(id="r")
    async def flow():
        await act()

    with stage.serving(flow, drain=0):
        journal.approve(until(journal.approvals)[0].id)
        until(lambda: stage.did)
    until(lambda: journal.info("r").status != "running")
    with pytest.raises(durable.ApprovalPending):
        journal.resume("r")
    assert stage.did == ["began"]


@pytest.mark.parametrize("kind", ["sync", "async", "sync in an async run"])
def test_a_run_keeps_its_lease_until_its_effect_has_ended(journal, stage, kind, caplog, monkeypatch):
    monkeypatch.setattr(dispatcher, "_UNWIND", 0.05)
    monkeypatch.setattr("durable._scheduler.in_flight.HURRIED", 0.05)
    monkeypatch.setattr("durable._scheduler.in_flight.SHIELD", -1)
    release = threading.Event()

    def send():
        stage.did.append("began")
        release.wait(60)

    async def send_async():
        await asyncio.to_thread(send)

    async def in_a_thread():
        await asyncio.to_thread(effect)

    async def awaiting():
        await effect()

    effect = side_effect(key="mail", name="send")(send_async if kind == "async" else send)
    flow = {"sync": lambda: effect(), "async": awaiting, "sync in an async run": in_a_thread}[kind]
    stage.drain_at("began", workflow(id="r", name="sender")(flow), drain=0)
    time.sleep(0.5)
    try:
        assert "still held" in caplog.text and "'r'" in caplog.text
        assert journal.effect("mail").state == "running"
    finally:
        release.set()
    until(lambda: not journal._backend.store.is_held("run/r"))
    journal.recover()
    assert journal.info("r").status == "succeeded" and stage.did == ["began"]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_body_that_outlasts_the_drain_does_not_keep_the_process_alive(world):
    world.write("""
        @workflow(id="r")
        def flow():
            side_effect(key="k", name="stuck")(lambda: wait_for_file(open("began", "w").name + " never"))()

        def serve():
            with journal.worker(drain=0):
                journal.submit(flow), wait_for_file("began")
    """)
    assert world.call("serve()").error is None
    assert world.journal.effect("k").state == "unknown"


def test_a_stream_that_was_cut_as_the_drain_ran_out_starts_again(journal, stage):
    @durable_step
    async def talk():
        stage.did.append("talk")
        yield "one"
        await asyncio.sleep(60 * is_first)
        yield "two"

    @workflow(id="r")
    async def flow():
        chunks = []
        try:
            async for chunk in talk():
                chunks.append(chunk)
                if is_first:
                    asyncio.get_running_loop().call_later(0.05, asyncio.current_task().cancel)
        finally:
            stage.did.append("closing")
            await asyncio.sleep(60 * is_first)
        return chunks

    is_first = True
    stage.drain_at("closing", flow, drain=0)
    until(lambda: journal.info("r").status != "running")
    is_first = False
    assert journal.resume("r") == ["one", "two"]
    assert stage.did.count("talk") == 2
