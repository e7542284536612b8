from contextlib import suppress
from itertools import pairwise

import pytest

import durable
from tests.support.modes import both_modes


class PausesOnly(durable.Clock):
    now = 0.0

    def time(self):
        return self.now

    def wait(self, seconds):
        self.now += seconds
        return 0.0


@both_modes
@pytest.mark.parametrize(
    ("options", "first", "last"),
    [
        ({"initial": 1, "maximum": 1}, 1, 1),
        ({"initial": 9, "maximum": 2}, 2, 2),
        ({"initial": 1, "maximum": 5, "jitter": 0}, 1, 5),
        ({"initial": 1, "maximum": 1, "jitter": "1h"}, 1, 1),
    ],
)
def test_no_wait_is_longer_than_the_maximum(mode, options, first, last):
    clock, tries = PausesOnly(), []
    source = """
        async def fetch():
            tries.append(clock.time())
            raise OSError
    """
    retry = durable.Retry(OSError, attempts=12, **options)
    fetch = durable.durable_step(retry=retry)(mode.function(source, tries=tries, clock=clock))
    with suppress(OSError):
        mode.run(durable.Journal("memory://", clock=clock), "r", fetch)
    waits = [round(after - before, 6) for before, after in pairwise(tries)]
    assert (len(waits), waits[0], waits[-1], max(waits)) == (11, first, last, last)
