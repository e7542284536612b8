"""Every system that is measured, in each of its settings."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

GROUPS = ("sqlite", "files", "mongodb", "postgresql", "peers")


@dataclass(frozen=True)
class Contender:
    label: str
    group: str
    system: str
    """A class in `benchmarks.systems`, which is given a place to keep its data and then the options."""
    options: dict[str, Any] = field(default_factory=dict)
    pragmas: tuple[str, ...] | None = None
    """Of the Temporal server that it needs."""


SQLITE = Contender("durable, SQLite", "sqlite", "kit:Kit", {"url": "sqlite:///{}/journal.db"})
FILES = Contender("durable, files", "files", "kit:Kit", {"url": "file://{}/journal"})
MONGO = Contender("durable, MongoDB", "mongodb", "kit:Kit")
MONGO_COUNTED = Contender("durable, MongoDB", "mongodb", "kit:Counted")
KIT = (SQLITE, FILES, MONGO)

INSERT = Contender("raw SQLite insert", "sqlite", "raw:Sqlite")
INSERT_CLUSTERED = Contender("raw SQLite insert, WITHOUT ROWID", "sqlite", "raw:Sqlite", {"layout": "WITHOUT ROWID"})
APPEND = Contender("raw file append", "files", "raw:File")
INSERT_ONE = Contender("raw insert_one", "mongodb", "raw:Mongo")
RAW = (INSERT, APPEND, INSERT_ONE)

INSERT_FLUSHED = Contender("raw SQLite insert, flushed", "sqlite", "raw:Sqlite", {"synchronous": "FULL"})
RAW_FLUSHED = (
    INSERT_FLUSHED,
    Contender("raw file append, flushed", "files", "raw:File", {"flushed": True}),
    Contender("raw insert_one, majority and journalled", "mongodb", "raw:Mongo", {"w": "majority", "journal": True}),
)
WRAPT = Contender("bare wrapt pass-through", "sqlite", "raw:Wrapt")

DBOS = Contender("DBOS, as it comes", "peers", "dbos:Dbos")
LANGGRAPH = Contender("LangGraph, as it comes", "peers", "langgraph:LangGraph")
TEMPORAL = Contender("Temporal, as it comes", "peers", "temporal:Temporal", pragmas=())
AS_THEY_COME = (DBOS, LANGGRAPH, TEMPORAL)

DBOS_TUNED = Contender("DBOS, tuned", "peers", "dbos:Dbos", {"synchronous": "NORMAL"})
LANGGRAPH_TUNED = Contender(
    "LangGraph, tuned", "peers", "langgraph:LangGraph", {"synchronous": "NORMAL", "durability": "sync", "deltas": True}
)
TEMPORAL_TUNED = Contender(
    "Temporal, tuned", "peers", "temporal:Temporal", {"local": True}, ("journal_mode=WAL", "synchronous=NORMAL")
)
TUNED = (DBOS_TUNED, LANGGRAPH_TUNED, TEMPORAL_TUNED)

PEERS_FLUSHED = (
    Contender("DBOS, tuned and flushed", "peers", "dbos:Dbos", {"synchronous": "FULL"}),
    Contender("LangGraph, tuned and flushed", "peers", "langgraph:LangGraph", {"durability": "sync"}),
)

POSTGRES = Contender("durable, PostgreSQL", "postgresql", "kit:Kit")
POSTGRES_COUNTED = Contender("durable, PostgreSQL", "postgresql", "postgres:Counted")
POSTGRES_INSERT = Contender("raw PostgreSQL insert", "postgresql", "postgres:Insert", {"synchronous": "off"})
POSTGRES_FLUSHED = Contender("raw PostgreSQL insert, flushed", "postgresql", "postgres:Insert", {"synchronous": "on"})
POSTGRES_DBOS = Contender("DBOS on PostgreSQL, not flushed", "postgresql", "dbos:OnPostgres", {"synchronous": "off"})


def _importing(modules: str, group: str = "peers") -> Contender:
    return Contender(f"import {modules}", group, "raw:Import", {"modules": modules})


IMPORT_KIT = _importing("durable", "sqlite")
IMPORT_DBOS = _importing("dbos")
IMPORTS = (
    IMPORT_KIT,
    IMPORT_DBOS,
    _importing("langgraph.graph, langgraph.checkpoint.sqlite"),
    _importing("temporalio.client, temporalio.worker"),
)
