"""What each section measures, who takes part, and how far the slow ones are capped."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from benchmarks import contenders as c
from benchmarks import work
from benchmarks.rounds import Entry

TIMES = ("each", "median", "p99", "stored", "peak", "growth")
_JUDGED = 10.0
"""The allowance of an entry that a target rests on. One round alone can be a third off."""
MANY = {
    "branches": "a branch of a resumed gather",
    "signals": "a signal, sent and received",
    "gates": "a parked gate",
    "grant_uses": "a use of a standing grant",
    "keyless_effects": "a keyless effect that fails",
}


@dataclass(frozen=True)
class Section:
    unit: str
    """What the size counts."""
    entries: list[Entry]
    note: str = ""
    columns: tuple[str, ...] = TIMES


def _at(contenders: Iterable[c.Contender], workload: str, *sizes: int, **options: Any) -> list[Entry]:
    return [Entry(contender, workload, size, **options) for contender in contenders for size in sizes]


def _peers(workload: str, size: int) -> list[Entry]:
    return [
        *_at([c.DBOS, c.LANGGRAPH], workload, size),
        *_at([c.TEMPORAL], workload, size // 5),
        *_at(c.TUNED, workload, size),
        *_at(c.TUNED, workload, 10 * size),
    ]


def _replays(contenders: Iterable[c.Contender], *sizes: int, **options: Any) -> list[Entry]:
    entries = _at(contenders, "replay", *sizes, variant="replay", **options)
    return [replace(entry, before=("record", entry.size)) for entry in entries]


def _crowds(contenders: Iterable[c.Contender], *sizes: int) -> list[Entry]:
    """The journal is made first, so that its empty tables do not count as stored by the round."""
    return _at(contenders, "processes", *sizes, before=("steps", 1))


SECTIONS = {
    "steps": Section(
        "Steps",
        [
            *_at([c.SQLITE, c.INSERT], "steps", 1000, 10_000, allowance=_JUDGED),
            *_at([c.INSERT_CLUSTERED], "steps", 1000),
            *_at([c.FILES, c.APPEND], "steps", 1000, 10_000),
            *_at([c.MONGO, c.INSERT_ONE], "steps", 1000, allowance=_JUDGED),
            *_at([c.MONGO, c.INSERT_ONE], "steps", 10_000),
            *_peers("steps", 100),
        ],
        "The peers are capped at a tenth of the steps, and only the tuned ones go on to ten times that. "
        "Temporal as it comes is capped at a fiftieth.",
    ),
    "async": Section(
        "Steps",
        [
            *_at([c.SQLITE], "async_steps", 1000, 10_000, allowance=_JUDGED),
            *_at([c.FILES], "async_steps", 1000, 10_000),
            *_at([c.MONGO], "async_steps", 1000),
            *_at([c.INSERT], "steps", 1000, allowance=_JUDGED),
            *_at([c.DBOS_TUNED, c.LANGGRAPH_TUNED], "async_steps", 100),
        ],
        "MongoDB and the peers are capped. Temporal is always async, so its figures are those for a step.",
    ),
    "limits": Section(
        "Steps",
        [
            *_at([c.SQLITE], "steps", 1000, allowance=_JUDGED),
            *_at([c.SQLITE], "limited_steps", 1000, variant="under a limit", allowance=_JUDGED),
        ],
        "The limit has both a concurrency and a rate, and is never full.",
    ),
    "effects": Section(
        "Effects",
        [
            *_at([c.SQLITE], "effects", 200, 2000, allowance=_JUDGED),
            *_at([c.SQLITE], "effects_at_once", 200, 2000, variant=f"{work.AT_ONCE} at once", allowance=_JUDGED),
            *_at([c.FILES, c.MONGO], "effects", 100, 1000),
            *_at([c.FILES, c.MONGO], "effects_at_once", 200, variant=f"{work.AT_ONCE} at once"),
            *_at(c.RAW_FLUSHED, "steps", 200, 2000),
            *_at([c.INSERT], "steps", 1000),
            *_at(c.PEERS_FLUSHED, "steps", 200),
        ],
        "The peers have no at-most-once call. Theirs is a step that is flushed after its body, and is capped.",
    ),
    "replay": Section(
        "Steps",
        [
            *_replays([c.SQLITE], 10_000, 100_000, allowance=_JUDGED),
            *_at([c.INSERT], "steps", 10_000, allowance=_JUDGED),
            *_replays([c.FILES], 10_000, 100_000),
            *_replays([c.MONGO], 1000, 10_000),
            *_replays(c.TUNED, 1000),
        ],
        "MongoDB and the peers are capped, since the steps must be recorded first. LangGraph replays nothing: it loads "
        "its last checkpoint, and that time is divided by the steps.",
        ("each", "median", "p99", "held", "peak", "growth"),
    ),
    "many": Section(
        "Calls",
        [entry for workload, what in MANY.items() for entry in _at([c.SQLITE], workload, 300, 3000, variant=what)],
        "Parking includes the half second before the run suspends, which weighs more at the smaller size.",
        ("each", "stored", "peak"),
    ),
    "outside": Section(
        "Calls", _at([c.SQLITE, c.WRAPT], "outside", 100_000, 1_000_000), columns=("each", "median", "p99")
    ),
    "agent": Section(
        "Turns",
        [
            *_at([c.SQLITE], "agent", 200, allowance=_JUDGED),
            *_at([c.SQLITE], "agent", 2000),
            *_at([c.FILES, c.MONGO], "agent", 200, 2000),
            *_at([c.DBOS, c.LANGGRAPH], "agent", 200),
            *_at([c.TEMPORAL], "agent", 20),
            *_at(c.TUNED, "agent", 200, allowance=_JUDGED),
            *_at([c.DBOS_TUNED], "agent", 2000),
        ],
        "Of the peers, only tuned DBOS goes on to ten times the turns. Temporal as it comes is capped at a tenth.",
        ("each", "median", "p99", "stored", "overhead", "peak", "growth"),
    ),
    "runs": Section(
        "Runs",
        [
            *_at([c.SQLITE], "runs", 1000, 10_000),
            *_at([c.FILES, c.MONGO], "runs", 1000),
            *_at(c.AS_THEY_COME, "runs", 20),
            *_at(c.TUNED, "runs", 200),
        ],
        "Only SQLite goes on to ten times the runs, and the peers are capped.",
    ),
    "processes": Section(
        "Steps",
        [
            *_crowds([c.SQLITE, c.INSERT], 8000, 80_000),
            *_crowds([c.FILES, c.APPEND], 8000),
            *_crowds([c.MONGO, c.INSERT_ONE], 4000),
            *_crowds(c.TUNED, 800),
        ],
        "Only SQLite goes on to ten times the steps. MongoDB and the peers are capped, and the peers run only tuned.",
    ),
    "value": Section(
        "Bytes",
        [
            *_at([*c.KIT, c.INSERT, c.APPEND, c.DBOS_TUNED], "value", 20_000_000, 120_000_000, whole=True),
            *_at([c.DBOS, c.LANGGRAPH, c.LANGGRAPH_TUNED], "value", 20_000_000, whole=True),
        ],
        "The larger size is six times the usual, since the kit refuses a value above 128 MiB. Of the peers, only tuned "
        "DBOS goes on to it. Temporal refuses a value above 2 MB, and `insert_one` one above 16 MB.",
        ("each", "stored", "peak", "growth"),
    ),
    "keys": Section(
        "Calls",
        [
            Entry(c.SQLITE, workload, size, f"{what}, {journal}", _JUDGED, before)
            for workload, size, what in [("steps", 2000, "a step"), ("effects", 300, "an effect")]
            for journal, before in [("new journal", ("store_keys", 1)), ("full journal", ("store_keys", 1_000_000))]
        ],
        columns=("each", "median", "p99", "held", "peak"),
    ),
    "waiting": Section(
        "Finished runs",
        [
            Entry(store, workload, finished, workload, before=("store_runs", finished), whole=True)
            for store in (c.SQLITE, c.MONGO)
            for workload in ("approvals", "recover")
            for finished in (0, 100_000)
        ],
        columns=("each", "held", "peak"),
    ),
    "imports": Section("Imports", _at(c.IMPORTS, "imports", 1, allowance=_JUDGED), columns=("each", "peak")),
    "trips": Section(
        "Calls",
        [
            Entry(c.MONGO_COUNTED, "steps", 100, "a step", allowance=0),
            Entry(c.MONGO_COUNTED, "effects", 100, "an effect", allowance=0),
        ],
        columns=("trips",),
    ),
    "flushes": Section(
        "Calls",
        [
            replace(entry, traced=True, allowance=0)
            for entry in [
                *_at(c.KIT, "steps", 500, variant="a step"),
                *_at(c.KIT, "effects", 100, variant="an effect"),
                *_at([c.SQLITE], "effects_at_once", 200, variant=f"an effect, {work.AT_ONCE} at once"),
                *_at([*c.RAW, *c.RAW_FLUSHED], "steps", 200),
                *_at([c.DBOS, c.LANGGRAPH, *c.TUNED, *c.PEERS_FLUSHED], "steps", 50),
                *_at([c.TEMPORAL], "steps", 10),
            ]
        ],
        columns=("flushes",),
    ),
    "postgresql": Section(
        "Calls or finished runs",
        [
            Entry(c.POSTGRES, "steps", 1000, "a step", _JUDGED),
            *_at([c.POSTGRES_INSERT, c.POSTGRES_FLUSHED], "steps", 1000, allowance=_JUDGED),
            Entry(c.POSTGRES_DBOS, "steps", 300, allowance=_JUDGED),
            Entry(c.POSTGRES, "async_steps", 1000, "an async step"),
            Entry(c.POSTGRES, "effects", 300, "an effect", _JUDGED),
            *(
                Entry(c.POSTGRES, workload, size, f"{what}, {journal}", _JUDGED, ("store_keys", keys))
                for workload, size, what in [("steps", 1000, "a step"), ("effects", 300, "an effect")]
                for journal, keys in [("new journal", 1), ("full journal", 1_000_000)]
            ),
            *(
                Entry(c.POSTGRES, workload, finished, workload, before=("store_runs", finished), whole=True)
                for workload in ("approvals", "recover")
                for finished in (0, 100_000)
            ),
            Entry(c.POSTGRES_COUNTED, "steps", 100, "a step, counted", allowance=0),
            Entry(c.POSTGRES_COUNTED, "effects", 100, "an effect, counted", allowance=0),
            Entry(c.POSTGRES_COUNTED, "runs", 1000, "runs at once", allowance=0),
            Entry(c.POSTGRES, "effects", 500, "an effect, traced", allowance=0, traced=True),
        ],
        "All share one server. A full journal has a million keys. Counting and tracing slow a call. The flushes "
        "include those of the run's start and end, and those that the server makes five times a second by itself.",
        ("each", "median", "p99", "held", "trips", "flushes", "connections"),
    ),
}

PROGRAMS = {
    "langchain": "langchain_turns",
    "openai-agents": "openai_agents_turns",
    "praisonai": "praisonai_turns",
    "pydantic-ai": "pydantic_ai_turns",
    "fleet": "fleet",
    "console": "console",
    "audit": "audit",
    "serving": "serving",
    "transactions": "transactions",
}
"""Sections that are modules with a `main()`, and run only when named."""


def shrunk(entry: Entry) -> Entry:
    """The entry at a size that only shows that it works."""

    def small(size: int) -> int:
        least = 2 * work.PROCESSES if entry.workload == "processes" else 4
        return min(size, max(size // 100, least))

    before = entry.before and (entry.before[0], small(entry.before[1]))
    return replace(entry, size=small(entry.size), before=before)
