"""A test's journal and a real one never take each other's keys."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from durable import Journal, StoreError, UsageError, side_effect, workflow
from durable.testing import crash_test, replay_export, temporary_journal


@pytest.fixture
def real(tmp_path):
    with Journal(f"sqlite:///{tmp_path}/real.db") as journal:
        yield journal


@pytest.fixture
def refund(outbox):
    return side_effect(key="refund", name="refund")(lambda: outbox.send("refund"))


class Paused:
    """A run in another thread, which makes its one call when it is told to."""

    def __init__(self, journal, call):
        self._journal, self._call = journal, call
        self._has_begun, self._may_go_on = threading.Event(), threading.Event()

    def begin(self):
        pool = ThreadPoolExecutor(1)
        self._future = pool.submit(self._run)
        pool.shutdown(wait=False)
        assert self._has_begun.wait(60)

    def finish(self):
        self._may_go_on.set()
        return self._future.result(60)

    def _run(self):
        with self._journal.run("paused"):
            self._has_begun.set()
            self._may_go_on.wait(60)
            return self._call()


@contextmanager
def paused(journal, call):
    run = Paused(journal, call)
    run.begin()
    try:
        yield
    finally:
        run.finish()


def enter_a_temporary_journal(export):
    with temporary_journal():
        pass


@pytest.mark.parametrize(
    "tool", [enter_a_temporary_journal, replay_export, lambda export: crash_test(lambda: None, later=0)]
)
def test_a_run_that_is_under_way_is_never_moved_to_an_empty_journal(real, refund, outbox, tool):
    workflow(id="first", name="first", journal=real)(lambda: refund())()
    export = real.export("first")
    with paused(real, refund), pytest.raises(UsageError, match="Run 'paused' is under way"):
        tool(export)
    assert outbox.sent == ["refund"]


def test_a_run_that_outlives_the_block_never_reaches_the_real_journal(real, refund, outbox):
    run = Paused(real, refund)
    with temporary_journal():
        run.begin()
    with temporary_journal():
        pass  # It does not keep the next test from starting.
    with pytest.raises(StoreError):
        run.finish()
    assert (outbox.sent, real.effects(), real.runs()) == ([], [], [])


def test_a_journal_that_outlives_its_block_says_so():
    with temporary_journal():
        leaked = Journal()
    with pytest.raises(StoreError, match="was made while a test's journal stood in"):
        leaked.runs()


def test_a_journal_made_in_an_inner_block_joins_the_outer_one():
    with temporary_journal() as outer:
        with temporary_journal():
            made = Journal()
        with made.run("run"):
            pass
        assert [run.id for run in outer.runs()] == ["run"]
    with pytest.raises(StoreError, match="was made while"):
        made.runs()
