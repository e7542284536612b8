"""Sending a signal: an id is stored once, at a flat cost, and the index is never taken for the truth."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import durable
from durable import AlreadyDecided, Journal, RunJournal, Waiting
from durable._journal import names
from durable.store import Append, Durability
from tests.stores.rig import forked

SIGNALS = "signal/1/r/go"


@pytest.fixture
def journal(each_journal):
    with suppress(Waiting), each_journal.run("r"):
        durable.wait_for_signal("go")
    return each_journal


def sent(journal):
    return [record.id for record in journal._backend.signals("r", "go")[1]]


def test_sending_reads_no_more_lines_after_many_signals_than_after_one(journal, monkeypatch):
    store, lines = journal._backend.store, []
    read = store.read
    monkeypatch.setattr(store, "read", lambda *given: lines.extend(found := read(*given)) or found)

    def cost(number):
        lines.clear()
        made_up = journal.signal("r", "go")
        for signal_id in (f"evt{number}", f"evt{number}", "evt0", made_up):
            journal.signal("r", "go", id=signal_id)
        return len(lines)

    cost(0)  # The first has no line before it, which could have closed the signal.
    assert len({cost(number) for number in range(1, 30)}) == 1
    assert len(sent(journal)) == 60


def test_an_id_with_another_payload_is_refused_whoever_made_it_up(journal):
    for signal_id in (journal.signal("r", "go", 1, id="evt"), journal.signal("r", "go", 1)):
        with pytest.raises(AlreadyDecided):
            journal.signal("r", "go", 2, id=signal_id)


def test_an_id_that_only_looks_like_ours_is_stored_once(journal):
    for _ in range(3):
        journal.signal("r", "go", id="0123456789abcdef-2")
        journal.signal("r", "go")
    assert sent(journal).count("0123456789abcdef-2") == 1


def test_racing_senders_store_each_id_once(journal, url):
    def send(_):
        with Journal(url) as own:
            for number in range(15):
                own.signal("r", "go", id=f"evt{number}")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(send, range(4)))
    assert sent(journal) == [f"evt{number}" for number in range(15)]


@pytest.mark.parametrize("last_write", ["index/", "signal/"])
def test_a_sender_killed_after_either_write_can_send_again(journal, url, last_write):
    def send_and_die():
        own = Journal(url)
        append = own._backend.store.append

        def fatal(line):
            written = append(line)
            return os.kill(os.getpid(), signal.SIGKILL) if line.stream.startswith(last_write) else written

        own._backend.store.append = fatal
        own.signal("r", "go", id="evt")

    assert forked(send_and_die) == -signal.SIGKILL
    for number in range(7):
        journal.signal("r", "go", id=f"other{number}")
    journal.signal("r", "go", id="evt"), journal.signal("r", "go", id="evt")
    assert sent(journal).count("evt") == 1


def test_a_signal_outlives_the_host_only_with_its_pointer(journal, monkeypatch):
    store, written = journal._backend.store, []
    append = store.append
    monkeypatch.setattr(store, "append", lambda line: written.append(line) or append(line))
    journal.signal("r", "go", id="evt")
    pointer, line = written
    assert line.durability is Durability.HOST
    assert pointer.stream in line.after


def test_a_pointer_past_lines_that_were_lost_hides_no_signal(journal):
    journal.signal("r", "go"), journal.signal("r", "go", id="evt")
    journal._backend.store.delete(SIGNALS)
    journal.signal("r", "go", id="evt"), journal.signal("r", "go", id="evt")
    assert sent(journal) == ["evt"]


def test_a_damaged_pointer_hides_no_signal(journal):
    store, pointer = journal._backend.store, names.signal_pointer(SIGNALS, "evt")
    journal.signal("r", "go", id="evt")
    store.delete(pointer)
    store.append(Append(pointer, 0, b"damage"))
    journal.signal("r", "go", id="evt")
    assert sent(journal) == ["evt"]


def test_the_index_is_not_exported_and_goes_with_its_run(journal):
    by_hand = RunJournal(journal)
    by_hand.open_run("h")
    journal.signal("r", "go", id="evt"), journal.signal("h", "go", id="evt")
    assert list(journal.export("r")["streams"]) == ["run/r", SIGNALS]
    journal.cancel("r")
    journal.prune("0s")
    by_hand.delete_run("h")
    left = [entry.stream for entry in journal._backend.store.streams()]
    assert [stream for stream in left if not stream.startswith("audit")] == ["import", "pruned/r"]
