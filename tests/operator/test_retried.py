"""A record whose first write never became durable is not reported, or acted on, until it is."""

import math
from contextlib import nullcontext, suppress

import pytest

import durable
from durable import AlreadyDecided, ApprovalDenied, ApprovalPending, Journal, StoreError, Suspended
from durable._stores.memory import MemoryStore
from durable.store import Append, Durability
from tests.support.modes import both_modes


class Disk(MemoryStore):
    """It fails to flush one kind of record, which can be read all the same."""

    def __init__(self):
        super().__init__("memory://", namespace="default", create=True)
        self.kind, self.at_risk = None, set()

    def fail(self, kind):
        self.kind = b'"t":"%s"' % kind.encode()

    def append(self, append):
        written = super().append(append)
        if written and append.durability is Durability.HOST:
            if self.kind and self.kind in append.line:
                self.at_risk.add(append.stream)
            covered = {append.stream, *append.after}
            if self.kind and covered & self.at_risk:
                raise StoreError("The flush failed.")
            self.at_risk -= covered
        return written

    def mend(self):
        assert self.at_risk
        self.kind = None


@durable.approval_gate(standing="all")
def pay():
    return "paid"


@durable.side_effect(key="send")
def send():
    raise TimeoutError


@durable.workflow(id="flow", name="retried.flow")
def flow():
    return durable.wait_for_signal("go")


def attempt(journal, call, run_id="r"):
    with journal.run(run_id):
        return call()


def parked(journal):
    with pytest.raises(ApprovalPending) as pending:
        attempt(journal, pay)
    return pending.value.approval_id


def unknown(journal):
    with suppress(TimeoutError):
        attempt(journal, send)
    return "send"


def waiting(journal):
    with suppress(Suspended):
        attempt(journal, lambda: durable.wait_for_signal("go"))
    return "r"


def granted(journal):
    journal.approve(parked(journal), standing="1h")
    return journal.grants()[0].id


def finished(journal):
    attempt(journal, durable.now)
    return "r"


def begun(journal):
    journal.submit(flow)
    journal.recover()
    lines = journal._backend.store._space.lines["run/flow"]
    lines[:] = [line for line in lines if b"Submitted." not in line]  # As if its caller had started it.


def damaged(journal):
    journal._backend.store.append(Append("run/r", journal._backend.store.length("run/" + waiting(journal)), b"junk"))


ACTIONS = {
    "approve": (parked, "decided", lambda journal, it: journal.approve(it)),
    "grant": (parked, "granted", lambda journal, it: journal.approve(it, standing="1h")),
    "deny": (parked, "decided", lambda journal, it: journal.deny(it)),
    "revoke": (granted, "revoked", lambda journal, it: journal.revoke(it)),
    "settle": (unknown, "settled", lambda journal, it: journal.settle(it, done=True, result=1)),
    "release": (unknown, "settled", lambda journal, it: journal.settle(it, done=False)),
    "cancel": (waiting, "cancel", lambda journal, it: journal.cancel(it)),
    "cancel's end": (waiting, "ended", lambda journal, it: journal.cancel(it)),
    "cancel's withdrawal": (parked, "decided", lambda journal, it: journal.cancel("r")),
    "signal": (waiting, "signal", lambda journal, it: journal.signal(it, "go", 1, id="once")),
    "submit": (lambda journal: None, "ended", lambda journal, it: journal.submit(flow)),
    "submit to an open run": (begun, "ended", lambda journal, it: journal.submit(flow)),
    "fork": (finished, "ended", lambda journal, it: journal.fork(it, at="durable.now", new_id="fork")),
    "prune": (finished, "pruned", lambda journal, it: journal.prune("0s")),
    "accept": (damaged, "accepted", lambda journal, it: journal.accept_loss()),
}


@pytest.fixture
def disk():
    return Disk()


@pytest.fixture
def journal(disk):
    return Journal(disk)


@pytest.mark.parametrize("name", ACTIONS)
def test_a_retry_fails_until_its_record_is_durable(journal, disk, name):
    prepare, kind, act = ACTIONS[name]
    subject = prepare(journal)
    disk.fail(kind)
    for _ in range(2):
        with pytest.raises(StoreError, match="flush failed"):
            act(journal, subject)
    disk.mend()
    with pytest.raises(AlreadyDecided, match="already a run") if name == "fork" else nullcontext():
        act(journal, subject)
    assert disk.at_risk == set()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("deny", lambda journal, it: journal.approve(it)),
        ("deny", lambda journal, it: journal.extend(it)),
        ("settle", lambda journal, it: journal.settle(it, done=False)),
        ("signal", lambda journal, it: journal.signal(it, "go", 2, id="once")),
    ],
)
def test_nobody_is_told_that_an_earlier_record_stands_until_it_does(journal, disk, first, second):
    prepare, kind, act = ACTIONS[first]
    subject = prepare(journal)
    disk.fail(kind)
    with pytest.raises(StoreError):
        act(journal, subject)
    disk.mend()
    with pytest.raises(AlreadyDecided):
        second(journal, subject)
    assert disk.at_risk == set()


def test_a_signal_that_is_sent_again_after_its_run_was_cancelled_is_made_durable(journal, disk):
    waiting(journal)
    disk.fail("signal")
    with pytest.raises(StoreError):
        journal.signal("r", "go", id="once")
    disk.mend()
    journal.cancel("r")
    assert (journal.signal("r", "go", id="once"), disk.at_risk) == ("once", set())


@both_modes
@pytest.mark.parametrize(
    ("decorator", "body", "kind", "act", "expected"),
    [
        ("@durable.approval_gate", "...", "decided", lambda j: j.deny(j.approvals()[0].id), ApprovalDenied),
        (
            "@durable.approval_gate\n@durable.durable_step",
            "return 1",
            "decided",
            lambda j: j.approve(j.approvals()[0].id),
            1,
        ),
        ("@durable.side_effect(key='k')", "1 / 0", "settled", lambda j: j.settle("k", done=True, result=1), 1),
        ("", "return await durable.wait_for_signal('go')", "signal", lambda j: j.signal("r", "go", 1), 1),
    ],
    ids=["denial", "approval", "settlement", "signal"],
)
def test_a_run_acts_on_a_record_only_once_it_is_durable(journal, disk, mode, decorator, body, kind, act, expected):
    call = mode.function(f"\n{decorator}\nasync def call():\n    {body}", durable=durable)
    with suppress(Suspended, ZeroDivisionError):
        mode.run(journal, "r", call)
    disk.fail(kind)
    with pytest.raises(StoreError):
        act(journal)
    with pytest.raises(StoreError, match="flush failed"):
        mode.run(journal, "r", call)
    disk.mend()
    try:
        outcome = mode.run(journal, "r", call)
    except ApprovalDenied:
        outcome = ApprovalDenied
    assert (outcome, disk.at_risk) == (expected, set())


def test_an_undo_waits_until_its_key_is_durably_marked_as_undone(journal, disk):
    undone = []

    @durable.side_effect(key="book", undo=lambda: undone.append(set(disk.at_risk)), name="retried.book")
    def book(): ...

    def trip():
        with durable.compensating():
            book()
            math.sqrt(-1)

    disk.fail("undone")
    with pytest.raises(StoreError):
        attempt(journal, trip)
    disk.mend()
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        attempt(journal, trip)
    assert undone == [set()]


@pytest.mark.parametrize("again", [True, False], ids=["a second import", "the first write"])
def test_the_end_of_an_import_is_made_durable_before_the_journal_is_used(disk, tmp_path, again):
    source = f"sqlite:///{tmp_path}/old.db"
    with Journal(source) as old:
        finished(old)
    disk.fail("imported")
    with pytest.raises(StoreError):
        Journal(disk, import_from=source)
    disk.mend()
    Journal(disk, import_from=source) if again else attempt(Journal(disk), durable.now, "new")
    assert disk.at_risk == set()
