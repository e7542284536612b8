"""Writing one test for sync and async code."""

import asyncio
import inspect

import pytest


class Mode:
    def __init__(self, is_async):
        self.is_async = is_async

    def pick(self, sync, asynchronous):
        return asynchronous if self.is_async else sync

    def function(self, source, **names):
        """What `source` defines last. It is written as async code, and loses `async` and `await` in the sync mode."""
        source = inspect.cleandoc(source)
        source = source if self.is_async else source.replace("async ", "").replace("await ", "")
        namespace = {"__name__": "written", **names}
        exec(source, namespace)
        return list(namespace.values())[-1]

    def finish(self, value):
        return asyncio.run(value) if inspect.iscoroutine(value) else value

    def run(self, journal, run_id, *calls):
        """Make the calls in one attempt at the run, and give the last one's result."""

        async def attempt():
            async with journal.run(run_id):
                return [await call() for call in calls][-1]

        if self.is_async:
            return asyncio.run(attempt())
        with journal.run(run_id):
            return [call() for call in calls][-1]


both_modes = pytest.mark.parametrize("mode", [Mode(False), Mode(True)], ids=["sync", "async"])
