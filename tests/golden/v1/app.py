"""The program that wrote the golden journals of format 1, and that resumes them. Never edit what it does.

Run as a script, it is one process of that program: `python app.py write|die|resume`, with DURABLE_URL set.
"""

import asyncio
import dataclasses
import datetime
import decimal
import enum
import json
import os
import signal
import sys
import uuid
from contextlib import suppress

import pydantic

import durable
from durable import approval_gate, durable_step, side_effect, workflow

did = []
WRITING = sys.argv[1:] != ["resume"]
WORDING = ["Say hello"]


class Clock(durable.Clock):
    now = 1_800_000_000.0 + (0 if WRITING else 7200) + (sys.argv[1:] == ["die"])

    def time(self):
        self.now += 0.001
        return self.now

    def wait(self, seconds):
        return 0


class Size(enum.Enum):
    LARGE = 1


@dataclasses.dataclass
class Order:
    size: Size
    price: decimal.Decimal


class Reply(pydantic.BaseModel):
    text: str
    usage: dict
    refusal: str | None = None


VALUE = [Order(Size.LARGE, decimal.Decimal("2.50")), (b"\0", {1}, 2**70), {datetime.date(2020, 1, 2): uuid.UUID(int=1)}]


@durable_step(kind="model", on_drift="replay")
def ask(prompt):
    did.append("ask")
    return Reply(text="hello", usage={"input_tokens": 2, "output_tokens": 1})


@durable_step(kind="tool", retry=durable.Retry(on=KeyError, attempts=2))
def echo(value, fail=False):
    did.append("echo")
    if fail:
        raise KeyError("no")
    return value


@durable_step
def talk():
    did.append("talk")
    yield from "ab"


@durable_step
async def branch(name):
    did.append("branch")
    return name


@side_effect
def keyless():
    did.append("keyless")


@side_effect(key="{key}", not_applied=ConnectionError, undo=lambda key: did.append(f"undo {key}"))
def act(key):
    did.append(f"act {key}")
    if WRITING and key == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if key in ("unknown", "settled", "refused"):
        raise ConnectionError if key == "refused" else TimeoutError
    return key


@side_effect(key="quiet", reconcile=lambda: durable.NotDone())
def quiet():
    did.append("quiet")
    if WRITING:
        raise TimeoutError


@approval_gate(standing="{what}")
@side_effect(key="pay:{what}:{amount}")
def pay(what, amount: int):
    did.append(f"pay {what} {amount}")
    return amount


async def branches():
    return await asyncio.gather(branch("x"), branch("y"))


def recorded_prefix():
    durable.iteration(0)
    assert ask(WORDING[0]).text == "hello" and durable.patched("patch")
    assert echo(VALUE) == VALUE and echo([durable.now(), durable.uuid4(), durable.random()])
    assert echo("long " * 300) == "long " * 300
    with suppress(KeyError):
        echo(None, fail=True)
    assert list(talk()) == ["a", "b"] and next(iter(talk())) == "a"
    assert asyncio.run(branches()) == ["x", "y"]
    with durable.scope("lane"):
        keyless()
    with suppress(ConnectionError):
        act("refused")
    with suppress(LookupError), durable.compensating():
        act("undone")
        raise LookupError


@workflow(id="child")
def child():
    return durable.wait_for_signal("go")


def twice(effect):
    with suppress(TimeoutError):
        effect()
    return effect()


def denied():
    try:
        return pay("denied", 1)
    except durable.ApprovalDenied as error:
        return error.reason


BODIES = {
    "everything": lambda: (recorded_prefix(), durable.wait_for_signal("go"), durable.wait_for_signal("go"))[1:],
    "pending": lambda: pay("pending", 1),
    "amended": lambda: pay("amended", 250),
    "denied": denied,
    "standing": lambda: (pay("standing", 1), durable.sleep("1h"), pay("standing", 2))[2],
    "revoked": lambda: pay("revoked", 1),
    "unknown": lambda: twice(lambda: act("unknown")),
    "settled": lambda: twice(lambda: act("settled")),
    "quiet": lambda: twice(quiet),
    "killed": lambda: act("killed"),
    "parent": child,
    "failed": lambda: echo(1) + echo(1, fail=WRITING),
    "cancelled": lambda: pay("cancelled", 1),
    "pruned": lambda: None,
    "submitted": lambda: "started",
}


@workflow(id="{name}")
def flow(name):
    return BODIES[name]()


def attempt(journal, name):
    journal.submit(flow, name)
    try:
        return journal.resume(name)
    except Exception as error:
        return error


def write(journal):
    by = {"by": "golden"}
    journal.on_approval(lambda approval: None)
    attempt(journal, "pruned"), journal.prune("0s", **by)
    stopped = {name: attempt(journal, name) for name in BODIES if name not in ("killed", "pruned", "submitted")}
    journal.submit(flow, "submitted")
    WORDING[0] = "Say hi"
    journal.signal("everything", "go", 1, **by), attempt(journal, "everything")
    journal.extend(stopped["pending"].approval_id, **by)
    journal.approve(stopped["amended"].approval_id, set={"amount": 100}, **by)
    journal.deny(stopped["denied"].approval_id, "too much", **by)
    journal.approve(stopped["revoked"].approval_id, standing="1d", **by), journal.revoke(journal.grants()[0].id, **by)
    journal.approve(stopped["standing"].approval_id, standing="1d", **by)
    attempt(journal, "revoked"), attempt(journal, "standing")
    journal.settle("settled", done=True, result="by hand", **by)
    journal.cancel("cancelled", **by)
    journal.fork("standing", at="durable.sleep", new_id="fork")
    events = durable.RunJournal(journal)
    events.open_run("by hand"), events.set_checkpoint("by hand", "c1")
    events.append(durable.JournalEvent("by hand", 0, durable.KIND_ITERATION, {"index": 3}))
    store = journal._backend.store
    store.append(durable.store.Append("run/pending", store.length("run/pending"), b"damage"))
    journal.accept_loss(**by)


def resume(journal):
    report = {"before": {run.id: run.status for run in journal.runs()}, "check": [each.id for each in journal.check()]}
    journal.approve(journal.approvals()[0].id)
    report["unknown"] = sorted(effect.key for effect in journal.effects(unknown=True))
    for key in ("unknown", "killed"):
        journal.settle(key, done=True, result="found")
    journal.signal("everything", "go", 2), journal.signal("child", "go", 3)
    journal.recover(concurrency=1)
    report["fork"] = journal.info("fork").status
    results = {name: attempt(journal, name) for name in BODIES if name != "pruned"}
    report["results"] = {
        name: type(each).__name__ if isinstance(each, Exception) else each for name, each in results.items()
    }
    with suppress(durable.RunPruned):
        report["pruned"] = attempt(journal, "pruned")
    report["iteration"] = durable.RunJournal(journal).last_iteration("by hand")
    print(json.dumps(report | {"did": sorted(did)}))


if __name__ == "__main__":
    seed = durable.Journal("memory://seed")
    with seed.run("imported"):
        pass
    with durable.Journal(clock=Clock(), create=WRITING, import_from="memory://seed") as opened:
        {"write": write, "die": lambda journal: attempt(journal, "killed"), "resume": resume}[sys.argv[1]](opened)
