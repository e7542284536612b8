import asyncio
import copy
import inspect
import pickle
import subprocess
import sys
import typing

import pytest

import durable
from durable import approval_gate, durable_step, side_effect

DECORATORS = [durable_step, durable_step(), side_effect, side_effect(key="k"), approval_gate(when=lambda: False)]


@durable_step
def at_top_level(x: int) -> int:
    return x


@pytest.mark.parametrize("decorator", DECORATORS)
def test_a_function_keeps_its_signature_docstring_and_nature(decorator):
    def plain(a: int, *, b: str = "x") -> int:
        """Doc."""

    async def coroutine(): ...

    def generator():
        yield

    async def async_generator():
        yield

    wrapped = decorator(plain)
    assert (inspect.signature(wrapped), wrapped.__doc__, wrapped.__name__) == (
        inspect.signature(plain),
        "Doc.",
        "plain",
    )
    assert typing.get_type_hints(wrapped) == {"a": int, "b": str, "return": int}
    assert inspect.iscoroutinefunction(decorator(coroutine))
    assert inspect.isgeneratorfunction(decorator(generator))
    assert inspect.isasyncgenfunction(decorator(async_generator))


def test_a_decorated_function_copies_and_pickles_by_name():
    assert copy.deepcopy(at_top_level) is pickle.loads(pickle.dumps(at_top_level)) is at_top_level


@pytest.mark.parametrize("decorator", [durable_step, side_effect, approval_gate(when=lambda: False)])
def test_methods_of_every_kind_in_either_order_replay(journal, decorator):
    ran = []

    class Thing:
        __durable_id__ = "one"

        @decorator
        async def method(self, x):
            return ran.append(x) or x

        @decorator
        @classmethod
        def over_class(cls, x):
            return ran.append(x) or x

        @classmethod
        @decorator
        def under_class(cls, x):
            return ran.append(x) or x

        @decorator
        @staticmethod
        def over_static(x):
            return ran.append(x) or x

        def bound(self, x):
            return ran.append(x) or x

    for owner in (Thing, Thing()):
        with journal.run("r"):
            thing = Thing()
            method = Thing.method(thing, 0) if owner is Thing else thing.method(0)
            results = [asyncio.run(method), owner.over_class(1), owner.under_class(2), owner.over_static(3)]
            assert [*results, decorator(thing.bound)(4)] == ran == [0, 1, 2, 3, 4]


def test_an_argument_that_cannot_be_digested_is_named(journal):
    with journal.run("r"), pytest.raises(durable.NotRecordable, match=r"ignore=\['client'\]"):
        durable_step(lambda client: None)(object())


@pytest.mark.parametrize(
    "decorate",
    [
        lambda: durable_step(kind="llm")(print_),
        lambda: durable_step(ignore="missing")(print_),
        lambda: durable_step("a name"),
        lambda: durable_step(retry=3)(print_),
        lambda: approval_gate(when=lambda missing: True)(print_),
        lambda: approval_gate(expires="7")(print_),
        lambda: side_effect(key="a")(side_effect(key="b")(print_)),
        lambda: side_effect(durable_step(on_drift="replay")(print_)),
        lambda: durable.workflow(id="{missing}")(print_),
        lambda: durable.Retry(on=()),
    ],
)
def test_misuse_fails_at_decoration(decorate):
    with pytest.raises(durable.UsageError):
        decorate()


def print_(text): ...


def test_static_types_are_kept(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "typed.py").write_text("""
from collections.abc import Iterator
from typing import assert_type
from durable import approval_gate, durable_step, side_effect, workflow

@approval_gate(when=lambda amount: amount > 1)
@side_effect(key="k")
def pay(amount: int) -> str: return ""

class Agent:
    @durable_step
    def talk(self) -> Iterator[int]: yield 1

@workflow(id="r")
async def flow() -> bytes:
    assert_type(pay(1), str)
    assert_type(Agent().talk(), Iterator[int])
    assert_type(await flow(), bytes)
    pay("1")  # type: ignore[arg-type]
    return b""
""")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "typed.py"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
