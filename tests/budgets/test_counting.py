"""What counts against a budget."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

import durable
from durable import Budget, Journal, Limit, Retry, UsageError, approval_gate, durable_step, side_effect, workflow
from durable._format.records import Returned, Usage
from durable._model.budgets import recount
from durable.testing import Policy, SkippableClock, crash_test, replay_every_step
from durable.tools import report_usage
from tests.budgets.rig import Model, attempt, parked, reply, spent
from tests.runs.test_costs import work_of
from tests.support.modes import both_modes

PLENTY = Budget(calls=10_000, tokens=10**9)


def recounted(journal, run_id="r"):
    """What a budget that a deploy adds would start from."""
    found = durable._journal.budgets.recount(journal._backend, run_id)
    return found.calls, found.tokens, found.unknown


@both_modes
@pytest.mark.parametrize(
    ("budget", "stops"),
    [
        (Budget(calls=3), [3, 6, 9]),
        (Budget(tokens=25), [3, 5, 8]),
        (Budget(tokens=30), [3, 6, 9]),
        (Budget(tokens=3), [1, 2, 3]),
        (Budget(tokens=1000, calls=2), [2, 4, 6]),
    ],
)
def test_a_loop_parks_at_the_budget_and_each_approval_grants_as_much_again(journal, mode, budget, stops):
    model = Model()
    loop = mode.function(
        """
        async def loop():
            for turn in range(100):
                await ask(turn)
        """,
        ask=mode.pick(model.ask, model.aask),
    )
    for calls in stops:
        approval = parked(attempt, journal, budget, loop)
        assert parked(attempt, journal, budget, loop) == approval
        assert (model.asked, spent(journal)) == (list(range(calls)), (calls, calls * 10, 0))
        journal.approve(approval)
    assert recounted(journal) == spent(journal)


def test_only_model_steps_count_or_wait(journal):
    model, plain = Model(), durable_step(name="plain")(lambda: reply())
    assert attempt(journal, Budget(calls=1), lambda: [model.ask(1), plain(), plain()]) == [reply()] * 3
    assert spent(journal) == (1, 10, 0)


def test_an_unknown_usage_uses_up_a_budget_of_tokens_and_not_one_of_calls(journal):
    model = Model(lambda turn: reply(0 if turn.endswith("1") else 10))
    journal.approve(parked(attempt, journal, Budget(tokens=30), model.loop))
    assert spent(journal) == recounted(journal) == (2, 10, 1)
    parked(attempt, journal, Budget(tokens=30), model.loop)
    assert spent(journal) == (5, 40, 1)
    parked(attempt, journal, Budget(calls=4), model.loop, "calls")
    assert spent(journal, "calls") == (4, 30, 1)


def test_format_1s_zero_is_unknown():
    found = recount([Returned(at=0, id="a", name="ask", kind="model", usage=Usage(0, 0))], None)
    assert (found.calls, found.unknown) == (1, 1)


@both_modes
def test_each_failed_try_is_a_call_with_the_tokens_it_reported_and_a_retry_waits_too(journal, mode):
    def answer(turn):
        error = OSError()
        if len(model.asked) == 2:
            error.completion = reply(7)
        if len(model.asked) <= 3:
            raise error
        return reply()

    model = Model(answer, retry=Retry(on=Exception, attempts=4))
    go = partial(attempt, journal, Budget(calls=3, tokens=100), partial(mode.pick(model.ask, model.aask), 1))
    journal.approve(parked(go))
    assert spent(journal) == (3, 7, 0)
    assert (go(), spent(journal), recounted(journal)) == (reply(), (4, 17, 0), (4, 17, 0))


def test_a_failed_run_keeps_its_spend_when_it_is_tried_again(journal):
    model = Model(lambda turn: 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            attempt(journal, Budget(calls=2), model.loop)
    parked(attempt, journal, Budget(calls=2), model.loop)
    assert len(model.asked) == spent(journal)[0] == 2


@pytest.mark.parametrize("through", ["nothing", "a step", "a child"])
def test_of_nested_model_steps_only_the_innermost_count(journal, through):
    model = Model()
    between = {
        "nothing": lambda function: function,
        "a step": durable_step(name="between"),
        "a child": workflow(id="child:{turn}", name=f"nested {through}"),
    }[through]
    three = between(lambda turn: [model.ask((turn, each)) for each in range(3)])
    outer = durable_step(name="outer", kind="model")(lambda turn: three(turn))
    go = partial(attempt, journal, Budget(calls=2, tokens=1000), lambda: [outer(1), outer(2)])
    for calls in (2, 4):
        journal.approve(parked(go))
        assert (len(model.asked), spent(journal)) == (calls, (calls, calls * 10, 0))
    go()
    assert spent(journal) == recounted(journal) == (6, 60, 0)


def test_a_gated_model_step_counts_only_once_it_runs(journal):
    ask = approval_gate(durable_step(name="ask", kind="model")(lambda: reply()))
    journal.approve(parked(attempt, journal, Budget(calls=1), ask))
    assert spent(journal) == (0, 0, 0)
    attempt(journal, Budget(calls=1), ask)
    assert spent(journal) == recounted(journal) == (1, 10, 0)


@both_modes
@pytest.mark.parametrize(("reads", "expected"), [(9, (2, 20, 0)), (1, (1, 0, 1))], ids=["whole", "left early"])
def test_a_stream_counts_once_and_one_that_is_left_before_its_usage_is_unknown(journal, mode, reads, expected):
    loop = mode.function(
        """
        @durable_step(kind="model")
        async def stream(turn):
            yield "Hello"
            yield reply()

        async def loop():
            for turn in range(9):
                read = 0
                async for _ in stream(turn):
                    if (read := read + 1) == reads:
                        break
        """,
        durable_step=durable_step,
        reply=reply,
        reads=reads,
    )
    for _ in range(2):
        parked(attempt, journal, Budget(tokens=20), loop)
        assert spent(journal) == recounted(journal) == expected


def test_what_a_stream_reports_by_hand_is_on_record_before_its_chunk_is_seen(journal):
    @durable_step(kind="model")
    def stream():
        for output in (1, 5):
            report_usage(10, output)
            yield "A word."

    assert attempt(journal, PLENTY, lambda: [spent(journal) for _ in stream()]) == [(1, 11, 0), (1, 15, 0)]


def test_a_cancelled_call_is_one_call_with_no_tokens(journal):
    @durable_step(kind="model")
    async def slow():
        await asyncio.sleep(60)

    async def body():
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                limit.reschedule(asyncio.get_running_loop().time() + 0.2)
                await slow()

    attempt(journal, PLENTY, body)
    assert spent(journal) == recounted(journal) == (1, 0, 0)


@pytest.mark.parametrize("kind", ["tasks", "threads", "children"])
def test_parallel_branches_never_pass_a_budget_of_calls_and_share_one_approval(each_journal, kind):
    journal, model, told = each_journal, Model(), []
    journal.on_approval(told.append)

    @workflow(id="child:{turn}")
    async def child(turn):
        return await model.aask(turn)

    async def tasks():
        await asyncio.gather(*map(child if kind == "children" else model.aask, range(8)))

    def threads():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(durable.bind(model.ask), range(8)))

    go = partial(attempt, journal, Budget(calls=5), threads if kind == "threads" else tasks)
    approval = parked(go)
    assert (len(model.asked), [each.id for each in journal.approvals()]) == (5, [approval])
    assert [each.id for each in told] == [approval]
    journal.approve(approval)
    go()
    assert (sorted(model.asked), spent(journal)) == (list(range(8)), (8, 80, 0))


def test_a_step_that_waits_for_more_budget_holds_no_slot_of_its_limit(journal):
    is_held, held = partial(journal._backend.store.is_held, "limit/0/models"), []
    model = Model(lambda turn: held.append(is_held()) or reply(), limit=durable.Limit("models", concurrency=1))

    @durable_step
    async def approve_once_the_slot_is_free():
        async with asyncio.timeout(20):
            while not journal.approvals() or is_held():
                await asyncio.sleep(0.01)
        journal.approve(journal.approvals()[0].id)

    async def body():
        await model.aask(1)
        await asyncio.gather(model.aask(2), approve_once_the_slot_is_free())

    attempt(journal, Budget(calls=1), body)
    assert (held, spent(journal)) == ([True, True], (2, 20, 0))


def test_a_child_that_a_limit_kept_out_is_under_its_parents_budget_when_it_starts_alone(journal, clock):
    model = Model()
    child = workflow(id="child:{name}", name="queued", journal=journal, limit=durable.Limit("one", rate=(1, "1h")))(
        lambda name: name == "second" and model.loop()
    )
    child("first")
    with pytest.raises(durable.Waiting):
        attempt(journal, Budget(calls=2), partial(child, "second"))
    clock.skipped += 7200
    parked(journal.resume, "child:second")
    assert len(model.asked) == spent(journal)[0] == 2


def test_inside_an_effect_a_step_counts_and_overshoots_until_people_say_no(journal):
    model = Model()
    send = side_effect(name="send")(lambda label: [model.ask((label, each)) for each in range(3)])

    def body():
        send("first")
        with suppress(durable.ApprovalDenied):
            model.ask("next")
        send("second")

    journal.deny(parked(attempt, journal, Budget(calls=1), body))
    with pytest.raises(durable.ApprovalDenied):
        attempt(journal, Budget(calls=1), body)
    assert len(model.asked) == spent(journal)[0] == 3


def test_forced_replays_add_nothing(journal):
    model = Model()
    flow = workflow(id="r", name="forced", journal=journal, budget=Budget(calls=3))(lambda: model.loop())
    with replay_every_step():
        parked(flow)
    assert len(model.asked) == spent(journal)[0] == 3


# Cost


def test_a_model_step_costs_the_same_late_in_a_run_and_so_does_listing_the_run():
    def costs(steps):
        model = Model()
        with Journal("memory://") as journal:
            with journal.run("r", budget=PLENTY):
                for turn in range(steps):
                    model.ask(turn)
                step = min(work_of(partial(model.ask, -each)) for each in range(1, 6))
            return step, min(work_of(journal.runs) for _ in range(2))

    few, many = costs(5), costs(500)
    assert many[0] < few[0] * 1.1 and many[1] < few[1] * 1.1


def test_a_run_with_no_budget_neither_reads_nor_writes_one(journal, monkeypatch):
    monkeypatch.setattr("durable._journal.budgets.Ledger.__init__", lambda *_: pytest.fail("A budget was read."))
    model = Model()
    child = workflow(id="child", name="unbudgeted")(lambda: model.ask(2))
    attempt(journal, None, lambda: [model.ask(1), child()])
    assert [run.spend for run in (*journal.runs(), journal.show("r"))] == [None] * 3
    assert not journal._backend.store.streams("budget/")
    assert "budget" not in str(journal.export("r")).replace("unbudgeted", "").replace("tests.budgets", "")


# Bad input


@pytest.mark.parametrize("name", ["tokens", "calls"])
@pytest.mark.parametrize("bad", [0, -1, 1.5, True, "200k", float("nan"), float("inf"), 10**20, [1]], ids=repr)
def test_a_bad_count_is_refused_by_name(name, bad):
    with pytest.raises(UsageError, match=rf"Budget\({name}=\)"):
        Budget(**{name: bad})


def test_what_is_no_budget_is_refused_where_it_is_written(journal):
    assert Budget(tokens=2e5) == Budget(tokens=200_000)
    with pytest.raises(UsageError, match="tokens=, calls= or both"):
        Budget()
    for write in (partial(workflow, id="r"), partial(journal.run, "r")):
        with pytest.raises(UsageError, match="Pass Budget"):
            write(budget=1000)


def test_killed_at_every_point_a_run_never_makes_a_call_that_is_not_counted(tmp_path):
    log, approved = tmp_path / "calls", []

    @durable_step(kind="model")
    def ask(turn):
        with log.open("a") as calls:
            calls.write("x")
        return reply()

    class Counting(Policy):
        def approval(self, journal, approval):
            assert len(log.read_text()) <= approval.arguments["calls"] == len(approved) + 1
            approved.append(journal.approve(approval.id))
            assert journal.approvals() == []

    def reset():
        log.write_text("")
        approved.clear()

    flow = workflow(id="r", name="killed", budget=Budget(calls=1))(lambda: [ask(1), ask(2)])
    report = crash_test(flow, reset=reset, policy=Counting(), check=lambda: len(log.read_text()) <= len(approved) + 1)
    assert any("'balance'" in point for point in report.points)


def test_calls_that_are_out_of_budget_do_not_use_up_a_rate(tmp_path):
    clock = SkippableClock()
    model, began = Model(limit=Limit("api", concurrency=1, rate=(3, "1h"))), clock.time()

    async def fan_out():
        await asyncio.gather(*map(model.aask, range(20)))

    with Journal(f"sqlite:///{tmp_path}/journal.db", clock=clock) as journal:
        parked(attempt, journal, Budget(calls=2), fan_out)
    assert (model.asked, clock.time() - began < 3600) == ([0, 1], True)
