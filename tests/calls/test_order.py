"""Identity, lanes and divergence."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

import durable
from durable import Diverged, durable_step, side_effect


@contextmanager
def interrupted(journal, run="r"):
    with suppress(KeyboardInterrupt), journal.run(run):
        yield
        raise KeyboardInterrupt


@pytest.fixture
def ran():
    return []


@pytest.fixture
def step(ran):
    return durable_step(name="step")(lambda x, y=0: ran.append(x) or (x, len(ran)))


@pytest.fixture
def act(ran):
    return side_effect(key="{x}", name="act")(lambda x: ran.append(f"act {x}"))


def in_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(durable.bind(function), *args).result()


def test_position_keyword_and_default_are_one_identity(journal, step, ran):
    for call in (lambda: step(1), lambda: step(1, 0), lambda: step(y=0, x=1)):
        with journal.run("r"):
            assert call() == (1, 1)
    assert ran == [1]


def test_a_new_call_in_a_run_that_has_succeeded_diverges(journal, step, ran):
    with journal.run("r"):
        step(1)
    with pytest.raises(Diverged, match="succeeded"), journal.run("r"):
        step(1), step(2)
    assert ran == [1] and journal.info("r").status == "succeeded"


def test_a_swallowed_divergence_is_sticky(journal, step, act, ran):
    with interrupted(journal):
        step(1)
    with pytest.raises(Diverged), journal.run("r"):
        for call in (lambda: step(2), lambda: step(1), lambda: in_thread(act, 1)):
            with suppress(BaseException):
                call()
    assert ran == [1]


def test_an_unfinished_step_counts_once_it_holds_a_record(journal, ran):
    keyless = side_effect(lambda: ran.append("effect"))

    @durable_step
    def outer(x):
        keyless()
        raise KeyboardInterrupt

    with interrupted(journal):
        outer(1)
    with pytest.raises(Diverged, match="'x'"), journal.run("r"):
        outer(2)
    assert ran == ["effect"]


@pytest.mark.parametrize("through", [lambda function, name: function(name), in_thread], ids=["in order", "in a thread"])
def test_renaming_a_scope_does_not_repeat_its_keyless_effect(journal, ran, through, short_stall):
    keyless = side_effect(lambda: ran.append("effect"))

    def branch(name):
        with durable.scope(name):
            keyless()

    with interrupted(journal):
        through(branch, "old")
    for _ in range(2):
        with pytest.raises(Diverged), journal.run("r"):
            through(branch, "new")
    with journal.run("r"):
        through(branch, "old")
    assert ran == ["effect"]


def test_a_removed_step_is_noticed_before_an_approved_call_runs(journal, step, ran):
    gated = durable.approval_gate(lambda: ran.append("gated"))
    with pytest.raises(durable.ApprovalPending) as pending, journal.run("r"):
        step(1), gated()
    journal.approve(pending.value.approval_id)
    with pytest.raises(Diverged), journal.run("r"):
        gated()
    assert ran == [1]


def test_threads_and_tasks_are_journalled(journal, step, ran):
    async def flow():
        async with journal.run("r"):
            async with asyncio.TaskGroup() as group:
                task = group.create_task(asyncio.to_thread(step, 1))
            return task.result(), in_thread(step, 2)

    assert asyncio.run(flow()) == asyncio.run(flow()) == ((1, 1), (2, 2))


@pytest.mark.parametrize("call", [durable.now, durable.uuid4, durable.random, side_effect(lambda: 1)])
def test_what_needs_an_order_is_refused_in_a_thread_until_it_has_a_scope(journal, call):
    def scoped():
        with durable.scope("branch"):
            return call()

    async def main_task():
        return call()

    values = []
    for _ in range(2):
        with journal.run("r"):
            with pytest.raises(durable.UsageError, match="scope"):
                in_thread(call)
            values.append((in_thread(scoped), asyncio.run(main_task())))
    assert values[0] == values[1]


def test_after_identical_calls_from_two_tasks_an_effect_in_a_task_needs_a_scope(journal, act, ran):
    @durable_step
    async def sample():
        return 1

    async def flow():
        async with journal.run("r"):
            assert await asyncio.gather(sample(), sample()) == [1, 1]
            with pytest.raises(durable.UsageError, match="scope"):
                await asyncio.to_thread(act, 1)
            act(2)

    asyncio.run(flow())
    assert ran == ["act 2"]


def test_one_scope_name_cannot_be_open_in_two_tasks(journal):
    async def branch():
        async with durable.scope("same"):
            await asyncio.sleep(0)

    async def flow():
        async with journal.run("r"):
            await asyncio.gather(branch(), branch())

    with pytest.raises(durable.UsageError, match="name of its own"):
        asyncio.run(flow())


def test_a_changed_argument_in_a_thread_holds_back_new_effects_on_every_resume(journal, step, act, ran, short_stall):
    with interrupted(journal):
        in_thread(step, "old"), in_thread(act, "old")
    for _ in range(2):
        with pytest.raises(Diverged, match="could be a repeat"), journal.run("r"):
            in_thread(step, "new"), in_thread(act, "new")
    with journal.run("r"):
        in_thread(step, "old"), in_thread(act, "old"), in_thread(step, "more"), in_thread(act, "more")
    assert ran == ["old", "act old", "new", "more", "act more"]


def test_a_new_effect_waits_for_a_slower_branch_to_be_replayed(journal, step, act, ran):
    async def branch(name, delay):
        await asyncio.sleep(delay)
        await asyncio.to_thread(lambda: (step(name), act(name)))

    async def flow(*branches):
        await asyncio.gather(*(branch(*each) for each in branches))

    with interrupted(journal):
        asyncio.run(flow(("a", 0)))
    with journal.run("r"):
        asyncio.run(flow(("a", 0.05), ("b", 0)))
    assert ran == ["a", "act a", "b", "act b"]


def test_drift_replays_a_step_notes_it_and_never_applies_to_an_effect(journal, act, ran):
    ask = durable_step(name="ask", on_drift="replay")(lambda prompt: ran.append(prompt) or prompt)
    with interrupted(journal):
        ask("old"), ask("old"), act(1)
    with pytest.raises(Diverged), journal.run("r"):
        ask("new"), ask("old"), act(2)
    strict = durable_step(name="ask")(ask.__wrapped__)
    with journal.run("r"):
        assert (strict("new"), strict("old"), act(1), strict("new")) == ("old", "old", None, "new")
    assert ran == ["old", "old", "act 1", "new"]
    assert [event.kind for event in journal.show("r").events].count("drift") == 1


@pytest.mark.parametrize(("recorded", "resumed"), [("a", "ba"), ("a", "bca"), ("ab", "cab")])
def test_calls_that_only_changed_their_order_do_not_pass_for_drift(journal, ran, recorded, resumed):
    ask = durable_step(name="ask", on_drift="replay")(lambda who: who)
    mail = side_effect(name="mail")(ran.append)

    def mail_each(people):
        for who in people:
            mail(ask(who))

    with interrupted(journal):
        mail_each(recorded)
    for _ in range(2):
        with pytest.raises(Diverged, match=r"ask.* another order"), journal.run("r"):
            mail_each(resumed)
    assert ran.count("a") == 1
    with journal.run("r"):
        mail_each(dict.fromkeys([*ran, *resumed]))
    assert sorted(ran) == sorted(resumed)


def test_patched_keeps_old_runs_on_the_old_branch(journal, step):
    def flow():
        return [step("new") if durable.patched("p") else step("old") for _ in range(2)]

    with interrupted(journal, "old"):
        step("old")
    for _ in range(2):
        for run in ("old", "new"):
            with journal.run(run):
                assert [result[0] for result in flow()] == [run, run]


def test_current_tells_the_run_the_step_and_whether_it_is_replay(journal, step):
    inside = durable_step(lambda: durable.current().step_id)
    seen = []
    for _ in range(2):
        with interrupted(journal):
            seen.append(durable.current().replaying)
            durable.iteration(0)
            step_id = inside()
            seen.append(durable.current().replaying)
    assert seen == [False, False, True, False] and durable.current() is None
    events = journal.show("r").events
    assert [event.id for event in events if event.kind in ("iteration", "step")] == ["", step_id]


def test_storage_doubles_when_a_growing_conversation_does(journal):
    ask = durable_step(kind="model")(lambda messages: {"role": "assistant", "content": "word " * 20})

    def stored(turns):
        messages = []
        with journal.run(str(turns)):
            for _ in range(turns):
                messages.append(ask(messages))
        return sum(map(len, journal._backend.store.read(f"run/{turns}")))

    assert 1.9 < stored(1000) / stored(500) < 2.1
