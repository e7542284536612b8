"""A body that changes an argument in place is refused, since a replay would not repeat the change."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import pydantic
import pytest

import durable
from durable import UsageError, durable_step, side_effect
from tests.support.modes import both_modes


@dataclass
class Cart:
    items: list = field(default_factory=list)

    @cached_property
    def size(self):
        return len(self.items)


@dataclass(slots=True)
class Slotted:
    total: int = 100


class Message(pydantic.BaseModel):
    text: str = ""


class Validated(pydantic.BaseModel, validate_assignment=True):
    total: int = 100


class Page(list):
    pass


class Row(dict):
    __slots__ = ("total",)


class Tagged(str):
    pass


def with_notes(value):
    value.notes = []
    return value


CHANGES = {
    "an attribute of a list": (Page, lambda cart: setattr(cart, "total", 70)),
    "a slot of a dict": (Row, lambda cart: setattr(cart, "total", 70)),
    "an attribute of text": (Tagged, lambda cart: setattr(cart, "total", 70)),
    "inside an attribute of nested text": (lambda: [with_notes(Tagged())], lambda cart: cart[0].notes.append(1)),
    "the items of a subclass": (Page, lambda cart: cart.append(1)),
    "a model that validates": (Validated, lambda cart: setattr(cart, "total", 70)),
    "a dict": (lambda: {"total": 100}, lambda cart: cart.update(total=70)),
    "deep in a tuple": (lambda: ({"a": [set()]},), lambda cart: cart[0]["a"][0].add(1)),
    "a dataclass": (Cart, lambda cart: cart.items.append(1)),
    "slots": (Slotted, lambda cart: setattr(cart, "total", 70)),
    "the end of a long list": (lambda: [Message() for _ in range(20)], lambda cart: cart.append(1)),
    "the start of a long list": (lambda: [Message() for _ in range(20)], lambda cart: setattr(cart[0], "text", "x")),
}


@pytest.mark.parametrize("what", CHANGES)
def test_it_is_refused_by_name_until_the_step_is_fixed(journal, what):
    make, change = CHANGES[what]
    read = durable_step(name="read")(lambda cart: None)

    def flow(body):
        with journal.run("r"), suppress(Exception):
            cart = make()
            read(cart), durable_step(name="discount")(lambda cart: body(cart))(cart)

    for _ in range(2):
        with pytest.raises(UsageError, match=r"discount .* 'cart' in place"):
            flow(change)
    flow(lambda cart: None)
    assert journal.info("r").status == "succeeded"


@pytest.mark.parametrize("through", [lambda call: call, asyncio.gather], ids=["alone", "in a branch"])
@pytest.mark.parametrize("kind", ["step", "failing step", "effect", "stream"])
def test_an_async_body_is_refused_too(journal, kind, through):
    async def change(cart):
        await asyncio.sleep(0)
        cart.append(1)
        await asyncio.sleep(0)
        assert kind != "failing step"

    @durable_step
    async def stream(cart):
        yield await change(cart)

    async def call(cart):
        with suppress(AssertionError):
            if kind == "stream":
                return [chunk async for chunk in stream(cart)]
            return await (side_effect(key="k") if kind == "effect" else durable_step)(change)(cart)

    async def flow():
        async with journal.run("r"):
            await through(call([]))

    with pytest.raises(UsageError, match="in place"):
        asyncio.run(flow())
    assert [effect.state for effect in journal.effects()] == ["done"] * (kind == "effect")


def test_a_change_by_another_branch_or_between_chunks_or_to_a_cache_is_not_refused(journal):
    @durable_step
    async def read(shared):
        await asyncio.sleep(0.02)

    @durable_step
    def talk(shared):
        yield from "abc"

    async def append(shared):
        shared.append(1)

    async def flow():
        async with journal.run("r"):
            shared = list(range(20))
            await asyncio.gather(read(shared), append(shared))
            for chunk in talk(shared):
                shared.append(chunk)
            return len(shared), durable_step(name="size")(lambda cart: cart.size)(Cart([1]))

    assert asyncio.run(flow()) == asyncio.run(flow()) == (24, 1)


@both_modes
@pytest.mark.parametrize("when", ["at once", "before a wait", "after a wait"])
def test_a_child_workflow_is_refused_until_it_is_fixed(journal, mode, when):
    source = """
        async def discount(cart):
            if when == "after a wait":
                await durable.wait_for_signal("go")
            change(cart)
            if when == "before a wait":
                await durable.wait_for_signal("go")
    """

    def attempt(change):
        child = durable.workflow(id="child")(mode.function(source, durable=durable, when=when, change=change))
        mode.run(journal, "r", lambda: child([]))

    if when == "after a wait":
        with pytest.raises(durable.Waiting):
            attempt(None)
        journal.signal("child", "go")
        durable.workflow(id="child")(
            mode.function(source, durable=durable, when=when, change=lambda cart: cart.append(1))
        )
        with pytest.raises(UsageError, match="in place"):
            journal.resume("child")
    for _ in range(2):
        with pytest.raises(UsageError, match=r"discount .* 'cart' in place"):
            attempt(lambda cart: cart.append(1))
    journal.signal("child", "go")
    attempt(len)
    assert journal.info("r").status == "succeeded"


def test_a_child_workflow_does_not_answer_for_another_branch(journal):
    @durable.workflow(id="child")
    async def read(shared):
        started.set()
        await changed.wait()

    async def append(shared):
        await started.wait()
        shared.append(1)
        changed.set()

    async def flow():
        async with journal.run("r"):
            shared = []
            await asyncio.gather(read(shared), append(shared))
            return shared

    started, changed = asyncio.Event(), asyncio.Event()
    assert asyncio.run(flow()) == [1]


async def in_tasks(job):
    async def later():
        await asyncio.sleep(0)
        job()

    await asyncio.gather(later())


@pytest.mark.parametrize("theirs", [in_tasks, asyncio.to_thread])
@pytest.mark.parametrize("in_a_thread", [False, True])
def test_a_body_with_tasks_or_threads_does_not_answer_for_another_branch(journal, in_a_thread, theirs):
    started, changed = threading.Event(), threading.Event()

    async def until(event):
        while not event.is_set():
            await asyncio.sleep(0.001)

    @durable_step
    async def read(shared):
        if in_a_thread:
            await asyncio.to_thread(lambda: started.set() or changed.wait(10))
        started.set()
        await asyncio.gather(until(changed))

    async def append(shared):
        await until(started)
        await theirs(lambda: shared.append(1))
        changed.set()

    async def flow():
        async with journal.run("r"):
            shared = []
            await asyncio.gather(read(shared), append(shared))
            return shared

    assert asyncio.run(flow()) == [1]
