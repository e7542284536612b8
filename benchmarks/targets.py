"""The targets. Each is a ratio of figures that one section took side by side."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import contenders as c
from benchmarks import work
from benchmarks.rounds import Row
from benchmarks.sections import MANY


class Absent(LookupError):
    """An entry was left out, or failed."""


class Rows:
    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows

    def of(self, contender: c.Contender, variant: str = "") -> list[Row]:
        """Its entries, the smallest first."""
        found = [row for row in self._rows if (row["system"], row["variant"]) == (contender.label, variant)]
        if not found or any("error" in row for row in found):
            raise Absent(contender.label)
        return found

    def usual(self, contender: c.Contender, variant: str = "") -> float:
        return self.of(contender, variant)[0]["each"]

    def larger(self, contender: c.Contender, variant: str = "") -> float:
        return self.of(contender, variant)[-1]["each"]

    def fastest_peer(self) -> float:
        """Each peer is taken at whichever of its sizes suits it best."""
        return min(row["each"] for peer in c.TUNED for row in self.of(peer))


@dataclass(frozen=True)
class Target:
    measure: str
    section: str
    limit: float
    ratio: Callable[[Rows], float]
    at_least: bool = False

    @property
    def is_headline(self) -> bool:
        return self.measure in _HEADLINES

    def is_met_by(self, ratio: float) -> bool:
        return ratio >= self.limit if self.at_least else ratio <= self.limit


def _over(top: c.Contender, bottom: c.Contender, variant: str = "") -> Callable[[Rows], float]:
    return lambda rows: rows.usual(top, variant) / rows.usual(bottom)


def _scaling(contender: c.Contender, variant: str = "") -> Callable[[Rows], float]:
    return lambda rows: rows.larger(contender, variant) / rows.usual(contender, variant)


def _filling(what: str, store: c.Contender = c.SQLITE) -> Callable[[Rows], float]:
    return lambda rows: rows.usual(store, f"{what}, full journal") / rows.usual(store, f"{what}, new journal")


def _on_postgres(measure: str, limit: float, ratio: Callable[[Rows], float], at_least: bool = False) -> Target:
    return Target(f"PostgreSQL: {measure}", "postgresql", limit, ratio, at_least)


def _counted(variant: str, fact: str) -> Callable[[Rows], float]:
    """To the nearest whole, since a run's own few are spread over its calls."""
    return lambda rows: round(rows.of(c.POSTGRES, variant)[0][fact])


def _storage(rows: Rows) -> float:
    row = rows.of(c.SQLITE)[0]
    return row["stored"] / row["results"]


def _replay_memory(rows: Rows) -> float:
    row = rows.of(c.SQLITE, "replay")[-1]
    return row["growth"] / row["held"]


_HEADLINES = {
    "A step, over a raw insert",
    "The fastest peer's step, over a step",
    "An async step, over a raw insert",
    "An effect, over one flushed insert and one plain",
    "Replaying a step, over a raw insert",
    "The 200-turn agent: storage, over the raw results",
    "The 200-turn agent: a turn, over the fastest peer's",
    "The 2,000-turn agent: a turn, over tuned DBOS's",
    "An effect with a million keys stored, over a new journal",
    "PostgreSQL: a step, over a raw insert",
    "PostgreSQL: DBOS's step, over a step",
    "PostgreSQL: an effect, over a flushed insert",
}
"""The targets that the manual shows. The others stand beside the full tables."""

TARGETS = [
    Target("A step, over a raw insert", "steps", 2.5, _over(c.SQLITE, c.INSERT)),
    Target(
        "The fastest peer's step, over a step",
        "steps",
        15,
        lambda rows: rows.fastest_peer() / rows.usual(c.SQLITE),
        at_least=True,
    ),
    Target("An async step, over a raw insert", "async", 4, _over(c.SQLITE, c.INSERT)),
    Target(
        "An effect, over one flushed insert and one plain",
        "effects",
        4,
        lambda rows: rows.usual(c.SQLITE) / (rows.usual(c.INSERT_FLUSHED) + rows.usual(c.INSERT)),
    ),
    Target(
        "What a limit that is not full adds to a step, over a step",
        "limits",
        2,
        lambda rows: rows.usual(c.SQLITE, "under a limit") / rows.usual(c.SQLITE) - 1,
    ),
    Target("Replaying a step, over a raw insert", "replay", 0.75, _over(c.SQLITE, c.INSERT, "replay")),
    Target("A step on MongoDB, over a raw `insert_one`", "steps", 1.5, _over(c.MONGO, c.INSERT_ONE)),
    Target("Round trips for a step on MongoDB", "trips", 1, lambda rows: rows.of(c.MONGO, "a step")[0]["trips"]),
    Target("A step outside a run, over a bare wrapt pass-through", "outside", 2, _over(c.SQLITE, c.WRAPT)),
    Target(
        f"The rate of {work.AT_ONCE} effects at once, over the serial rate",
        "effects",
        4,
        lambda rows: rows.usual(c.SQLITE) / rows.usual(c.SQLITE, f"{work.AT_ONCE} at once"),
        at_least=True,
    ),
    Target("The 200-turn agent: storage, over the raw results", "agent", 1.5, _storage),
    Target(
        "The 200-turn agent: a turn, over the fastest peer's",
        "agent",
        0.2,
        lambda rows: rows.usual(c.SQLITE) / rows.fastest_peer(),
    ),
    Target(
        "The 2,000-turn agent: a turn, over tuned DBOS's",
        "agent",
        1.14,
        lambda rows: rows.larger(c.SQLITE) / rows.larger(c.DBOS_TUNED),
    ),
    *(
        Target(f"{what.capitalize()}, with ten times as many", "many", 1.3, _scaling(c.SQLITE, what))
        for what in MANY.values()
    ),
    Target("A step with ten times the steps, over the usual", "steps", 1.3, _scaling(c.SQLITE)),
    Target("An effect with ten times the effects, over the usual", "effects", 1.3, _scaling(c.SQLITE)),
    Target("A step with a million keys stored, over a new journal", "keys", 1.3, _filling("a step")),
    Target("An effect with a million keys stored, over a new journal", "keys", 1.3, _filling("an effect")),
    Target("Replaying 100,000 steps: memory taken, over the stored size", "replay", 3, _replay_memory),
    Target("`import durable`, over `import dbos`", "imports", 1 / 3, _over(c.IMPORT_KIT, c.IMPORT_DBOS)),
    *(
        Target(f"{what} on {name} with 100,000 finished runs, over none", "waiting", 2, _scaling(store, workload))
        for name, store in [("SQLite", c.SQLITE), ("MongoDB", c.MONGO)]
        for what, workload in [("Listing approvals", "approvals"), ("A `recover` pass", "recover")]
    ),
    _on_postgres("round trips for a step", 1, lambda rows: rows.of(c.POSTGRES, "a step, counted")[0]["trips"]),
    _on_postgres("a step, over a raw insert", 2.25, _over(c.POSTGRES, c.POSTGRES_INSERT, "a step")),
    _on_postgres(
        "DBOS's step, over a step",
        3,
        lambda rows: rows.usual(c.POSTGRES_DBOS) / rows.usual(c.POSTGRES, "a step"),
        at_least=True,
    ),
    _on_postgres("flushes for an effect", 1, _counted("an effect, traced", "flushes")),
    _on_postgres("an effect, over a flushed insert", 4, _over(c.POSTGRES, c.POSTGRES_FLUSHED, "an effect")),
    *(
        _on_postgres(f"{what} with a million keys stored, over a new journal", 1.3, _filling(what, c.POSTGRES))
        for what in ("a step", "an effect")
    ),
    *(
        _on_postgres(f"{what} with 100,000 finished runs, over none", 1.3, _scaling(c.POSTGRES, workload))
        for what, workload in [("listing approvals", "approvals"), ("a `recover` pass", "recover")]
    ),
    _on_postgres("connections for 1,000 runs at once", 10, _counted("runs at once", "connections")),
]
