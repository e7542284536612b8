"""The same seeded calls go to PraisonAI's RunJournal and to ours, and every answer must match."""

import dataclasses
import inspect
import random
from datetime import date

import pytest

import durable
from durable import AlreadyDecided, RunJournal, StoreError
from tests.adapters.praisonai_adapter import offline  # noqa: F401

theirs = pytest.importorskip("praisonaiagents.runtime.journal")

RUNS = ["r1", "r2", "ticket:7/é", "it's"]
KINDS = [*sorted(theirs.VALID_KINDS), "nonsense"]
PAYLOADS = [
    {},
    {"index": 3},
    {"index": "4"},
    {"index": None},
    {"index": "x"},
    {"args": (1, 2.5, None), 7: "seven", "when": date(2030, 1, 2)},
    {"$": "dict", "of": [], "text": "line\nbreak \u2028 \ud800", "big": 10**30, "far": float("inf")},
]


def a_write(dice):
    run, pick = dice.choice(RUNS), dice.choice
    event = (run, pick([0, 1, 2, 5, "3", -1]), pick(KINDS), pick(PAYLOADS), dice.random() * 1e9)
    options = {"agent": pick(["", "a"]), "task": pick(["", "t"]), "checkpoint_id": pick([None, "c0"])}
    metadata, checkpoint = pick([None, *PAYLOADS]), pick(["c1", "c2", None])
    outcome = pick([(), ("done",), ("succeeded",), ("failed",), ("cancelled",), ("gave up",), ("running",), ("",)])
    return pick(
        [
            *[lambda api, journal: journal.append(api.JournalEvent(*event))] * 8,
            *[lambda api, journal: journal.open_run(run, metadata=metadata, **options)] * 3,
            *[lambda api, journal: journal.close_run(run, *outcome)] * 2,
            lambda api, journal: journal.set_checkpoint(run, checkpoint),
            lambda api, journal: journal.delete_run(run),
        ]
    )


def ending(call, *args):
    try:
        return call(*args)
    except (ValueError, RuntimeError) as error:
        return ValueError if isinstance(error, ValueError) else RuntimeError


def answers(journal, run, *, times=False):
    meta, events = journal.run_meta(run), journal.events(run)
    pairs = [[event.seq, event.kind] for event in events]
    orders = [pairs, pairs[::-1], pairs[1:], [kind for _, kind in pairs], ["iteration"], []]
    return {
        "meta": meta and {name: value for name, value in vars(meta).items() if times or not name.endswith("_at")},
        "events": [dataclasses.astuple(event) for event in events],
        "index": list(journal.replay_index(run).items()),
        "iteration": journal.last_iteration(run),
        "orders": [ending(journal.assert_replay_order, run, order) for order in orders],
        "interrupted": journal.interrupted_runs(),
    }


def compare(ours, seed, calls):
    dice, reference = random.Random(seed), theirs.RunJournal(":memory:")
    for number in range(calls):
        write = a_write(dice)
        assert ending(write, durable, ours) == ending(write, theirs, reference)
        run = dice.choice(RUNS)
        assert answers(ours, run) == answers(reference, run), f"after call {number}"


@pytest.mark.parametrize("seed", range(8))
def test_every_answer_matches_theirs(seed):
    with RunJournal(":memory:") as ours:
        compare(ours, seed, 200)


def test_every_answer_matches_theirs_on_each_store(url):
    with RunJournal(url) as ours:
        compare(ours, 100, 80)


def test_the_names_and_signatures_are_theirs():
    def shape(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    for name in [name for name in vars(theirs) if name.startswith("KIND_") or name == "VALID_KINDS"]:
        assert getattr(durable, name) == getattr(theirs, name)
    for name, method in vars(theirs.RunJournal).items():
        if not name.startswith("_"):
            assert shape(getattr(RunJournal, name)) == shape(method)
    for name in ("JournalEvent", "RunMeta"):
        assert shape(getattr(durable, name)) == shape(getattr(theirs, name))


@pytest.fixture
def their_file(tmp_path):
    dice, journal = random.Random(5), theirs.RunJournal(str(tmp_path / "their 100%?.db"))
    for _ in range(150):
        ending(a_write(dice), theirs, journal)
    journal.append(theirs.JournalEvent("never opened", 0, "iteration", {"index": 1}))
    journal.open_run("reopened")
    journal.close_run("reopened", "failed")
    journal.open_run("reopened")
    yield journal, tmp_path / "their 100%?.db"
    journal.close()


def test_their_file_is_imported_whole_and_a_second_import_changes_nothing(their_file, url):
    reference, path = their_file
    with RunJournal(url) as ours:
        imported = ours.import_praisonai(path)
        assert {"never opened", "reopened"} < set(imported)
        assert ours.import_praisonai(path) == imported
        for run in {*RUNS, *imported}:
            assert answers(ours, run, times=True) == answers(reference, run, times=True)


def test_an_import_onto_a_taken_id_copies_nothing(their_file, journal):
    with journal.run("reopened"):
        pass
    with pytest.raises(AlreadyDecided, match="'reopened'"):
        RunJournal(journal).import_praisonai(their_file[1])
    assert [run.id for run in journal.runs()] == ["reopened"]


def test_opening_their_file_says_how_to_import_it(their_file):
    reference, path = their_file
    with pytest.raises(StoreError, match="import_praisonai"):
        RunJournal(path)
    assert reference.run_meta("reopened").status == "running"
