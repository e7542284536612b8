"""Programs that never outlive the process that started them."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
PATIENCE = 120  # Seconds.
ROOT = Path(__file__).resolve().parents[2]


class Process:
    """A program in a process group of its own, with its output in `log`."""

    def __init__(self, command: list[str], log: Path, environment: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                command,
                cwd=log.parent,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._child.pid
        # Its input closes when this process ends, even by SIGKILL. It is outside the group, so a freeze spares it.
        self._guard = subprocess.Popen(
            ["sh", "-c", f"read _; kill -s KILL -- -{self.pid}"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        until(lambda: self.exit_code is not None or condition(), what)
        if self.exit_code is not None:
            raise RuntimeError(f"The process ended before {what}:\n{self.log.read_text()[-3000:]}")

    def freeze(self) -> None:
        os.killpg(self.pid, signal.SIGSTOP)

    def wake(self) -> None:
        os.killpg(self.pid, signal.SIGCONT)

    def kill(self) -> None:
        """SIGKILL for the whole group, as when its host is lost."""
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._guard.kill()
            self._guard.communicate()
        self._child.wait()


def program(*names: str) -> str:
    """The path of the first of these that is on PATH or in .tools."""
    path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, ROOT.glob(".tools/*/bin"))])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise FileNotFoundError(f"{names[0]} is not installed. `scripts/install test` gets it, or says what to do.")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def until(condition: Callable[[], T | None], what: str, pause: float = 0.05) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{PATIENCE} s passed before {what}.")
        time.sleep(pause)
    return found
