import collections
import copy
import dataclasses
import os
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from durable._format import codec, identity
from durable._format.identity import digest
from durable._format.prefixes import Prefixes
from tests.support.values import Access, Colour, Order, Point, Reply, values

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)

# Stored journals hold these. A change here strands every waiting run, so add cases and never edit one.
PINNED = [
    (None, "74234e98afe7498fb5daf1f36ac2d78a"),
    ([True, 1, -(2**70), 1.5, float("nan")], "8f13e2927cd0095473d27c69ed0b9cc4"),
    ('é\n\x00\x7f"\\/\u2028🙂', "b5388852e5478d58154630bbb5d87445"),
    ("\ud800", "41db60b61f4f4c8df7b485d1aabf8141"),
    ({"b": 1, "a": {"$": 2}, "é": 3, "🙂": 4, "\uffff": 5, "v": 1, "t": ""}, "ea7d00c91eced4e461278ba7dfe56095"),
    ({2: "two", (1,): b"one"}, "0ced737a1eda707378023ce873785eed"),
    ({"x", "y", 3}, "8ae1513f05f8333ce20949d0e1ecd370"),
    (
        [date(2020, 1, 2), datetime(2020, 1, 2, 3), datetime(2020, 1, 2, tzinfo=UTC), timedelta(1, 2)],
        "3293d037dee8f90e298f8f191cd67ab3",
    ),
    (
        [Decimal("2.50"), UUID(int=1), Path("a/b"), 1j, range(3), collections.deque([1])],
        "9a9c48019a958a4514065234975747f8",
    ),
    ([Colour.RED, Access.READ, Point(1), Order("a"), Reply(body="b", more=1)], "33cd62d765dcb109ee88c6f6fbdb3b21"),
]


@pytest.mark.parametrize(("value", "pinned"), PINNED, ids=range(len(PINNED)))
def test_digests_never_change(value, pinned):
    assert digest(value) == pinned


def test_ids_never_change():
    digests = {"b": digest(1), "a": digest("x")}
    assert (identity.call_id("", "ask", digests), identity.combined(digests)) == (
        "2623deee869d288d7b12e881",
        "055efb946d8384d7e05c6f45671afd83",
    )


@given(values)
@seeded
def test_a_replayed_value_has_the_digest_of_the_original(value):
    assert digest(codec.decode(codec.encode(value))) == digest(value)


@given(values, values)
@seeded
def test_unequal_values_have_different_digests(one, other):
    assert digest(one) != digest(other) or one == other or repr(one) == repr(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": 2}, collections.OrderedDict(b=2, a=1)),
        ({1: 1, 2: 2}, {2: 2, 1: 1}),
        ({8, 0}, frozenset([0, 8])),
        (0.0, -0.0),
        (Decimal("2.5"), Decimal("2.500")),
        (datetime(2020, 1, 1, 1, tzinfo=timezone(timedelta(hours=1))), datetime(2020, 1, 1, tzinfo=UTC)),
        (Reply(body=1), Reply(body=1, tags=[], score=5)),
        (Colour.RED, "red"),
    ],
)
def test_equal_values_share_a_digest(one, other):
    assert digest(one) == digest(other)


def test_values_that_only_look_alike_do_not():
    alike = [1, 1.0, True, "1", Decimal(1), [1], (1,), {1}, b"1", None, {"$": "tuple", "of": [1]}, Point(1), (1, 0)]
    assert len({digest(value) for value in alike}) == len(alike)
    assert digest(Decimal("1." + "0" * 40 + "1")) != digest(Decimal(1))


def test_a_library_that_gains_an_optional_field_changes_no_digest():
    old = pydantic.create_model("Message", text=(str, ...), __config__={"extra": "allow"})
    new = pydantic.create_model("Message", text=(str, ...), audio=(str | None, None), notes=(list, []), tone=(str, ...))
    assert digest(old(text="a", tone="b")) == digest(new(text="a", tone="b"))
    before = dataclasses.make_dataclass("Row", ["a"])
    after = dataclasses.make_dataclass("Row", ["a", ("b", object, None)])
    assert digest(before(1)) == digest(after(1))


def test_the_hash_seed_changes_no_digest():
    program = "from durable._format.identity import digest; print(digest({'a', 'b', 'c', frozenset('xyz')}))"
    seeds = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    printed = {subprocess.check_output([sys.executable, "-c", program], env=env, text=True) for env in seeds}
    assert printed == {digest({"c", "b", "a", frozenset("zyx")}) + "\n"}


@given(st.lists(st.tuples(st.sampled_from(["add", "add", "swap", "edit", "drop", "copy"]), st.integers(0), values)))
@settings(seeded, max_examples=100)
def test_a_remembered_prefix_gives_the_plain_digest_whatever_is_edited(changes):
    prefixes, messages = Prefixes(), [{"role": "user", "content": [number]} for number in range(5)]
    for change, place, value in [("copy", 0, None), *changes]:
        place %= len(messages)
        if change == "add":
            messages.append(Reply(body=[value]))
        elif change == "swap":
            messages[place] = {"content": [value]}
        elif change == "edit":
            message = messages[place]
            (message["content"] if isinstance(message, dict) else message.body)[0] = value
        elif change == "drop" and len(messages) > 1:
            del messages[place]
        else:
            messages = copy.deepcopy(messages)
        assert prefixes.digest(messages, "messages") == digest(messages)


@pytest.mark.parametrize(
    ("was", "now"), [(1, True), (1, 1.0), ((1, 0), Point(1)), ({1: 0}, {True: 0}), ("red", Colour.RED)]
)
def test_a_remembered_prefix_sees_an_edit_that_equality_would_miss(was, now):
    prefixes, messages = Prefixes(), [{"content": was} for _ in range(5)]
    prefixes.digest(messages, "messages"), prefixes.digest(messages, "messages")
    messages[3]["content"] = now
    assert prefixes.digest(messages, "messages") == digest(messages)
