import asyncio
import itertools
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import durable
from durable import AlreadyDecided, UsageError, Waiting
from durable._journal.stream import Stream
from tests.support.modes import both_modes
from tests.support.world import until


def closer(mode, journal, then="await durable.wait_for_signal('end')"):
    return mode.function(
        f"""
        @durable.workflow(id="chat", journal=journal)
        async def chat():
            first = await durable.wait_for_signal("message")
            rest = await durable.close_signals("message")
            again = await durable.close_signals("message")
            {then}
            return first, rest, again
        """,
        durable=durable,
        journal=journal,
    )


@both_modes
def test_closing_gives_the_unread_signals_and_refuses_later_ones(each_journal, mode, caplog):
    chat, payloads = closer(mode, each_journal), ["a", None, [], {"b": (1, 2)}]
    each_journal.submit(chat)
    for number, payload in enumerate(payloads):
        each_journal.signal("chat", "message", payload, id=f"m{number}")
    with pytest.raises(Waiting):
        mode.finish(chat())

    for signal_id in ("late", "late", None):
        with pytest.raises(AlreadyDecided, match="has closed the signal 'message'"):
            each_journal.signal("chat", "message", "too late", id=signal_id)
    assert each_journal.signal("chat", "message", [], id="m2") == "m2"
    each_journal.signal("chat", "end")
    assert mode.finish(chat()) == ("a", payloads[1:], [])
    assert caplog.messages == []


@both_modes
def test_a_wait_for_a_closed_signal_fails_and_does_not_hang(journal, mode):
    chat = closer(mode, journal, "await durable.wait_for_signal('message')")
    journal.signal(journal.submit(chat), "message")
    with pytest.raises(UsageError, match="which it has closed"):
        mode.finish(chat())


@pytest.mark.parametrize("overtaken", ["the signal", "the close"])
def test_a_signal_that_races_with_the_close_is_either_given_or_refused(journal, monkeypatch, overtaken):
    @durable.workflow(id="chat", journal=journal)
    def chat():
        return durable.close_signals("message")

    def send():
        with suppress(AlreadyDecided):
            accepted.append("hello" if journal.signal("chat", "message", "hello") else None)

    def close():
        with suppress(Waiting), journal.run("chat"):
            given.extend(durable.close_signals("message"))
            durable.wait_for_signal("never")

    def length_and_then_the_other(stream):
        found = length(stream)
        if stream.endswith("/message") and others:
            other = threading.Thread(target=others.pop())
            other.start()
            other.join()
        return found

    accepted, given, length = [], [], journal._backend.store.length
    first, *others = (send, close) if overtaken == "the signal" else (close, send)
    journal.submit(chat)
    monkeypatch.setattr(journal._backend.store, "length", length_and_then_the_other)
    first()
    assert given == accepted == ([] if overtaken == "the signal" else ["hello"])


@pytest.mark.parametrize("closes_again", [False, True])
def test_a_close_that_is_cancelled_at_any_write_loses_no_signal(journal, monkeypatch, caplog, closes_again):
    ids = ['\0["a"]', "b\nc", "d"]

    def cancel_at_the_nth(stream, *args):
        if closing and next(writes) == nth:
            closing[0].cancel()
        return post(stream, *args)

    async def close():
        return await durable.close_signals("message")

    @durable.workflow(id="chat:{nth}", journal=journal)
    async def chat(nth):
        closing.append(asyncio.create_task(close()))
        await asyncio.wait(closing)
        task = closing.pop()
        got = [] if task.cancelled() else task.result()
        return task.cancelled(), got + (await close() if closes_again else [])

    post, closing = Stream.post, []
    monkeypatch.setattr(Stream, "post", cancel_at_the_nth)
    for nth in itertools.count():
        writes, run_id = itertools.count(), journal.submit(chat, nth)
        for each in ids:
            journal.signal(run_id, "message", each, id=each)
        caplog.clear()
        was_cancelled, got = asyncio.run(chat(nth))
        if was_cancelled and not closes_again:
            assert got == [] and all(repr(each) in caplog.text for each in ids)
        else:
            assert got == ids and not caplog.text
            assert [journal.signal(run_id, "message", each, id=each) for each in ids] == ids
        if not was_cancelled:
            break
    assert nth > 1


def test_the_documented_hand_over_gives_each_message_once_and_in_order_through_kills(world):
    page = (Path(__file__).parents[2] / "docs" / "conversations.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.S)
    pattern, sending = blocks[1], blocks[2].partition("with journal.worker")[0]
    world.write(
        """
        @durable_step
        def answer(history):
            return history[-1]

        def submit_between_kills(*call, submit=journal.submit):
            if call[2] == 2:
                die_once("before the submit")
            run_id = submit(*call)
            if call[2] == 3:
                die_once("after the submit")
            return run_id

        journal.submit = submit_between_kills

        def serve():
            with journal.worker():
                wait_for_file("stop")
        """,
        pattern,
    )
    names = {"journal": world.journal, "AlreadyDecided": AlreadyDecided}
    exec(sending, names)
    first = world.call("journal.submit(chat, 'ann', 1, [], [])").value
    sent = {sender: [f"{sender}{number}" for number in range(12)] for sender in "abc"}

    def keep_sending(sender):
        run_id, dice = first, random.Random(sender)
        for text in sent[sender]:
            before, run_id = run_id, names["send"](run_id, text, text)
            assert names["send"](before, text, text) == run_id  # As after a response that was lost.
            time.sleep(dice.random() * 0.6)

    def has_answered_all():
        if workers[-1].poll() is not None:
            assert world.finish(workers[-1]).killed
            workers.append(world.start("serve()"))
        return any(run.id == "chat:ann:13" for run in world.journal.runs())

    workers = [world.start("serve()")]
    with ThreadPoolExecutor() as pool:
        senders = pool.map(keep_sending, sent)
        until(has_answered_all, 120)
        list(senders)

    events = [event for part in range(1, 13) for event in world.journal.show(f"chat:ann:{part}").events]
    answered = [event.result for event in events if event.name == "answer"]
    assert {sender: [text for text in answered if text[0] == sender] for sender in sent} == sent
    assert len(workers) == 3
    assert world.journal.show("chat:ann:13").input["unread"] == []
