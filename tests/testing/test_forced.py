import asyncio
import time

import pytest

import durable
from durable import approval_gate, durable_step, side_effect, workflow

pytestmark = pytest.mark.durable_replay


def test_the_workflow_is_replayed_after_each_step_and_each_body_runs_once():
    tops, bodies = [], []
    step = durable_step(name="step")(lambda n: bodies.append(n) or n)
    effect = side_effect(name="effect")(lambda: bodies.append("effect") or step(9))

    @workflow(id="run")
    def flow(messages):
        tops.append(len(bodies))
        messages.append(step(len(messages)))
        return [*messages, step(5), effect()]

    assert flow(["hello"]) == ["hello", 1, 5, 9]
    assert (tops, bodies) == ([0, 1, 2, 4], [1, 5, "effect", 9])


def test_an_unrecorded_value_diverges_even_in_the_last_step():
    step = durable_step(name="step")(lambda at: None)
    with pytest.raises(durable.Diverged, match="'at'"):
        workflow(id="run")(lambda: step(time.perf_counter_ns()))()


def test_children_tasks_and_real_suspensions_behave_as_they_otherwise_would(durable_journal):
    bodies, tops = [], []

    @durable_step
    async def step(n):
        bodies.append(n)
        return n

    @approval_gate
    async def gated():
        return "approved"

    @workflow(id="child")
    async def child():
        tops.append(len(bodies))
        return [await step(1), await step(2), await gated()]

    @workflow(id="parent")
    async def parent():
        return [await child(), await asyncio.gather(step(3), step(4)), await step(5)]

    with pytest.raises(durable.ApprovalPending) as pending:
        asyncio.run(parent())
    assert tops == [0, 1, 2]
    durable_journal.approve(pending.value.approval_id)
    assert [report.outcome for report in durable_journal.recover()] == ["succeeded"]
    assert durable_journal.result("parent") == [[1, 2, "approved"], [3, 4], 5]
    assert sorted(bodies) == [1, 2, 3, 4, 5]


def test_a_failure_and_its_compensation_happen_once():
    done = []
    book = side_effect(name="book", undo=lambda what: done.append(f"undo {what}"))(lambda what: done.append(what))

    @workflow(id="run")
    def flow():
        with durable.compensating():
            book("flight")
            book("hotel")
            raise LookupError

    with pytest.raises(LookupError):
        flow()
    assert done == ["flight", "hotel", "undo hotel", "undo flight"]


def test_a_recovered_workflow_that_changes_its_argument_in_place_does_not_diverge(durable_journal):
    step = durable_step(name="step")(lambda n: n)

    @workflow(id="run", name="changes its input")
    def flow(messages):
        messages.append(step(len(messages)))
        return step(len(messages))

    durable_journal.submit(flow, ["hello"])
    assert durable_journal.resume("run") == 2


def test_races_timeouts_and_leftover_tasks_give_no_false_divergence():
    bodies = []

    @durable_step
    async def step(name, takes=0.0):
        bodies.append(name)
        await asyncio.sleep(takes)
        return name

    @workflow(id="run")
    async def flow():
        tasks = [asyncio.ensure_future(step("slow", 0.2)), asyncio.ensure_future(step("quick"))]
        results = [await next(asyncio.as_completed(tasks)), await step("beside the loser")]
        try:
            async with durable.timeout(0.5):
                results += [await tasks[0], await step("in time"), await step("stuck", 60)]
        except TimeoutError:
            results.append(await step("fallback"))
        return results

    assert asyncio.run(flow()) == ["quick", "beside the loser", "fallback"]
    assert len(bodies) == len(set(bodies)) == 6
