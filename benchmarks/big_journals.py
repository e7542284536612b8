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
