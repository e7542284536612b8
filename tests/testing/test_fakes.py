import asyncio
import functools
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import AsyncMock, MagicMock, Mock, create_autospec

import pytest
import tenacity
import wrapt

import durable
from durable import ApprovalPending, NoActiveRun, NotRecordable, UsageError, approval_gate, durable_step, side_effect
from durable.testing import Approve, crash_test, fake, in_a_run, replay_every_step, temporary_journal


def plain(order):
    return "real"


async def awaited(order):
    return "real"


def chunks(order):
    yield "real"


async def async_chunks(order):
    yield "real"


async def async_fake(order):
    return f"fake {order}"


async def async_fake_chunks(order):
    yield f"fake {order}"


def call(function, *args, decisions=()):
    value = in_a_run(function, *decisions)(*args)
    return asyncio.run(value) if asyncio.iscoroutine(value) else value


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@wrapt.decorator
def binding(wrapped, instance, args, kwargs):
    return wrapped(*args, **kwargs)


BODIES = [
    (plain, lambda order: f"fake {order}", "fake 7"),
    (plain, Mock(return_value="fake"), "fake"),
    (awaited, lambda order: f"fake {order}", "fake 7"),
    (awaited, async_fake, "fake 7"),
    (awaited, AsyncMock(return_value="fake"), "fake"),
    (chunks, lambda order: ["a", order], ["a", 7]),
    (async_chunks, lambda order: ["a", order], ["a", 7]),
    (async_chunks, async_fake_chunks, ["fake 7"]),
]


@pytest.mark.parametrize(("real", "body", "expected"), BODIES)
def test_a_faked_effect_keeps_its_gate_its_key_and_its_record(real, body, expected):
    refund = approval_gate(side_effect(key="refund:{order}")(real))
    with temporary_journal() as journal:
        with fake(refund, body):
            with pytest.raises(ApprovalPending):
                call(refund, 7)
            assert call(refund, 7, decisions=[Approve()]) == expected
        assert journal.effect("refund:7").state == "done"
        assert call(refund, 7) == expected
        assert call(refund, 8, decisions=[Approve()]) in ("real", ["real"])


@pytest.mark.parametrize(("real", "body", "expected"), BODIES)
def test_a_step_is_faked_outside_a_run_too(real, body, expected):
    async def read(value):
        if hasattr(value, "__aiter__"):
            return [chunk async for chunk in value]
        return await value if inspect.iscoroutine(value) else value if isinstance(value, str) else list(value)

    step = durable_step(real)
    with fake(step, body):
        assert asyncio.run(read(step(7))) == expected


def test_a_faked_effect_still_needs_a_run():
    effect = side_effect(plain)
    with fake(effect, Mock()) as body, pytest.raises(NoActiveRun, match="in_a_run"):
        effect(7)
    body.assert_not_called()


@pytest.mark.parametrize(
    "stack",
    [
        [side_effect(key="k:{order}"), passing_on, approval_gate],
        [tenacity.retry, side_effect(key="k:{order}"), approval_gate, passing_on],
        [binding, side_effect(key="k:{order}"), binding, approval_gate, binding],
    ],
)
def test_under_stacked_decorators_only_the_body_is_swapped(stack):
    refund = functools.reduce(lambda function, decorate: decorate(function), stack, plain)
    with temporary_journal() as journal, fake(refund, Mock(return_value="fake")) as body:
        assert call(refund, 7, decisions=[Approve()]) == "fake"
        assert journal.effect("k:7").state == "done"
    body.assert_called_once_with(7)


class Shop:
    def __init__(self, name):
        self.__durable_id__ = name

    @side_effect
    def pay(self, order):
        return "real"

    @side_effect
    @binding
    def bound_by_another(self, order):
        return "real"

    @binding
    @side_effect
    def under_another(self, order):
        return "real"

    @classmethod
    @durable_step
    def rate(cls, order):
        return "real"

    @staticmethod
    @durable_step
    def tax(order):
        return "real"

    def undecorated(self, order):
        return "real"


class Branch(Shop):
    pass


@pytest.mark.parametrize("name", ["pay", "bound_by_another", "under_another"])
def test_a_method_is_faked_for_its_class_with_self_or_for_one_object_without(name):
    one, other = getattr(Shop("one"), name), getattr(Shop("other"), name)
    with fake(getattr(Shop, name), lambda self, order: self.__durable_id__):
        assert [call(one, 7), call(other, 7)] == ["one", "other"]
    with fake(one, lambda order: order):
        assert [call(one, 7), call(other, 7)] == [7, "real"]


def test_the_fake_of_any_other_method_takes_what_its_callers_pass():
    late = side_effect(Shop("one").undecorated)
    for faked, called in [(Shop.rate, Shop.rate), (Shop.rate, Branch.rate), (Shop.tax, Shop("a").tax), (late, late)]:
        with fake(faked, lambda order: order):
            assert call(called, 7) == 7


def test_the_innermost_fake_wins_and_each_ends_with_its_block():
    step, other = durable_step(plain), durable_step(chunks)
    with fake(step, lambda order: "outer"):
        with pytest.raises(KeyError), fake(step, lambda order: "inner"):
            assert call(step, 7) == "inner"
            raise KeyError
        assert (call(step, 7), call(other, 7)) == ("outer", ["real"])
    assert call(step, 7) == "real"


def test_a_fake_follows_a_function_under_a_later_gate_but_not_under_another_name():
    mail, text = side_effect(name="mail")(plain), side_effect(name="text")(plain)
    with fake(mail, lambda order: "fake"):
        assert call(approval_gate(mail), 7, decisions=[Approve()]) == "fake"
        assert call(text, 7) == "real"


def test_a_fake_reaches_other_threads():
    effect = side_effect(key="k:{order}")(plain)

    def in_threads():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(durable.bind(effect), [1, 2]))

    with fake(effect, lambda order: threading.current_thread() is not threading.main_thread()):
        assert call(in_threads) == [True, True]


def test_a_fake_that_raises_is_retried_and_one_that_calls_a_step_has_it_recorded():
    inner = durable_step(name="inner")(lambda: "inner")
    retry = durable.Retry(on=OSError, attempts=2, initial=0)
    effect = side_effect(key="k", not_applied=OSError, retry=retry)(plain)
    with fake(effect, Mock(side_effect=[OSError(), "second"])):
        assert call(effect, 7) == "second"
    with temporary_journal() as journal, fake(effect, lambda order: inner()):
        call(effect, 7)
        assert [(each.name, each.depth) for each in journal.show(journal.runs()[0].id).events[1:]] == [
            ("plain", 0),
            ("inner", 1),
        ]


def test_the_other_test_tools_run_the_fake(outbox):
    effect = side_effect(key="k")(plain)
    flow = durable.workflow(id="run", name="flow")(lambda: effect(7))
    with fake(effect, outbox.send):
        with temporary_journal(), replay_every_step():
            assert flow() == "sent 7"
        assert crash_test(flow, **outbox.holds("7"), later=0).killed


@pytest.mark.parametrize(
    ("function", "body", "problem"),
    [
        (plain, plain, "mock.patch"),
        ("app.refund", plain, "has no @durable_step"),
        (durable_step(plain), "a result", "a body to call"),
        (durable_step(plain), async_fake, "is not async"),
        (durable_step(plain), AsyncMock(), "is not async"),
        (durable.workflow(id="w")(plain), plain, "is a workflow"),
    ],
)
def test_a_fake_that_could_not_work_is_refused(function, body, problem):
    with pytest.raises(UsageError, match=problem):
        fake(function, body)


@pytest.mark.parametrize("mock", [MagicMock(), AsyncMock(), {"id": [Mock()]}, create_autospec(Shop, instance=True)])
def test_the_refusal_of_a_mock_as_a_result_points_to_fake(mock):
    with pytest.raises(NotRecordable, match=r"durable\.testing\.fake\(function, body\)"):
        call(side_effect(lambda: mock))
