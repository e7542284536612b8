"""Which failures replay, and which are tried again."""

import asyncio
from contextlib import suppress

import pytest

import durable
from durable import Retry, durable_step, side_effect


@pytest.fixture
def ran():
    return []


@pytest.fixture
def step(ran):
    """Fails for each name in `step.broken`."""

    @durable_step
    def step(name):
        ran.append(name)
        if name in step.broken:
            raise LookupError(name)
        return name

    step.broken = {"first"}
    return step


def test_a_failure_that_the_run_went_past_replays(journal, step, ran):
    for _ in range(2):
        with suppress(KeyboardInterrupt), journal.run("r"):
            with pytest.raises(LookupError, match="first"):
                step("first")
            step.broken = set()
            raise KeyboardInterrupt
    assert ran == ["first"]


@pytest.mark.parametrize("argument", ["first", "corrected"])
def test_the_failure_that_ended_the_run_is_tried_again_and_its_clean_up_is_superseded(journal, step, ran, argument):
    notify = side_effect(lambda: ran.append("effect"))

    def flow(name):
        with journal.run("r"):
            step("before")
            try:
                step(name), step("after")
            finally:
                step("clean up"), notify()

    with pytest.raises(LookupError):
        flow("first")
    assert journal.info("r").status == "failed"
    step.broken = set()
    flow(argument), flow(argument)
    assert ran == ["before", "first", "clean up", "effect", argument, "after", "clean up"]


@pytest.mark.parametrize("stated", [True, False])
def test_a_failure_in_the_cause_chain_is_tried_again_through_an_outer_step(journal, step, ran, stated):
    @durable_step
    def outer():
        step("kept")
        try:
            return step("first")
        except LookupError as error:
            raise ValueError from (error if stated else None)

    with pytest.raises(ValueError), journal.run("r"):
        outer()
    step.broken = set()
    with journal.run("r"):
        assert outer() == "first"
    assert ran == ["kept", "first", "first"]


def test_a_failure_inside_a_handler_does_not_reopen_what_was_being_handled(journal, step, ran):
    def flow():
        with journal.run("r"):
            try:
                return step("first")
            except LookupError:
                step("fallback")
                return step("second")

    step.broken = {"first", "second"}
    with pytest.raises(LookupError):
        flow()
    step.broken = set()
    assert flow() == "second"
    assert ran == ["first", "fallback", "second", "second"]


def test_a_handled_failure_that_led_to_an_effect_is_not_reopened_by_a_later_bug(journal, step, ran):
    pay = side_effect(key="{how}")(lambda how: ran.append(f"paid by {how}"))

    def flow(divisor):
        with journal.run("r"):
            try:
                pay(step("first"))
            except LookupError:
                pay("fallback")
                return 1 / divisor

    with pytest.raises(ZeroDivisionError):
        flow(0)
    step.broken = set()
    assert flow(1) == 1
    assert ran == ["first", "paid by fallback"]


def test_a_siblings_results_survive_the_failure_and_a_cancelled_sibling_runs_again(journal, ran):
    broken = [True]

    @durable_step
    async def work(name):
        ran.append(name)
        while name == "fails" and broken and not {"done", "cancelled"} <= set(ran):
            await asyncio.sleep(0.05)
        if broken and name != "done":
            await asyncio.sleep(60 if name == "cancelled" else 0.1)
            raise LookupError

    async def flow():
        async with journal.run("r"), asyncio.TaskGroup() as group:
            for name in ("fails", "done", "cancelled"):
                group.create_task(work(name))

    with pytest.raises(ExceptionGroup):
        asyncio.run(flow())
    broken.clear()
    asyncio.run(flow())
    assert sorted(ran) == ["cancelled", "cancelled", "done", "fails", "fails"]


def test_cancelling_the_whole_run_interrupts_it_and_the_step_runs_again(journal, ran):
    @durable_step
    async def work():
        ran.append(1)
        await asyncio.sleep(60 if len(ran) == 1 else 0)
        return "done"

    @durable.workflow(id="r", journal=journal)
    async def flow():
        return await work()

    async def cancel():
        task = asyncio.create_task(flow())
        while not ran:
            await asyncio.sleep(0.01)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert journal.info("r").status == "interrupted"
    assert asyncio.run(flow()) == "done"


def test_exhausted_retries_are_the_steps_failure_and_running_again_gives_a_fresh_budget(journal, step, ran):
    retried = durable_step(retry=Retry(on=LookupError, attempts=3), name="outer")(lambda: (step("kept"), step("first")))
    for _ in range(2):
        with pytest.raises(LookupError), journal.run("r"):
            retried()
    assert ran == ["kept"] + ["first"] * 6


def test_only_the_listed_exceptions_are_retried_with_growing_waits(journal, clock, ran):
    errors = [KeyError, KeyError, KeyError, ValueError]
    clock.wait = lambda seconds: ran.append(seconds) or 0

    @durable_step(retry=Retry(on=KeyError, attempts=9, initial=1, maximum=3, jitter=0))
    def flaky():
        raise errors.pop(0)

    with pytest.raises(ValueError), journal.run("r"):
        flaky()
    assert ran == [1, 2, 3]


def test_an_unrecordable_result_is_named_on_the_first_run(journal):
    step = durable_step(name="fetch")(lambda: {"items": [1, object()]})
    with pytest.raises(durable.NotRecordable, match=r"fetch in run 'r': result\['items'\]\[1\] is a builtins.object"):  # noqa: SIM117
        with journal.run("r"):
            step()


def test_stop_iteration_from_a_plain_step_stays_itself(journal):
    step = durable_step(lambda: next(iter(())))
    for _ in range(2):
        with journal.run("r"), pytest.raises(StopIteration):
            step()


def test_clean_up_after_a_bug_in_the_workflow_itself_is_superseded_too(journal, step, ran):
    def flow(divisor):
        with journal.run("r"):
            try:
                step("before"), step(1 / divisor)
            finally:
                step("clean up")

    with pytest.raises(ZeroDivisionError):
        flow(0)
    flow(1)
    assert ran == ["before", "clean up", 1.0, "clean up"]
