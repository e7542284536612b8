"""A run that a generator holds open stays that generator's."""

import asyncio
import contextvars
from contextlib import ExitStack, asynccontextmanager, contextmanager

import pytest

import durable
from durable import durable_step, side_effect

charge = side_effect(key="{run_id}:charge", name="charge")(lambda: durable.current().run_id)


def agent(journal, user):
    with journal.run(user):
        yield "thinking"
        yield charge()


async def async_agent(journal, user):
    async with journal.run(user):
        yield "thinking"
        [charged] = await asyncio.gather(asyncio.to_thread(charge))
        yield charged


def test_its_consumer_is_outside_the_run(journal):
    ran, chunks = [], []
    show = durable_step(name="show")(lambda: ran.append(1))
    for _ in range(2):
        for chunk in agent(journal, "alice"):
            chunks.append(chunk), show()
            assert durable.current() is None
            with pytest.raises(durable.NoActiveRun):
                charge()
    assert chunks == ["thinking", "alice"] * 2 and len(ran) == 4


def test_a_consumer_keeps_its_own_run_and_can_open_another(journal):
    with journal.run("outer"):
        for _ in agent(journal, "alice"):
            assert durable.current().run_id == "outer"
        assert charge() == "outer"
    chunks = agent(journal, "bob")
    next(chunks)
    with journal.run("between"):
        assert charge() == "between"
    assert list(chunks) == ["bob"]


def test_an_async_one_keeps_its_run_in_the_tasks_that_it_starts(journal):
    async def consume(user):
        return [(chunk, durable.current()) async for chunk in async_agent(journal, user)][-1]

    async def main():
        return await asyncio.gather(consume("alice"), consume("bob"))

    assert asyncio.run(main()) == [("alice", None), ("bob", None)]


def test_two_that_one_consumer_reads_in_turn_are_refused_before_either_acts(journal):
    alice, bob = agent(journal, "alice"), agent(journal, "bob")
    next(alice)
    with pytest.raises(durable.UsageError, match="swap"):
        next(bob)
    assert list(alice) == ["alice"] and [run.id for run in journal.runs()] == ["alice"]


def test_one_that_was_dropped_does_not_hold_up_the_next(journal):
    async def main():
        async for _ in async_agent(journal, "alice"):
            break
        return [chunk async for chunk in async_agent(journal, "bob")], durable.current()

    assert asyncio.run(main()) == (["thinking", "bob"], None)


def test_one_that_is_resumed_in_another_context_is_refused_and_unharmed(journal):
    chunks = agent(journal, "alice")
    contextvars.copy_context().run(next, chunks)
    with pytest.raises(durable.UsageError, match="generator holds"):
        contextvars.copy_context().run(next, chunks)
    assert journal.effects() == [] and list(agent(journal, "alice")) == ["thinking", "alice"]


def test_closing_one_from_inside_another_run_leaves_that_run_alone(journal):
    chunks = agent(journal, "alice")
    contextvars.copy_context().run(next, chunks)
    with journal.run("other"):
        chunks.close()
        assert charge() == "other"


def test_a_context_manager_lends_its_run(journal):
    @contextmanager
    def lending():
        with ExitStack() as stack:
            yield stack.enter_context(journal.run("lent"))

    @asynccontextmanager
    async def lending_async():
        async with journal.run("lent async"):
            yield

    async def main():
        async with lending_async():
            return charge()

    with lending():
        assert charge() == "lent"
    assert asyncio.run(main()) == "lent async"


@pytest.fixture
def in_a_run(journal):
    with journal.run("fixture"):
        yield


def test_a_fixture_lends_its_run(in_a_run):
    assert charge() == "fixture"
