"""What `time`, `threading` and a thread pool offer, for simulated threads and in virtual time."""

import concurrent.futures
from contextlib import suppress

from greenlet import getcurrent

from tests.simulation.scheduler import Dead


def monotonic():
    return getcurrent().process.monotonic


def get_ident():
    return getcurrent().number


def sleep(seconds):
    Event().wait(seconds)


class Event:
    def __init__(self):
        self._set, self._waiting = False, []

    def is_set(self):
        return self._set

    def set(self):
        self._set = True
        for thread in self._waiting:
            thread.wake()

    def clear(self):
        self._set = False

    def wait(self, timeout=None):
        if not self._set:
            thread = getcurrent()
            self._waiting.append(thread)
            try:
                thread.process.scheduler.block(timeout)
            finally:
                self._waiting.remove(thread)
        return self._set


class Future(concurrent.futures.Future):
    def wait(self):
        if not self.done():
            finished = Event()
            self.add_done_callback(lambda _: finished.set())
            finished.wait()

    def result(self, timeout=None):
        self.wait()
        return super().result()


def submit(function, *args, delay=0):
    """Call the function on a new thread of this process, with an empty context as a pool's thread has."""
    caller, future = getcurrent(), Future()

    def work():
        if delay:
            with suppress(Dead):  # The function is still called, so that it fails and tells whoever waits for it.
                sleep(delay)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args))
            except BaseException as error:
                future.set_exception(error)

    caller.process.scheduler.spawn(caller.process, work, caller.actor)
    return future
