"""One Ctrl-C, at each point in turn where Python can raise it, leaves nothing held and repeats no effect."""

import asyncio
import contextlib
import dis
import fcntl
import gc
import itertools
import signal
import sqlite3
import sys
import threading
import uuid
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

import durable
from durable import Journal, durable_step, side_effect, workflow
from durable._engine import context
from durable._format.records import Voided
from durable._journal.stream import Stream
from durable._journal.transfer import import_once
from tests.support.modes import Mode, both_modes

KIT = str(Path(durable.__file__).parent)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


def is_a_point(frame, event, called):
    """Python does not look for a signal as a coroutine goes on after an `await`, or has something thrown into it."""
    if event != "call":
        # Only 3.14 looks between a lock's `__enter__` and its block. No `with` is safe from that: CPython's gh-148874.
        return event == "c_return" and called.__name__ != "__enter__"
    operation, kind = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return operation == dis.opmap["RESUME"] and kind & 3 < 2


class Interrupter:
    """Raises at the Nth point in the kit's code: as a function starts, and after a C function has returned.

    Points inside other libraries are left out, since asyncio and pymongo do not themselves survive all of theirs.
    """

    def __init__(self, target, *, by_signal=False):
        self.target, self.by_signal, self.seen, self.where = target, by_signal, 0, None

    def __call__(self, frame, event, called):
        if is_a_point(frame, event, called) and frame.f_code.co_filename.startswith((KIT, contextlib.__file__)):
            self.seen += 1
            if self.seen == self.target:
                self.where = f"point {self.seen}: {event} in {frame.f_code.co_qualname}, line {frame.f_lineno}"
                if not self.by_signal:
                    raise KeyboardInterrupt
                signal.raise_signal(signal.SIGINT)  # `asyncio.run` turns the first into a cancellation.

    def run(self, function):
        try:
            sys.setprofile(self)
            function()
        except KeyboardInterrupt as error:
            self.kept = error  # As a REPL does, so that no frame is freed.
        finally:
            sys.setprofile(None)

    async def arun(self, function):
        try:
            sys.setprofile(self)
            await function()
        except KeyboardInterrupt as error:
            self.kept = error
        finally:
            sys.setprofile(None)


@pytest.fixture
def any_url(request, tmp_path):
    if request.param == "mongodb":
        return request.getfixturevalue("mongod").journal_url()
    if request.param == "postgresql":
        return request.getfixturevalue("postgres_journal_url")
    return {"sqlite": f"sqlite:///{tmp_path}/j.db", "file": f"file://{tmp_path}/j", "memory": "memory://"}[
        request.param
    ]


@pytest.fixture
def points(request, monkeypatch):
    """Every point with --long, and otherwise a spread of them. Nothing is left for the collector to put right."""
    monkeypatch.setattr("durable._scheduler.in_flight.HURRIED", 0.05)
    monkeypatch.setattr("durable._scheduler.in_flight.SHIELD", -0.9)
    monkeypatch.setattr("durable._stores.ranges.PATIENCE", 2.0)
    gc.disable()
    yield lambda stride: itertools.count(1, 1 if request.config.getoption("--long") else stride)
    gc.enable()


def in_another_thread(function, failure="It hung or failed."):
    """A lock that its own thread can take again is held all the same."""
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(20)
    assert results, failure
    return results[0]


def require_nothing_held(journal, url, names, where, files=()):
    backend = journal._backend
    assert (context.FRAME.get(), context.CALLBACK_OF.get(), context.attempts) == (None, None, {}), where
    assert not in_another_thread(lambda: any(backend.store.is_held(name) for name in names)), where
    if url.startswith("sqlite"):  # A checkpoint that restarts the log needs every transaction to have ended.
        with backend._queue.turn, closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=0)) as other:
            other.execute("PRAGMA synchronous = OFF")
            assert other.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()[0] == 0, where
            require_unlocked(url.removeprefix("sqlite:///") + "-wal", where)
    for path in files:
        require_unlocked(path, where)
    queue = backend._queue if backend._guard._upgraded else None
    probe = Stream(backend.store, f"index/{uuid.uuid4()}", queue)
    assert in_another_thread(lambda: probe.append(Voided(at=0.0))), where


def require_unlocked(path, where):
    """The store's threads may still be finishing a read or a write. A lock that has leaked is never given up."""

    def lock():
        with suppress(FileNotFoundError), open(path) as file:
            fcntl.flock(file, fcntl.LOCK_EX)

    in_another_thread(lock, f"{path} is locked after {where}")


SHAPES = {
    "workflow": """
        @workflow(id="order:{n}", journal=journal)
        async def checkout(n):
            await think(n)
            await pay(n)
    """,
    "block": """
        async def checkout(n):
            async with journal.run(f"order:{n}"):
                await pay(n)
    """,
    "child": """
        @workflow(id="child:{n}")
        async def child(n):
            await pay(n)
        @workflow(id="order:{n}", journal=journal)
        async def checkout(n):
            await child(n)
    """,
}


@pytest.mark.parametrize("how", ["sync", "async", "signal"])
@pytest.mark.parametrize(
    ("any_url", "shape"),
    [
        *(("sqlite", shape) for shape in SHAPES),
        *((store, "block") for store in ("file", "memory", "mongodb", "postgresql")),
    ],
    indirect=["any_url"],
)
def test_an_interrupted_run_holds_nothing_and_can_be_called_again(any_url, shape, how, points):
    mode, paid = Mode(how != "sync"), []
    source = "@side_effect(key='pay:{n}')\nasync def pay(n): paid.append(n)"
    pay = mode.function(source, side_effect=side_effect, paid=paid)
    think = mode.function("@durable_step\nasync def think(n): return n", durable_step=durable_step)
    folder = f"{any_url.removeprefix('file://')}/default.streams"
    with Journal(any_url) as journal:
        checkout = mode.function(SHAPES[shape], workflow=workflow, journal=journal, pay=pay, think=think)
        mode.finish(checkout(0))

        async def trial(n, interrupter):
            await interrupter.arun(lambda: checkout(n))
            assert (context.FRAME.get(), context.CALLBACK_OF.get()) == (None, None), interrupter.where

        for n in points(23):
            interrupter = Interrupter(n, by_signal=how == "signal")
            try:
                asyncio.run(trial(n, interrupter)) if mode.is_async else interrupter.run(partial(checkout, n))
            except KeyboardInterrupt as error:  # It left through the loop.
                interrupter.kept = error
            files = [f"{folder}/run/order%3a{n}.jsonl", f"{folder}/key/pay%3a{n}.jsonl"] * any_url.startswith("file")
            require_nothing_held(journal, any_url, [f"run/order:{n}", f"run/child:{n}"], interrupter.where, files)
            try:
                mode.finish(checkout(n))
                assert paid.count(n) == 1, interrupter.where
            except durable.Suspended:
                assert paid.count(n) <= 1 and journal.effect(f"pay:{n}").state == "unknown", interrupter.where
            if interrupter.where is None:
                break
        assert n > 300


@both_modes
def test_an_interrupt_as_a_block_begins_to_exit_ends_the_run(journal, mode):
    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_name in ("__exit__", "__aexit__") and "_ops" in frame.f_code.co_filename:
            raise KeyboardInterrupt

    attempt = mode.function(
        """
        async def attempt():
            try:
                async with journal.run("r"):
                    sys.setprofile(interrupt)
            except KeyboardInterrupt:
                return context.FRAME.get(), journal._backend.store.is_held("run/r")
        """,
        journal=journal,
        sys=sys,
        interrupt=interrupt,
        context=context,
    )
    assert mode.finish(attempt()) == (None, False)


def test_looking_at_a_runs_exit_does_not_end_it(journal):
    run = journal.run("r")
    assert hasattr(run, "__exit__") and hasattr(run, "__aexit__")
    run.__enter__()
    assert hasattr(run, "__exit__") and hasattr(run, "__aexit__")
    assert journal._backend.store.is_held("run/r")
    run.__exit__(None, None, None)
    assert journal.runs()[0].status == "succeeded"


@pytest.mark.parametrize("action", ["first write", "cancel", "import"])
def test_an_interrupted_operator_holds_nothing(tmp_path, action, points):
    url, source = f"sqlite:///{tmp_path}/j.db", f"sqlite:///{tmp_path}/source.db"
    for n in points(17):
        with Journal(url, namespace=f"n{n}") as journal, Journal(source, namespace=f"n{n}") as old:
            with suppress(durable.Suspended), (journal if action == "cancel" else old).run("r"):
                durable.sleep(3600)
            store = journal._backend.store
            interrupter = Interrupter(n)
            interrupter.run(
                {
                    "first write": journal._backend.before_write,
                    "cancel": partial(journal.cancel, "r"),
                    "import": partial(import_once, store, source, namespace=f"n{n}"),
                }[action]
            )
            require_nothing_held(journal, url, ["run/r", "import"], interrupter.where)
        if interrupter.where is None:
            break
    assert n > 100
