"""Cuts a failing scenario down to one whose story is short enough to read.

Any change to a scenario moves every later draw, so each smaller one is played under several seeds.
"""

import re
from dataclasses import replace

from tests.simulation.concurrency.scenario import AROUND, IN_TASKS, IN_THREADS, LEAVES
from tests.simulation.concurrency.world import simulate


def symptom(error):
    """The first line of a violation, without the names and numbers that differ between schedules."""
    line = str(error).partition("\n")[0]
    return re.sub(r"'[^']*'|\S*\d\S*", "_", line)[:130]


def shrink(scenario, error, tries=20):
    """The smallest scenario found with the same symptom, and its violation."""
    while True:
        failures = (_failure(smaller, symptom(error), tries) for smaller in _smaller_scenarios(scenario))
        found = next(filter(None, failures), None)
        if found is None:
            return scenario, error
        scenario, error = found


def _failure(scenario, wanted, tries):
    for seed in (scenario.seed, *range(tries)):
        seeded = replace(scenario, seed=seed)
        try:
            simulate(seeded)
        except AssertionError as error:
            if symptom(error) == wanted:
                return seeded, error
    return None


def _smaller_scenarios(scenario):
    for name, least in {"fault_rate": 0, "upkeep": (), "jitter": 0, "crowding": 0, "store_delay": 0}.items():
        if getattr(scenario, name) != least:
            yield replace(scenario, **{name: least})
    for name in ("programs", "faults"):
        yield from (replace(scenario, **{name: rest}) for rest in _without_one(getattr(scenario, name), 1))
    for index, program in enumerate(scenario.programs):
        for smaller in _smaller_programs(program):
            yield replace(scenario, programs=_spliced(scenario.programs, index, (smaller,)))
    if scenario.actors > 1:
        yield replace(scenario, actors=scenario.actors // 2)


def _smaller_programs(program, fewest=1):
    yield from _without_one(program, fewest)
    for index, op in enumerate(program):
        yield from (_spliced(program, index, ops) for ops in _replacements(op))


def _replacements(op):
    if op.kind in AROUND:
        yield op.inner
    elif op.kind in IN_TASKS:
        yield from (branch.inner for branch in op.inner)
    if op.kind in (*LEAVES, *IN_THREADS) and op.kind != "step":
        yield (op._replace(kind="step", inner=()),)
    for inner in _smaller_programs(op.inner, 2 if op.kind in IN_TASKS else 1):
        yield (op._replace(inner=inner),)


def _without_one(items, fewest):
    return [_spliced(items, index, ()) for index in range(len(items))] if len(items) > fewest else []


def _spliced(items, index, replacement):
    return (*items[:index], *replacement, *items[index + 1 :])
