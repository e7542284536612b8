"""Counts that are kept outside the journal, and a way to fill a limit."""

import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial

from durable import durable_step


class Gauge:
    """A `with` block that knows the most that were inside it at once."""

    def __init__(self):
        self.inside = self.most = self.total = 0
        self._lock = threading.Lock()

    def __enter__(self):
        with self._lock:
            self.inside, self.total = self.inside + 1, self.total + 1
            self.most = max(self.most, self.inside)

    def __exit__(self, *_):
        with self._lock:
            self.inside -= 1


@contextmanager
def occupied(journal, limit, run_id="occupier"):
    """Another thread's run holds a slot for the length of the block."""
    has_it, may_go = threading.Event(), threading.Event()

    @durable_step(limit=limit, name="occupy")
    def occupy():
        has_it.set()
        may_go.wait(60)

    def work():
        with journal.run(run_id):
            occupy()

    thread = threading.Thread(target=work)
    thread.start()
    try:
        assert has_it.wait(60)
        yield
    finally:
        may_go.set()
        thread.join()


def counting(journal, monkeypatch):
    """The uses of the store from now on, by method."""
    store, uses = journal._backend.store, Counter()

    def counted(name, method, /, *args, **options):
        result = method(*args, **options)
        uses[name] += max(len(result), 1) if name == "tagged" else 1
        return result

    for name in ("append", "append_many", "read", "length", "tagged", "streams", "hold", "is_held"):
        monkeypatch.setattr(store, name, partial(counted, name, getattr(store, name)))
    return uses


def behind(journal, run_id):
    found = journal.runs(search=run_id)
    return [(wait.on, wait.ref) for run in found if run.id == run_id for wait in run.waiting_for]


def most_in_a_window(moments, window):
    moments = sorted(moments)
    return max(sum(first <= other < first + window for other in moments) for first in moments)
