"""A standing grant in a store: its stream, read into the grant's table.

Every append asks the table first, and is conditional on nothing having been added since. So a revocation lands either
before a use, and stops it, or after. Gates and listings both read a grant here, so they agree on whether it is live.
"""

from __future__ import annotations

from collections.abc import Iterable

from durable._format.lines import Damage, whole
from durable._format.records import Granted, Record, Revoked, Spent
from durable._journal import names
from durable._journal.stream import Stream
from durable._model import grants as table


def id_given_with(approval_id: str) -> str:
    return names.short_hash("grant", approval_id)


class Standing:
    """A standing grant as last read."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.id = stream.name.removeprefix(names.GRANT)
        self._known = table.GrantState()

    @property
    def granted(self) -> Granted | None:
        return self._known.granted

    @property
    def revoked(self) -> Revoked | None:
        return self._known.revoked

    @property
    def uses(self) -> int:
        """This reads the whole stream, so it is for listings and never for a gate."""
        from_the_top = Stream(self.stream.store, self.stream.name)
        return sum(not isinstance(item, Damage) and isinstance(item[0], Spent) for item in from_the_top.scan())

    def live(self, now: float) -> bool:
        return self._known.live(now)

    def covers(self, name: str, module: str, scope: str, role: str) -> bool:
        return self._known.covers(name, module, scope, role)

    def refresh(self) -> Standing:
        if self.stream.position == 0 and self._read_the_ends():
            return self
        for item in self.stream.scan():
            if isinstance(item, Damage):
                self._known = table.read_damage(self._known)
            else:
                self._known = table.read(self._known, item[0])
        return self

    def give(self, record: Granted, after: tuple[str, ...] = ()) -> bool:
        return self._append(record, names.grant_tag(record.name, record.scope), after)

    def spend(self, record: Spent) -> bool:
        """Record a use of a grant that is live at `record.at`. After `False`, ask again whether it is live."""
        return self._append(record, None)

    def revoke(self, record: Revoked, after: tuple[str, ...] = ()) -> bool:
        return self._append(record, "", after)

    def _append(self, record: Record, tag: str | None, after: tuple[str, ...] = ()) -> bool:
        """Write the record, or else read what came first."""
        table.require_writable(self._known, record)
        written = self.stream.append(record, tag, after)
        if written:
            self._known = table.read(self._known, record)
        else:
            self.refresh()
        return written

    def _read_the_ends(self) -> bool:
        """Skip the lines between the grant and its latest use, if those two are whole and are the stream's ends."""
        length = self.stream.store.length(self.stream.name)
        if length <= 2:
            return False
        first, last = self._record_at(0), self._record_at(length - 1)
        if not (isinstance(first, Granted) and isinstance(last, Spent)):
            return False
        self._known = table.read(table.read(self._known, first), last)
        self.stream.position = length
        return True

    def _record_at(self, position: int) -> Record | None:
        lines = self.stream.store.read(self.stream.name, position, 1)
        return whole(lines[0]) if lines else None


class InForce:
    """Those of some grants that are live."""

    def __init__(self, grants: Iterable[Standing], now: float) -> None:
        self.all = [grant for grant in grants if grant.live(now)]
        self._by_scope: dict[str, list[Standing]] = {}
        for grant in self.all:
            assert grant.granted
            self._by_scope.setdefault(grant.granted.scope, []).append(grant)

    def covering(self, terms: Granted) -> list[Standing]:
        """Those that would let the same calls run as a grant on these terms."""
        alike = self._by_scope.get(terms.scope, ())
        return [grant for grant in alike if grant.covers(terms.name, terms.module, terms.scope, terms.role)]
