"""The key's table, cell by cell."""

from itertools import product
from typing import get_args

import pytest

from durable._model import keys
from durable._model.keys import KeyState
from durable._model.refusal import Refused
from tests.support.records import KEY, at

PHASES = get_args(keys.Phase)
UNKNOWN = {"stopped": "stopped", "done": "done", "settled as done": "done", "settled as not done": "released"}
WRITES = {
    "free": {"claimed": "running"},
    "running": {"done": "done", "stopped": "stopped", "released": "released"},
    "silent": {**UNKNOWN, "released": "released"},
    "stopped": {**UNKNOWN, "released": "released"},
    "damaged": {**UNKNOWN, "stopped": "damaged", "accepted": "damaged"},
    "done": {"undone": "undone"},
    "released": {"claimed": "running", "done": "done"},
    "undone": {},
}


def test_every_row_of_the_table_is_walked():
    assert set(keys.TABLE) == {*KEY, *get_args(keys.Observation)}


@pytest.mark.parametrize("phase", PHASES)
def test_only_the_listed_records_may_be_written(phase):
    state = KeyState(phase)
    for name, record in KEY.items():
        after = keys.read(state, record)
        assert after.last is record
        if name in WRITES[phase]:
            keys.require_writable(state, record)
            assert after.phase == WRITES[phase][name]
        else:
            with pytest.raises(Refused, match=phase):
                keys.require_writable(state, record)


def test_nothing_but_a_release_makes_room_for_another_claim():
    for phase in set(PHASES) - {"free", "released"}:
        after = {name: keys.read(KeyState(phase), record) for name, record in KEY.items()}
        after |= {seen: keys.observe(KeyState(phase), seen) for seen in get_args(keys.Observation)}
        freeing = {name for name, state in after.items() if keys.may_write(state, KEY["claimed"])}
        assert freeing == {"released", "settled as not done"}


@pytest.mark.parametrize("phase", PHASES)
def test_a_senders_liveness_matters_only_while_nothing_else_is_on_record(phase):
    in_flight = phase in ("running", "silent")
    assert keys.observe(KeyState(phase), "sender alive").phase == ("running" if in_flight else phase)
    assert keys.observe(KeyState(phase), "sender gone").phase == ("silent" if in_flight else phase)
    assert keys.observe(KeyState(phase), "damage").phase == "damaged"


def test_a_sender_closes_only_its_own_claim_and_a_settlement_stands():
    mine, newer = KEY["claimed"], at(2, KEY["claimed"])
    for phase, name in product(PHASES, ("done", "stopped", "released")):
        assert keys.may_close(KeyState(phase, mine), mine, KEY[name]) == (name in WRITES[phase])
        assert not keys.may_close(KeyState(phase, newer), mine, KEY[name])
