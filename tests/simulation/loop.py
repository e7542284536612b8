"""asyncio's own event loop, on a simulated thread: it blocks in virtual time, and does nothing that is not seeded.

asyncio keeps tasks in sets, so their addresses decide the order in which a task group cancels them. Here each task and
future draws its hash from the seed. That order then differs between attempts, as it does in life, and is repeatable.
"""

import asyncio
import contextvars
from contextlib import suppress

from greenlet import getcurrent

from durable._scheduler import drivers
from tests.simulation import threads
from tests.simulation.scheduler import Dead, Violation

BUSIEST = 20_000
"""Turns of a loop with no pause. One that takes more is spinning."""


class Task(asyncio.Task):
    def __init__(self, coroutine, *, loop, context=None, **options):
        self.hash, self.number = loop.draw_hash(), loop.count_task()
        self.context = contextvars.copy_context() if context is None else context
        super().__init__(coroutine, loop=loop, context=self.context, **options)

    def __hash__(self):
        return self.hash


class ShieldedTask(Task, drivers._Shielded):
    """The kit makes the task of an effect's body by itself, and not through the loop's factory."""


class Future(asyncio.Future):
    def __init__(self, *, loop):
        self.hash = loop.draw_hash()
        super().__init__(loop=loop)

    def __hash__(self):
        return self.hash


class Loop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.thread = getcurrent()
        self.process, self.scheduler = self.thread.process, self.thread.process.scheduler
        self.main, self.in_threads = None, []
        self._selector = self
        self._tasks_made = self._busy_turns = 0
        self.set_debug(False)
        self.set_task_factory(lambda loop, coroutine, **options: Task(coroutine, loop=loop, **options))

    def draw_hash(self):
        return self.scheduler.random.getrandbits(30)

    def count_task(self):
        self._tasks_made += 1
        return self._tasks_made

    def unfinished_tasks(self):
        return sorted(asyncio.all_tasks(self), key=lambda task: task.number)

    def time(self):
        return self.process.monotonic

    def create_future(self):
        return Future(loop=self)

    def run_in_executor(self, executor, function, *args):
        future, finished = threads.submit(function, *args), threads.Event()
        future.add_done_callback(lambda _: finished.set())
        self.in_threads.append(finished)
        return asyncio.wrap_future(future, loop=self)

    def call_exception_handler(self, context):
        """A callback that raises is a fault of the kit. A leftover task whose error nobody reads is not."""
        if "handle" in context and self.process.alive:
            error = context["exception"]
            Violation(5, f"a callback of the loop raised {error!r}").__cause__ = error

    # The selector's part

    def select(self, timeout):
        if timeout != 0:
            self._busy_turns = 0
            self.scheduler.block(timeout)
            return
        self.scheduler.require_alive()
        self._busy_turns += 1
        if self._busy_turns > BUSIEST:
            raise Violation(5, "the loop spins")
        # Real threads go on while a loop is busy, so what they finish can arrive between any two of its turns.
        if len(self.process.threads) > 1 and self.scheduler.random.random() < self.scheduler.switch_rate:
            self.scheduler.give_way()

    def _process_events(self, events):
        """There are no sockets."""

    def _write_to_self(self):
        if self.is_running():
            self.thread.wake()


def run(coroutine):
    """Stands in for `asyncio.run`, which cancels leftover tasks in no fixed order and joins real threads."""
    loop = getcurrent().loop = Loop()
    try:
        try:
            loop.main = loop.create_task(coroutine)
            return loop.run_until_complete(loop.main)
        finally:
            loop.main = None
            loop.scheduler.require_alive()
            loop.run_until_complete(_wind_up(loop))
            for finished in loop.in_threads:
                finished.wait()
    finally:
        _unwind(loop)
        loop.close()
        getcurrent().loop = None


async def _wind_up(loop):
    leftovers = [task for task in loop.unfinished_tasks() if task is not asyncio.current_task()]
    for task in leftovers:
        task.cancel()
    await asyncio.gather(*leftovers, return_exceptions=True)
    await loop.shutdown_asyncgens()


def _unwind(loop):
    """Run the `finally` blocks of a dead process's tasks now. The collector would run them in some later schedule."""
    asyncio._set_running_loop(loop)
    unwound = set()
    while tasks := [task for task in loop.unfinished_tasks() if task not in unwound]:
        for task in tasks:
            unwound.add(task)
            asyncio._enter_task(loop, task)
            with suppress(BaseException):
                for _ in range(1000):  # A `finally` block may await again.
                    task.context.run(task.get_coro().throw, Dead())
            asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
