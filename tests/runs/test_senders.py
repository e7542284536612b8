"""An attempt that ends while one of its effects still runs must not say that the sender has stopped."""

import asyncio
import threading
from contextlib import suppress

import pytest

from durable import NotDone, RunBusy, side_effect, workflow
from durable._engine import closing
from tests.support.world import until


@pytest.mark.parametrize("how", ["interrupted", "interrupted twice", "cancelled", "cancelled, with an async effect"])
def test_a_run_is_held_until_the_effect_that_it_left_behind_has_ended(each_journal, monkeypatch, how):
    monkeypatch.setattr("durable._scheduler.in_flight.HURRIED", 0.05)
    monkeypatch.setattr("durable._scheduler.in_flight.SHIELD", -0.95)
    journal, sent, may_end = each_journal, [], threading.Event()
    effect = side_effect(key="mail", name="send", reconcile=lambda: NotDone(final=True))

    @effect
    def send():
        sent.append("mail")
        may_end.wait(60)

    @effect
    async def send_async():
        await asyncio.to_thread(send.__wrapped__)

    @workflow(id="r", journal=journal)
    def interrupted():
        threading.Thread(target=send_until_stopped).start()
        until(lambda: sent)
        raise KeyboardInterrupt

    def send_until_stopped():
        with suppress(BaseException):
            send()

    async def send_async_until_stopped():
        with suppress(BaseException):
            await send_async()

    @workflow(id="r", journal=journal)
    async def cancelled():
        await asyncio.shield(send_async_until_stopped() if "async" in how else asyncio.to_thread(send_until_stopped))

    async def interrupt_again(*_):
        raise KeyboardInterrupt

    def require_held_until_it_ends():
        try:
            assert journal.effect("mail").state == "running"
            with pytest.raises(RunBusy):
                journal.resume("r")
        finally:
            may_end.set()
        until(lambda: not journal._backend.store.is_held("run/r"))

    async def cancel():
        task = asyncio.create_task(cancelled())
        await asyncio.to_thread(until, lambda: sent)
        task.cancel()
        await asyncio.wait([task])
        await asyncio.to_thread(require_held_until_it_ends)

    if how == "interrupted twice":
        monkeypatch.setattr(closing, "end", interrupt_again)
    if how.startswith("interrupted"):
        with pytest.raises(KeyboardInterrupt):
            interrupted()
        require_held_until_it_ends()
    else:
        asyncio.run(cancel())
    assert journal.effect("mail").state == "done" and sent == ["mail"]
