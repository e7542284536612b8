"""Three workers share a schedule, and are killed at random across both clock changes. Each tick has one run.

The test sets the workers' clock through a file. Each run logs its tick with a value that is that run's alone.
"""

import random
import time
from datetime import datetime

import pytest

from tests.support.world import World, until

APP = """
    journal._backend.clock.time = lambda: float(os.readlink("now"))

    @durable_step
    def note(what):
        time.sleep(0.02)
        did(what)

    def job(name, at):
        mine = durable.uuid4()
        note(f"{name} {at.timestamp():.0f} {mine} began")
        note(f"{name} {at.timestamp():.0f} {mine} ended")

    @workflow(id="often:{at}", journal=journal, schedule=Schedule("*/30 * * * *", zone="Europe/Berlin"))
    def often(at):
        job("often", at)

    @workflow(id="night:{at:%F}", journal=journal, schedule=Schedule("30 2 * * *", zone="Europe/Berlin"))
    async def night(at):
        job("night", at)

    def work():
        with journal.worker():
            open(f"up-{os.getpid()}", "w").close()
            time.sleep(600)
"""
# When the clocks change, and when 02:30 in Berlin is due on that day.
CHANGES = [("2027-03-28 01:00Z", "2027-03-28 01:00Z"), ("2027-10-31 01:00Z", "2027-10-31 00:30Z")]


def trial(url, folder, *, ticks_each_side, seed):
    chance, expected, workers, kills = random.Random(seed), set(), [], 0

    def set_clock(now):
        (folder / "next").symlink_to(str(now))
        (folder / "next").replace(folder / "now")

    def ended():
        return {tuple(line.split()[:2]) for line in world.did if line.endswith("ended")}

    with World(url, folder) as world:
        world.write(APP)
        for change, nightly in (map(datetime.fromisoformat, each) for each in CHANGES):
            for step in range(-ticks_each_side, ticks_each_side + 1):
                tick = change.timestamp() + 1800 * step
                expected.update(
                    {(name, f"{tick:.0f}") for name in ["often", *["night"] * (tick == nightly.timestamp())]}
                )
                until(lambda: all((folder / f"up-{each.pid}").exists() for each in workers))
                set_clock(tick + chance.uniform(0, 60))
                time.sleep(chance.uniform(0, 0.12))
                for worker in chance.sample(workers, min(chance.choice([1, 1, 2, 3]), len(workers))):
                    assert worker.poll() is None, worker.communicate()
                    worker.kill()
                    workers.remove(worker)
                    kills += 1
                workers.extend([world.start("work()", LEASE=2) for _ in range(3 - len(workers))])
                until(lambda: ended() >= expected)
        until(lambda: len(world.journal.runs("succeeded")) >= len(expected))
        runs = {tuple(line.split()[:3]) for line in world.did}
        assert sorted(run[:2] for run in runs) == sorted(expected)
        assert len(world.journal.runs()) == len(expected)
        resumed = sum(world.journal.show(run.id).attempts > 1 for run in world.journal.runs())
    print(f"{len(expected)} ticks, {kills} kills, {resumed} runs resumed")


def test_each_tick_has_one_run(tmp_path):
    trial(f"file://{tmp_path}/journal", tmp_path, ticks_each_side=1, seed=1)


@pytest.mark.long
def test_each_tick_has_one_run_on_every_store(url, tmp_path):
    trial(url, tmp_path, ticks_each_side=8, seed=2)
