"""One record of each kind that a key, an approval or a standing grant can hold, and streams made of them."""

from msgspec.structs import replace

from durable._format import records as r
from durable._format.lines import to_line
from durable._journal.stream import Stream
from durable.store import UNTERMINATED, Append

KEY = {
    "claimed": r.Claimed(at=1, name="pay", digest="d", values=r.NULL, run="r", call="c", holder="h"),
    "done": r.Finished(at=1),
    "stopped": r.Stopped(at=1, detail=""),
    "released": r.Released(at=1, detail=""),
    "settled as done": r.Settled(at=1, done=True),
    "settled as not done": r.Settled(at=1, done=False),
    "undone": r.Undone(at=1, run="r"),
    "accepted": r.Accepted(at=1, damage=[]),
    "another record": r.Notified(at=1),
}
APPROVAL = {
    "parked": r.Parked(at=1, run="r", call="c", name="pay", digest="d", values=r.NULL, lifetime=10),
    **{verdict: r.Decided(at=1, verdict=verdict) for verdict in ("approved", "denied", "expired", "withdrawn")},
    "tightened": r.Tightened(at=1, policy=r.Policy(amend=())),
    "consented": r.Consented(at=1, by="ann"),
    "extended": r.Extended(at=1, lifetime=20),
    "spent": r.Spent(at=1, run="r", call="c"),
    "notified": r.Notified(at=1),
    "another record": r.Accepted(at=1, damage=[]),
}
GRANT = {
    "granted": r.Granted(at=1, name="pay", scope="all", expires=10, approval="a"),
    "spent": r.Spent(at=1, run="r", call="c"),
    "revoked": r.Revoked(at=1),
    "another record": r.Accepted(at=1, damage=[]),
}
DAMAGED = b"not a record"
TORN = b'{"v":1,"t":"spe' + UNTERMINATED


def at(time, record):
    return replace(record, at=time)


def add(store, name, *items):
    """Put records, or raw lines, at the end of a stream without asking any table. Returns a cursor at its start."""
    for item in items:
        assert store.append(Append(name, store.length(name), item if isinstance(item, bytes) else to_line(item)))
    return Stream(store, name)
