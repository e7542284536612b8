"""Checking and creating the schema `durable`, and what the store's statements share with it."""

from __future__ import annotations

import hashlib
from importlib.resources import files

from durable._errors import StoreError
from durable._stores import NeedsAdministrator
from durable._stores.postgres.pool import Pool, Rejected

HOST = "durable.commit_at_host()"
PROCESS = "set_config('synchronous_commit', 'off', true)"
"""Each write selects one of these two, so its level never depends on the server's default."""
LINE_HAS_GONE = "DK001"

_LAYOUT = 1
_TABLES = ("journal", "leases", "lines", "streams")
_FORBIDDEN = "42501"
_ALREADY_THERE = ("23505", "42P06", "42P07", "42710")
_FIND_TABLES = """
    SELECT relname::text, relpersistence <> 'p', row_security_active(pg_class.oid)
    FROM pg_namespace LEFT JOIN pg_class ON relnamespace = pg_namespace.oid AND relname = ANY ($1::name[])
    WHERE nspname = 'durable'
"""
_GRANTS = """GRANT USAGE ON SCHEMA durable TO {role};
GRANT SELECT, INSERT, UPDATE, DELETE ON durable.journal, durable.leases, durable.lines, durable.streams TO {role};
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA durable TO {role};"""


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def decoded(name: bytes) -> str:
    return name.decode(errors="surrogatepass")


def key(namespace: bytes, name: str) -> bytes:
    """What stands for a stream or a lease in an index. No UTF-8 has the byte between the two."""
    return hashlib.sha256(namespace + b"\xff" + encoded(name)).digest()


def prepare(pool: Pool, location: str, *, create: bool) -> str:
    """Check the tables, and return what tells this journal from any other, a restored dump included."""
    found = pool.run(_FIND_TABLES, [list(_TABLES)])
    tables = {name for name, _, _ in found if name}
    if not tables and create:
        _create(pool, location, has_schema=bool(found))
        return prepare(pool, location, create=False)
    if not tables:
        raise StoreError(
            f"There is no journal at {location}. Check the URL (--url or DURABLE_URL). "
            "If this is a new journal, create it with `durable init`."
        )
    if missing := sorted(set(_TABLES) - tables):  # Making them afresh would free every key that they held.
        raise StoreError(
            f"The schema durable of {location} has only part of a journal: it lacks {', '.join(missing)}. "
            "Restore it from a backup, or use another database."
        )
    for name, is_unlogged, hides_rows in found:
        if is_unlogged:
            raise StoreError(
                f"The table durable.{name} of {location} is unlogged, so a crash would empty it. "
                f"Run: ALTER TABLE durable.{name} SET LOGGED;"
            )
        if hides_rows:
            raise StoreError(
                f"The table durable.{name} of {location} has row-level security, which can hide keys from this role. "
                f"Run: ALTER TABLE durable.{name} DISABLE ROW LEVEL SECURITY;"
            )
    return _identity(pool, location)


def _identity(pool: Pool, location: str) -> str:
    try:
        rows = pool.run("SELECT layout, left(md5(identity::text || tableoid::text), 16) FROM durable.journal")
    except Rejected as error:
        if error.sqlstate != _FORBIDDEN:
            raise
        raise _ask_an_administrator(pool, f"use the journal at {location}", "") from None
    if not rows:
        raise StoreError(f"The tables of {location} have been emptied, or copied without their rows. Restore them.")
    layout, identity = max(rows)
    if layout != _LAYOUT:
        raise StoreError(f"The journal at {location} was made by a newer release. Install that release.")
    return str(identity)


def _create(pool: Pool, location: str, *, has_schema: bool) -> None:
    """One request is one transaction. Of several that race, the rest wait for the first and then fail."""
    # Even `IF NOT EXISTS` needs the right to create schemas, which the owner of this one may lack.
    script = "" if has_schema else "CREATE SCHEMA durable;\n"
    script += files(__package__).joinpath("schema.sql").read_text(encoding="utf-8")
    try:
        pool.run(f"{script}SELECT {HOST}")
    except Rejected as error:
        if error.sqlstate == _FORBIDDEN:
            raise _ask_an_administrator(pool, f"create the journal's tables at {location}", script) from None
        if error.sqlstate not in _ALREADY_THERE:
            raise


def _ask_an_administrator(pool: Pool, task: str, script: str) -> StoreError:
    [(role,)] = pool.run("SELECT quote_ident(current_user)")
    return NeedsAdministrator(
        f"The role {role} may not {task}. Have an administrator run this SQL in that database, then retry.\n\n"
        f"BEGIN;\n{script}{_GRANTS.format(role=role)}\nCOMMIT;"
    )
