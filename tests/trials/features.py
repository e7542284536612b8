"""One short story for each feature of long-lived runs, with the operator's commands inside it.

A story is told again from its start after a kill, as an operator would repeat a command that never answered.
"""

from contextlib import suppress
from pathlib import Path

import pytest

import durable
from durable import Journal, approval_gate, durable_step, side_effect, workflow

STORIES = {}
LOG = Path("did.log")


def did(what):
    with LOG.open("a") as log:
        log.write(f"{what}\n")
    return what


def done():
    return LOG.read_text().splitlines() if LOG.exists() else []


def story(*effects):
    """Registers it with all that it must have done by its end, in order."""
    return lambda tell: STORIES.setdefault(tell.__name__, (tell, list(effects)))


def skip(duration):
    Journal()._backend.clock.advance(duration)


def parked(flow, *arguments):
    """The approval that the flow waits for, if it still does."""
    try:
        flow(*arguments)
    except durable.ApprovalPending as pending:
        return pending.approval_id
    return None


def waits(flow):
    try:
        flow()
    except durable.Waiting:
        return True
    return False


def recover():
    """Recovery alone must carry the runs on, and leave none that it could move."""
    journal = Journal()
    assert {report.outcome for report in journal.recover(concurrency=1)} <= {"succeeded", "suspended", "cancelled"}
    for effect in journal.effects(unknown=True):
        raise durable.OutcomeUnknown(effect.key)
    assert journal.ready() == []
    return journal


@side_effect(key="{what}")
def act(what):
    return did(what)


@approval_gate(expires="1h", standing="{customer}")
@side_effect(key="refund:{order}")
def refund(order: str, customer: str, amount: int):
    return did(f"refund {order} {amount}")


@workflow(id="{order}")
def refunding(order):
    try:
        return refund(order, "buyer", 100)
    except durable.ApprovalDenied as denial:
        return act(f"{order} {'expired' if denial.expired else 'denied'}")


@story("refund a 40")
def amendment():
    if approval := parked(refunding, "a"):
        Journal().approve(approval, set={"amount": 40})
    assert refunding("a") == "refund a 40"


@story("a expired")
def expiry():
    if approval := parked(refunding, "a"):
        Journal().extend(approval, "3h")
        skip("2h")
        assert parked(refunding, "a") == approval
        skip("2h")
        with pytest.raises(durable.AlreadyDecided, match="expired"):
            Journal().approve(approval)
    assert recover().result("a") == "a expired"


@story("refund a 100", "refund b 100", "c denied")
def standing_grants():
    journal = Journal()
    parked(refunding, "a")
    [approval] = [event.approval for event in journal.show("a").events if event.approval]
    journal.approve(approval.id, standing="1h")
    assert [refunding("a"), refunding("b")] == ["refund a 100", "refund b 100"]
    for grant in journal.grants():
        journal.revoke(grant.id)
    if approval := parked(refunding, "c"):
        journal.deny(approval)
    assert (refunding("c"), journal.grants()) == ("c denied", [])


@story("refund a 100")
def recovery():
    Journal().submit(refunding, "a")
    for approval in recover().approvals():
        Journal().approve(approval.id)
    assert recover().result("a") == "refund a 100"


@workflow(id="sleeper")
def sleeper():
    began = durable.now()
    durable.sleep("2 days")
    return act(f"woke after {(durable.now() - began).days} days")


@story("woke after 2 days")
def sleep():
    while waits(sleeper):
        [wait] = Journal().info("sleeper").waiting_for
        skip(max(0, wait.until.timestamp() - Journal()._backend.clock.time()) + 1)
    assert recover().result("sleeper") == "woke after 2 days"


@workflow(id="listener")
def listener():
    heard = [durable.wait_for_signal("word"), durable.wait_for_signal("word")]
    with suppress(TimeoutError):
        heard.append(durable.wait_for_signal("word", "1h"))
    return act(" ".join(heard))


@story("one two")
def signals():
    waits(listener)
    for word in ("one", "two"):
        Journal().signal("listener", "word", word, id=word)
    if waits(listener):
        skip("2h")
    assert recover().result("listener") == "one two"


@workflow(id="parent")
def parent():
    return act(f"after {refunding('child')}")


@story("refund child 100", "after refund child 100")
def child_runs():
    if approval := parked(parent):
        Journal().approve(approval)
    journal = recover()
    assert (journal.result("parent"), journal.info("child").parent) == ("after refund child 100", "parent")


@story()
def cancel():
    with suppress(durable.RunCancelled):
        parked(parent)
    Journal().cancel("parent")
    journal = recover()
    assert ([run.status for run in journal.runs()], journal.approvals()) == (["cancelled"] * 2, [])
    with pytest.raises(durable.RunCancelled):
        parent()


@side_effect(key="book:{what}", undo=lambda result: did(f"undo {result}"))
def book(what):
    return did(what)


@workflow(id="trip")
def trip():
    with suppress(LookupError), durable.compensating():
        book("flight")
        book("hotel")
        raise LookupError


@story("flight", "hotel", "undo hotel", "undo flight")
def compensation():
    trip()
    assert [Journal().effect(f"book:{what}").state for what in ("flight", "hotel")] == ["undone"] * 2


def deployed(*, patch):
    @workflow(id="{name}", name="versioned")
    def versioned(name):
        act(f"{name} {'new' if patch and durable.patched('v2') else 'old'}")
        if name == "early":
            durable.wait_for_signal("go")

    return versioned


@story("early old", "late new")
def patched():
    if not Path("deployed").exists():
        assert waits(lambda: deployed(patch=False)("early"))
    Path("deployed").touch()
    Journal().signal("early", "go", id="go")
    deployed(patch=True)("early")
    deployed(patch=True)("late")


@side_effect(key="mail:{run_id}")
def mail():
    return did("mail")


@durable_step
def think(turn):
    return durable.current().run_id


@workflow(id="original")
def original():
    return [think(1), mail(), think(2)]


@story("mail")
def fork():
    original()
    journal = Journal()
    with suppress(durable.AlreadyDecided):  # It is refused once the fork has begun to run.
        journal.fork("original", at="mail", new_id="fork")
    assert recover().result("fork") == ["original", "mail", "fork"]


@story("refund a 100")
def prune():
    journal = Journal()
    with suppress(durable.RunPruned):
        if approval := parked(refunding, "a"):
            journal.signal("a", "unread", id="unread")
            journal.approve(approval)
        refunding("a")
    skip("2 days")
    journal.prune("1 day")
    with pytest.raises(durable.RunPruned):
        refunding("a")
    left = [listed.stream for listed in journal._backend.store.streams()]
    assert [stream for stream in left if not stream.startswith("audit")] == ["import", "key/refund:a", "pruned/a"]
