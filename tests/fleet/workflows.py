"""What the test fleet's workers run. They leave notes in files of their working folder, outside the journal."""

import asyncio
import os
import signal
import time
from pathlib import Path

from celery.signals import task_postrun, worker_process_init

import durable
from durable import Done, NotDone, approval_gate, durable_step, side_effect, workflow
from examples.fleet.agents import email, handle
from examples.fleet.provider import post

_froze_in = set()


def note(name, text=""):
    with open(f"{name}.notes", "a") as notes:
        notes.write(f"{text}\n")


def notes(local, name):
    path = local.folder / f"{name}.notes"
    return path.read_text().splitlines() if path.exists() else []


def worker_of(local, group):
    return next(worker for worker in local.workers if worker.pid == int(group))


def is_first(name):
    first = not Path(f"{name}.notes").exists()
    note(name, os.getpgrp())
    return first


def freeze_once(name):
    if is_first(f"{name}.reached"):
        _froze_in.add(name)
        os.killpg(0, signal.SIGSTOP)


def block_until_told(name):
    note(f"{name}.reached", os.getpgrp())
    while not Path(f"{name}.go").exists():
        time.sleep(0.05)


@worker_process_init.connect
def note_pool_process(**_):
    note(f"pool-{os.getpgrp()}", os.getpid())


@task_postrun.connect
def note_message(task, args, retval, **_):
    if task.name == "durable.run" and "FLEET_HOST" in os.environ:
        note(f"{args[0]}.messages", retval)
        if args[0] in _froze_in:
            note(f"{args[0]}.left")


@workflow(id="case:{number}")
def case(number):
    """The example's agent, as a child, and then by turns a signal, a timer or neither."""
    answer = handle(number)
    if number % 5 == 0:
        answer += durable.wait_for_signal("reply")
    if number % 7 == 0:
        durable.sleep(6)
    email(-number, answer)
    return answer


@side_effect(key="{key}")
def send(key):
    post("/do", key)


@side_effect(key="{name}")
def slow_effect(name):
    post("/do", name)
    block_until_told(name)


@durable_step
def slow_step(name):
    block_until_told(name)


@workflow(id="{name}")
def long_effect(name):
    slow_effect(name)


@workflow(id="{name}")
def long_step(name):
    slow_step(name)
    send(name)


@workflow(id="{name}")
async def blocked_loop(name):
    await asyncio.sleep(0)
    block_until_told(name)
    send(name)


def look_up(name):
    found = post("/find", name)
    note(f"{name}.reconciled", found)
    return Done("found") if found else NotDone(quiet=0)


@side_effect(key="{name}", reconcile=look_up)
def late_effect(name):
    freeze_once(name)
    post("/do", name)
    return "sent"


@workflow(id="{name}")
def frozen_after_its_key(name):
    return late_effect(name)


@durable_step
def think(name, where):
    if where == "in a step":
        freeze_once(name)
    return os.getpid()


@workflow(id="{name}")
def frozen(name, where):
    """Each worker derives a key of its own, so only the lease can keep the frozen one from committing another."""
    think(name, where)
    if where == "before an effect":
        freeze_once(name)
    send(f"{name}:{os.getpgrp()}")


@workflow(id="{name}")
def poison(name):
    note(f"{name}.reached")
    os.kill(os.getpid(), signal.SIGKILL)


@approval_gate
@side_effect(key="{name}")
def guarded(name):
    post("/do", name)


@workflow(id="{name}")
def gated(name):
    guarded(name)


@workflow(id="{name}")
def errand(name):
    time.sleep(4)


WORKFLOWS = [case, errand, long_effect, long_step, blocked_loop, frozen_after_its_key, frozen, poison, gated]
