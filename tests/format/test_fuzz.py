"""Any input to our parsers gives a value or a named error, within a cap on time and memory, and imports nothing."""

import json
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from durable import JournalCorrupt, NotRecordable, UsageError
from durable._declare.parameters import Parameters
from durable._declare.templates import Text
from durable._format import codec, lines
from durable._format.records import Returned
from durable._format.standard import BUILDERS

TAGS = [
    *BUILDERS,
    *(
        f"{kind} {name}"
        for kind in ("enum", "model", "dataclass", "namedtuple", "exception", "custom", "url", "response")
        for name in (
            "builtins:OSError",
            "builtins:ExceptionGroup",
            "re:RegexFlag",
            "durable:Current",
            "this:s",
            "os:system",
        )
    ),
]
ATOMS = [None, True, 0, -1, 10**18, 1e308, "", "x", "9" * 5000, "1e999999999", "../../etc/passwd", "UTC", "2020-01-01"]
LINE = lines.to_line(Returned(at=1.0, id="a", name="f", value=codec.encode({"v": 1, "t": "x", "crc": "00000000"})))
SPLINTERS = [b'{"v":2,"t":"', b'{"v":9,', b',"crc":"00000000"}', b"[" * 5000, b"\xef\xbb\xbf", b"\r", b"\t \t", b"\xff"]


def tree(random, depth=0):
    roll = random.random()
    if depth > 3 or roll < 0.3:
        return random.choice(ATOMS)
    if roll < 0.5:
        return [tree(random, depth + 1) for _ in range(random.randrange(4))]
    if roll < 0.6:
        return {key: tree(random, depth + 1) for key in random.sample(["args", "attributes", "cause", "$", "of"], 3)}
    return {"$": random.choice(TAGS), "of": tree(random, depth + 1)}


def mutated(random, data):
    for _ in range(random.randrange(4)):
        start = random.randrange(len(data) + 1)
        piece = random.choice([*SPLINTERS, b"", random.randbytes(3), data[:500]])
        data = data[:start] + piece + data[start + random.randrange(8) :]
    return data


def fuzz_codec(random):
    data = json.dumps(tree(random)).encode()
    data = mutated(random, data) if random.random() < 0.2 else data
    for read in (codec.decode, codec.plain):
        with suppress(NotRecordable):
            read(data)


def fuzz_lines(random):
    line = mutated(random, LINE) + LINE
    with suppress(JournalCorrupt):
        found = [item for item in lines.recover(line, "stream", 0) if not isinstance(item, lines.Damage)]
        assert found and all(text == LINE for _, text in found), "a whole record is kept, and none is made up"


def fuzz_templates(random):
    pieces = [
        "{",
        "}",
        "{a",
        "a",
        ".",
        "[",
        "]",
        "0",
        ":",
        "!r",
        "!",
        ">",
        "999999999",
        "٩٩٩٩٩٩٩٩٩",
        "real",
        "run_id",
        "\0",
        "%Y",
    ]
    template = "".join(random.choices(pieces, k=random.randrange(9)))
    with suppress(UsageError):
        text = Text(template, Parameters(lambda a: None, "f", (), is_named=False), "key=")(
            {"a": random.choice([1, "x", [2.5]])}, run_id="r"
        )
        assert len(text) < 100_000


def fuzz(name, rounds):
    # A time zone's name makes the standard library look for these two, whatever the name is.
    codec.decode(b'{"$": "zoneinfo", "of": "UTC"}')
    with suppress(NotRecordable):
        codec.decode(b'{"$": "zoneinfo", "of": "x"}')
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    modules = set(sys.modules)
    for seed in range(rounds):
        print(seed)
        signal.setitimer(signal.ITIMER_VIRTUAL, 2)  # Processor time, so a busy machine changes nothing.
        globals()[f"fuzz_{name}"](Random(seed))
    assert set(sys.modules) == modules, set(sys.modules) - modules


@pytest.mark.parametrize("rounds", [5000, pytest.param(500_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", ["codec", "lines", "templates"])
def test_any_input_gives_a_value_or_a_named_error(name, rounds):
    program = f"from tests.format.test_fuzz import fuzz; fuzz({name!r}, {rounds})"
    child = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert child.returncode == 0, f"seed {child.stdout.split()[-1:]}: {child.stderr[-3000:]}"
