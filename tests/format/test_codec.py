import collections
import dataclasses
import json
import math
import subprocess
import sys

import pydantic
import pytest
from hypothesis import given, settings

import durable
from durable._format import codec
from tests.support.values import Order, Page, Reply, values


def again(value):
    return codec.decode(codec.encode(value))


def shape(value):
    """Equality alone takes 1 for True and a tuple's subclass for a tuple."""
    if isinstance(value, dict):
        return type(value), [(shape(key), shape(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, map(shape, value)))
    if isinstance(value, list | tuple | collections.deque):
        return type(value), list(map(shape, value))
    if isinstance(value, Order | Reply):
        return type(value), shape(dict(value) if isinstance(value, Reply) else value.item)
    return type(value), repr(value)


@given(values)
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
def test_any_value_comes_back_with_its_types_and_can_be_shown_as_json(value):
    assert shape(again(value)) == shape(value)
    json.dumps(codec.plain(codec.encode(value)), allow_nan=False)


def test_what_json_would_silently_change_is_kept():
    assert math.isnan(again(math.nan)) and again(-math.inf) == -math.inf and str(again(-0.0)) == "-0.0"
    assert again(10**5000) == 10**5000
    assert again(collections.defaultdict(list))["new"] == []


def test_a_model_keeps_what_was_set_its_extras_its_private_state_and_its_type_arguments():
    reply = Reply(body=(1,), other=None)
    reply._seen = 3
    assert again(reply) == reply and again(reply).model_fields_set == {"body", "other"}
    assert type(again(Page[Reply](first=reply))) is Page[Reply]


class Awkward(Exception):
    def __init__(self, *, code, connection):
        super().__init__(f"code {code}")
        self.code, self.connection = code, connection


def caught(function):
    try:
        function()
    except Exception as error:
        return error
    raise AssertionError


@pytest.mark.parametrize(
    "error",
    [
        Awkward(code=429, connection=object()),
        FileNotFoundError(2, "No such file", "a.txt"),
        caught(lambda: json.loads("{")),
        caught(lambda: b"\xff".decode()),
        caught(lambda: Reply(score="many")),
        caught(lambda: pydantic.TypeAdapter(pydantic.PositiveInt).validate_python(0)),
        subprocess.CalledProcessError(1, ["ls"], b"out"),
        ExceptionGroup("several", [KeyError("a")]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_comes_back_as_its_class_with_its_attributes(error):
    back = again(error)
    assert type(back) is type(error)
    assert str(back) == str(error)
    for name in ("code", "errno", "filename", "pos", "returncode", "start"):
        assert getattr(back, name, None) == getattr(error, name, None)


def test_a_registered_class_is_recordable():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    with pytest.raises(durable.NotRecordable, match=r"value\[0\].item is a .*Money"):
        codec.encode([Order(Money(5))])
    durable.register(Money, encode=lambda money: money.cents, decode=Money)
    assert again(Money(5)).cents == 5


def test_a_class_that_another_process_could_not_find_is_refused_until_it_is_registered():
    @dataclasses.dataclass
    class Local:
        x: int

    with pytest.raises(durable.NotRecordable, match="top level"):
        codec.encode(Local(1))
    durable.register(Local)
    assert again(Local(1)) == Local(1)


@pytest.mark.parametrize("kind", ["dataclass", "model", "enum", "namedtuple", "exception", "custom", "url", "request"])
@pytest.mark.parametrize("name", ["os:system", "subprocess:Popen", "this:s", "tabnanny", "builtins:type"])
def test_stored_data_never_chooses_what_is_imported_or_called(kind, name):
    before = set(sys.modules)
    with pytest.raises(durable.NotRecordable):
        codec.decode(json.dumps({"$": f"{kind} {name}", "of": ["true"]}).encode())
    assert set(sys.modules) == before


def test_limits_are_refused_by_name():
    loop, deep, wide = [], [], ["x" * 2**20]
    loop.append(loop)
    for _ in range(99):
        deep = [deep]
    for _ in range(40):
        wide = [wide, wide]
    assert again(deep) == deep and len(again(b"x" * 64 * 2**20)) == 64 * 2**20
    for value, limit in (
        (loop, "contains itself"),
        ([deep], "100 levels"),
        (wide, "128 MiB"),
        ("x" * 2**27, "128 MiB"),
    ):
        with pytest.raises(durable.NotRecordable, match=limit):
            codec.encode(value)


def test_a_field_that_a_model_deleted_stays_deleted():
    reply = Reply(body=1, score=2)
    del reply.score, reply.tags
    assert again(reply) == reply and vars(again(reply)) == {"body": 1}
