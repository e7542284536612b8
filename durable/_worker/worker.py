"""A dispatcher on a thread of its own, for the length of a `with` or an `async with`."""

from __future__ import annotations

import asyncio
import os
from concurrent.futures import Future
from typing import Self

from durable._errors import UsageError
from durable._journal.backend import Backend
from durable._journal.stream import log
from durable._platform import wait_for
from durable._scheduler.drivers import AsyncDriver
from durable._worker import places
from durable._worker.dispatcher import Dispatcher, Settings


class Worker:
    """What `journal.worker` returns. It runs what is ready until its `with` or `async with` ends, and then drains."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._backend = backend
        self._settings = settings
        self._dispatcher: Dispatcher | None = None

    def __enter__(self) -> Self:
        self._start(None)
        return self

    def __exit__(self, *error: object) -> None:
        ended = self._stop()
        wait_for(ended)
        ended.result()

    async def __aenter__(self) -> Self:
        self._start(asyncio.get_running_loop())
        return self

    async def __aexit__(self, *error: object) -> None:
        """A cancellation waits for the drain, since the attempts need this loop to record their ends."""
        io, ended = AsyncDriver(), asyncio.wrap_future(self._stop())
        await io.join(ended)
        ended.result()
        io.deliver()

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> None:
        if self._dispatcher:
            raise UsageError("This worker is already running. Call journal.worker for each `with`.")
        dispatcher = self._dispatcher = Dispatcher(self._backend, self._settings, loop)
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()
        self._ended, self._process = ended, os.getpid()

        def serve() -> None:
            try:
                dispatcher.serve()
            except BaseException as error:
                if not self._settings.once:  # Its owner hears of this only when the block ends.
                    log.exception("The worker has stopped")
                ended.set_exception(error)
            else:
                ended.set_result(None)

        places.on_a_thread(serve)

    def _stop(self) -> Future[None]:
        dispatcher, self._dispatcher = self._dispatcher, None
        assert dispatcher
        if self._process == os.getpid():
            dispatcher.stop()
        else:  # A forked child is leaving its parent's `with`. It has no thread to wait for, and nothing to drain.
            self._ended = Future()
            self._ended.set_result(None)
        return self._ended


async def one_pass(backend: Backend, settings: Settings) -> None:
    """Serve on the caller's loop until nothing is left to do."""
    async with Worker(backend, settings) as worker:
        await asyncio.wait([asyncio.wrap_future(worker._ended)])
