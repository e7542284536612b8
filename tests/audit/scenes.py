"""Each thing that a person can do: how to get ready for it, do it, and tell without the audit whether it was done."""

import itertools
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import wrapt

import durable
from durable import Journal, RunPruned, approval_gate, durable_step, side_effect, workflow
from durable._stores import open_store
from durable.store import Append, Store

ANA = {"by": "Ana", "reason": "Checked."}


@approval_gate(summary="Refund {order}", standing="{order}")
@side_effect(key="refund:{order}")
def refund(order: str, amount: int):
    return amount


@side_effect(key="email:{order}")
def email(order):
    raise TimeoutError


@durable_step
def look():
    return 1


@workflow(id="{run}")
def failing(run):
    look()
    raise LookupError


def attempt(journal, run, body):
    with suppress(durable.Suspended, TimeoutError), journal.run(run):
        body()


def park(journal, run):
    with suppress(durable.ApprovalPending), journal.run(run):
        refund(run, 250)
    return journal.show(run).waiting_for[0].ref


def give_grant(journal, run):
    journal.approve(park(journal, run), standing="1h", by="Bo")
    return grant_of(journal, run).id


def grant_of(journal, run, revoked=False):
    return next((grant for grant in journal.grants(revoked=revoked) if grant.scope == run), None)


def fail(journal, run):
    journal.submit(failing, run)
    with suppress(LookupError):
        journal.resume(run)


def damage(journal, run):
    attempt(journal, run, look)
    store = journal._backend.store
    assert store.append(Append(f"run/{run}", store.length(f"run/{run}"), b"damage"))


def is_pruned(journal, run):
    with suppress(RunPruned):
        return not journal.info(run)
    return True


def is_forked(journal, run):
    with suppress(durable.NotFound):
        return journal.info(run).detail == "Forked."
    return False


def finish_approved(journal, run):
    journal.approve(park(journal, run), by="Bo")
    journal.signal(run, "go", by="Bo")
    attempt(journal, run, lambda: refund(run, 250))


class Scene(NamedTuple):
    prepare: Callable
    """Takes the journal and a new run id. What it returns is the third argument of the other two."""
    act: Callable
    done: Callable
    """The actions that Ana has taken, the newest first."""


def when(action, is_done):
    return lambda *given: [action] if is_done(*given) else []


def status_is(status):
    return lambda journal, run, id: journal.approval(id).status == status


SCENES = {
    "approve": Scene(park, lambda j, run, id: j.approve(id, **ANA), when("approve", status_is("approved"))),
    "amend": Scene(
        park, lambda j, run, id: j.approve(id, set={"amount": 200}, **ANA), when("amend", status_is("approved"))
    ),
    "deny": Scene(park, lambda j, run, id: j.deny(id, **ANA), when("deny", status_is("denied"))),
    "extend": Scene(
        park,
        lambda j, run, id: j.extend(id, "3y", **ANA),
        when("extend", lambda j, run, id: (at := j.approval(id).expires_at) and at.timestamp() > j._now() + 6e7),
    ),
    "grant": Scene(
        park,
        lambda j, run, id: j.approve(id, standing="1h", **ANA),
        lambda j, run, id: ["grant"] * bool(grant_of(j, run)) + ["approve"] * (j.approval(id).status == "approved"),
    ),
    "revoke": Scene(
        give_grant, lambda j, run, id: j.revoke(id, **ANA), when("revoke", lambda j, run, _: grant_of(j, run, True))
    ),
    "settle": Scene(
        lambda j, run: attempt(j, run, lambda: email(run)),
        lambda j, run, _: j.settle(f"email:{run}", done=True, **ANA),
        when("settle", lambda j, run, _: j.effect(f"email:{run}").state == "done"),
    ),
    "cancel": Scene(
        park,
        lambda j, run, _: j.cancel(run, **ANA),
        when("cancel", lambda j, run, _: j.info(run).status == "cancelled"),
    ),
    "fork": Scene(
        lambda j, run: attempt(j, f"{run} source", look),
        lambda j, run, _: j.fork(f"{run} source", at="look", new_id=run, **ANA),
        when("fork", lambda j, run, _: is_forked(j, run)),
    ),
    "retry": Scene(
        fail,
        lambda j, run, _: j.retry(run, **ANA),
        when("retry", lambda j, run, _: j.info(run).status == "suspended"),
    ),
    "accept": Scene(
        damage,
        lambda j, run, _: j.accept_loss(f"run/{run}", **ANA),
        when("accept", lambda j, run, _: any(event.kind == "loss" for event in j.show(run).events)),
    ),
    "signal": Scene(
        park,
        lambda j, run, _: j.signal(run, "go", "a secret", id="once", by="Ana"),
        when("signal", lambda j, run, _: j.show(run).unreceived),
    ),
    "prune": Scene(
        finish_approved, lambda j, run, _: j.prune(0, by="Ana"), when("prune", lambda j, run, _: is_pruned(j, run))
    ),
}


def actions(journal, **filters):
    return [entry.action for entry in journal.audit(**filters)]


class Watched(wrapt.ObjectProxy):
    """A store that says when it is about to write. Lines go one at a time, even those that it could commit together."""

    def __init__(self, store, before_write):
        super().__init__(store)
        self._self_before_write = before_write

    def append(self, append):
        self._self_before_write(append.stream)
        return self.__wrapped__.append(append)

    def append_many(self, appends):
        return Store.append_many(self, appends)

    def delete(self, stream):
        self._self_before_write(stream)
        self.__wrapped__.delete(stream)


def dying(url, number):
    """A journal whose process is killed just before the write with this number."""
    writes = itertools.count()

    def die(stream):
        if next(writes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    return Journal(Watched(open_store(url, namespace="default", create=False), die))


class Meter:
    """Counts the calls that a store gets, and the lines and names that it returns."""

    def __init__(self, journal, monkeypatch):
        self.count = 0
        store = journal._backend.store
        for name in ("read", "length", "streams", "tagged"):
            monkeypatch.setattr(store, name, self._counted(getattr(store, name)))

    def _counted(self, method):
        def call(*args, **kwargs):
            found = method(*args, **kwargs)
            self.count += 1 + (len(found) if isinstance(found, list) else 0)
            return found

        return call

    def cost(self, action):
        self.count = 0
        action()
        return self.count
