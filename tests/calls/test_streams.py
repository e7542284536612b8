import asyncio
from contextlib import aclosing, suppress

import pytest

import durable
from durable import durable_step


@pytest.fixture
def ran():
    return []


@pytest.fixture
def talk(ran):
    @durable_step
    def talk(count, error=None):
        for number in range(count):
            ran.append(number)
            yield (number,)
        if error:
            raise LookupError(error)
        return "end"

    return talk


@pytest.fixture
def atalk(talk):
    @durable_step
    async def atalk(count):
        for chunk in talk.__wrapped__(count):
            await asyncio.sleep(0)
            yield chunk

    return atalk


after = durable_step(lambda: "after")


def test_a_stream_yields_live_and_replays_its_chunks_and_its_return_value(journal, talk, ran):
    def consume():
        return (yield from talk(2))

    for live in (True, False):
        with journal.run("r"):
            stream = consume()
            assert next(stream) == (0,) and ran == ([0] if live else [0, 1])
            assert next(stream) == (1,)
            with pytest.raises(StopIteration, match="end"):
                next(stream)


def test_a_stream_that_failed_and_was_gone_past_replays_its_chunks_and_then_its_error(journal, talk, ran):
    for _ in range(2):
        chunks = []
        with journal.run("r"), pytest.raises(LookupError, match="cut"):
            chunks.extend(talk(2, "cut"))
        assert chunks == [(0,), (1,)]
    assert ran == [0, 1]


def test_a_stream_left_early_replays_alike_and_asking_for_more_diverges(journal, talk, ran):
    for _ in range(2):
        with journal.run("r"):
            for _ in talk(5):
                break
            after()
    with pytest.raises(durable.Diverged, match="asks for more"), journal.run("r"):
        list(talk(5))
    assert ran == [0]


def test_a_stream_whose_consumer_failed_starts_again(journal, talk):
    with pytest.raises(ValueError), journal.run("r"):
        try:
            for _ in talk(3):
                raise ValueError
        finally:
            after()
    with journal.run("r"):
        assert len(list(talk(3))) == 3


def test_a_consumer_cannot_make_calls_while_the_stream_is_open(journal, talk, ran):
    for _ in range(2):
        with journal.run("r"):
            stream = talk(3)
            next(stream)
            with pytest.raises(durable.UsageError, match="close it"):
                after()
    assert ran == [0]


@pytest.mark.parametrize("closing", [True, False])
def test_an_async_stream_replays_whole_or_left_early(journal, atalk, ran, closing):
    async def flow():
        async with journal.run("r"):
            whole = [chunk async for chunk in atalk(2)]
            if closing:
                async with aclosing(atalk(9)) as stream:
                    await anext(stream)
            else:
                async for _ in atalk(9):
                    break
            return whole, after()

    assert asyncio.run(flow()) == asyncio.run(flow()) == ([(0,), (1,)], "after")
    assert ran == [0, 1, 0]


def test_calls_in_a_streams_body_are_its_own_and_it_can_suspend(journal, ran):
    gated = durable.approval_gate(lambda: "approved")
    inner = durable_step(lambda: ran.append("inner") or "first")

    @durable_step
    def talk():
        yield inner()
        yield gated()

    with pytest.raises(durable.ApprovalPending) as pending, journal.run("r"):
        list(talk())
    journal.approve(pending.value.approval_id)
    with journal.run("r"):
        assert list(talk()) == ["first", "approved"]
    assert ran == ["inner"]


def test_a_stream_is_retried_only_before_its_first_chunk(journal, ran):
    @durable_step(retry=durable.Retry(on=LookupError, attempts=5))
    def talk():
        ran.append(1)
        if len(ran) > 1:
            yield "chunk"
        raise LookupError

    chunks = []
    with journal.run("r"), suppress(LookupError):
        chunks.extend(talk())
    assert (chunks, ran) == (["chunk"], [1, 1])
