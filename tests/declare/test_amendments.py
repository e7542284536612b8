"""An amendment is checked when it is made, with no code at hand, and reaches the body as the annotated type."""

import datetime as dt
import enum
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, TypedDict

import annotated_types
import attrs
import msgspec
import pydantic
import pytest
from msgspec import structs

import durable
from durable import ApprovalPending, UsageError, approval_gate, side_effect
from durable._format import codec
from durable._format.records import Decided
from durable._journal.approvals import Request
from durable.tools import Toolbox


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclass
class Item:
    sku: str
    count: Annotated[int, pydantic.Field(ge=1)] = 1
    speed: Speed = Speed.SLOW


@dataclass
class Fee:
    cents: int
    id: uuid.UUID = field(default_factory=uuid.uuid4)


class Payee(pydantic.BaseModel):
    name: str
    share: float = pydantic.Field(1, le=1)

    @pydantic.field_validator("name")
    @classmethod
    def known(cls, name):
        if name == "nobody":
            raise ValueError("no such payee")
        return name


class Line(msgspec.Struct):
    count: Annotated[int, msgspec.Meta(le=9)]


@attrs.define
class Box:
    size: int


class Point(NamedTuple):
    x: int


class Options(TypedDict):
    retries: int


class Opaque:
    def __init__(self, code):
        self.code = code


durable.register(Opaque, encode=lambda it: it.code, decode=Opaque)
Money = Annotated[Decimal, pydantic.Field(gt=0, le=500, decimal_places=2)]
Small = Annotated[int, annotated_types.Le(5)]
DAY, ONE = dt.date(2030, 1, 2), Decimal(1)
NONE = object()


def gated(hint, **options):
    def pay(value):
        return value

    pay.__qualname__, pay.__annotations__ = "pay", {} if hint is NONE else {"value": hint}
    return approval_gate(**options)(pay)


def park(journal, call):
    with pytest.raises(ApprovalPending) as pending, journal.run("r"):
        call()
    return pending.value.approval_id


def exactly(value):
    return codec.stored_tree(codec.encode(value))


@pytest.mark.parametrize(
    ("hint", "asked", "typed", "received"),
    [
        (float, 1.5, 2, 2.0),
        (int, 1, 2.0, 2),
        (int | None, 1, None, None),
        (int | str, 1, "2", "2"),
        (Literal["a", "b"], "a", "b", "b"),
        (list[float], [1.5], [2], [2.0]),
        (list[int], [1], [2.0], [2]),
        (Speed, Speed.SLOW, "fast", Speed.FAST),
        (Speed, Speed.SLOW, "FAST", Speed.FAST),
        (Speed | None, None, Speed.FAST, Speed.FAST),
        (list[Item], [], [{"sku": "b", "speed": "FAST"}], [Item("b", 1, Speed.FAST)]),
        (list[Item], [], [Item("b", 2)], [Item("b", 2)]),
        (dict[str, list[Item]], {}, {"k": [{"sku": "b"}]}, {"k": [Item("b")]}),
        (Item | Box, Item("a"), Item("b"), Item("b")),
        (Item | Payee, Item("a"), {"name": "x"}, Payee(name="x")),
        (Payee, Payee(name="a"), Payee(name="b"), Payee(name="b")),
        (Line, Line(1), {"count": 2}, Line(2)),
        (Box, Box(1), {"size": 2}, Box(2)),
        (Point, Point(1), [2], Point(2)),
        (Options, {"retries": 1}, {"retries": 2}, {"retries": 2}),
        (tuple[int, str], (1, "a"), [2, "b"], (2, "b")),
        (set[int], {1}, [2], {2}),
        (dict[int, str], {1: "a"}, {"2": "b"}, {2: "b"}),
        (dict[str, Any], {}, {"k": ONE}, {"k": ONE}),
        (Money, ONE, "12.50", Decimal("12.50")),
        (Money, ONE, 0.1, Decimal("0.1")),
        (list[Decimal], [], [1.1], [Decimal("1.1")]),
        (dt.date, DAY, "2031-02-03", dt.date(2031, 2, 3)),
        (Path, Path("a"), "b", Path("b")),
        (NewType("Cents", int), 1, 2, 2),
        ("Undefined", 1, 2, 2),
        (NONE, [Item("a")], [{"sku": "b"}], [Item("b")]),
        (NONE, DAY, "2031-02-03", dt.date(2031, 2, 3)),
        (NONE, (1,), [2], (2,)),
        (NONE, None, {"k": 1}, {"k": 1}),
        (NONE, {"k": 1}, {"k": "x"}, {"k": "x"}),
        (Opaque, Opaque(1), Opaque(2), Opaque(2)),
    ],
)
def test_the_body_gets_the_annotated_type_and_so_does_a_replay(journal, hint, asked, typed, received):
    pay = gated(hint)
    journal.approve(park(journal, lambda: pay(asked)), set={"value": typed})
    for _ in range(2):
        with journal.run("r"):
            assert exactly(pay(asked)) == exactly(received)
            assert exactly(durable.current().amendments[0].changes) == exactly({"value": received})


@pytest.mark.parametrize(
    ("hint", "asked", "typed", "told"),
    [
        (float, 1.5, float("nan"), "'value' of pay takes no NaN or infinity"),
        (NONE, None, [{"k": float("inf")}], "no NaN or infinity"),
        (Decimal, ONE, Decimal("NaN"), "no NaN or infinity"),
        (Decimal, ONE, "NaN", 'takes a number, but was given "NaN"'),
        (Decimal, ONE, True, "takes a number, but was given true"),
        (int, 1, True, "takes a whole number, but was given true"),
        (int, 1, 1.5, "takes a whole number, but was given 1.5"),
        (int, 1, None, "takes a whole number, but was given null"),
        (Literal["a", "b"], "a", "c", 'takes one of "a", "b", but was given "c"'),
        (Literal["a", "b"] | None, "a", "c", 'takes one of "a", "b" or null'),
        (Speed, Speed.SLOW, "warp", 'takes one of "slow", "fast"'),
        (list[int], [1], [1, "x"], "'value[1]' of pay takes a whole number, but was given \"x\""),
        (list[int], [1], 1, "takes a list (each item a whole number)"),
        (Small, 1, 6, "takes a whole number (at most 5), but was given 6"),
        (list[Annotated[int, msgspec.Meta(gt=0)]], [1], [0], "a whole number (more than 0)"),
        (Money, ONE, "501", "takes a number (more than 0, at most 500, at most 2 decimal places)"),
        (Money, ONE, 0, "more than 0"),
        (Money, ONE, "1.005", "2 decimal places"),
        (list[Item], [], [{"sku": "b", "count": 0}], "'value[0].count' of pay takes a whole number (at least 1)"),
        (list[Item], [], [Item("b", 0)], "at least 1"),
        (Item | None, None, {"count": 2}, "needs the field 'sku'"),
        (Item, Item("a"), {"sku": "b", "cuont": 2}, "has no field 'cuont'. Its fields are: sku, count, speed."),
        (Payee, Payee(name="a"), {"name": "b", "share": 2}, "'value.share' of pay takes a number (at most 1)"),
        (Line, Line(1), {"count": 10}, "at most 9"),
        (Options, {"retries": 1}, {"retries": "x"}, "'value.retries'"),
        (dt.date, DAY, "tomorrow", 'takes a date such as "2030-12-31"'),
        (dt.datetime, dt.datetime(2030, 1, 1), "noon", "takes a date and time"),
        (uuid.UUID, uuid.UUID(int=1), "7", "takes a UUID"),
        (pydantic.SecretStr, pydantic.SecretStr("s"), "t", "cannot be amended"),
        (tuple[Small, Line], (1, Line(1)), [1, {"count": 10}], "cannot be amended"),
        (Opaque, Opaque(1), 2, "Amend it from Python"),
        (NONE, 1, "2", "takes a number or null"),
    ],
)
def test_a_refusal_names_the_parameter_and_what_it_takes_and_changes_nothing(journal, hint, asked, typed, told):
    pay = gated(hint)
    before = journal.approval(park(journal, lambda: pay(asked)))
    with pytest.raises(UsageError) as refusal:
        journal.approve(before.id, set={"value": typed})
    assert told in str(refusal.value) and journal.approval(before.id) == before


@pytest.mark.parametrize(
    ("hint", "asked", "first", "second"),
    [
        (float, 1.5, 2, 2.0),
        (Decimal, ONE, "2.50", 2.5),
        (Speed, Speed.SLOW, Speed.FAST, "fast"),
        (Speed, Speed.SLOW, "FAST", Speed.FAST),
        (Box, Box(1), {"size": 2}, Box(2)),
        (dict, {}, {"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (dt.timedelta, dt.timedelta(1), dt.timedelta(2), "2 days, 0:00:00"),
    ],
)
def test_an_amendment_is_seconded_however_its_value_is_spelt(journal, hint, asked, first, second):
    pay = gated(hint, approvers=2)
    approval = park(journal, lambda: pay(asked))
    journal.approve(approval, set={"value": first}, by="ann")
    assert journal.approve(approval, set={"value": second}, by="bob").approved_by == ("ann", "bob")


def test_true_does_not_second_one(journal):
    pay = gated(Any, approvers=2)
    approval = park(journal, lambda: pay(None))
    journal.approve(approval, set={"value": [1]}, by="ann")
    assert journal.approve(approval, set={"value": [True]}, by="bob").approved_by == ("bob",)


def test_an_amendment_that_only_the_code_can_refuse_is_asked_about_again(journal):
    pay = gated(Payee)
    first = journal.approve(park(journal, lambda: pay(Payee(name="a"))), set={"value": {"name": "nobody"}})
    again = journal.approval(park(journal, lambda: pay(Payee(name="a"))))
    assert again.id != first.id and again.arguments == first.arguments and "no such payee" in again.summary


def test_a_hook_that_keeps_making_such_an_amendment_is_stopped(journal):
    pay = gated(Payee)
    journal.on_approval(lambda approval: journal.approve(approval.id, set={"value": {"name": "nobody"}}))
    with pytest.raises(durable.Diverged, match="no such payee"), journal.run("r"):
        pay(Payee(name="a"))


def test_an_amendment_is_built_once_so_that_its_key_stays_the_same(journal):
    sent = []

    @approval_gate
    @side_effect(key="fee:{fee.id}")
    def charge(fee: Fee):
        sent.append(fee.id)
        raise TimeoutError

    asked = Fee(1)
    journal.approve(park(journal, lambda: charge(asked)), set={"fee": {"cents": 2}})
    for ending in (TimeoutError, durable.OutcomeUnknown):
        with pytest.raises(ending), journal.run("r"):
            charge(asked)
    assert len(sent) == 1


def test_an_amendment_of_format_1_is_used_as_stored(journal):
    pay = gated(list[Item])
    stored = Decided(at=1, verdict="approved", by="ann", amended=codec.encode({"value": [{"sku": "b"}]}))
    assert journal._backend.request(park(journal, lambda: pay([]))).append(stored)
    with journal.run("r"):
        assert pay([]) == [{"sku": "b"}]


@pytest.mark.parametrize(
    ("hint", "accepts", "asked", "bad", "good", "received"),
    [(float, {"value": ["float", "int"]}, 1.5, "2", 2, 2.0), (Decimal, {}, ONE, "x", 2, Decimal(2))],
)
def test_an_approval_of_format_1_can_still_be_amended(journal, monkeypatch, hint, accepts, asked, bad, good, received):
    pay, append = gated(hint), Request.append
    with monkeypatch.context() as old:
        old.setattr(Request, "append", lambda it, r, after: append(it, structs.replace(r, schemas={}, accepts=accepts)))
        approval = park(journal, lambda: pay(asked))
    with pytest.raises(UsageError, match="takes a number"):
        journal.approve(approval, set={"value": bad})
    journal.approve(approval, set={"value": good})
    with journal.run("r"):
        assert exactly(pay(asked)) == exactly(received)


def annotated(value: "list[Item]"): ...


class Arguments(pydantic.BaseModel):
    value: int = pydantic.Field(le=500)


def described(value, **more):
    return {"schema": {"type": "object", "properties": {"value": value}, **more}}


@pytest.mark.parametrize(
    ("tool", "asked", "bad", "told", "good", "received"),
    [
        ({"function": annotated}, [], [{"sku": "b", "count": 0}], "at least 1", [{"sku": "b"}], [Item("b")]),
        ({"function": annotated, "schema": Arguments}, 1, 501, "at most 500", 2.0, 2),
        (described({"type": ["integer", "null"]}), 1, 1.5, "takes a whole number or null", None, None),
        (described({"$ref": "#/$defs/C"}, **{"$defs": {"C": {"enum": ["a", "b"]}}}), "a", "c", "one of", "b", "b"),
        (described({"$ref": "#/definitions/C"}, definitions={"C": {"maximum": 5}}), 1, 6, "at most 5", 5, 5),
        (described({"$ref": "#/nowhere"}), 1, 2, "cannot be checked", 1, 1),
        ({"function": lambda **arguments: None, "schema": {}}, 1, "2", "takes a number or null", 2, 2),
    ],
)
def test_a_gate_given_by_name_goes_by_what_its_tool_declares(journal, tool, asked, bad, told, good, received):
    toolbox, given = Toolbox({"pay": approval_gate()}), []

    def pay():
        toolbox.call("pay", {"value": asked}, given.append, lane="1", **tool)

    approval = park(journal, pay)
    with pytest.raises(UsageError, match=told):
        journal.approve(approval, set={"value": bad})
    journal.approve(approval, set={"value": good})
    with journal.run("r"):
        pay()
    assert exactly(given) == exactly([{"value": received}])
