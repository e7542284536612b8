import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import durable
from durable import (
    ApprovalPending,
    JournalCorrupt,
    JournalEvent,
    RunBusy,
    RunCancelled,
    RunJournal,
    RunPruned,
    StoreError,
    UsageError,
)


@pytest.fixture
def by_hand(journal):
    return RunJournal(journal)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def handle(journal, paid):
    @durable.durable_step(kind="model", name="ask")
    def ask():
        return {"call": "refund"}

    @durable.approval_gate
    @durable.side_effect(key="refund:{order}", name="refund")
    def refund(order):
        paid.append(order)
        return "sent"

    def handle(run_id):
        with journal.run(run_id, agent="support"):
            durable.iteration(0)
            ask()
            return refund("A1")

    return handle


def finish(journal, handle, run_id):
    with pytest.raises(ApprovalPending) as pending:
        handle(run_id)
    journal.approve(pending.value.approval_id, by="support")
    return handle(run_id)


def test_events_survive_a_kill(world):
    world.write("""
        def loop():
            log = RunJournal(journal)
            log.open_run("r1")
            for seq in range(3):
                if (seq, KIND_TOOL_RESULT) not in log.replay_index("r1"):
                    did(seq)
                    log.append(JournalEvent("r1", seq, KIND_TOOL_RESULT, {"result": seq}))
                    die_once(seq)
            log.close_run("r1")
    """)
    assert [world.call("loop()").killed for _ in range(4)] == [True, True, True, False]
    assert world.did == ["0", "1", "2"]


def test_a_path_is_a_sqlite_journal_and_its_folder_is_made(tmp_path):
    path = tmp_path / "new" / "runs.db"
    with RunJournal(path) as log:
        log.open_run("r1", agent="coder")
    with durable.Journal(f"sqlite:///{path}") as journal:
        assert [(run.id, run.agent, run.status) for run in journal.runs()] == [("r1", "coder", "running")]


def test_its_runs_are_listed_and_shown_and_left_alone_by_recovery(journal, by_hand):
    for run_id in ("open", "done", "failed"):
        by_hand.open_run(run_id)
    by_hand.close_run("done")
    by_hand.close_run("failed", "failed")
    by_hand.append(JournalEvent("done", 0, "tool_result", {"result": 5}))
    assert journal.recover() == []
    for status, run_id in {"running": "open", "succeeded": "done", "failed": "failed"}.items():
        assert [run.id for run in journal.runs(status)] == [run_id]
    last = journal.show("done").events[-1]
    assert (last.name, last.result) == ("tool_result 0", {"result": 5})


def test_an_operators_cancel_stands(journal, by_hand):
    by_hand.open_run("r1")
    journal.cancel("r1")
    by_hand.append(JournalEvent("r1", 0, "iteration"))
    assert by_hand.run_meta("r1").status == journal.info("r1").status == "cancelled"
    with pytest.raises(RunCancelled):
        by_hand.open_run("r1")


def test_a_decorated_run_reads_as_the_five_kinds(journal, by_hand, handle):
    finish(journal, handle, "r1")
    index = by_hand.replay_index("r1")
    assert list(index) == [
        (0, "iteration"),
        (1, "model_decision"),
        (2, "tool_call"),
        (2, "approval"),
        (2, "tool_result"),
    ]
    assert index[1, "model_decision"]["result"] == {"call": "refund"}
    assert index[2, "tool_call"] == {"name": "refund", "args": {"order": "A1"}, "idempotency_key": "refund:A1"}
    assert (index[2, "approval"]["status"], index[2, "approval"]["by"]) == ("approved", "support")
    assert index[2, "tool_result"]["result"] == "sent"
    assert by_hand.last_iteration("r1") == 0
    assert (by_hand.run_meta("r1").agent, by_hand.run_meta("r1").status) == ("support", "succeeded")


def test_a_decorated_run_is_among_the_interrupted_only_once_its_holder_has_gone(journal, by_hand):
    with pytest.raises(KeyboardInterrupt), journal.run("r1"):
        assert by_hand.interrupted_runs() == []
        raise KeyboardInterrupt
    assert by_hand.interrupted_runs() == ["r1"]


@pytest.mark.parametrize(
    "write",
    [
        lambda log: log.open_run("r1"),
        lambda log: log.close_run("r1"),
        lambda log: log.set_checkpoint("r1", "c"),
        lambda log: log.append(JournalEvent("r1", 2, "approval", {"status": "approved"})),
        lambda log: log.delete_run("r1"),
    ],
)
def test_nothing_changes_a_decorated_run_that_is_waiting(journal, by_hand, handle, write):
    with pytest.raises(ApprovalPending):
        handle("r1")
    before = journal.export("r1")
    with pytest.raises(UsageError, match="decorated run"):
        write(by_hand)
    assert journal.export("r1") == before


def test_a_decorated_run_cannot_take_the_id_of_one_recorded_by_hand(journal, by_hand):
    by_hand.open_run("r1")
    with pytest.raises(UsageError, match="RunJournal"), journal.run("r1"):
        pass


def test_a_live_run_cannot_be_deleted(journal, by_hand):
    with journal.run("r1"), pytest.raises(RunBusy):
        by_hand.delete_run("r1")


def test_deleting_a_decorated_run_keeps_its_key_and_retires_its_id(journal, by_hand, handle, paid):
    finish(journal, handle, "r1")
    for _ in range(2):
        by_hand.delete_run("r1")
    assert by_hand.run_meta("r1") is None
    for start in (handle, by_hand.open_run):
        with pytest.raises(RunPruned):
            start("r1")
    assert handle("r2") == "sent"
    assert paid == ["A1"]


def test_racing_writers_lose_nothing(url):
    def write(first):
        with RunJournal(url) as log:
            log.open_run("r1")
            for seq in range(first, first + 15):
                log.append(JournalEvent("r1", seq, "iteration", {"index": seq}))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, [0, 15, 30]))
    with RunJournal(url) as log:
        assert [event.seq for event in log.events("r1")] == list(range(45))


def test_a_damaged_event_is_not_mistaken_for_a_step_that_never_ran(journal, by_hand, tmp_path):
    by_hand.open_run("r1")
    by_hand.append(JournalEvent("r1", 0, "tool_result", {"result": "sent"}))
    with closing(sqlite3.connect(tmp_path / "journal.db")) as connection, connection:
        connection.execute("UPDATE lines SET line = replace(line, 'sent', 'lost')")
    with pytest.raises(JournalCorrupt, match="verify --accept"):
        by_hand.replay_index("r1")
    journal.accept_loss()
    assert by_hand.replay_index("r1") == {}


@pytest.mark.parametrize("content", [None, b"not a database"])
def test_importing_anything_else_names_the_file(by_hand, tmp_path, content):
    path = tmp_path / "other.db"
    if content:
        path.write_bytes(content)
    with pytest.raises(StoreError, match=r"other\.db cannot be read as a PraisonAI journal"):
        by_hand.import_praisonai(path)
    assert path.exists() == bool(content)


def test_importing_the_kit_loads_no_database():
    check = "import sys; from durable import RunJournal; print({'sqlite3', 'pymongo'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"
