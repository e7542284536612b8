"""A wrapper that hands the function to other code is believed only if that code is known, or can be read."""

import asyncio
import contextvars
import functools
import inspect
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import tenacity

from durable import ApprovalPending, UsageError, approval_gate
from tests.support.modes import Mode, both_modes

log = logging.getLogger(__name__)


def in_transaction(function, *args, **kwargs):
    return function("db", *args, **kwargs)


def with_db(function, args):
    return function("db", *args)


def plainly(label, function, *args, **kwargs):
    return function(*args, **kwargs)


def label_of(function):
    return function.__name__


class Connection:
    def run(self, function, *args, **kwargs):
        return function(self, *args, **kwargs)

    submit = run


def supplying(f):
    bound = functools.partial(f, "db")

    def helper(*args, **kwargs):
        return in_transaction(f, *args, **kwargs)

    def method(*args, **kwargs):
        return Connection().run(f, *args, **kwargs)

    def named_like_a_pool(*args, **kwargs):
        pool = Connection()
        return pool.submit(f, *args, **kwargs)

    def partial_in_a_branch(*args, **kwargs):
        return f(*args, **kwargs) if "db" in kwargs else functools.partial(f, "db")(*args, **kwargs)

    def partial_made_beforehand(*args, **kwargs):
        return f(*args, **kwargs) if "db" in kwargs else bound(*args, **kwargs)

    def helper_in_a_branch(*args, **kwargs):
        return f(*args, **kwargs) if "db" in kwargs else with_db(f, args)

    def alias_in_a_branch(*args, **kwargs):
        alias = f
        return f(*args, **kwargs) if "db" in kwargs else alias("db", *args, **kwargs)

    return {name: each for name, each in locals().items() if name not in ("f", "bound")}


def keeping(f):
    policy = tenacity.Retrying()

    def readable(*args, **kwargs):
        return plainly("label", f, *args, **kwargs)

    def described(*args, **kwargs):
        log.debug("%s %s %s", f, args, inspect.signature(f))
        log.debug(f"{f} {label_of(f)} {getattr(f, '__name__', '')}")
        return f(*args, **kwargs)

    def partial(*args, **kwargs):
        return functools.partial(f, *args, **kwargs)()

    def retried(*args, **kwargs):
        return policy(f, *args, **kwargs)

    def pooled(*args, **kwargs):
        with ThreadPoolExecutor() as pool:
            return pool.submit(f, *args, **kwargs).result()

    def in_a_context(*args, **kwargs):
        return contextvars.copy_context().run(f, *args, **kwargs)

    async def threaded(*args, **kwargs):
        return await asyncio.to_thread(f, *args, **kwargs)

    async def in_an_executor(*args):
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(None, f, *args)

    return {name: each for name, each in locals().items() if name not in ("f", "policy")}


def gated(body, wrapper):
    return approval_gate(when=lambda amount: amount > 100)(functools.wraps(body)(wrapper))


@both_modes
@pytest.mark.parametrize("name", sorted(supplying(print)))
def test_an_argument_that_other_code_supplies_never_shifts_the_others_past_a_gate(journal, mode, name):
    paid = []
    body = mode.function("async def refund(db, order, amount=0): paid.append(amount)", paid=paid)
    refund = gated(body, supplying(body)[name])
    with pytest.raises(UsageError, match="by keyword"):
        mode.run(journal, "r", lambda: refund("A", 5000))
    assert paid == []


@pytest.mark.parametrize("name", sorted(keeping(print)))
def test_code_that_keeps_positions_is_not_refused(journal, name):
    def body(order, amount, fee=0): ...

    wrapper = keeping(body)[name]
    refund = gated(body, wrapper)
    with pytest.raises(ApprovalPending):
        Mode(inspect.iscoroutinefunction(wrapper)).run(journal, "r", lambda: refund("A", 5000))


def test_a_call_with_no_room_to_shift_is_not_refused(journal):
    def body(order, amount): ...

    with pytest.raises(ApprovalPending), journal.run("r"):
        gated(body, supplying(body)["method"])("A", 5000)
