"""A run that can move is always found, and finding it reads none of those that only wait."""

from collections import Counter
from contextlib import contextmanager, suppress
from contextvars import Context
from threading import Thread
from unittest.mock import patch

import pytest

import durable
from durable import Journal, RunJournal, StoreError, approval_gate, durable_step, side_effect, workflow
from durable._journal import wake_index
from durable._stores.memory import MemoryStore
from durable._worker import finding
from durable.store import Durability, Liveness
from tests.support.world import MovableClock


@approval_gate(expires="1h")
def refund(name):
    return "refunded"


@side_effect(key="pay:{name}")
def pay(name):
    raise TimeoutError("The answer was lost.")


@durable_step
def think(prompt):
    return prompt


def meet_unknown_key(name):
    with suppress(TimeoutError):
        pay(name)
    return pay(name)


def wait_with_a_deadline(name):
    with suppress(TimeoutError):
        durable.wait_for_signal("go", timeout="1h")


class App:
    """A run of each kind of wait, and each way to end that wait."""

    def __init__(self, journal, clock):
        self.journal, self.clock, self.prompt = journal, clock, "old"

        @workflow(id="{name}/child", journal=journal)
        def child(name):
            return durable.wait_for_signal("go")

        def wait_for_child(name):
            with suppress(durable.RunCancelled):
                child(name)

        waits = {
            "signal": lambda name: durable.wait_for_signal("go"),
            "deadline": wait_with_a_deadline,
            "timer": lambda name: durable.sleep("1h"),
            "approval": refund,
            "key": meet_unknown_key,
            "child": wait_for_child,
        }

        @workflow(id="{name}", journal=journal)
        def flow(kind, name):
            think(self.prompt)
            waits[kind](name)

        self.flow = flow

    def start(self, kind, name):
        with pytest.raises(durable.Suspended):
            self.flow(kind, name)

    def approval(self, name):
        return self.journal.info(name).waiting_for[0].ref

    def ready(self):
        return [run.id for run in self.journal.ready()]


def skip(clock, seconds):
    clock.skipped += seconds


def shorten(app, name):
    app.journal.extend(app.approval(name), "1m")
    assert name not in app.ready()
    skip(app.clock, 61)


def lengthen(app, name):
    app.journal.extend(app.approval(name), "3h")
    skip(app.clock, 3601)
    assert name not in app.ready()
    skip(app.clock, 7200)


def finish_the_child(app, name):
    app.journal.signal(f"{name}/child", "go")
    app.journal.resume(f"{name}/child")


def signal_after_another(app, name):
    app.journal.signal(name, "other")
    assert name not in app.ready()
    app.journal.signal(name, "go")


WAKE_UPS = {
    "signal": ("signal", lambda app, name: app.journal.signal(name, "go")),
    "signal after another": ("signal", signal_after_another),
    "signal in time": ("deadline", lambda app, name: app.journal.signal(name, "go")),
    "deadline": ("deadline", lambda app, name: skip(app.clock, 3601)),
    "timer": ("timer", lambda app, name: skip(app.clock, 3601)),
    "approval": ("approval", lambda app, name: app.journal.approve(app.approval(name))),
    "denial": ("approval", lambda app, name: app.journal.deny(app.approval(name))),
    "expiry": ("approval", lambda app, name: skip(app.clock, 3601)),
    "earlier expiry": ("approval", shorten),
    "later expiry": ("approval", lengthen),
    "settlement": ("key", lambda app, name: app.journal.settle(f"pay:{name}", done=True)),
    "child can move": ("child", lambda app, name: app.journal.signal(f"{name}/child", "go")),
    "child finished": ("child", finish_the_child),
    "child cancelled": ("child", lambda app, name: app.journal.cancel(f"{name}/child")),
}


@contextmanager
def counting(journal):
    store, calls = journal._backend.store, Counter()

    def counted(name, method):
        def call(*args, **kwargs):
            result = method(*args, **kwargs)
            calls[name] += 1 + (len(result) if name == "tagged" else 0)
            return result

        return call

    methods = ("read", "length", "tagged", "streams", "is_held", "append", "append_many")
    with patch.multiple(store, **{name: counted(name, getattr(store, name)) for name in methods}):
        yield calls


def cost_of_a_search(journal, **options):
    with counting(journal) as calls:
        finding.ready(journal._backend, **options)
    return calls


def test_each_wake_up_is_found_on_each_store_and_leaves_no_lead_behind(each_journal, clock):
    app = App(each_journal, clock)
    for name, (kind, wake) in WAKE_UPS.items():
        app.start(kind, name)
        assert app.ready() == [], name
        wake(app, name)
        assert name in app.ready() and name in app.ready(), name
        each_journal.recover()
        assert each_journal.info(name).status in ("succeeded", "failed"), name
    skip(clock, 86400)
    assert app.ready() == []
    assert cost_of_a_search(each_journal).keys() == {"tagged"}
    each_journal.prune(0)
    kept = {entry.stream.partition("/")[0] for entry in each_journal._backend.store.streams()}
    assert kept == {"import", "key", "pruned", "audit", "auditby", "auditrun"}


@pytest.mark.parametrize("kind", ["signal", "deadline", "timer", "approval", "key", "child"])
def test_even_the_first_search_costs_no_more_for_more_runs_that_wait(kind):
    clock = MovableClock()
    app, costs = App(Journal("memory://", clock=clock), clock), []
    for numbers in (range(5), range(5, 40)):
        for number in numbers:
            app.start(kind, f"r{number}")
        costs.append(cost_of_a_search(app.journal))
    assert costs[0] == costs[1] and costs[0].keys() == {"tagged"}


def test_a_quick_search_reads_no_run_that_is_held_blocked_or_kept_by_hand(journal, clock):
    app = App(journal, clock)
    app.start("signal", "blocked")
    journal.signal("blocked", "go")
    app.prompt = "new"
    assert [report.outcome for report in journal.recover()] == ["diverged"]
    RunJournal(journal).open_run("by hand")
    assert app.ready() == ["blocked"], "New code may have come, so it is still tried"
    with journal.run("held"):
        assert cost_of_a_search(journal, thorough=False).keys() == {"tagged"}
        app.prompt = "old"
        journal.cancel("blocked")
        assert cost_of_a_search(journal).keys() == {"tagged", "is_held"}


def test_many_timers_that_are_due_are_all_found_and_no_later_one():
    clock = MovableClock()
    app = App(Journal("memory://", clock=clock), clock)
    for number in range(80):
        app.start("timer", f"r{number}")
        skip(clock, 10)
    skip(clock, 3600 - 105)
    assert app.ready() == [f"r{number}" for number in range(70)]


@pytest.mark.parametrize("how", WAKE_UPS)
def test_a_run_that_dies_before_it_is_indexed_is_still_woken(how):
    clock, (kind, wake) = MovableClock(), WAKE_UPS[how]
    app = App(Journal("memory://", clock=clock), clock)
    with patch.object(wake_index, "put_to_rest", side_effect=StoreError("It never got that far.")):
        app.start(kind, "r")
    wake(app, "r")
    assert "r" in app.ready()


@pytest.mark.parametrize("moved", ["before the wake-up", "after it"])
@pytest.mark.parametrize("how", WAKE_UPS)
def test_a_migration_keeps_every_wake_up(how, moved):
    clock, (kind, wake) = MovableClock(), WAKE_UPS[how]
    old, new = (f"memory://{side} {how} {moved}".replace(" ", "-") for side in ("old", "new"))
    app = App(Journal(old, clock=clock), clock)
    app.start(kind, "r")
    if moved == "after it":
        wake(app, "r")
    durable.migrate(old, new)
    app = App(Journal(new, clock=clock), clock)
    if moved == "before the wake-up":
        assert app.ready() == []
        assert cost_of_a_search(app.journal).keys() <= {"tagged", "read"}
        wake(app, "r")
    assert "r" in app.ready()


def test_a_signal_that_comes_while_its_lead_is_cleared_keeps_the_lead(each_journal, clock):
    app, is_indexed = App(each_journal, clock), wake_index._is_indexed

    @workflow(id="chat", journal=each_journal)
    def chat():
        while True:
            durable.wait_for_signal("go")

    def and_then_a_signal(*run):
        at_rest = is_indexed(*run)
        each_journal.signal("chat", "go")
        return at_rest

    each_journal.submit(chat)
    each_journal.signal("chat", "go")
    with pytest.raises(durable.Waiting):
        chat()
    with patch.object(wake_index, "_is_indexed", and_then_a_signal):
        assert app.ready() == []
    assert app.ready() == ["chat"]


def test_a_sender_that_lost_its_lease_and_then_finishes_wakes_the_run_that_met_its_key(journal):
    store = journal._backend.store

    @side_effect(key="send")
    def send():
        with patch.object(store, "liveness", return_value=Liveness.LAPSED):
            thread = Thread(target=Context().run, args=(meet,))
            thread.start()
            thread.join()
            assert journal.ready() == []

    @workflow(id="{name}", journal=journal)
    def flow(name):
        send()

    def meet():
        with suppress(durable.OutcomeUnknown):
            flow("second")

    flow("first")
    assert [run.id for run in journal.ready()] == ["second"]


def test_a_search_that_cannot_write_still_finds(journal, clock):
    app = App(journal, clock)
    for name, signal in (("idle", "other"), ("woken", "go")):
        app.start("signal", name)
        journal.signal(name, signal)
    with patch.object(journal._backend.store, "append", side_effect=StoreError("Read only.")):
        assert app.ready() == ["woken"]


class Unflushed(MemoryStore):
    """It knows which streams the loss of the machine could shorten."""

    def __init__(self):
        super().__init__("memory://", namespace="default", create=True)
        self.at_risk = set()

    def append(self, append):
        self.at_risk.add(append.stream)
        if append.durability is Durability.HOST:
            self.at_risk -= {append.stream, *append.after}
        return super().append(append)


@pytest.mark.parametrize("kind", ["deadline", "timer", "approval", "key", "child"])
def test_the_index_of_a_run_at_rest_survives_the_loss_of_the_machine(kind, clock):
    store = Unflushed()
    App(Journal(store, clock=clock), clock).start(kind, "r")
    index = {entry.stream for entry in store.streams("index/wake/")}
    assert index and not index & store.at_risk
