"""A standing grant is read from its two ends, and fails closed."""

import pytest

import durable
from durable import ApprovalPending, Journal
from durable._journal.grants import Standing
from tests.support.records import DAMAGED, GRANT, TORN, add

SPENT = GRANT["spent"]


@durable.approval_gate(standing="all")
def pay(amount):
    return amount


def give(journal):
    with pytest.raises(ApprovalPending) as pending, journal.run("asks"):
        pay(0)
    journal.approve(pending.value.approval_id, standing="1h")
    return f"grant/{journal.grants()[0].id}"


def passes(journal, run):
    try:
        with journal.run(run):
            pay(1)
    except ApprovalPending:
        return False
    return True


def test_a_use_reads_two_lines_however_many_came_before(url, monkeypatch):
    with Journal(url) as first:
        name = give(first)
        add(first._backend.store, name, *[SPENT] * 50)
    with Journal(url) as fresh:
        store, lines = fresh._backend.store, []
        read = store.read

        def counted(stream, *span):
            found = read(stream, *span)
            lines.extend(found if stream == name else [])
            return found

        monkeypatch.setattr(store, "read", counted)
        assert passes(fresh, "r") and len(lines) == 2
        assert fresh.grants()[0].uses == 51


@pytest.mark.parametrize(
    ("lines", "live"),
    [
        ([SPENT, SPENT, DAMAGED], False),
        ([SPENT, DAMAGED, TORN], False),
        ([SPENT, SPENT, GRANT["revoked"]], False),
        ([SPENT, SPENT, TORN], True),
        ([SPENT, DAMAGED, SPENT], True),
        ([DAMAGED, SPENT, TORN], True),
    ],
)
def test_the_gate_and_the_listing_agree_that_a_line_which_may_be_the_revocation_voids_a_grant(journal, lines, live):
    add(journal._backend.store, give(journal), *lines)
    assert (bool(journal.grants()), passes(journal, "before")) == (live, live)
    journal.accept_loss(reason="a bad sector")
    assert (bool(journal.grants()), passes(journal, "after")) == (live, live)


def test_a_grant_whose_first_line_is_damaged_is_not_live(journal):
    assert not Standing(add(journal._backend.store, "grant/g", DAMAGED, GRANT["granted"], SPENT)).refresh().live(1)


def test_a_use_that_loses_a_race_learns_what_came_first(journal):
    backend = journal._backend
    add(backend.store, "grant/g", GRANT["granted"], SPENT, SPENT)
    first, second = backend.standing("g"), backend.standing("g")
    assert first.spend(SPENT)
    assert not second.spend(SPENT) and second.spend(SPENT)
    journal.revoke("g")
    assert not first.spend(SPENT) and not first.live(1)
    assert first.uses == 4
