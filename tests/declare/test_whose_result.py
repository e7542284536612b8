"""A result goes only to the function, the object and the closure that it was recorded for."""

import asyncio
import functools
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

import durable
from durable import KeyConflict, UsageError, approval_gate, durable_step, side_effect, workflow
from durable._ops import workflow as workflows
from durable.tools import Toolbox
from tests.support.modes import both_modes

# Functions


@both_modes
@pytest.mark.parametrize("gate", [lambda function: function, approval_gate], ids=["bare", "gated"])
def test_another_function_does_not_take_a_key_unless_it_keeps_the_name(journal, mode, gate):
    charge, refund = (mode.function(f"async def {name}(order): return {name!r}") for name in ("charge", "refund"))
    assert mode.run(journal, "1", lambda: side_effect(key="k")(charge)(7)) == "charge"
    with pytest.raises(KeyConflict, match="name='charge'"):
        mode.run(journal, "2", lambda: gate(side_effect(key="k")(refund))(7))
    assert mode.run(journal, "3", lambda: gate(side_effect(key="k", name="charge")(refund))(7)) == "charge"


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Writes a module afresh, and imports it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield write
    for name in ("mailing", "texting"):
        sys.modules.pop(name, None)


def sender(mode):
    return f"import durable\n@durable.side_effect(key='k')\n{mode.pick('', 'async ')}def send(): return __name__"


@both_modes
@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_namesake_in_another_module_does_not_take_a_key(journal, mode, modules, is_loaded):
    mode.run(journal, "1", modules("mailing", sender(mode)).send)
    if not is_loaded:
        del sys.modules["mailing"]
    with pytest.raises(KeyConflict, match="in mailing"):
        mode.run(journal, "2", modules("texting", sender(mode)).send)
    assert ("mailing" in sys.modules) is is_loaded


@both_modes
@pytest.mark.parametrize("left", ["", "from texting import send"])
def test_a_function_that_has_moved_keeps_its_keys(journal, mode, modules, left):
    mode.run(journal, "1", modules("mailing", sender(mode)).send)
    moved = modules("texting", sender(mode))
    modules("mailing", left)
    assert mode.run(journal, "2", moved.send) == "mailing"
    del sys.modules["mailing"]
    assert mode.run(journal, "3", moved.send) == "mailing"


def handler(mode, options=""):
    return f"import durable\n@durable.workflow(id='r'{options})\n{mode.pick('', 'async ')}def handle(): return __name__"


@pytest.fixture
def flows(journal, modules, monkeypatch):
    """Imports a module whose workflows use this test's journal."""
    monkeypatch.setattr(workflows, "registry", {})
    monkeypatch.setattr(durable, "workflow", functools.partial(workflow, journal=journal))
    return modules


@both_modes
@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_namesake_in_another_module_does_not_take_a_run(journal, mode, flows, is_loaded):
    mode.finish(flows("mailing", handler(mode)).handle())
    if not is_loaded:
        del sys.modules["mailing"]
    namesake = flows("texting", handler(mode)).handle
    with pytest.raises(durable.Diverged, match="in mailing"):
        mode.finish(namesake())
    with pytest.raises(durable.Diverged, match="in mailing"):
        journal.submit(namesake)
    assert mode.finish(flows("texting", handler(mode, ", name='handle'")).handle()) == "mailing"


@both_modes
def test_recovery_gives_a_run_to_a_workflow_that_has_moved_and_not_to_a_namesake(journal, mode, flows):
    journal.submit(flows("mailing", handler(mode)).handle)
    del sys.modules["mailing"], workflows.registry["handle"]
    moved = flows("texting", handler(mode)).handle
    assert [report.outcome for report in journal.recover()] == ["unknown workflow"]
    flows("mailing", "from texting import handle")
    assert [report.outcome for report in journal.recover()] == ["succeeded"]
    assert mode.finish(moved()) == "texting"


def test_two_tools_do_not_share_a_key_and_one_keeps_it_when_its_rule_moves_out_of_its_source(journal, modules):
    with journal.run("1"):
        modules("mailing", "import durable\n@durable.side_effect(key='k')\ndef send(): return 'sent'").send()
    toolbox = Toolbox({"send": side_effect(key="k"), "cancel": side_effect(key="k")})
    with journal.run("2"):
        assert toolbox.call("send", {}, lambda arguments: "again", lane="1").value == "sent"
    with pytest.raises(KeyConflict), journal.run("3"):
        toolbox.call("cancel", {}, lambda arguments: "cancelled", lane="2")


# Objects

ACCOUNT = """
    class Account:
        def __init__(self, owner):
            self.owner = owner
            if has_id:
                self.__durable_id__ = owner

        @decorator
        async def invoice(self, month):
            return self.owner
"""


@pytest.fixture(params=["effect", "workflow"])
def invoice(request, journal, mode):
    """Calls the method of a class that is defined with these options."""
    runs = iter(range(100))

    def call(owner, template="invoice:{month}", has_id=False, **options):
        if request.param == "workflow":
            decorator = workflow(id=template, journal=journal, **options)
            return mode.finish(mode.function(ACCOUNT, decorator=decorator, has_id=has_id)(owner).invoice("may"))
        account = mode.function(ACCOUNT, decorator=side_effect(key=template, **options), has_id=has_id)(owner)
        return mode.run(journal, str(next(runs)), lambda: account.invoice("may"))

    return call


@both_modes
def test_a_new_call_on_a_method_must_say_whose_it_is(invoice):
    with pytest.raises(UsageError, match="__durable_id__"):
        invoice("alice")
    assert invoice("alice", has_id=True) == "alice"
    with pytest.raises((KeyConflict, durable.Diverged)):
        invoice("bob", has_id=True)
    assert [invoice(owner, "{self.owner}") for owner in ("alice", "bob")] == ["alice", "bob"]
    assert [invoice(owner, "all", ignore="self") for owner in ("alice", "bob")] == ["alice", "alice"]


@both_modes
@pytest.mark.parametrize("options", [{}, {"has_id": True}, {"ignore": "self"}], ids=str)
def test_what_was_recorded_with_no_id_still_matches(invoice, options):
    assert invoice("alice", lambda self: "invoice:may") == "alice"
    assert invoice("not run", **options) == "alice"


RELEASED = """
class Account:
    @durable.durable_step
    def read(self): return "read then"
    @durable.side_effect(key="invoice")
    def invoice(self): return "sent then"
    @durable.workflow(id="r", journal=journal)
    def bill(self): return self.read(), self.invoice(), durable.wait_for_signal("go")
with suppress(durable.Waiting): Account().bill()
"""


@pytest.mark.parametrize("change", ["none", "id", "ignore"])
def test_a_run_that_format_1_left_waiting_with_no_id_finishes(released, tmp_path, change):
    url = f"sqlite:///{tmp_path}/old.db"
    released.must(f"journal = durable.Journal({url!r})", f"exec({RELEASED!r})")
    ignore = "self" if change == "ignore" else ()
    with durable.Journal(url) as journal:

        class Account:
            __qualname__ = "Account"
            __durable_id__ = "alice" if change == "id" else None

            @durable_step(name="Account.read", ignore=ignore)
            def read(self, fresh=True): ...

            @side_effect(key="invoice", name="Account.invoice", ignore=ignore)
            def invoice(self): ...

            @workflow(id="r", name="Account.bill", journal=journal, ignore=ignore)
            def bill(self):
                return self.read(), self.invoice(), durable.wait_for_signal("go")

        journal.signal("r", "go", 1)
        assert Account().bill() == ("read then", "sent then", 1)


class Agent:
    def __init__(self, role, has_id=False):
        self.role, self.__durable_id__ = role, role if has_id else None

    @durable_step
    def ask(self):
        return self.role

    @durable_step
    async def aask(self):
        return self.role


def panel(journal, mode, agents):
    """Each agent is asked in a branch of its own, one after another, and then the run fails."""

    async def branch(agent, delay):
        await asyncio.sleep(delay)
        return await agent.aask()

    async def tasks():
        async with journal.run("r"):
            calls = (branch(agent, place / 50) for place, agent in enumerate(agents))
            raise LookupError(await asyncio.gather(*calls, return_exceptions=True))

    with pytest.raises(LookupError) as ended:
        if mode.is_async:
            asyncio.run(tasks())
        with journal.run("r"), ThreadPoolExecutor(1) as pool:
            raise LookupError(list(pool.map(durable.bind(Agent.ask), agents)))
    return ended.value.args[0]


@both_modes
def test_two_objects_in_parallel_are_refused_until_they_have_ids_and_then_get_their_own(journal, mode):
    for roles in (("optimist", "critic"), ("critic",)):
        with pytest.raises(UsageError, match="Two Agent objects"):
            panel(journal, mode, [Agent(role) for role in roles])
    assert panel(journal, mode, [Agent("critic", True), Agent("optimist", True)]) == ["critic", "optimist"]


@both_modes
def test_a_step_needs_no_id_for_one_object_in_parallel_or_for_two_in_order(journal, mode):
    assert panel(journal, mode, [Agent("critic")] * 2) == ["critic"] * 2
    calls = [mode.pick(Agent(role).ask, Agent(role).aask) for role in ("optimist", "critic")]
    assert mode.run(journal, "in order", *calls) == "critic"


# Closures and partials


@dataclass
class Customer:
    name: str


@dataclass(frozen=True, slots=True)
class Slotted:
    name: str


@dataclass
class Order:
    customer: Customer


class Rate(NamedTuple):
    name: str
    rate: float


def closure(mode, owner):
    calls = []

    def invoice():
        return calls.append(1) or str(owner)

    async def ainvoice():
        return calls.append(1) or str(owner)

    return mode.pick(invoice, ainvoice)


MAKERS = {
    "closure": closure,
    "closure over a dataclass": lambda mode, owner: closure(mode, Customer(owner)),
    "closure over slots": lambda mode, owner: closure(mode, Slotted(owner)),
    "closure over a nested dataclass": lambda mode, owner: closure(mode, Order(Customer(owner))),
    "closure over a named tuple": lambda mode, owner: closure(mode, Rate(owner, 0.5)),
    "closure over a tuple": lambda mode, owner: closure(mode, (Customer(owner), 0.5)),
    "closure over None too": lambda mode, owner: closure(mode, (owner, None)),
    "closure over a path": lambda mode, owner: closure(mode, Path(owner)),
    "partial": lambda mode, owner: functools.partial(mode.function("async def f(owner): return owner"), owner),
}


@both_modes
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_one_closure_does_not_get_anothers_key(journal, mode, make):
    def call(run_id, owner, **options):
        return mode.run(journal, run_id, side_effect(key="k", name="invoice", **options)(make(mode, owner)))

    assert "alice" in call("1", "alice") == call("2", "alice") == call("3", "bob", ignore="owner")
    with pytest.raises(KeyConflict, match="'owner'"):
        call("4", "bob")


@both_modes
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_one_closure_does_not_get_anothers_run(journal, mode, make):
    def define(owner):
        return workflow(id="r", name="invoice", journal=journal)(make(mode, owner))

    journal.submit(alice := define("alice"))
    bob = define("bob")
    assert [report.outcome for report in journal.recover()] == ["needs caller"]
    assert "alice" in mode.finish(alice())
    with pytest.raises(durable.Diverged, match="'owner'"):
        mode.finish(bob())


class Clerk:
    """It learns whose it is only after it has decorated its closure."""

    def __init__(self, mode, owner, has_id):
        def invoice():
            return self.owner

        async def ainvoice():
            return self.owner

        self.invoice = side_effect(key="k")(mode.pick(invoice, ainvoice))
        self.owner, self.turns = owner, 0
        if has_id:
            self.__durable_id__ = owner


@both_modes
@pytest.mark.parametrize("has_id", [True, False])
def test_a_captured_self_counts_though_it_was_unfinished_at_decoration(journal, mode, has_id):
    alice = Clerk(mode, "alice", has_id)
    assert mode.run(journal, "1", alice.invoice) == "alice"
    alice.turns += 1
    assert mode.run(journal, "2", alice.invoice) == mode.run(journal, "3", Clerk(mode, "alice", True).invoice)
    with pytest.raises(KeyConflict, match="'self'"):
        mode.run(journal, "4", Clerk(mode, "bob", has_id).invoice)


def test_two_closures_in_parallel_are_refused(journal):
    def ask_as(role):
        return durable_step(name="ask")(lambda: role)()

    with pytest.raises(UsageError, match="closures"), journal.run("r"), ThreadPoolExecutor(1) as pool:
        list(pool.map(durable.bind(ask_as), ["optimist", "critic"]))


def email():
    return "email"


def sms():
    return "sms"


def around(mode, send):
    """A factory, or a decorator with no `functools.wraps`."""

    def notify():
        return send()

    async def anotify():
        return send()

    return mode.pick(notify, anotify)


def saying(word):
    return lambda: word


SENDERS = {
    "functions": lambda: (email, sms),
    "lambdas": lambda: (lambda: 3 + len(""), lambda: 3 - len("")),
    "closures": lambda: (saying("email"), saying("sms")),
    "partials": lambda: (functools.partial(str, "email"), functools.partial(str, "sms")),
    "steps": lambda: (durable_step(email), durable_step(sms)),
    "methods": lambda: (Customer("alice").__repr__, Customer("bob").__repr__),
}


@both_modes
@pytest.mark.parametrize("senders", SENDERS.values(), ids=SENDERS)
def test_a_closure_over_another_function_does_not_take_a_key(journal, mode, senders):
    def call(run_id, which, **options):
        return mode.run(journal, run_id, side_effect(key="k", **options)(around(mode, senders()[which])))

    assert call("1", 0) == call("2", 0) == call("3", 1, ignore="send")
    with pytest.raises(KeyConflict, match="'send'"):
        call("4", 1)


def test_another_lambda_does_not_take_a_key_unless_it_has_the_name(journal):
    first, second = (lambda: "email"), (lambda: "sms")
    with journal.run("1"):
        side_effect(key="k")(first)()
    with pytest.raises(KeyConflict, match="name="), journal.run("2"):
        side_effect(key="k")(second)()
    with journal.run("3"):
        assert side_effect(key="k")(first)() == side_effect(key="k", name=first.__qualname__)(second)() == "email"
