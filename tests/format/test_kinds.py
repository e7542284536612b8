"""Each kind of value replays the same, in another process too, or is refused on the first run."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import functools
import hashlib
import ipaddress
import json
import os
import subprocess
import sys
import time
import tracemalloc
import types
import typing
import uuid
import zoneinfo
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

import bson
import msgspec
import pydantic
import pytest

from durable import NotRecordable
from durable._format import codec, pieces, state
from durable._format.identity import digest
from durable._format.prefixes import Prefixes
from tests.support.values import Order, Page, Point

T = TypeVar("T")
prices = {"pen": 10}


class Box(pydantic.BaseModel, Generic[T]):
    items: list[T] = []


class Open(enum.StrEnum):
    OK = "ok"

    @classmethod
    def _missing_(cls, value):
        member = str.__new__(cls, value)
        member._name_, member._value_ = value.upper(), value
        return member


class Code(enum.IntEnum):
    UNKNOWN = 0

    @classmethod
    def _missing_(cls, value):
        member = int.__new__(cls, value)
        member._name_, member._value_ = "UNKNOWN", value
        return member


class Unequal(enum.Enum):
    A = 1

    @classmethod
    def _missing_(cls, value):
        member = object.__new__(cls)
        member._name_, member._value_ = "OTHER", value
        return member


@dataclasses.dataclass
class Output(dict):
    score: int = 1

    def __post_init__(self):
        self["score"] = self.score


class Slotted:
    __slots__ = ("kept",)


@dataclasses.dataclass
class OnSlots(Slotted):
    x: int


@dataclasses.dataclass
class Doubling:
    x: int


Doubling.x = property(lambda self: self._x, lambda self, x: setattr(self, "_x", x * 2))


class Located(Point):
    pass


class Priced(pydantic.BaseModel):
    item: str

    @functools.cached_property
    def total(self):
        return prices[self.item]

    @functools.cached_property
    def client(self):
        return object()

    @functools.cached_property
    def itself(self):
        return [self, self]


class Aliased(pydantic.BaseModel, extra="allow"):
    x: int = pydantic.Field(alias="X")


class Root(pydantic.RootModel[int]):
    _seen: int = 0


class Frozen(msgspec.Struct, frozen=True, kw_only=True):
    x: Any
    y: int | msgspec.UnsetType = msgspec.UNSET


class Counted(msgspec.Struct, dict=True, tag=True):
    marks: list

    def __post_init__(self):
        self.marks.append("made")
        self.total = prices["pen"]


class Multi(dict):
    def __getitem__(self, key):
        return super().__getitem__(key)[0]

    def __iter__(self):
        return iter(sorted(super().keys()))

    def items(self):
        return [(key, self[key]) for key in self]


class Own(dict):
    def __init__(self):
        self.__dict__ = self


def extending(value):
    """An instance of a subclass whose constructor cannot be called again."""
    base = type(value)
    name = f"My{base.__name__}"
    cls = globals().setdefault(name, type(name, (base,), {"__init__": lambda self, needs, more: None}))
    return having(state.BASES[base].new(cls, value), unit="kg")


def having(value, **attributes):
    state.put(value, attributes)
    return value


def warmed(value, *names):
    for name in names:
        getattr(value, name)
    return value


BUILT_IN = ["é", 2**70, 1.5, 1j, b"b", bytearray(b"b"), decimal.Decimal("1.50"), (1,), [1], {1}, frozenset([1]), {1: 2}]
BUILT_IN += [collections.OrderedDict(b=1, a=2), collections.defaultdict(list, a=[1]), collections.deque([1], 3)]
BUILT_IN += [dt.date(2026, 1, 2), dt.time(1, fold=1), dt.datetime(2026, 1, 2, tzinfo=dt.UTC), dt.timedelta(1, 2, 3)]
HINTS = [
    decimal.Decimal,
    uuid.UUID,
    None,
    type(None),
    Any,
    Order,
    list[int],
    dict[str, Order | None],
    tuple[int, ...],
    Box[int],
]
HINTS += [Literal["a", 1], typing.Optional[bytes], typing.List[str], int | str, dt.datetime]  # noqa: UP006, UP045
SAME = [
    *(Box[hint]() for hint in HINTS),
    *(Open.OK, Open("new"), Code(7), Code.UNKNOWN),
    *(Output(3), having(OnSlots(1), kept=2), Doubling(1), having(Located(1), place="here")),
    *(warmed(Priced(item="pen"), "total"), having(Priced(item="pen"), _note="a"), Aliased(X=1, x=2)),
    *(Frozen(x=[1]), Counted([]), Multi(b=[1, 2], a=[3]), types.SimpleNamespace(a=(1,))),
    *(ipaddress.ip_address("::1"), ipaddress.ip_network("10.0.0.0/8"), ipaddress.ip_interface("10.0.0.1/8")),
    *(bson.ObjectId("0" * 24), bson.Decimal128("19.90"), bson.Int64(1), bson.Binary(b"a", 5), bson.Regex("^a", "i")),
    *(bson.Timestamp(1, 2), bson.Code("f()", {"a": 1}), bson.DBRef("c", 1, "d", x=2), bson.MinKey(), bson.MaxKey()),
    *(bson.DatetimeMS(-(2**60)), bson.SON([("b", 1), ("a", 2)])),
    *map(extending, BUILT_IN),
]


def seen(value):
    return type(value), repr(value), getattr(value, "__dict__", None), state.in_slots(value)


@pytest.mark.parametrize("value", SAME, ids=lambda value: type(value).__name__)
def test_a_value_replays_equal_with_its_type_and_its_state(value, monkeypatch):
    raw = codec.encode(value)
    monkeypatch.setitem(prices, "pen", 9999)
    back = codec.decode(raw)
    assert back == value and seen(back) == seen(value) and digest(back) == digest(value)
    json.dumps(codec.plain(raw))


@pytest.mark.parametrize("value", BUILT_IN, ids=lambda value: type(value).__name__)
def test_a_subclass_keeps_the_contents_of_its_base(value):
    assert codec.decode(codec.encode(extending(value))) == value


def test_another_process_rebuilds_each_the_same():
    program = """
import sys
from durable._format import codec
from tests.format import test_kinds as here
for line, value in zip(sys.stdin.buffer, here.SAME, strict=True):
    assert here.seen(codec.decode(line)) == here.seen(value), value
"""
    lines = b"".join(bytes(codec.encode(value)) + b"\n" for value in SAME)
    subprocess.run([sys.executable, "-c", program], input=lines, cwd=Path(__file__).parents[2], check=True)


def test_a_root_model_keeps_its_private_state():
    root = Root(1)
    root._seen = 3
    assert codec.decode(codec.encode(root))._seen == 3


def test_a_cached_property_with_no_stored_form_is_computed_again():
    back = codec.decode(codec.encode(warmed(Priced(item="pen"), "total", "client", "itself")))
    assert vars(back)["total"] == 10 and "client" not in vars(back)


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (Unequal(2), "no member"),
        (Box[Annotated[int, "note"]](), "type arguments"),
        (having(Priced(item="pen"), _client=object()), "_client"),
        (having(Multi(), client=object()), "client"),
        (Own(), "own __dict__"),
        (time.gmtime(0), "cannot be rebuilt"),
        ([Page(first=pydantic.SecretStr("hunter2"))], r"value\[0\].first is a secret"),
        (pydantic.SecretBytes(b"hunter2"), "is a secret"),
        (pydantic.Secret[int](2), "is a secret"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_would_replay_otherwise_is_refused(value, why):
    with pytest.raises(NotRecordable, match=why):
        codec.encode(value)


def test_format_1_values_are_still_read():
    def read(tag, data):
        return codec.decode(json.dumps({"$": tag, "of": data}).encode())

    assert read(f"dataclass {__name__}:Output", {"score": 2}).score == 2
    assert type(read(f"model {__name__}:Box", {"$types": ["decimal:Decimal"]})) is Box[decimal.Decimal]
    assert read(f"enum {__name__}:Open", "OK") is Open.OK
    assert read("datetime", ["2026-11-01T01:30:00-05:00", "America/New_York", 1]).tzname() == "EST"


def test_an_error_has_the_digest_that_format_1_gave_it():
    error = ValueError(bson.ObjectId())
    error.address = ipaddress.ip_address("::1")
    assert digest(error) == digest(ValueError("<ObjectId>"))


def test_a_secret_counts_by_its_value():
    one, same, other = map(pydantic.SecretStr, "aab")
    assert digest(one) == digest(same) and len({digest(one), digest(other), digest("a")}) == 3


def test_a_remembered_prefix_gives_the_plain_digest_when_a_subclass_takes_an_item_s_place():
    prefixes, messages = Prefixes(), [{"content": "a"} for _ in range(5)]
    prefixes.digest(messages, "messages"), prefixes.digest(messages, "messages")
    messages[3] = Multi(content="a")
    assert prefixes.digest(messages, "messages") == digest(messages)


def test_a_library_is_loaded_only_when_one_of_its_values_is_met():
    program = """
import sys
from durable._format import codec
codec.decode(codec.encode([(1,), {2}]))
assert not {"bson", "numpy", "pandas", "dateutil", "pytz", "attr", "pydantic"} & set(sys.modules)
assert str(codec.decode(b'{"$": "bson.decimal128", "of": "1.50"}')) == "1.50"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    with pytest.raises(NotRecordable, match="does not know"):
        codec.decode(b'{"$": "this.s", "of": 1}')


# Time zones


class Summer(dt.tzinfo):
    def utcoffset(self, when):
        return dt.timedelta(hours=-5) + self.dst(when)

    def dst(self, when):
        return dt.timedelta(hours=bool(when and (when.month, when.day) >= (3, 8)))

    def tzname(self, when):
        return "Summer"


class Named(zoneinfo.ZoneInfo):
    pass


def dateutil():
    return pytest.importorskip("dateutil.tz")


def pytz():
    return pytest.importorskip("pytz")


EVE = dt.datetime(2026, 3, 7, 9)
ZONES = {
    "zoneinfo": lambda: zoneinfo.ZoneInfo("America/New_York"),
    "utc": lambda: dt.UTC,
    "named offset": lambda: dt.timezone(dt.timedelta(hours=-5), "EST"),
    "own class": Summer,
    "subclass": lambda: Named("America/New_York"),
    "pydantic": lambda: pydantic.TypeAdapter(dt.datetime).validate_python("2026-01-01T00:00+02:00").tzinfo,
    "bson": lambda: bson.tz_util.utc,
    "dateutil": lambda: dateutil().gettz("America/New_York"),
    "dateutil utc": lambda: dateutil().UTC,
    "dateutil offset": lambda: dateutil().tzoffset("X", 3600),
    "dateutil local": lambda: dateutil().tzlocal(),
    "dateutil rule": lambda: dateutil().tzstr("EST5EDT,M3.2.0,M11.1.0"),
    "pytz": lambda: pytz().timezone("America/New_York").localize(EVE).tzinfo,
    "pytz static": lambda: pytz().timezone("Etc/GMT+5"),
    "pytz utc": lambda: pytz().utc,
    "pytz offset": lambda: pytz().FixedOffset(90),
}


@pytest.mark.parametrize("name", ZONES)
def test_a_time_keeps_its_zone_across_a_clock_change(name):
    def later(when):
        moved = when + dt.timedelta(days=1)
        return type(when.tzinfo), moved.isoformat(), moved.tzname(), moved.timetz().isoformat()

    value = EVE.replace(tzinfo=ZONES[name]())
    back, clock = codec.decode(codec.encode([value, value.timetz()]))
    assert later(back) == later(value) and type(clock.tzinfo) is type(value.tzinfo)
    assert digest(back) == digest(value) == digest(value.astimezone(dt.UTC))


def test_a_zone_whose_rules_have_changed_moves_no_recorded_time():
    back = codec.decode(b'{"$": "datetime", "of": ["2026-03-07T09:00:00+03:00", "America/New_York", 0]}')
    assert back.isoformat() == "2026-03-07T09:00:00+03:00"


def test_a_zone_that_cannot_be_found_again_is_refused():
    with pytest.raises(NotRecordable, match="no stored form"):
        codec.encode(EVE.replace(tzinfo=dateutil().tzrange("EST", -18000, "EDT")))
    with pytest.raises(NotRecordable, match="lacks"):
        codec.decode(b'{"$": "dateutil.zone", "of": "/etc/localtime"}')


# Size

MIB = 2**20


@pytest.mark.parametrize(
    "make",
    [
        lambda: ["x" * MIB] * 1000,
        lambda: ["é" * MIB] * 1000,
        lambda: ["\ud800" * MIB] * 1000,
        lambda: ["\0" * MIB] * 100,
        lambda: [bytes(MIB)] * 1000,
        lambda: [bytearray(MIB)] * 1000,
        lambda: [{"x" * MIB: 1}] * 1000,
        lambda: [Order(bytes(MIB))] * 1000,
        lambda: pytest.importorskip("numpy").broadcast_to(1.0, 2**30),
    ],
    ids=["text", "accents", "surrogates", "escapes", "bytes", "bytearray", "keys", "objects", "array"],
)
def test_an_oversize_value_is_refused_before_it_fills_the_memory(make):
    value = make()
    tracemalloc.start()
    try:
        with pytest.raises(NotRecordable, match="128 MiB"):
            codec.encode(value)
        assert tracemalloc.get_traced_memory()[1] < 150 * MIB
    finally:
        tracemalloc.stop()


def test_a_large_argument_is_digested_in_pieces_to_the_same_digest():
    value = {"🙂": ['é"\n' * MIB] * 6, "\uffff": [bytes(range(256)) * 5000, None, 1], "a": {}}
    tree = value | {"\uffff": [{"$": "bytes", "of": value["\uffff"][0]}, None, 1]}
    whole = hashlib.sha256(pieces.sorted_json(tree)).hexdigest()[:32]
    tracemalloc.start()
    try:
        assert digest(value) == whole and tracemalloc.get_traced_memory()[1] < 10 * MIB
    finally:
        tracemalloc.stop()
    with pytest.raises(NotRecordable, match="4,096 MiB"):
        digest(["x" * MIB] * 5000)


def test_a_run_that_rests_on_the_order_of_a_set_is_told_so(tmp_path):
    program = """
import durable
find, ask = durable.durable_step(name="find")(lambda: set("abcdefgh")), durable.durable_step(lambda prompt: None)
with durable.Journal("sqlite:///journal.db").run("r"):
    ask("".join(find()))
    durable.wait_for_signal("go")
"""
    for seed, said in (("1", "Waiting"), ("2", "the order of a set")):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True)
        assert said in ran.stderr.decode()
