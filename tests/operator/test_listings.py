"""Finding approvals and grants, and the metadata that a workflow gives them."""

import asyncio
from contextlib import suppress

import pytest

import durable
from durable import Journal, UsageError, approval_gate, workflow
from durable.store import Append
from tests.audit.scenes import Meter, attempt, give_grant, park, refund
from tests.audit.test_listing import SetClock


@approval_gate(summary="Deploy to production", expires="1h")
def deploy(change: dict): ...


def runs_of(journal, **filters):
    return [approval.run_id for approval in journal.approvals(**filters)]


def test_pages_keep_their_order_through_extensions_and_decisions(each_journal):
    ids = [park(each_journal, f"r{number}") for number in range(9)]
    for extended in (ids[0], ids[4], ids[5]):
        each_journal.extend(extended, "1d")
    found = []
    while page := each_journal.approvals(after=found[-1] if found else None, limit=2):
        found += [approval.id for approval in page]
        each_journal.deny(found[-1])
    assert found == ids


def test_pages_lose_none_of_those_that_were_parked_at_one_instant():
    journal = Journal("memory://", clock=SetClock())
    ids = sorted(park(journal, f"r{number}") for number in range(9))
    journal.extend(ids[3], "1d")
    assert [journal.approvals(after=each, limit=1)[0].id for each in ids[:-1]] == ids[1:]


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ({"search": " PRODUCTION "}, ["two"]),
        ({"search": "250"}, ["one"]),
        ({"search": "amount=250"}, ["one"]),
        ({"search": 'c:\\temp "x"'}, ["two"]),
        ({"search": "mu\u0308ller"}, ["one"]),
        ({"search": "müller refund"}, ["one"]),
        ({"search": "müller deploy"}, []),
        ({"search": " "}, ["one", "two"]),
        ({"name": "deploy ", "limit": 1}, ["two"]),
        ({"name": "deploy", "run_id": "one"}, []),
        ({"limit": 0}, []),
    ],
)
def test_approvals_are_found_by_summary_arguments_metadata_and_gate(journal, filters, wanted):
    with suppress(durable.Suspended), journal.run("one", metadata={"customer": {"name": "Müller"}}):
        refund("A-1", 250)
    attempt(journal, "two", lambda: deploy({"paths": ['C:\\temp "x"']}))
    assert runs_of(journal, **filters) == wanted


def test_a_page_of_approvals_costs_no_more_among_many_and_stats_reads_none(monkeypatch):
    def costs(count):
        journal = Journal("memory://")
        ids = [park(journal, f"r{number}") for number in range(count)]
        meter, read = Meter(journal, monkeypatch), []
        pages = [meter.cost(lambda at=at: journal.approvals(after=at, limit=10)) for at in (None, ids[count // 2])]
        monkeypatch.setattr(journal._backend, "request", read.append)
        assert (journal.stats().approvals.count, read) == (count, [])
        return pages

    assert costs(30) == costs(300)


def test_stats_counts_just_the_approvals_that_are_listed(each_journal, clock):
    for run in ("expires", "extended", "shortened", "denied", "also expires"):
        attempt(each_journal, run, lambda: deploy({}))
    _, extended, shortened, denied, _ = (approval.id for approval in each_journal.approvals())
    each_journal.extend(extended, "3h")
    each_journal.extend(shortened, "1m")
    each_journal.deny(denied)
    for clock.skipped, count in [(0, 4), (120, 3), (7200, 1), (20_000, 0)]:
        for _ in range(2):  # A search for work changes tags.
            tally = each_journal.stats().approvals
            assert tally.count == len(each_journal.approvals()) == count
            each_journal.ready()


def test_stats_reads_an_approval_whose_tag_is_of_format_1_or_was_left_by_a_crash(journal, monkeypatch):
    store, old, decided = journal._backend.store, park(journal, "old"), park(journal, "decided")
    first, stale = store.tagged("approval/pending/")
    store.append(Append(first.stream, store.length(first.stream), b"", tag=first.tag.partition("x")[0]))
    journal.deny(decided)
    tagged = store.tagged
    monkeypatch.setattr(store, "tagged", lambda start, **more: tagged(start, **more) + [stale] * ("pending" in start))
    assert journal.stats().approvals.count == 1
    assert [approval.id for approval in journal.approvals()] == [old]


def test_revoked_grants_are_listed_apart(each_journal, clock):
    revoked, live = give_grant(each_journal, "a"), give_grant(each_journal, "b")
    each_journal.revoke(revoked)
    assert [grant.id for grant in each_journal.grants()] == [live]
    clock.skipped += 7200
    assert [(grant.id, grant.revoked) for grant in each_journal.grants(revoked=True)] == [(revoked, True)]


@pytest.mark.parametrize(
    "metadata",
    [
        {"who": "{customer}", "run": "{run_id}", "size": lambda amount: amount, "tier": 1},
        lambda customer, amount, run_id: {"who": customer, "run": run_id, "size": amount, "tier": 1},
    ],
    ids=["templates", "callable"],
)
@pytest.mark.parametrize("how", ["called", "async", "submitted", "child"])
def test_the_metadata_of_a_workflow_reaches_its_run_and_its_approvals(journal, metadata, how):
    def plain(customer, amount=250):
        refund(customer, amount)

    async def awaited(customer, amount=250):
        refund(customer, amount)

    flow = workflow(id="t:{customer}", journal=journal, metadata=metadata)(awaited if how == "async" else plain)
    with suppress(durable.Suspended):
        {
            "called": lambda: flow("acme"),
            "async": lambda: asyncio.run(flow("acme")),
            "submitted": lambda: journal.resume(journal.submit(flow, "acme")),
            "child": lambda: attempt(journal, "parent", lambda: flow("acme")),
        }[how]()
    [approval] = journal.approvals(search="who=acme")
    wanted = {"who": "acme", "run": "t:acme", "size": 250, "tier": 1}
    assert approval.metadata == journal.info("t:acme").metadata == wanted


@pytest.mark.parametrize(
    ("metadata", "says"), [({"who": "{client}"}, "not a parameter"), ("{customer}", "Give a dict")]
)
def test_bad_metadata_is_refused_when_it_is_declared(metadata, says):
    with pytest.raises(UsageError, match=says):
        workflow(id="r", metadata=metadata)(lambda customer: None)


@pytest.mark.parametrize("later", [lambda: 1 / 0, lambda: "text", lambda: {"it": object()}])
def test_metadata_that_fails_starts_no_run_and_stops_none_that_has_begun(journal, later):
    make = [lambda: {"first": True}]

    @workflow(id="{run}", journal=journal, metadata=lambda: make[-1]())
    def flow(run):
        return refund(run, 250)

    with pytest.raises(durable.ApprovalPending) as pending:
        flow("old")
    make.append(later)
    with pytest.raises(UsageError, match="metadata= failed"):
        flow("new")
    journal.approve(pending.value.approval_id)
    assert flow("old") == 250
    assert [(run.id, run.metadata) for run in journal.runs()] == [("old", {"first": True})]


def test_metadata_holds_an_ignored_argument_only_if_it_names_it(journal):
    @workflow(id="r", journal=journal, ignore=["token", "user"], metadata=lambda user, **rest: {"user": user, **rest})
    def flow(order, token, user): ...

    flow("A-1", "a secret", "Ana")
    assert journal.info("r").metadata == {"user": "Ana", "order": "A-1"}
