"""An approval covers all that the body can see, and a standing grant covers one gate."""

import dataclasses
import datetime as dt
import functools
import itertools
import os
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal

import pydantic
import pytest

import durable
from durable import ApprovalPending, approval_gate, side_effect
from durable._ops import effect
from tests.support.modes import both_modes

prices = {"pen": 10}


@pytest.fixture(autouse=True)
def first_price():
    prices["pen"] = 10


@dataclasses.dataclass
class Derived:
    token: object = None

    def __post_init__(self):
        self.total = prices["pen"]


class HasSlot:
    __slots__ = ("total",)


@dataclasses.dataclass
class InASlot(HasSlot):
    def __post_init__(self):
        self.total = prices["pen"]


@dataclasses.dataclass
class InADict(dict):
    def __post_init__(self):
        self["total"] = prices["pen"]


class Private(pydantic.BaseModel):
    note: str | None = None
    _total: int = pydantic.PrivateAttr(default_factory=lambda: prices["pen"])


class Undeclared(pydantic.BaseModel):
    def model_post_init(self, _):
        self._total = prices["pen"]


class Registered:
    def __init__(self, total):
        self.total = total


durable.register(Registered, encode=lambda it: it.total, decode=Registered, digest=lambda _: "all alike")


@dataclasses.dataclass
class Computed:
    @property
    def total(self):
        return prices["pen"]

    @functools.cached_property
    def cached(self):
        return prices["pen"]


def either(first, later):
    return lambda: first if prices["pen"] == 10 else later


NOON = dt.datetime(2026, 1, 1, 12, tzinfo=dt.UTC)
UNDIGESTED = {
    "set after init": (Derived, lambda it: it.total),
    "nested": (lambda: {"orders": [Derived()]}, lambda it: it["orders"][0].total),
    "beside a secret": (lambda: Derived(pydantic.SecretStr("s")), lambda it: [it.total, it.token.get_secret_value()]),
    "slot": (InASlot, lambda it: it.total),
    "contents": (InADict, lambda it: it["total"]),
    "private": (Private, lambda it: it._total),
    "undeclared": (Undeclared, lambda it: it._total),
    "registered": (lambda: Registered(prices["pen"]), lambda it: it.total),
    "fields set": (either(Private(note=None), Private()), lambda it: it.model_dump(exclude_unset=True)),
    "zone": (either(NOON, NOON.astimezone(dt.timezone(dt.timedelta(hours=13)))), lambda it: it.day),
    "zeros": (either(Decimal("1.0"), Decimal("1.000")), str),
    "order": (either({"a": 1, "b": 2}, {"b": 2, "a": 1}), list),
}


def approve(journal, attempt):
    with pytest.raises(ApprovalPending) as pending:
        attempt()
    return journal.approve(pending.value.approval_id)


def attempt_of(journal, call, run="r"):
    def attempt():
        with journal.run(run):
            return call()

    return attempt


@both_modes
@pytest.mark.parametrize("kind", UNDIGESTED)
def test_the_body_runs_with_the_state_that_was_approved(journal, mode, kind):
    make, read = UNDIGESTED[kind]
    pay = approval_gate(side_effect(key="k")(mode.function("async def pay(it): return read(it)", read=read)))
    approved = read(make())
    approve(journal, lambda: mode.run(journal, "r", lambda: pay(make())))
    prices["pen"] = 9999
    assert read(make()) != approved
    assert mode.run(journal, "r", lambda: pay(make())) == approved


def closure():
    total = prices["pen"]
    return approval_gate(lambda: total)()


def with_a_private_secret():
    it = Private()
    it._total = pydantic.SecretStr(str(prices["pen"]))
    return approval_gate(lambda it: int(it._total.get_secret_value()))(it)


def with_a_client():
    it = Undeclared()
    it._client = object()
    return approval_gate(lambda it: it._client and it._total)(it)


def with_a_new_attribute():
    it = Derived()
    if prices["pen"] != 10:
        it.fee = 0
    return approval_gate(lambda it: it.total + it.fee)(it)


@pytest.mark.parametrize(
    "call",
    [
        lambda: approval_gate(summary="Pay {it.total}")(lambda it: it.total)(Computed()),
        lambda: approval_gate(summary="Pay {it.cached}")(lambda it: it.cached)(Computed()),
        closure,
        with_a_private_secret,
        with_a_client,
        with_a_new_attribute,
    ],
    ids=["property", "cached property", "closure", "secret", "client", "new attribute"],
)
def test_a_change_that_the_record_cannot_undo_is_asked_about_again(journal, call):
    attempt = attempt_of(journal, call)
    first = approve(journal, attempt)
    prices["pen"] = 9999
    with pytest.raises(ApprovalPending, match="has changed since"):
        attempt()
    second = approve(journal, attempt)
    assert second.id != first.id and "has changed since" in second.summary
    assert attempt() == 9999


@pytest.mark.parametrize("by_a_hook", [False, True])
def test_a_cache_that_the_gate_itself_fills_is_no_change(journal, by_a_hook):
    pay = approval_gate(summary="{it.cached}")(side_effect(key="{it.cached}")(lambda it: it.cached))
    attempt = attempt_of(journal, lambda: pay(Computed()))
    if by_a_hook:
        journal.on_approval(lambda approval: journal.approve(approval.id))
    else:
        approve(journal, attempt)
    assert attempt() == 10


def test_a_summary_that_never_reads_the_same_stops_the_run_and_does_not_ask_for_ever(journal, monkeypatch):
    count = itertools.count()
    monkeypatch.setattr(Computed, "total", property(lambda _: next(count)))
    journal.on_approval(lambda approval: journal.approve(approval.id))
    with pytest.raises(durable.Diverged, match=r"'it\.total'.* changes each time"), journal.run("r"):
        approval_gate(summary="{it.total}")(lambda it: None)(Computed())


def test_state_that_another_task_changes_between_the_approval_and_the_body_stops_the_run(journal, monkeypatch):
    order, paid, claim = Derived(), [], effect._claim

    async def claim_while_the_order_changes(*arguments):
        order.total = 9999
        return await claim(*arguments)

    monkeypatch.setattr(effect, "_claim", claim_while_the_order_changes)
    pay = approval_gate(side_effect(key="k")(lambda it: paid.append(it.total)))
    attempt = attempt_of(journal, lambda: pay(order))
    approve(journal, attempt)
    with pytest.raises(durable.Diverged, match="changed in place"):
        attempt()
    assert paid == []


def test_an_effect_that_has_happened_is_not_asked_about_again(journal):
    paid = []
    pay = approval_gate(summary="{it.total}")(side_effect(key="k")(lambda it: paid.append(it.total)))
    attempt = attempt_of(journal, lambda: pay(Computed()))
    approve(journal, attempt)
    elsewhere = attempt_of(journal, lambda: pay(Computed()), "elsewhere")
    approve(journal, elsewhere)
    elsewhere()
    prices["pen"] = 9999
    attempt()
    assert paid == [10] and journal.approvals() == []


SHOP = """
import dataclasses, datetime, os, durable, pydantic

class When(pydantic.BaseModel):
    at: datetime.datetime

@dataclasses.dataclass
class Order:
    when: When
    def __post_init__(self):
        self.total = int(os.environ["PRICE"])

@durable.approval_gate
def pay(order):
    print("paid", order.total)

journal = durable.Journal("sqlite:///journal.db")
try:
    with journal.run("r"):
        pay(Order(When(at="2026-01-01T00:00+02:00")))
except durable.ApprovalPending as pending:
    journal.approve(pending.approval_id)
    print("asked")
"""


def python(folder, *arguments, **environment):
    command = [sys.executable, "-B", *arguments]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True).strip()


def test_an_approval_of_format_1_covers_the_state_that_it_recorded(released_code, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    assert python(tmp_path, "shop.py", PRICE="10", PYTHONPATH=str(released_code)) == "asked"
    assert python(tmp_path, "shop.py", PRICE="9999") == "paid 10"


BILLING = """
import sys, durable

@durable.approval_gate(standing="all")
def pay():
    print("paid")

def main(run):
    journal = durable.Journal("sqlite:///journal.db")
    try:
        with journal.run(run):
            pay()
    except durable.ApprovalPending as pending:
        journal.approve(pending.approval_id, standing="1h")
        print("asked")

if __name__ == "__main__":
    main(sys.argv[1])
"""


def test_a_standing_grant_is_for_one_file_whether_it_is_run_or_imported(tmp_path):
    (tmp_path / "payroll").mkdir()
    for name, text in {"billing": BILLING, "payroll/billing": BILLING, "payroll/__init__": ""}.items():
        (tmp_path / f"{name}.py").write_text(text)
    assert python(tmp_path, "billing.py", "a") == "asked"
    assert python(tmp_path, "-c", "import billing; billing.main('b')") == "paid"
    assert python(tmp_path, "payroll/billing.py", "c") == "asked"
    assert python(tmp_path, "-c", "import payroll.billing as b; b.main('d')") == "paid"


def test_a_standing_grant_does_not_open_a_module_whose_name_ends_the_same(journal):
    def gate_in(module):
        def pay(): ...

        pay.__module__ = module
        return approval_gate(standing="all")(pay)

    with suppress(ApprovalPending), journal.run("a"):
        gate_in("billing")()
    journal.approve(journal.approvals()[0].id, standing="1h")
    with pytest.raises(ApprovalPending), journal.run("b"):
        gate_in("payroll.billing")()
