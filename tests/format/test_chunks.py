"""Chunks that repeat earlier ones come back exactly, and take space in line with what is new in them."""

import copy
import json
import random

import pytest

import durable
from durable._format import codec
from durable._format.chunks import Packer, is_edit, unpacked
from durable.testing import replay_export
from tests.support.modes import both_modes

LEAVES = [1, 1.0, True, None, -0.0, 0.0, "é😀" * 40, "\ud800" * 60, b"x" * 90, (), {"$": "edit", "of": [1, 1, {}]}]


def words(count, seed=0):
    chance = random.Random(seed)
    return [f"{chance.random():.12f}é " for _ in range(count)]


def packed(values):
    packer = Packer()
    return [packer.pack(codec.encode(value)) for value in values]


def changed(value, chance):
    """A copy with one small change, anywhere in it."""
    if isinstance(value, str) and chance.random() < 0.9:
        return value[: chance.choice([None, None, chance.randrange(len(value) + 1)])] + 'more "é" ' * 9
    if not isinstance(value, list | dict) or chance.random() < 0.01:
        return copy.deepcopy(chance.choice([*LEAVES, [], [], {}, {}]))
    items = list(value.items() if isinstance(value, dict) else enumerate(value))
    place, how = chance.randrange(len(items) + 1), chance.random()
    if how < 0.25 or place == len(items):
        items.insert(place, (chance.choice(["a", "b", "c", "0", "1", "v", "of"]), chance.choice(LEAVES)))
    elif how < 0.35:
        del items[place]
    elif how < 0.4:
        chance.shuffle(items)
    else:
        items[place] = (items[place][0], changed(items[place][1], chance))
    return dict(items) if isinstance(value, dict) else [item for _, item in items]


@pytest.mark.parametrize("seed", range(10))
def test_any_stream_comes_back_byte_for_byte(seed):
    chance = random.Random(seed)
    values = [{"a": "text " * 200, "b": [words(9), {"c": LEAVES}]}]
    for _ in range(200):
        values.append(changed(chance.choice(values[-4:]), chance))
    stored = packed(values)
    assert list(map(bytes, unpacked(stored))) == [bytes(codec.encode(value)) for value in values]
    assert any(map(is_edit, stored))


def so_far(count, seed=0):
    return ("".join(words(end, seed)) for end in range(1, count + 1))


GROWING = {
    "text": so_far,
    "text with a cursor": lambda count: (text + "▌" for text in so_far(count)),
    "bytes": lambda count: (text.encode() for text in so_far(count)),
    "a list": lambda count: (words(end) for end in range(count)),
    "a dict": lambda count: (dict.fromkeys(words(end), 1) for end in range(count)),
    "two kinds of event": lambda count: (each for text in so_far(count) for each in ([{"a": (text,)}], {"b": text})),
    "five choices": lambda count: (
        {"snapshot": text} for texts in zip(*(so_far(count, seed) for seed in range(5)), strict=True) for text in texts
    ),
    "after unrelated chunks": lambda count: [*("".join(words(20, seed)) for seed in range(1, 41)), *so_far(count)],
}


@pytest.mark.parametrize("stream", GROWING.values(), ids=GROWING)
def test_twice_the_reply_takes_about_twice_the_space(stream):
    short, long = (sum(map(len, packed(stream(count)))) for count in (200, 400))
    assert long < 2.3 * short


def test_after_a_lost_line_no_edit_is_applied_to_the_wrong_chunk():
    texts = [text for pair in zip(so_far(40, 1), so_far(40, 2), strict=True) for text in pair]
    stored = packed(texts)
    for lost in range(len(stored)):
        back = [codec.decode(raw) for raw in unpacked(stored[:lost] + stored[lost + 1 :]) if not is_edit(raw)]
        assert set(back) <= set(texts) and back[:lost] == texts[:lost]


@both_modes
@pytest.mark.parametrize("is_effect", [False, True], ids=["step", "effect"])
def test_a_growing_stream_is_replayed_shown_and_handed_to_another_run_whole(journal, mode, is_effect):
    source = """
        @decorate
        async def talk():
            ran.append(1)
            for text in texts:
                yield {"snapshot": text}

        async def read():
            return [chunk async for chunk in talk()]
    """
    ran, texts = [], list(so_far(300))
    decorate = durable.side_effect(key="k") if is_effect else durable.durable_step
    read, expected = mode.function(source, decorate=decorate, ran=ran, texts=texts), [{"snapshot": t} for t in texts]
    for run_id in ("r", "r", "other", "other"):
        assert mode.run(journal, run_id, read) == expected
        assert journal.show(run_id).events[1].chunks == expected
        assert len(json.dumps(journal.export(run_id))) < len("".join(texts)) / 5
    assert len(ran) == (1 if is_effect else 2)


def test_an_export_that_was_indented_and_sorted_replays_its_stream(journal, tmp_path):
    talk = durable.durable_step(name="talk")(lambda: (yield from (words(end) for end in range(0, 200, 7))))
    durable.workflow(id="r", name="growing", journal=journal)(lambda: list(talk()))()
    (tmp_path / "run.json").write_text(json.dumps(journal.export("r"), indent=2, sort_keys=True))
    assert '"edit"' in (tmp_path / "run.json").read_text()
    replay_export(tmp_path / "run.json")


def test_an_undo_is_given_the_whole_chunks(journal):
    undone, texts = [], list(so_far(50))

    @durable.side_effect(key="k", undo=lambda result: undone.append(result))
    def talk():
        yield from texts

    with pytest.raises(LookupError), journal.run("r"), durable.compensating():
        list(talk())
        raise LookupError
    assert undone == [texts]
