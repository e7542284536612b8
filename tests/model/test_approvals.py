"""The approval's table: every state that any sequence of records reaches, with every record."""

from contextlib import nullcontext
from typing import get_args

import pytest
from msgspec import Raw, structs

from durable._format.records import Consented, Decided, Extended, Policy
from durable._model import approvals
from durable._model.refusal import Refused
from tests.support.records import APPROVAL, at

WRITES = {
    "absent": {"parked", "withdrawn", "expired"},
    "closed early": {"parked"},
    "pending": {"tightened", "approved", "denied", "withdrawn", "extended", "notified"},
    "overdue": {"expired", "notified"},
    "approved": {"spent", "notified"},
    "spent": {"notified"},
    "closed": {"notified"},
}


def reachable():
    found = [approvals.ApprovalState()]
    for state in found:
        for record in APPROVAL.values():
            if (after := approvals.read(state, record)) not in found:
                found.append(after)
    return found


def test_only_the_listed_records_may_be_written():
    """One person is enough here, so there is never a place for `consented`."""
    walked = set()
    for state in reachable():
        for now in (1, 11, 21):
            walked.add(phase := state.phase(now))
            for name, record in APPROVAL.items():
                if name in WRITES[phase]:
                    approvals.require_writable(state, at(now, record))
                else:
                    with pytest.raises(
                        Refused, match="last approval" if (name, phase) == ("consented", "pending") else phase
                    ):
                        approvals.require_writable(state, at(now, record))
    assert walked == set(get_args(approvals.Phase)) and set(approvals.TABLE) == set(APPROVAL)


def test_no_record_changes_the_first_decision_or_takes_back_a_use():
    for state in reachable():
        for record in APPROVAL.values():
            after = approvals.read(state, record)
            assert after.decided == (state.decided or (record if isinstance(record, Decided) else None))
            assert after.spent or not state.spent


@pytest.mark.parametrize(
    ("names", "now", "phase"),
    [
        ("", 1, "absent"),
        ("withdrawn", 1, "closed early"),
        ("withdrawn parked", 1, "closed"),
        ("parked notified", 10.9, "pending"),
        ("parked", 11, "overdue"),
        ("parked extended", 11, "pending"),
        ("parked extended", 21, "overdue"),
        ("parked approved", 99, "approved"),
        ("parked approved spent", 1, "spent"),
        ("parked spent approved", 1, "spent"),
        ("parked denied approved", 1, "closed"),
        ("parked expired", 1, "closed"),
    ],
)
def test_the_phase_follows_from_the_records_and_the_time(names, now, phase):
    state = approvals.ApprovalState()
    for name in names.split():
        state = approvals.read(state, APPROVAL[name])
    assert state.phase(now) == phase


CFO = {"at": 1, "roles": ("cfo",)}


@pytest.mark.parametrize(
    ("record", "why"),
    [
        (Decided(verdict="approved", by="bob", **CFO), None),
        (Decided(verdict="denied", by="rita", **CFO), None),
        (Consented(by="bob", amended=Raw(b'{"amount":1}'), **CFO), None),
        (Decided(verdict="approved", by="ANN", **CFO), "last approval"),
        (Decided(verdict="approved", by="bob", amended=Raw(b'{"amount":1}'), **CFO), "last approval"),
        (Consented(by="bob", **CFO), "last approval"),
        (Consented(by="bob", amended=Raw(b'{"to":1}'), **CFO), "'to' may not be amended"),
        (Decided(verdict="approved", by="rita", **CFO), "may not approve"),
        (Decided(at=1, verdict="denied", by="bob"), "role"),
        (Extended(at=1, by="bob"), "role"),
    ],
)
def test_the_table_holds_every_writer_to_the_policy(record, why):
    policy = Policy(approvers=2, roles=("cfo",), not_by=("rita",), amend=("amount",))
    state = approvals.read(approvals.ApprovalState(), structs.replace(APPROVAL["parked"], policy=policy))
    state = approvals.read(state, Consented(by="ann", **CFO))
    with pytest.raises(Refused, match=why) if why else nullcontext():
        approvals.require_writable(state, record)


def test_approvals_of_a_request_that_was_lost_do_not_count_for_the_one_that_replaces_it():
    """They name no arguments of their own, and the new request may show others."""
    state = approvals.read(approvals.ApprovalState(), Consented(at=1, by="finance-lead"))
    state = approvals.read(state, structs.replace(APPROVAL["parked"], policy=Policy(approvers=2)))
    assert state.consents == ()
    assert isinstance(approvals.line_for(state, Decided(at=2, by="cfo", verdict="approved")), Consented)


def test_the_hooks_are_told_of_a_request_that_replaces_a_lost_one():
    state = approvals.read(approvals.ApprovalState(), APPROVAL["notified"])
    assert state.notified
    assert not approvals.read(state, APPROVAL["parked"]).notified
