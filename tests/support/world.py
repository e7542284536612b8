"""Programs that run in real child processes and are really killed, with what they did counted outside the journal."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass

from durable import Clock, Journal

KILLED = 9 if sys.platform == "win32" else -signal.SIGKILL
PRELUDE = """
import gc
gc.disable()  # Thousands of these processes start, and collecting what they import is a sixth of their time.
import asyncio, json, os, signal, sys, time
import durable
from durable import *
gc.freeze()
gc.enable()

class _Clock(Clock):
    def time(self):
        return time.time() + float(os.environ.get("SKIP", 0))

journal = Journal(clock=_Clock(), lease=float(os.environ.get("LEASE", 30)))

def did(what):
    with open("did.log", "a") as log:
        log.write(f"{what}\\n")

def die_once(label="here"):
    if not os.path.exists(f"died-{label}"):
        open(f"died-{label}", "w").close()
        os.kill(os.getpid(), 9)

def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""

CALL = """
from app import *
try:
    value = eval(sys.argv[1])
    value = asyncio.run(value) if asyncio.iscoroutine(value) else value
    print(json.dumps({"value": value}, default=str))
except Exception as error:
    print(json.dumps({"error": type(error).__name__, "message": str(error)}))
"""


class MovableClock(Clock):
    skipped = 0.0

    def time(self):
        return time.time() + self.skipped

    def wait(self, seconds):
        return min(seconds, 0.005)


@dataclass
class Ending:
    value: object = None
    error: str | None = None
    message: str = ""
    killed: bool = False


class World:
    """`write` a program, then `call` an expression in it. It has `journal`, `did`, `die_once` and `wait_for_file`."""

    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        self.clock = MovableClock()
        self.journal = Journal(url, clock=self.clock)
        self._children = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for child in self._children:
            child.kill()
            child.communicate()
        self.journal.close()

    def write(self, *sources):
        (self.folder / "app.py").write_text(PRELUDE + "".join(map(textwrap.dedent, sources)))

    def python(self, *arguments, **environment):
        settings = {"DURABLE_URL": self.url, "SKIP": self.clock.skipped, "PYTHONDONTWRITEBYTECODE": 1, **environment}
        child = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=os.environ | {name: str(value) for name, value in settings.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._children.append(child)
        return child

    def start(self, expression, **environment):
        return self.python("-c", CALL, expression, **environment)

    def finish(self, child):
        output, errors = child.communicate(timeout=120)
        self._children.remove(child)
        if child.returncode == KILLED:
            return Ending(killed=True)
        assert child.returncode == 0, errors
        return Ending(**json.loads(output.splitlines()[-1]))

    def call(self, expression, **environment):
        return self.finish(self.start(expression, **environment))

    @property
    def did(self):
        log = self.folder / "did.log"
        return log.read_text().splitlines() if log.exists() else []

    def touch(self, name):
        (self.folder / name).touch()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return found
