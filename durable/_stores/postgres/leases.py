"""The lease keeper's table, as `durable.leases`."""

from __future__ import annotations

from datetime import timedelta

from durable._errors import StoreError
from durable._stores.leases import Row
from durable._stores.postgres.pool import Pool
from durable._stores.postgres.schema import HOST, PROCESS, encoded, key

_STANDS = "(lease IS NOT NULL AND expires > clock_timestamp())"


class PostgresLeases:
    def __init__(self, pool: Pool, renewals: Pool, identity: str, namespace: bytes) -> None:
        self.issuer = f"postgres:{identity}:"
        self._pool = pool
        self._renewals = renewals
        self._namespace = namespace

    def insert(self, holder: str, name: str, ttl: float) -> float | None:
        values = [holder, key(self._namespace, name), encoded(name), timedelta(seconds=ttl)]
        [(_, taken)], asked = self._pool.run_timed(f"SELECT {HOST}, durable.take_lease($1, $2, $3, $4)", values)
        self._renewals.reserve_from(self._pool)
        return asked if taken else None

    def renew(self, holders: list[str], timeout: float) -> set[str]:
        statement = f"""
            WITH renewed AS (
                UPDATE durable.leases SET expires = clock_timestamp() + ttl
                WHERE holder = ANY ($1::text[]) AND {_STANDS} RETURNING holder
            ) SELECT {HOST}, ARRAY(SELECT holder FROM renewed)
        """
        [(_, standing)] = self._renewals.run(statement, [holders], timeout)
        return set(standing)

    def by_name(self, name: str) -> Row | None:
        return self._find("lease", key(self._namespace, name))

    def by_holder(self, holder: str) -> Row | None:
        return self._find("holder", holder)

    def strip_if_expired(self, holder: str) -> None:
        statement = f"UPDATE durable.leases SET lease = NULL WHERE holder = $1 AND NOT {_STANDS} RETURNING {PROCESS}"
        self._pool.run(statement, [holder])

    def remove(self, holder: str) -> None:
        self._pool.run(f"DELETE FROM durable.leases WHERE holder = $1 RETURNING {PROCESS}", [holder])

    def _find(self, column: str, value: object) -> Row | None:
        """A missing row means that its holder has let go, which only a primary can know."""
        statement = f"SELECT standby, holder, {_STANDS} FROM pg_is_in_recovery() standby LEFT JOIN durable.leases"
        [(is_standby, holder, stands)] = self._pool.run(f"{statement} ON {column} = $1", [value])
        if is_standby:
            raise StoreError("A pooler or proxy sent the journal's query to a standby. Route it to the primary only.")
        return None if holder is None else Row(holder, stands)
