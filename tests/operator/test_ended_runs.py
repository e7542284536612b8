"""Signalling, submitting to and pruning runs that have ended."""

from contextlib import suppress

import pytest

import durable
from durable import AlreadyDecided, Journal, Waiting, side_effect, workflow
from durable._journal import signals


@pytest.fixture
def listener(journal):
    @workflow(id="r", journal=journal)
    def listener():
        if durable.wait_for_signal("go") == "fail":
            raise ValueError

    return listener


def end(journal, listener, status):
    with suppress(Waiting):
        listener()
    journal.signal("r", "go", "fail" if status == "failed" else "ok", id="first")
    if status == "cancelled":
        journal.cancel("r")
    with suppress(ValueError, durable.RunCancelled):
        listener()
    assert journal.info("r").status == status


@pytest.mark.parametrize("status", ["succeeded", "cancelled"])
def test_a_signal_to_a_run_that_has_ended_is_refused_unless_it_is_a_repeat(journal, listener, status):
    end(journal, listener, status)
    before = journal.export("r")
    assert journal.signal("r", "go", "ok", id="first") == "first"
    for payload, signal_id in (("ok", None), ("ok", "second"), ("other", "first")):
        with pytest.raises(AlreadyDecided, match=status):
            journal.signal("r", "go", payload, id=signal_id)
    assert journal.export("r") == before


def test_a_signal_that_the_end_overtakes_is_reported(journal, listener, monkeypatch):
    with suppress(Waiting):
        listener()
    journal.signal("r", "go")
    send = signals.send
    monkeypatch.setattr(signals, "send", lambda *args, **options: (listener(), send(*args, **options))[1])
    with pytest.raises(AlreadyDecided):
        journal.signal("r", "go")


def test_a_failed_run_keeps_a_signal_for_its_retry_and_the_sender_is_warned(journal, caplog):
    with suppress(ValueError), journal.run("r"):
        raise ValueError
    journal.signal("r", "go", 7)
    assert "has failed" in caplog.text
    with journal.run("r"):
        assert durable.wait_for_signal("go") == 7


@pytest.mark.parametrize("status", ["succeeded", "failed", "cancelled"])
def test_a_first_submit_to_a_run_that_has_ended_is_refused(journal, listener, status):
    end(journal, listener, status)
    with pytest.raises(AlreadyDecided, match=status):
        journal.submit(listener)


@pytest.mark.parametrize("called_first", [False, True])
@pytest.mark.parametrize("status", ["succeeded", "failed", "cancelled"])
def test_the_same_submit_again_gives_the_runs_id(journal, listener, status, called_first):
    if called_first:
        with suppress(Waiting):
            listener()
    journal.submit(listener)
    end(journal, listener, status)
    assert journal.submit(listener) == "r"
    assert journal.prune("0s") == ["r"]
    assert not journal._backend.store.streams("submitted/")


def test_a_workflow_is_not_resumed_in_a_journal_other_than_its_own(journal, listener, tmp_path):
    journal.submit(listener)
    durable.migrate(journal.url, f"sqlite:///{tmp_path}/copy.db")
    with Journal(f"sqlite:///{tmp_path}/copy.db") as copy, pytest.raises(durable.NotFound, match="of its own"):
        copy.resume("r")


def test_prune_keeps_a_failed_run_whose_key_is_unknown_with_its_family_and_says_why(each_journal, clock, caplog):
    journal = each_journal

    @side_effect(key="pay")
    def pay():
        raise TimeoutError

    @workflow(id="quote", journal=journal)
    def quote():
        return 5

    @workflow(id="payment", journal=journal)
    def payment():
        return pay()

    @workflow(id="order", journal=journal)
    def order():
        return quote(), payment()

    with suppress(TimeoutError):
        order()
    with suppress(ValueError), journal.run("other"):
        raise ValueError
    clock.skipped += 2 * 86400
    assert journal.prune("1d") == ["other"]
    assert "Run 'order' is kept: it failed, and its key 'pay' is unknown" in caplog.text
    journal.settle("pay", done=True, result="paid")
    assert journal.prune("1d") == []
    assert order() == (5, "paid")
    assert sorted(journal.prune("0s")) == ["order", "payment", "quote"]


@pytest.mark.parametrize("end", ["succeeded", "failed", "cancelled"])
def test_signals_that_a_run_never_received_are_logged_and_shown(each_journal, end, caplog):
    @durable.workflow(id="r", journal=each_journal)
    def flow():
        durable.wait_for_signal("go")
        if end == "cancelled":
            durable.wait_for_signal("never")
        assert end == "succeeded"

    each_journal.submit(flow)
    for number, name in enumerate(("go", "typo", "go")):
        each_journal.signal("r", name, [number], id=f"s{number}", by="ann")
    each_journal.recover()
    if end == "cancelled":
        each_journal.cancel("r")
    left = [(each.name, each.id, each.payload, each.sent_by) for each in each_journal.show("r").unreceived]
    assert left == [("typo", "s1", [1], "ann"), ("go", "s2", [2], "ann")]
    assert caplog.text.count(f"({end}) with signals that it never received: 'typo' (id 's1'), 'go' (id 's2')") == 1


def test_a_signal_that_the_end_overtakes_is_refused_and_so_is_its_repeat(journal, monkeypatch):
    @durable.workflow(id="r", journal=journal)
    def flow():
        pass

    def send_too_late(*args, send=signals.send, **kwargs):
        flow()
        return send(*args, **kwargs)

    journal.submit(flow)
    monkeypatch.setattr(signals, "send", send_too_late)
    for _ in range(2):
        with pytest.raises(durable.AlreadyDecided, match="will never receive"):
            journal.signal("r", "go", id="late")
