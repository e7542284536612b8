"""The program that wrote the golden journals of format 2, and that resumes them. Never edit what it does.

Run as a script, it is one process of that program: `python app.py write|die|resume`, with DURABLE_URL set. It has the
namespace `second`. The namespace `default` of the same journals is that of format 1, upgraded.
"""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import ipaddress
import json
import os
import pathlib
import signal
import sys
import threading
import time
import types
import typing
import uuid
import zoneinfo
from contextlib import suppress

import attrs
import bson
import dateutil.tz
import msgspec
import numpy
import pandas
import pydantic
import pytz

import durable
from durable import Budget, Limit, Retry, Schedule, approval_gate, durable_step, side_effect, workflow
from durable.tools import Toolbox

PART = sys.argv[1]
WRITING = PART != "resume"
BY = {"by": "operator"}
did = []
deployed = set() if WRITING else {"new prompt", "stricter policy"}
"""The changes to the code that are in force."""


class Clock(durable.Clock):
    """It runs at the real pace, from a fixed time for each part: 08:00, 08:10 or 10:00 UTC on 15 January 2027."""

    offset = 1_800_000_000 + {"write": 0, "die": 600, "resume": 7200}[PART] - time.monotonic()

    def time(self):
        return self.offset + time.monotonic()


with durable.Journal("memory://seed", namespace="second") as seed, seed.run("imported"):
    pass
journal = durable.Journal(namespace="second", clock=Clock(), create=WRITING, import_from="memory://seed")


# Values


class Size(enum.Enum):
    LARGE = 1


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(typing.NamedTuple):
    x: int
    y: int = 0


@dataclasses.dataclass
class Order:
    size: Size
    price: decimal.Decimal
    note: str | None = None


class Reply(pydantic.BaseModel, extra="allow"):
    text: str
    usage: dict = {}
    refusal: str | None = None
    _seen: int = 0


Item = typing.TypeVar("Item")


class Page(pydantic.BaseModel, typing.Generic[Item]):
    first: Item


@attrs.define
class Parcel:
    weight: int
    note: str | None = None


class Label(msgspec.Struct):
    text: str


class Sku(str):
    pass


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __repr__(self):
        return f"Money({self.cents})"


durable.register(Money, encode=lambda money: money.cents, decode=Money)
NOON = datetime.datetime(2020, 1, 2, 12)
VALUES = [
    *(None, True, -1, 2**70, 0.1, -0.0, float("inf"), float("nan"), 1 + 2j, "é\n😀", "\ud800", b"\0", bytearray(b"a")),
    *(
        [1, [2]],
        (1, "a"),
        {3, 1, 2},
        frozenset({1}),
        {"b": 1, "a": 2},
        {1: 2},
        {"$": 1},
        {"v": 1, "t": 2},
        range(1, 9, 2),
    ),
    collections.OrderedDict(b=1, a=2),
    collections.Counter("aab"),
    collections.defaultdict(list, a=[1]),
    collections.deque([1], maxlen=2),
    *(decimal.Decimal("2.50"), fractions.Fraction(1, 3), uuid.UUID(int=1)),
    *(pathlib.PurePosixPath("a/b"), pathlib.PureWindowsPath("a/b"), pydantic.AnyUrl("https://example.com/a")),
    *(NOON, NOON.date(), NOON.time(), datetime.timedelta(1, 2, 3), NOON.replace(tzinfo=datetime.UTC)),
    datetime.timezone(datetime.timedelta(hours=1), "plus one"),
    datetime.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")),
    NOON.replace(tzinfo=dateutil.tz.tzoffset("plus one", 3600)),
    pytz.timezone("Europe/Berlin").localize(NOON),
    *(ipaddress.ip_address("192.0.2.1"), ipaddress.ip_network("2001:db8::/32"), types.SimpleNamespace(a=1)),
    *(Size.LARGE, Colour.RED, Access.READ | Access.WRITE, Point(1), Order(Size.LARGE, decimal.Decimal("2.50"))),
    *(Reply(text="hello", more=1), Page[int](first=1), Parcel(3), Label("a"), Sku("a"), Money(250), KeyError("no")),
    *(bson.ObjectId("0" * 24), bson.Decimal128("2.50"), bson.Int64(1)),
    *(numpy.arange(6, dtype="<i4").reshape(2, 3), numpy.array([None, "a"]), numpy.float32(0.5)),
    pandas.DataFrame([[1.5, 2.5]], dtype="float64"),
    pandas.Series([1, None], dtype="Int64", name="count"),
    pandas.Timestamp(1_577_966_400_000_000_001),
]


def same(replayed, value):
    return type(replayed) is type(value) and repr(replayed) == repr(value)


# Steps, effects and gates


@durable_step(kind="model", on_drift="replay")
def ask(prompt):
    did.append(f"ask {prompt}")
    return Reply(text="hello", usage={"input_tokens": 2, "output_tokens": 1})


@durable_step(kind="tool", retry=Retry(on=KeyError, attempts=2))
def echo(value, fail=False):
    did.append("echo")
    if fail:
        raise KeyError("no")
    return value


@durable_step(retry=Retry(on=ConnectionError, after=lambda error: "1h", maximum="2h", suspend_after="1m"))
def overloaded():
    did.append("overloaded")
    if WRITING:
        raise ConnectionError
    return "served"


GROWING = [{"text": "word " * count} for count in range(100, 104)]


@durable_step
def talk(dies=False):
    did.append("talk")
    yield from GROWING
    if dies:
        die()


@durable_step
async def pause(name, seconds=0):
    did.append(f"pause {name}")
    await asyncio.sleep(seconds)
    return name


@durable_step(limit=Limit("provider", concurrency=1, rate=(10, "1d")))
async def limited_call(name):
    did.append("limited call")
    await asyncio.sleep(1.5)
    return name


in_flight = threading.Event()


@durable_step
def slow():
    did.append("slow")
    in_flight.set()
    time.sleep(1)


@side_effect
def keyless():
    did.append("keyless")


@side_effect(key="{key}", not_applied=ConnectionError, undo=lambda key: did.append(f"undo {key}"))
def act(key) -> str:
    did.append(f"act {key}")
    if key == "killed":
        die()
    if key in ("unknown", "settled", "refused"):
        raise ConnectionError if key == "refused" else TimeoutError
    return key


@side_effect(key="{key}", undo=lambda key: did.append(f"undo {key}"))
async def book(key):
    did.append(f"book {key}")
    return key


def look_up(key):
    if key == "quiet":
        return durable.NotDone()
    return durable.AskAgain("not listed yet", after="1h") if WRITING else durable.Done("listed")


@side_effect(key="{key}", reconcile=look_up)
def send(key):
    did.append(f"send {key}")
    if WRITING:
        raise TimeoutError


@side_effect(key="streamed")
def broadcast():
    did.append("broadcast")
    yield from "ab"


@side_effect(key="kept")
def keep(values, secret):
    did.append("keep")
    return len(values)


@approval_gate(summary="Ship for {order.price}")
def ship(order: Order, values, secret):
    did.append("ship")
    return str(order.price)


@approval_gate(standing="{what}")
@side_effect(key="pay:{what}:{amount}")
def pay(what, amount: int):
    did.append(f"pay {what} {amount}")
    return amount


@approval_gate()
async def confirm(what):
    did.append(f"confirm {what}")
    return what


def people_needed(what, amount):
    return 2 if amount > 1000 or (what == "tightened" and "stricter policy" in deployed) else 1


@approval_gate(approvers=people_needed, role="finance", not_by="requester", amend=["amount"])
@side_effect(key="refund:{what}")
def refund(what, amount: decimal.Decimal):
    did.append(f"refund {what} {amount!r}")
    return int(amount)


class Account:
    def __init__(self, owner):
        self.__durable_id__ = owner

    @side_effect(key="invoice")
    def invoice(self):
        did.append("invoice")


class Shop:
    def __init__(self, name):
        self.name = name
        if not WRITING:
            self.__durable_id__ = name

    @durable_step
    async def stock(self):
        did.append(f"stock {self.name}")
        return self.name


def statement_for(owner):
    @side_effect(key="statement")
    def statement():
        did.append(f"statement {owner}")

    return statement


def notify(to):
    did.append("notify")
    die()


dying = threading.Barrier(4, lambda: os.kill(os.getpid(), signal.SIGKILL))


def die():
    """The process is killed once its main thread and each of the runs in KILLED have come here."""
    if WRITING:
        dying.wait()


# What each run does


def go():
    return durable.wait_for_signal("go")


def everything():
    durable.iteration(0)
    assert ask("hi" if "new prompt" in deployed else "hello").text == "hello" and durable.patched("patch")
    assert echo([durable.now(), durable.uuid4(), durable.random()])
    assert echo("long " * 300) == "long " * 300
    with suppress(KeyError):
        echo(None, fail=True)
    assert list(talk()) == GROWING and next(iter(talk())) == GROWING[0]
    with durable.scope("lane"):
        keyless()
    with suppress(ConnectionError):
        act("refused")
    with suppress(LookupError), durable.compensating():
        act("undone")
        raise LookupError
    return [go(), go()]


def keys():
    """A second run meets the same keys, so it is the claims' digests that must match."""
    Account("first").invoice(), statement_for("first")()
    assert list(broadcast()) == ["a", "b"]
    return keep(VALUES, pydantic.SecretStr("not stored"))


def values():
    assert [value for value in VALUES if not same(echo(value), value)] == []
    return [keys(), ship(Order(Size.LARGE, decimal.Decimal("2.50")), VALUES, pydantic.SecretStr("not stored"))]


def twice(effect, key):
    with suppress(TimeoutError):
        effect(key)
    return effect(key)


def denied(what):
    try:
        return pay(what, 1)
    except durable.ApprovalDenied as error:
        return error.reason


def closed():
    return [durable.wait_for_signal("message"), durable.close_signals("message"), go()]


def unanswered():
    try:
        return durable.wait_for_signal("go", timeout="1h")
    except TimeoutError:
        return "timed out"


def tool():
    return Toolbox().call("notify", {"to": "a"}, lambda given: notify(**given), lane="turn", function=notify).for_model


BODIES = {
    "everything": everything,
    "values": values,
    "same keys": keys,
    "pending": lambda: pay("pending", 1),
    "amended": lambda: pay("amended", 250),
    "amended and paid": lambda: [pay("amended and paid", 250), go()],
    "denied": lambda: denied("denied"),
    "not yet": lambda: [denied("not yet"), pay("not yet", 1)],
    "standing": lambda: (pay("standing", 1), pay("standing", 2), durable.sleep("1h"), pay("standing", 3))[3],
    "revoked": lambda: pay("revoked", 1),
    "half approved": lambda: refund("half approved", decimal.Decimal(5000)),
    "half amended": lambda: refund("half amended", decimal.Decimal(5000)),
    "raised": lambda: refund("raised", decimal.Decimal(250)),
    "tightened": lambda: refund("tightened", decimal.Decimal(250)),
    "unknown": lambda: twice(act, "unknown"),
    "settled": lambda: twice(act, "settled"),
    "quiet": lambda: twice(send, "quiet"),
    "ask again": lambda: twice(send, "ask again"),
    "retrying": overloaded,
    "closed": closed,
    "unanswered": unanswered,
    "parent": lambda: child(),
    "corrected": lambda: [
        echo("mended" if "new prompt" in deployed else None, fail="new prompt" not in deployed),
        go(),
    ],
    "failed": lambda: echo(1) + echo(1, fail=WRITING),
    "retried": lambda: echo(1) + echo(1, fail=WRITING),
    "blocked": lambda: [echo("other" if "bad deploy" in deployed else "first"), go()],
    "cancelled": lambda: pay("cancelled", 1),
    "drained": lambda: [slow(), act("after the drain")],
    "killed": lambda: act("killed"),
    "second sender": lambda: act("killed"),
    "killed stream": lambda: len(list(talk(dies=True))),
    "killed tool": tool,
    "pruned": go,
    "submitted": lambda: "started",
}
KILLED = ["killed", "killed stream", "killed tool"]


async def branches():
    """The slower branch starts first, so only the recorded order says which won."""
    tasks = [asyncio.create_task(pause(name, seconds)) for name, seconds in [("slow", 1), ("quick", 0)]]
    [winner], _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await book(f"won by {winner.result()}")
    return await asyncio.gather(*tasks, confirm("left"), confirm("right"), durable.wait_for_signal("go"))


async def timeouts():
    with suppress(TimeoutError):
        async with durable.timeout(2), durable.compensating():
            await book("timed out")
            await pause("cut", 600)
    with suppress(TimeoutError):
        async with durable.timeout("1h"):
            await durable.wait_for_signal("never")
    async with durable.timeout("1d"):
        return await durable.wait_for_signal("go")


async def abandoned():
    async def block():
        with durable.scope("block"):
            async with durable.compensating():
                await book("abandoned")
                await pause("abandoned", 600)

    task = asyncio.create_task(block())
    await pause("patience", 1)
    task.cancel()
    await asyncio.wait([task])
    return await durable.wait_for_signal("go")


async def behind():
    return [*await asyncio.gather(limited_call("a"), limited_call("b")), await durable.wait_for_signal("go")]


async def identical():
    return [*await asyncio.gather(pause("same", 0.1), pause("same", 0.1)), await durable.wait_for_signal("go")]


async def impatient():
    with suppress(TimeoutError):
        async with durable.timeout(2):
            await left_behind()
    return await durable.wait_for_signal("go")


async def disowned():
    return await asyncio.gather(Shop("east").stock(), Shop("west").stock())


ASYNC_BODIES = {body.__name__: body for body in (branches, timeouts, abandoned, behind, identical, impatient, disowned)}


@workflow(id="{name}", journal=journal, metadata=lambda name: {"case": name})
def flow(name):
    return BODIES[name]()


@workflow(id="{name}", journal=journal)
async def async_flow(name):
    return await ASYNC_BODIES[name]()


@workflow(id="child", journal=journal)
def child():
    return go()


@workflow(id="cut child", journal=journal)
async def left_behind():
    await pause("left behind", 600)


def block():
    with suppress(durable.ApprovalPending), journal.run("block", agent="clerk", task="Pay a bill", metadata={"a": 1}):
        return pay("block", 1)


@workflow(id="input", journal=journal, ignore="token")
def given(values, token, *, flag=False):
    assert all(map(same, values, VALUES))
    return [len(values), token, flag, go()]


durable.provide("token", lambda: "provided")


@workflow(id="budget", journal=journal, budget=Budget(tokens=3))
def budgeted():
    return [ask("first").text, spender()]


@workflow(id="budget child", journal=journal)
def spender():
    return [ask(turn).text for turn in ("second", "third")]


@workflow(id="limited {number}", journal=journal, limit=Limit("hourly", concurrency=1, rate=(1, "1h")))
def limited(number):
    return act(f"limited {number}")


@workflow(id="tick {at}", journal=journal, schedule=Schedule("0 9 * * *", zone="Europe/Berlin", catch_up="23h"))
def daily(at):
    keyless()
    return [at.isoformat(), go()]


# The three parts


def attempt(run_id):
    try:
        return journal.resume(run_id)
    except Exception as error:
        return error


def start(name):
    return attempt(journal.submit(async_flow if name in ASYNC_BODIES else flow, name))


def write():
    journal.on_approval(lambda approval: None), journal.on_failure(lambda run: None)
    start("pruned"), journal.signal("pruned", "go", None, **BY), start("pruned"), journal.prune("0s", **BY)
    journal.recover()  # Starts the schedule's tick.
    journal.submit(flow, "drained")
    with journal.worker():
        in_flight.wait()

    later = [*KILLED, "pruned", "drained", "submitted", "same keys", "second sender"]
    stopped = {name: start(name) for name in [*BODIES, *ASYNC_BODIES] if name not in later}
    asked = {name: each.approval_id for name, each in stopped.items() if isinstance(each, durable.ApprovalPending)}
    attempt(journal.submit(given, VALUES, "not stored", flag=True)), attempt(journal.submit(budgeted))
    attempt(journal.submit(limited, 1)), attempt(journal.submit(limited, 2))
    journal.submit(flow, "submitted"), block()

    deployed.update(["new prompt", "bad deploy", "stricter policy"])
    journal.signal("everything", "go", 1, id="first", **BY), attempt("everything")
    attempt("blocked"), attempt("tightened"), attempt("corrected")
    for number in (1, 2, 3):
        journal.signal("closed", "message", number, id=f"m{number}")
    attempt("closed")

    journal.extend(asked["pending"], **BY)
    journal.approve(asked["values"], **BY)
    journal.approve(asked["amended"], set={"amount": 100}, **BY)
    journal.approve(asked["amended and paid"], set={"amount": 100}, **BY), attempt("amended and paid")
    journal.approve(journal.approvals(run_id="budget")[0].id, **BY), attempt("budget")
    journal.deny(asked["denied"], "too much", **BY)
    journal.deny(asked["not yet"], "later", final=False, **BY), attempt("not yet")
    journal.approve(asked["revoked"], standing="1d", **BY), journal.revoke(journal.grants()[0].id, **BY)
    journal.approve(asked["standing"], standing="1d", **BY)
    attempt("revoked"), attempt("standing")
    approve = functools.partial(journal.approve, by="finance-lead", roles=["finance"])
    approve(asked["half approved"]), approve(asked["tightened"]), approve(asked["half amended"], set={"amount": "4000"})
    approve(asked["raised"], set={"amount": "2000"}), attempt("raised")

    journal.settle("settled", done=True, result="by hand", **BY)
    journal.cancel("cancelled", **BY)
    journal.retry("retried", reason="mended", **BY)
    journal.fork("standing", at="durable.sleep", new_id="fork", reason="what if", **BY)
    events = durable.RunJournal(journal)
    events.open_run("by hand"), events.set_checkpoint("by hand", "c1")
    events.append(durable.JournalEvent("by hand", 0, durable.KIND_ITERATION, {"index": 3}))


def be_killed():
    journal.accept_loss(**BY)
    for name in KILLED:
        threading.Thread(target=start, args=[name]).start()
    while dying.n_waiting < len(KILLED):
        time.sleep(0.05)
    start("second sender")
    die()


def refusal(action, *args, **options):
    try:
        action(*args, **options)
    except durable.DurableError as error:
        return type(error).__name__


def resume():
    before = {run.id: run for run in journal.runs()}
    pending = journal.approvals()
    report = {
        "before": {
            id: " ".join([run.status, *sorted(wait.on for wait in run.waiting_for)]) for id, run in before.items()
        },
        "check": sorted(each.id for each in journal.check()),
        "audit": sorted(f"{entry.run_id}: {entry.action} by {entry.by}" for entry in journal.audit()),
        "pending": sorted(f"{each.run_id}: {len(each.approved_by)} of {each.approvers}" for each in pending),
        "unknown": sorted(effect.key for effect in journal.effects(unknown=True)),
        "followed": [each.value for each in journal.follow("everything", timeout=0) if each.kind == "value"][:4]
        == GROWING,
        "iteration": durable.RunJournal(journal).last_iteration("by hand"),
    }
    [half] = journal.approvals(run_id="half approved")
    report["refused"] = [
        refusal(journal.approve, half.id, by="requester", roles=["finance"]),
        refusal(journal.approve, half.id, by="no role"),
        refusal(journal.settle, "unknown", done=True, result=1),
        refusal(journal.signal, "closed", "message", 4),
        refusal(lambda: flow("pruned")),
    ]

    for each in pending:
        options = {"by": "controller", "roles": ["finance"], "set": each.amended or None}
        if journal.approve(each.id, **options).status == "pending":
            journal.approve(each.id, **options | {"by": "finance-lead"})
    journal.signal("everything", "go", 1, id="first")  # A repeat, which must not be received again.
    for id, run in before.items():
        if any(wait.on == "signal" for wait in run.waiting_for) and id != "unanswered":
            journal.signal(id, "go", 2)
    for key in ("unknown", "killed"):
        journal.settle(key, done=True, result="found")
    journal.settle(attempt("killed tool").key, done=True, result="found")

    journal.recover(concurrency=1)
    report["left by recovery"] = {run.id: run.status for run in journal.runs() if run.status != "succeeded"}
    journal.submit(flow, "same keys")
    results = {run.id: attempt(run.id) for run in journal.runs() if run.id not in ("by hand", "block")}
    report["results"] = {
        id: type(each).__name__ if isinstance(each, Exception) else each for id, each in results.items()
    }
    report["results"]["block"] = block()
    report["tokens"] = journal.info("budget").spend.tokens
    print(json.dumps(report | {"did": sorted(did)}))


if __name__ == "__main__":
    with journal:
        {"write": write, "die": be_killed, "resume": resume}[PART]()
