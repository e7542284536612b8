"""Classes and a strategy that cover everything the codec stores."""

import collections
import dataclasses
import enum
import pathlib
from typing import Any, Generic, NamedTuple, TypeVar

import pydantic
from hypothesis import strategies as st

T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: Any
    y: int = 0


@dataclasses.dataclass(frozen=True, slots=True)
class Order:
    item: Any
    note: str | None = None


class Reply(pydantic.BaseModel, extra="allow"):
    body: Any
    tags: list[str] = []
    score: int = 5
    _seen: int = 0


class Page(pydantic.BaseModel, Generic[T]):
    first: T


text = st.text(st.characters(exclude_categories=()), max_size=6) | st.sampled_from(["$", "of", "v", "t", '"$"'])
hashable = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(min_value=2**63 - 2),
    st.floats(allow_nan=False),
    text,
    st.binary(max_size=6),
    st.complex_numbers(allow_nan=False),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.dates(),
    st.times(),
    st.datetimes(timezones=st.none() | st.timezones()),
    st.timedeltas(),
    st.sampled_from([Colour.RED, Access.READ | Access.WRITE, pathlib.Path("a/b"), range(1, 9, 2)]),
)
values = st.recursive(
    hashable,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.lists(inner, max_size=3).map(collections.deque),
        st.dictionaries(text, inner, max_size=3),
        st.dictionaries(hashable, inner, max_size=3),
        st.dictionaries(text, inner, max_size=3).map(collections.OrderedDict),
        st.sets(hashable, max_size=3),
        st.frozensets(hashable, max_size=3),
        st.builds(Point, inner),
        st.builds(Order, inner),
        st.builds(Reply, body=inner, more=inner),
    ),
    max_leaves=8,
)
