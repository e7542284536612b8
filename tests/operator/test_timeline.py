"""What a timeline says of tokens, failures, undos and keys."""

import asyncio
import json
from contextlib import suppress

import pytest

import durable
from durable import Retry, UsageError, durable_step, side_effect, workflow

REPLY = {"content": "Yes", "usage": {"input_tokens": 1000, "output_tokens": 200}}


@durable_step(kind="model")
def ask(question=0):
    return REPLY


@durable_step(kind="model")
def stream():
    yield REPLY


@durable_step
def research():
    return [ask(1), list(stream())]


@durable_step
def deeper():
    with durable.scope("inner"):
        return research()


@durable_step(kind="model")
def passes_on():
    return ask(2)


@workflow(id="{run_id}/child")
def child():
    return deeper()


@workflow(id="{run_id}/middle")
def middle():
    return ask(3), child()


@pytest.mark.parametrize(
    ("call", "replies"), [(ask, 1), (research, 2), (deeper, 2), (passes_on, 1), (child, 2), (middle, 3)]
)
def test_each_reply_counts_once_in_the_total_and_once_for_each_replay_however_it_is_nested(journal, call, replies):
    for _ in range(3):
        with suppress(durable.Waiting), journal.run("r"):
            call()
            durable.wait_for_signal("never")
    run = journal.show("r")
    assert (run.tokens, run.tokens_saved) == (1200 * replies, 2 * 1200 * replies)


def test_an_async_replay_counts_nested_replies_too(journal):
    @durable_step(kind="model")
    async def think(number):
        return REPLY

    @durable_step
    async def both():
        return await asyncio.gather(think(1), think(2))

    async def attempt():
        with suppress(KeyError):
            async with journal.run("r"):
                await both()
                raise KeyError

    for _ in range(2):
        asyncio.run(attempt())
    assert journal.show("r").tokens_saved == 2400


def charge():
    raise ConnectionError("declined")


@durable_step
def inner():
    charge()


@durable_step
def outer():
    inner()


@durable_step
def other():
    raise KeyError("handled")


@side_effect(key="book:{seat}", undo=lambda seat: None)
def book(seat):
    return seat


def wrapped():
    try:
        outer()
    except ConnectionError as error:
        raise RuntimeError("no payment") from error


def after_one_that_was_handled():
    with suppress(KeyError):
        other()
    outer()


def undone():
    with durable.compensating():
        book(1)
        outer()


def by_itself():
    with suppress(KeyError):
        other()
    charge()


@pytest.mark.parametrize(
    ("body", "name"),
    [(outer, "inner"), (wrapped, "inner"), (after_one_that_was_handled, "inner"), (undone, "inner"), (by_itself, None)],
)
def test_a_failed_run_names_the_innermost_call_that_failed_it(journal, body, name):
    for _ in range(2):
        with pytest.raises((ConnectionError, RuntimeError)), journal.run("r"):
            body()
        call = journal.show("r", limit=0).failed_call
        assert (call and call.name) == name
        assert call is None or call.failed_tries[-1].traceback.endswith("in charge")


def test_a_traceback_quotes_no_source_and_has_a_bound(journal):
    def dive(depth):
        return dive(depth - 1) if depth else dict(word="open sesame")["other"]  # noqa: C408

    with pytest.raises(KeyError), journal.run("r"):
        durable_step(name="step")(lambda: dive(200))()
    lines = journal.show("r").traceback.split("\n")
    assert len(lines) == 32 and "test_a_traceback_quotes" in lines[1] and lines[-1].endswith("in dive")
    assert "sesame" not in json.dumps(journal.export("r")) and "durable/_" not in "".join(lines)


def test_a_call_that_succeeds_at_last_keeps_the_errors_of_its_tries(journal):
    errors = [OSError("second"), OSError("first")]

    @durable_step(retry=Retry(attempts=3, on=OSError))
    def flaky():
        if errors:
            raise errors.pop()

    with journal.run("r"):
        flaky()
    run = journal.show("r")
    assert [each.error for each in run.events[-1].failed_tries] == ["OSError: first", "OSError: second"]
    assert (run.failed_call, run.traceback) == (None, "")


@durable_step
def in_a_step():
    undone()


def in_a_handler():
    try:
        other()
    except KeyError:
        with suppress(ConnectionError):
            in_a_step()
        raise


def twice_over():
    with durable.compensating():
        undone()


def before_another():
    with suppress(ConnectionError):
        undone()
    other()


@pytest.mark.parametrize("body", [undone, in_a_step, in_a_handler, twice_over, before_another])
def test_an_undo_is_an_undo_however_the_run_ends(journal, body):
    for _ in range(2):
        with pytest.raises((ConnectionError, KeyError)), journal.run("r"):
            body()
        events = journal.show("r").events
        assert [event.status for event in events if event.kind == "undo"] == ["done"]
        assert {event.status for event in events if event.kind == "effect"} == {"undone"}


def test_so_is_one_that_the_release_recorded(released, tmp_path):
    url = f"sqlite:///{tmp_path}/old.db"
    released.must(
        "book = durable.side_effect(name='book', key='seat', undo=lambda: None)(lambda: 1)",
        f"with suppress(KeyError), durable.Journal({url!r}).run('r'), durable.compensating(): book(); {{}}[0]",
    )
    with durable.Journal(url) as journal:
        events = journal.show("r").events
    assert [(event.kind, event.status) for event in events if event.key] == [("effect", "undone"), ("undo", "done")]


def test_an_effect_whose_undo_failed_is_not_called_undone(journal):
    with pytest.raises(durable.OutcomeUnknown), journal.run("r"), durable.compensating():
        side_effect(name="hold", key="hold", undo=charge)(lambda: 1)()
        outer()
    assert [(event.kind, event.status) for event in journal.show("r").events if event.key][:2] == [
        ("effect", "done"),
        ("undo", "unknown"),
    ]
    assert journal.effect("undo:hold").returns_nothing


def test_a_settlement_needs_a_result_where_the_annotation_does(journal):
    @side_effect(key="pay")
    def pay() -> str:
        raise TimeoutError

    with pytest.raises(TimeoutError), journal.run("r"):
        pay()
    with pytest.raises(UsageError, match="returns str, and no result was given"):
        journal.settle("pay", done=True)
    assert journal.effect("pay").state == "unknown"
    journal.settle("pay", done=True, result=None)
    with journal.run("r"):
        assert pay() is None
    assert journal.show("r").events[-1].origin == "settlement"
