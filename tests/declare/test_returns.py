"""A result that is given to `settle` must be what the effect would have returned."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NewType, NotRequired, Protocol, TypedDict

import msgspec
import pytest
from pydantic import BaseModel, Field

from durable import Journal, UsageError, side_effect
from tests.support.modes import both_modes


@dataclass
class Receipt:
    id: str
    paid: date


class Charge(BaseModel):
    amount: Decimal


@dataclass
class Batch:
    receipts: list[Receipt]
    by_number: dict[int, Receipt] | None = None


class Aliased(BaseModel):
    charge_id: str = Field("", alias="chargeId")


class Open(BaseModel, extra="allow"):
    pass


class Renamed(msgspec.Struct, rename="camel", tag=True):
    charge_id: str = ""


class State(enum.Enum):
    SENT = "sent"


class Reply(TypedDict):
    id: str
    more: "NotRequired[list[Reply]]"


class Named(Protocol):
    name: str


REFUSED = object()
RECEIPT = Receipt("a", date(2026, 1, 2))
PAID = {"id": "a", "paid": "2026-01-02"}
CASES = [
    (str, "a", "a"),
    (str, 1, REFUSED),
    (int, "1", REFUSED),
    (int, True, REFUSED),
    (int, 1.5, REFUSED),
    (bool, 1, REFUSED),
    (float, 1, 1.0),
    (float | int, 1, 1),
    (None, "a", REFUSED),
    (bytes, "abcd", REFUSED),
    ("str | None", 1, REFUSED),
    (Annotated[NewType("Id", str), "note"], 1, REFUSED),
    (Literal["a", 1], "a", "a"),
    (Literal["a", 1], True, REFUSED),
    (list[int], [1, "2"], REFUSED),
    (list, {"a": 1}, REFUSED),
    (Sequence[str], "ab", REFUSED),
    (Sequence[str], ("a",), ("a",)),
    (tuple[int, str], [1, "a"], (1, "a")),
    (tuple[int, str], [1], REFUSED),
    (tuple[int, ...], [1, 2], (1, 2)),
    (set[str], ["a"], {"a"}),
    (set, [[]], REFUSED),
    (dict[str, Any], {"a": [1]}, {"a": [1]}),
    (Mapping[str, int], {"a": "1"}, REFUSED),
    (dict[int, str], {"1": "a"}, {1: "a"}),
    (Reply, {"id": "a", "more": [{"id": "b"}]}, {"id": "a", "more": [{"id": "b"}]}),
    (Reply, {"ID": "a"}, REFUSED),
    (Decimal, "9.99", Decimal("9.99")),
    (Decimal, "lots", REFUSED),
    (Decimal | str, "9.99", "9.99"),
    (Path, "a/b", Path("a/b")),
    (State, "sent", State.SENT),
    (State, "lost", REFUSED),
    (Receipt, RECEIPT, RECEIPT),
    (list[Receipt], [{"id": "a", "paid": "2026-01-02"}], [RECEIPT]),
    (Receipt, {"id": "a"}, REFUSED),
    (Receipt, "a", REFUSED),
    (Charge, {"amount": "5"}, Charge(amount=5)),
    (Charge, RECEIPT, REFUSED),
    (Receipt, PAID | {"fee": 1}, REFUSED),
    (Batch, {"receipts": [PAID], "by_number": {1: PAID}}, Batch([RECEIPT], {1: RECEIPT})),
    (Batch, {"receipts": [PAID | {"fee": 1}]}, REFUSED),
    (Batch, {"receipts": [], "by_number": {1: PAID | {"fee": 1}}}, REFUSED),
    (Charge, {"amount": "5", "fee": 1}, REFUSED),
    (Aliased, {"chargeId": "a"}, Aliased(chargeId="a")),
    (Aliased, {"charge_id": "a"}, REFUSED),
    (Open, {"fee": 1}, Open(fee=1)),
    (Renamed, {"type": "Renamed", "chargeId": "a"}, Renamed("a")),
    (Renamed, {"charge_id": "a"}, REFUSED),
    *[(vague, [1], [1]) for vague in (Any, object, int | Any, Named, "OnlyForTypeCheckers")],
]


def attempt(journal, call):
    with journal.run("r"):
        return call()


@pytest.mark.parametrize(("hint", "given", "expected"), CASES, ids=lambda each: str(each).partition(" at ")[0][:30])
def test_a_result_reaches_the_run_as_the_annotated_type_or_is_refused(hint, given, expected):
    @side_effect(key="k")
    def pay() -> hint:
        raise TimeoutError

    journal = Journal("memory://")
    with suppress(TimeoutError):
        attempt(journal, pay)
    if expected is REFUSED:
        with pytest.raises(UsageError, match="pay returns "):
            journal.settle("k", done=True, result=given)
        assert journal.effect("k").state == "unknown"
    else:
        for _ in range(2):
            journal.settle("k", done=True, result=given)
        assert repr(attempt(journal, pay)) == repr(expected)


@both_modes
def test_the_check_needs_only_the_claim_and_an_effect_with_no_annotation_records_nothing(mode, journal):
    source = "\n@side_effect(key='{0}')\nasync def {0}(){1}:\n    raise KeyboardInterrupt"
    for name, hint in [("typed", " -> str"), ("plain", "")]:
        with suppress(KeyboardInterrupt):
            mode.run(journal, name, mode.function(source.format(name, hint), side_effect=side_effect))
    assert b"returns" not in b"".join(journal._backend.store.read("key/plain"))
    with pytest.raises(UsageError, match="typed returns str, which 7 is not"):
        journal.settle("typed", done=True, result=7)


def test_a_generator_is_settled_with_its_chunks():
    @side_effect(key="k")
    def pay() -> Iterator[Decimal]:
        raise TimeoutError
        yield

    journal = Journal("memory://")
    with suppress(TimeoutError):
        attempt(journal, lambda: list(pay()))
    with pytest.raises(UsageError):
        journal.settle("k", done=True, result=[{}])
    journal.settle("k", done=True, result=["1", "2"])
    assert attempt(journal, lambda: list(pay())) == [Decimal(1), Decimal(2)]
