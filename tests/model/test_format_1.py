"""Any stream that format 1 can hold means what it meant to the first release, whose rules are restated here."""

from random import Random

import pytest

from durable import Journal
from durable._format import records as r
from durable._journal.approvals import Request
from durable._journal.grants import Standing
from durable._journal.keys import Key
from durable._journal.stream import Stream
from durable.store import Liveness
from tests.support.records import APPROVAL, DAMAGED, GRANT, KEY, TORN, add, at

SEEDS = range(1500)
APPROVAL_IN_FORMAT_1 = {name: record for name, record in APPROVAL.items() if name not in ("tightened", "consented")}


@pytest.fixture
def store():
    with Journal("memory://") as journal:
        yield journal._backend.store


def grow(store, name, random, records):
    """Add up to ten random lines, and yield all so far after each. An `accepted` accepts all the damage before it."""
    items = []
    for time in range(random.randint(1, 10)):
        item = random.choice([*records.values(), DAMAGED, TORN])
        if isinstance(item, r.Accepted):
            reader = Stream(store, name)
            reader.records()
            item = r.Accepted(at=time, damage=[damage.fingerprint for damage in reader.damage])
        items.append(item if isinstance(item, bytes) else at(time, item))
        add(store, name, items[-1])
        yield items


def latest(items, *kinds):
    return next((item for item in reversed(items) if isinstance(item, kinds)), None)


def since(items, item):
    return items[items.index(item) :] if item else items


def key_in_format_1(items, sender):
    claim = latest(items, r.Claimed)
    stopped = latest(since(items, claim), r.Stopped)
    outcomes = [item for item in since(items, claim) if isinstance(item, r.Finished) or getattr(item, "done", False)]
    decisive = latest(items, r.Claimed, r.Finished, r.Settled, r.Released, r.Undone)
    damaged = DAMAGED in since(items, decisive) or DAMAGED in since(items, latest(items, r.Accepted))
    if damaged or latest(since(items, decisive), r.Stopped):
        state = "unknown"
    elif decisive is None:
        state = "free"
    elif decisive is claim:
        state = "running" if sender is Liveness.ALIVE else "unknown"
    elif isinstance(decisive, r.Undone):
        state = "undone"
    else:
        state = "done" if decisive in outcomes else "released"
    return state, damaged, claim, stopped, latest(outcomes, r.Record), latest(items, r.Undone), latest(items, r.Record)


def test_a_key_reads_as_it_did(store, monkeypatch):
    for seed in SEEDS:
        random, name = Random(seed), f"key/{seed}"
        follower = Key(Stream(store, name))
        for items in grow(store, name, random, KEY):
            sender = random.choice(list(Liveness))
            monkeypatch.setattr(store, "liveness", lambda holder, sender=sender: sender)
            # A reader that has met a loss holds the key unknown until a later record, so only a fresh one is compared.
            for key in [Key(Stream(store, name)), *([] if DAMAGED in items else [follower])]:
                key.refresh()
                found = key.state, key.damaged, key.claim, key.stopped, key.outcome, key.undone, key.last
                assert found == key_in_format_1(items, sender), seed


def test_an_approval_reads_as_it_did(store):
    for seed in SEEDS:
        request = Request(Stream(store, f"approval/{seed}"))
        for items in grow(store, request.stream.name, Random(seed), APPROVAL_IN_FORMAT_1):
            request.refresh()
            timed = latest(items, r.Parked, r.Extended)
            assert request.expires == (timed and timed.at + timed.lifetime), seed
            assert request.decided == latest(items[::-1], r.Decided), seed
            assert (request.parked, request.spent) == (latest(items, r.Parked), latest(items, r.Spent)), seed
            # One difference is meant: an undecided request that is parked anew is announced anew.
            decided = next((at for at, item in enumerate(items) if isinstance(item, r.Decided)), len(items))
            parked = [at for at, item in enumerate(items[:decided]) if isinstance(item, r.Parked)]
            assert request.notified == bool(latest(items[max(parked, default=0) :], r.Notified)), seed


def test_a_grant_reads_as_it_did_unless_a_later_use_shows_that_damage_hid_no_revocation(store):
    for seed in SEEDS:
        name = f"grant/{seed}"
        follower = Standing(add(store, name, GRANT["granted"]))
        for items in grow(store, name, Random(seed), GRANT):
            revoked = latest(items[::-1], r.Revoked)
            if revoked and latest(since(items, revoked), r.Spent):
                break  # No release writes a use after a revocation.
            live = not revoked and DAMAGED not in since(items, latest(items, r.Spent))
            for grant in (Standing(Stream(store, name)), follower):
                assert grant.refresh().live(5) == live, seed
                assert grant.uses == sum(isinstance(item, r.Spent) for item in items), seed
