"""What every conformance check stands on: opening stores, child processes and comparing."""

from __future__ import annotations

import os
import pickle
import select
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any, NamedTuple
from unittest import SkipTest

from durable._errors import StoreError
from durable._platform import not_on_windows
from durable._stores import open_store
from durable.store import Append, Store

PATIENCE = 60.0


class Child(NamedTuple):
    pid: int
    result: Any

    def kill(self) -> None:
        """It is left unreaped, as it would be by a parent that is busy or dead itself."""
        if sys.platform != "win32":
            os.kill(self.pid, signal.SIGKILL)
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)


class Checks:
    persistent: bool = True
    """Whether the store outlives a process. If not, the checks that need a second process are skipped."""

    def new_url(self) -> str:
        """The URL of a journal that does not exist yet. Each call must give another."""
        raise NotImplementedError("Define new_url() in your subclass of StoreConformance.")

    def open(self, url: str, *, namespace: str, create: bool) -> Store:
        """Open the store. Override this to check a class that has no entry point yet."""
        return open_store(url, namespace=namespace, create=create)

    def lose_host(self, url: str) -> None:
        """Override this, if you can, to make the backend lose all that a power cut or a failover could."""

    def failing_flushes(self, url: str) -> AbstractContextManager[object]:
        """Override this, if you can: inside it, the backend takes writes and cannot make them durable."""
        raise SkipTest("Define failing_flushes() to check this.")

    def _store(self, url: str | None = None, namespace: str = "default") -> closing[Store]:
        return closing(self.open(url or self.new_url(), namespace=namespace, create=True))

    @contextmanager
    def _child(self, work: Callable[[], object]) -> Iterator[Child]:
        """Run `work` in a forked process, which then lives until it is killed."""
        if not self.persistent:
            raise SkipTest("The store lives in one process.")
        if sys.platform == "win32":
            raise SkipTest(not_on_windows("This check", "fork", "Run it under WSL, or on Linux"))
        reader, writer = os.pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of forking among threads.
            pid = os.fork()
        if not pid:
            _serve(work, writer)
        os.close(writer)
        try:
            with open(reader, "rb") as answers:
                expect(bool(select.select([answers], [], [], PATIENCE)[0]), True, "A store works after a fork")
                failure, result = pickle.load(answers)
            expect(failure, "", "A store works after a fork")
            yield Child(pid, result)
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _serve(work: Callable[[], object], writer: int) -> None:
    try:
        try:
            answer = ("", work())
        except BaseException:
            answer = (traceback.format_exc(), None)
        with open(writer, "wb") as answers:
            pickle.dump(answer, answers)
        select.select([], [], [], 5 * PATIENCE)
    finally:
        os._exit(0)


def expect(actual: object, expected: object, promise: str) -> None:
    if actual != expected:
        raise AssertionError(f"{promise}: expected {expected!r:.1000}, but got {actual!r:.1000}")


def is_refused(action: Callable[[], object]) -> bool:
    try:
        action()
    except StoreError:
        return True
    return False


def fill(store: Store, stream: str, lines: list[bytes], tag: str | None = None) -> None:
    for position, line in enumerate(lines):
        written = store.append(Append(stream, position, line, tag=None if position else tag))
        expect(written, True, f"An append at the end of {stream!r:.60} (position {position}) succeeds")
