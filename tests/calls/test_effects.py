import asyncio
from contextlib import suppress

import pytest

import durable
from durable import Done, NotDone, Retry, durable_step, side_effect


def test_outside_a_run_an_effect_and_a_gate_refuse_and_a_step_is_plain():
    calls = []
    for decorator in (side_effect, durable.approval_gate):
        with pytest.raises(durable.NoActiveRun):
            decorator(lambda: calls.append(1))()
    step = durable_step(lambda opaque: calls.append(2) or opaque)
    assert step(opaque := object()) is step(opaque) is opaque
    assert calls == [2, 2]


def test_a_key_is_literal_across_runs_and_renames_and_conflicts_on_other_arguments(journal):
    sent = []
    old = side_effect(key="pay:{order}", name="old")(lambda order, amount: sent.append(amount) or amount)
    new = side_effect(key="pay:{order}", name="old")(lambda order, amount: sent.append(amount) or amount)
    with journal.run("a"):
        old(1, 5)
    with journal.run("b"):
        assert new(1, amount=5) == 5
        with pytest.raises(durable.KeyConflict, match="pay:1"):
            new(1, 6)
    assert sent == [5]


def test_namespaces_share_no_key(journal):
    sent = []
    act = side_effect(key="k")(lambda: sent.append(1))
    for each in (journal, durable.Journal(journal.url, namespace="other")):
        with each.run("a"):
            act()
    assert sent == [1, 1]


@pytest.mark.parametrize("options", [{}, {"key": "k"}])
def test_an_effect_that_times_out_in_the_users_own_retry_loop_happens_once(journal, options):
    sent = []

    @side_effect(**options)
    def charge(amount):
        sent.append(amount)
        raise TimeoutError

    def flow():
        with journal.run("r"):
            for attempt in range(3):
                with suppress(Exception), durable.scope(attempt):
                    return charge(5)
        return None

    for _ in range(2):
        with pytest.raises(durable.OutcomeUnknown) as stopped:
            flow()
    journal.settle(stopped.value.key, done=True, result="charged")
    assert flow() == "charged"
    assert sent == [5]


def test_a_keyless_retry_after_a_settlement_gets_the_settled_result(journal):
    sent = []

    @side_effect
    def charge():
        sent.append(1)
        raise TimeoutError

    with journal.run("r"):
        with suppress(TimeoutError):
            charge()
        journal.settle(journal.effects(unknown=True)[0].key, done=True, result=7)
        assert charge() == 7
    assert sent == [1]


def test_identical_keyless_calls_that_succeed_are_separate_effects(journal):
    sent = []
    act = side_effect(lambda: sent.append(1))
    for _ in range(2):
        with journal.run("r"):
            act(), act()
    assert sent == [1, 1]


def test_a_retried_step_does_not_repeat_the_keyless_effect_inside_it(journal):
    sent, tries = [], []
    act = side_effect(lambda: sent.append(1))

    @durable_step(retry=Retry(on=ValueError, attempts=3))
    def step():
        act()
        tries.append(durable.uuid4())
        if len(tries) < 3:
            raise ValueError
        return "ok"

    with journal.run("r"):
        assert step() == "ok"
    assert sent == [1] and len(tries) == 3 and len(set(tries)) == 1


def test_a_retry_with_other_arguments_to_its_effect_diverges(journal):
    sent = []
    act = side_effect(lambda number: sent.append(number))

    @durable_step(retry=Retry(on=ValueError))
    def step():
        act(len(sent))
        raise ValueError

    with pytest.raises(durable.Diverged), journal.run("r"):
        step()
    assert sent == [0]


def test_only_not_applied_releases_the_key_and_is_retried(journal):
    errors = [ConnectionRefusedError, TimeoutError]

    @side_effect(key="k", not_applied=ConnectionRefusedError, retry=Retry(on=OSError, attempts=5))
    def act():
        raise errors.pop(0)

    with pytest.raises(TimeoutError), journal.run("r"):
        act()
    assert errors == [] and journal.effect("k").state == "unknown"


def test_retry_on_an_effect_needs_not_applied():
    with pytest.raises(durable.UsageError, match="not_applied"):
        side_effect(key="k", retry=Retry(on=OSError))(lambda: None)


def test_arguments_cannot_be_corrected_until_the_unknown_key_is_settled(journal):
    sent = []

    @side_effect(key="pay:{amount}")
    def pay(amount):
        sent.append(amount)
        if amount == 1:
            raise TimeoutError

    with pytest.raises(TimeoutError), journal.run("r"):
        pay(1)
    with pytest.raises(durable.Diverged, match="cannot be corrected"), journal.run("r"):
        pay(2)
    journal.settle("pay:1", done=False)
    with journal.run("r"):
        pay(2)
    assert sent == [1, 2]


def test_a_step_that_holds_a_keyless_effect_cannot_have_its_arguments_corrected(journal):
    sent = []
    act = side_effect(lambda: sent.append(1))

    @durable_step
    def step(divisor):
        act()
        return 1 / divisor

    with pytest.raises(ZeroDivisionError), journal.run("r"):
        step(0)
    with pytest.raises(durable.Diverged), journal.run("r"):
        step(1)
    assert sent == [1]


@pytest.mark.parametrize(
    ("answer", "outcome", "count"),
    [
        (lambda: Done(7), 7, 1),
        (lambda: NotDone(final=True), "sent", 2),
        (lambda: NotDone(), durable.Waiting, 1),
        (lambda: None, durable.OutcomeUnknown, 1),
        (lambda: False, durable.OutcomeUnknown, 1),
        (lambda: 1 / 0, durable.OutcomeUnknown, 1),
    ],
)
def test_each_answer_of_an_async_reconcile(journal, answer, outcome, count):
    sent = []

    async def reconcile():
        assert durable.current().effect_key == "k"
        return answer()

    @side_effect(key="k", reconcile=reconcile)
    async def act():
        sent.append(durable.current().effect_key)
        if len(sent) == 1:
            raise TimeoutError
        return "sent"

    async def flow():
        try:
            async with journal.run("r"):
                with suppress(TimeoutError):
                    await act()
                return await act()
        except durable.Suspended as error:
            return type(error)

    assert asyncio.run(flow()) == outcome
    assert sent == ["k"] * count


def test_a_timeout_cancels_an_effect_and_leaves_its_key_unknown(journal, monkeypatch):
    monkeypatch.setattr("durable._scheduler.drivers.SHIELD", 0.1)

    async def flow():
        async with journal.run("r"):
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as timeout:

                    @side_effect(key="k")
                    async def act():
                        timeout.reschedule(0)
                        await asyncio.sleep(60)

                    await act()

    asyncio.run(flow())
    assert journal.effect("k").state == "unknown"


def test_an_effect_outlives_the_failure_of_a_sibling(journal):
    async def flow():
        began = asyncio.Event()

        @side_effect(key="k")
        async def act():
            began.set()
            await asyncio.sleep(0.05)
            return "ok"

        async def fail():
            await began.wait()
            raise ValueError

        async with journal.run("r"), asyncio.TaskGroup() as group:
            group.create_task(act()), group.create_task(fail())

    with pytest.raises(ExceptionGroup):
        asyncio.run(flow())
    assert journal.effect("k").state == "done"


def test_an_effect_cannot_re_enter_its_key_or_suspend(journal):
    again = side_effect(key="k")(lambda: again())
    gated = durable.approval_gate(lambda: None)
    with journal.run("r"):
        with pytest.raises(durable.UsageError, match="that it is inside"):
            again()
        with pytest.raises(durable.UsageError, match="@durable_step"):
            side_effect(key="outer")(lambda: gated())()
    assert journal.approvals() == []


def test_a_key_that_changes_between_attempts_diverges(journal):
    sent = []

    @side_effect(key=lambda: f"key {len(sent)}")
    def act():
        sent.append(1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), journal.run("r"):
        act()
    with pytest.raises(durable.Diverged, match="key 1"), journal.run("r"):
        act()
    assert sent == [1]


@pytest.mark.parametrize("value", [None, "", "  ", object(), {"a", "b"}, "x" * 1100, "\ud800"], ids=type)
@pytest.mark.parametrize("key", ["refund:{order}", lambda order: order], ids=["template", "callable"])
def test_a_key_that_is_empty_unstable_or_too_long_is_refused_before_the_body(journal, key, value):
    sent = []
    with journal.run("r"), pytest.raises(durable.UsageError):
        side_effect(key=key, ignore="order")(lambda order: sent.append(1))(value)
    assert sent == [] and journal.effects() == []


@pytest.mark.parametrize("key", ["", None, "{oder}", "{}", "{0}", "{order", lambda oder: oder, "{order:99999999}"])
def test_a_bad_key_fails_at_decoration(key):
    with pytest.raises(durable.UsageError, match="key="):
        side_effect(key=key)(lambda order: None)


def test_ids_and_keys_hold_any_text(each_journal):
    text = '../a/"b"\'\n\x00\x1b[31m🙂 '
    sent = []
    act = side_effect(key="{text}")(lambda text: sent.append(text))
    journal = each_journal
    for run in (text, text.upper()):
        with journal.run(run):
            act(text)
    assert sent == [effect.key for effect in journal.effects()] == [text]
    assert {run.id for run in journal.runs()} == {text, text.upper()}


def test_a_settlement_can_be_repeated_and_not_contradicted(journal):
    act = side_effect(key="k")(lambda: 1 / 0)
    with suppress(ZeroDivisionError), journal.run("r"):
        act()
    seen = journal.effect("k").started_at
    journal.settle("k", done=False), journal.settle("k", done=False)
    with suppress(ZeroDivisionError), journal.run("r"):
        act()
    with pytest.raises(durable.AlreadyDecided, match="used again"):
        journal.settle("k", done=False, started_at=seen)
    journal.settle("k", done=True, result=1), journal.settle("k", done=True, result=1)
    for contradiction in ({"done": False}, {"done": True, "result": 2}):
        with pytest.raises(durable.AlreadyDecided):
            journal.settle("k", **contradiction)
    with pytest.raises(durable.NotFound):
        journal.settle("other", done=True)


def test_a_generator_effect_runs_once_and_gives_other_runs_its_chunks(journal):
    sent = []

    @side_effect(key="k")
    def act():
        sent.append(1)
        yield from [(1,), (2,)]

    for run in "aab":
        with journal.run(run):
            assert list(act()) == [(1,), (2,)]
    assert sent == [1]
