"""The standing grant's table, cell by cell."""

from typing import get_args

import pytest

from durable._model import grants
from durable._model.grants import GrantState
from durable._model.refusal import Refused
from tests.support.records import GRANT, at

WRITES = {"absent": {"granted"}, "given": {"spent", "revoked"}, "void": {"revoked"}, "lost": {"revoked"}, "revoked": ()}
AFTER = {
    # On reading: granted, spent, revoked, another record, damage.
    "absent": ["given", "absent", "revoked", "absent", "lost"],
    "given": ["given", "given", "revoked", "given", "void"],
    "void": ["void", "given", "revoked", "void", "void"],
    "lost": ["lost", "lost", "revoked", "lost", "lost"],
    "revoked": ["revoked"] * 5,
}


@pytest.mark.parametrize("phase", get_args(grants.Phase))
def test_every_record_is_read_and_only_the_listed_ones_may_be_written(phase):
    state = GrantState(phase, GRANT["granted"])
    after = [*(grants.read(state, record) for record in GRANT.values()), grants.read_damage(state)]
    assert [each.phase for each in after] == AFTER[phase] and set(grants.TABLE) == {*GRANT, "damage"}
    assert state.live(1) == (phase == "given")
    for name, record in GRANT.items():
        if name in WRITES[phase]:
            grants.require_writable(state, record)
        else:
            with pytest.raises(Refused, match=phase):
                grants.require_writable(state, record)


def test_a_grant_cannot_be_used_from_the_moment_that_it_expires():
    state = grants.read(GrantState(), GRANT["granted"])
    grants.require_writable(state, at(9.9, GRANT["spent"]))
    with pytest.raises(Refused, match="expired"):
        grants.require_writable(state, at(10, GRANT["spent"]))
