"""Writes that share a flush keep their order, and one cursor's conflict is not another's."""

import pytest

from durable import StoreError
from durable._format.records import Notified
from durable._journal.stream import Stream
from durable._journal.writes import WriteQueue


def cursors(journal, *names):
    store = journal._backend.store
    queue = WriteQueue(store)
    return [Stream(store, name, queue) for name in names]


def post(*streams):
    return [stream.post(Notified(at=number)) for number, stream in enumerate(streams)]


def finish(writes):
    return [write.cursor.queue.finish(write) for write in writes]


def test_a_cursor_that_is_behind_does_not_fail_one_that_is_up_to_date(each_journal):
    sender, latecomer = cursors(each_journal, "key/k", "key/k")
    assert sender.append(Notified(at=9))
    assert finish(post(latecomer, sender)) == [False, True]
    assert [record.at for record in latecomer.records()] == [9, 1]


def test_a_cursor_that_has_conflicted_writes_nothing_more_in_that_flush(each_journal):
    first, second = cursors(each_journal, "s", "s")
    assert finish(post(first, second, second, first, second)) == [True, False, False, True, False]
    assert (first.position, second.position) == (2, 0)


def test_a_conflict_holds_even_if_another_cursor_then_fills_the_gap(journal):
    ahead, other = cursors(journal, "s", "s")
    ahead.position = 1  # The line that it had seen was rolled back.
    assert finish(post(ahead, other, ahead)) == [False, True, False]


def test_lines_keep_their_order_and_a_failure_spares_those_already_written(journal, monkeypatch):
    store, commits = journal._backend.store, []
    append_many = store.append_many

    def fails_second(appends):
        commits.append([append.stream for append in appends])
        if len(commits) == 2:
            raise StoreError("The disk is gone.")
        return append_many(appends)

    monkeypatch.setattr(store, "append_many", fails_second)
    a, key, same_key, b = cursors(journal, "a", "key/k", "key/k", "b")
    writes = post(a, key, same_key, b, key)
    assert finish(writes[:2]) == [True, True]
    for write in writes[2:]:
        with pytest.raises(StoreError, match="disk is gone"):
            finish([write])
    assert commits == [["a", "key/k"], ["key/k", "b"]]


def test_a_failed_line_leaves_no_gap_under_the_later_lines_of_its_cursor(journal, monkeypatch):
    def fails(append):
        raise StoreError("The disk is full.")

    failed, other = cursors(journal, "a", "b")
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(journal._backend.store, "append", fails)
        finish(post(failed))
    later, unrelated = post(failed, other)
    assert finish([unrelated]) == [True]
    with pytest.raises(StoreError, match="disk is full"):
        finish([later])
    assert journal._backend.store.read("a") == []
