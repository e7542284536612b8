"""Filling a journal quickly, with copies of the lines of one real stream."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from itertools import count

from durable._stores import open_store
from durable.store import Append


def copy_stream(url: str, original: str, copies: Iterable[str]) -> None:
    if url.startswith("mongodb:"):
        _copy_documents(url, original, copies)
        return
    if url.startswith("postgresql:"):
        _copy_rows(url, original, copies)
        return
    with closing(open_store(url, namespace="default", create=False)) as store:
        lines, [(tag, _)] = store.read(original), store.streams(original, limit=1)
        with store.bulk():
            for name in sorted(copies):
                store.append_many([Append(name, at, line, tag=None if at else tag) for at, line in enumerate(lines)])


def _copy_documents(url: str, original: str, copies: Iterable[str]) -> None:
    """The store's guarded appends would take minutes."""
    from pymongo import MongoClient

    from durable._stores.mongo.database import LINES

    with MongoClient(url) as client:
        lines, ids = client.get_default_database()[LINES], count()
        documents = list(lines.find({"stream": original}))
        lines.insert_many(
            one | {"_id": next(ids).to_bytes(16), "stream": name} for name in sorted(copies) for one in documents
        )
        client.admin.command("fsync")


def _copy_rows(url: str, original: str, copies: Iterable[str]) -> None:
    import psycopg

    from durable._stores.postgres.schema import key

    source = [key(b"default", original)]
    with psycopg.connect(url, autocommit=True) as connection:
        [(tag,)] = connection.execute("SELECT tag FROM durable.streams WHERE stream = %s", source)
        with connection.cursor().copy("COPY durable.streams FROM STDIN") as rows:
            for name in sorted(copies):
                rows.write_row((key(b"default", name), b"default", name.encode(), tag))
        connection.execute(
            "INSERT INTO durable.lines SELECT position, copy.stream, id, line"
            " FROM durable.streams AS copy, durable.lines AS original"
            " WHERE original.stream = %s AND NOT EXISTS (SELECT FROM durable.lines WHERE stream = copy.stream)",
            source,
        )
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
