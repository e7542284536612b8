"""At most once, with real processes and SIGKILL, on each store."""

import signal

import pytest

from tests.support.world import until

REFUND = """
    @side_effect(key="refund:{order}", reconcile=globals().get("reconcile"))
    def refund(order):
        did("refund")
        die_once()
        return "sent"

    @workflow(id="{run}", journal=journal)
    def flow(run):
        return refund("7")
"""


def test_a_kill_after_the_refund_is_sent_never_sends_it_again(world):
    world.write(REFUND)
    assert world.call("flow('a')").killed
    assert world.journal.info("a").status == "interrupted"
    for run in ("a", "a", "other"):
        stopped = world.call(f"flow({run!r})")
        assert stopped.error == "OutcomeUnknown"
        assert "durable settle refund:7" in stopped.message
    assert [effect.key for effect in world.journal.effects(unknown=True)] == ["refund:7"]
    world.journal.settle("refund:7", done=True, result="settled")
    assert world.call("[flow('a'), flow('other')]").value == ["settled", "settled"]
    assert world.did == ["refund"]


def test_settling_as_not_done_lets_it_run_once_more(world):
    world.write(REFUND)
    assert world.call("flow('a')").killed
    world.journal.settle("refund:7", done=False)
    assert world.call("[flow('a'), flow('b')]").value == ["sent", "sent"]
    assert world.did == ["refund", "refund"]


def test_reconcile_finishes_the_run(world):
    world.write("def reconcile(order, effect_key): return Done(f'found {order} {effect_key}')\n", REFUND)
    assert world.call("flow('a')").killed
    assert world.call("flow('a')").value == "found 7 refund:7"
    assert world.did == ["refund"]


def test_not_done_releases_only_after_the_quiet_time_and_a_second_answer(world):
    world.write("def reconcile(): did('asked'); return NotDone()\n", REFUND)
    assert world.call("flow('a')").killed
    world.clock.skipped = 3600  # Time before the death was seen does not count.
    assert world.call("flow('a')").error == "Waiting"
    assert world.journal.ready() == []
    world.clock.skipped += 301
    assert [run.id for run in world.journal.ready()] == ["a"]
    assert world.call("flow('a')").value == "sent"
    assert world.did == ["refund", "asked", "asked", "refund"]


RACE = """
    @side_effect(key="once")
    def act():
        did("act")
        wait_for_file("finish")
        return os.getpid()

    @workflow(id="{run}", journal=journal)
    def flow(run):
        return act()

    def race(run):
        did("ready")
        wait_for_file("go")
        return flow(run)
"""


def racers(world, expressions):
    world.write(RACE)
    children = [world.start(expression) for expression in expressions]
    until(lambda: world.did.count("ready") == len(children))
    world.touch("go")
    return children


def test_of_eight_processes_that_resume_one_run_one_holds_it(world):
    children = racers(world, ["race('a')"] * 8)
    until(lambda: sum(child.poll() is not None for child in children) == 7)
    assert world.journal.info("a").status == "running"
    world.touch("finish")
    assert sorted(str(world.finish(child).error) for child in children) == ["None"] + ["RunBusy"] * 7
    assert world.did.count("act") == 1


def test_eight_runs_that_use_one_key_at_once_all_see_its_one_result(world):
    children = racers(world, [f"race('{number}')" for number in range(8)])
    until(lambda: "act" in world.did and len(world.journal.runs()) == 8)
    world.touch("finish")
    results = {world.finish(child).value for child in children}
    assert len(results) == 1 and None not in results
    assert world.did.count("act") == 1


def test_a_frozen_sender_keeps_its_key_whatever_reconcile_says(world):
    world.write("""
        @side_effect(key="once", reconcile=lambda: NotDone(quiet="0s"))
        def act():
            did("claimed")
            os.kill(os.getpid(), signal.SIGSTOP)
            did("sent")
            return "ok"

        @workflow(id="{run}", journal=journal)
        def flow(run):
            return act()

        Clock.wait = lambda self, seconds: 0
    """)
    frozen = world.start("flow('a')", LEASE=2)
    until(lambda: world.did)
    if world.journal.shared:
        until(lambda: world.journal.info("a").status == "interrupted")
        assert [world.call(f"flow({run!r})").error for run in "ab"] == ["OutcomeUnknown"] * 2
    else:
        assert [world.call(f"flow({run!r})").error for run in "ab"] == ["RunBusy", "Waiting"]
    frozen.send_signal(signal.SIGCONT)
    world.finish(frozen)
    assert world.call("[flow('a'), flow('b')]").value == ["ok", "ok"]
    assert world.did == ["claimed", "sent"]


@pytest.mark.parametrize(("result", "expected"), [("'x' * 20_000_000", 20_000_000), ("object()", None)])
def test_a_huge_or_unrecordable_result_is_stored_or_named_and_never_run_again(world, result, expected):
    world.write(f"""
        @side_effect(key="big", reconcile=lambda: NotDone(final=True))
        def act():
            did("act")
            return {result}

        @workflow(id="{{run}}", journal=journal)
        def flow(run):
            return len(act())
    """)
    first, again = world.call("flow('a')"), world.call("flow('b')")
    assert (first.value, again.value) == (expected, expected)
    if expected is None:
        assert (first.error, again.error) == ("NotRecordable", "OutcomeUnknown")
    assert world.did == ["act"]


def test_killed_tries_count_against_the_budget(world):
    world.write("""
        @durable_step(retry=Retry(on=ValueError, attempts=2))
        def crash():
            did("try")
            os.kill(os.getpid(), signal.SIGKILL)

        @workflow(id="a", journal=journal)
        def flow():
            crash()
    """)
    assert [world.call("flow()").killed for _ in range(3)] == [True, True, False]
    assert world.did == ["try", "try"]
    assert world.journal.info("a").status == "failed"
    assert world.call("flow()").killed  # A failed run that is run again has a fresh budget.


@pytest.mark.parametrize("url", ["sqlite", "file"], indirect=True)
def test_running_out_of_space_stops_the_run_and_no_effect_lacks_its_key(world):
    world.write("""
        import resource

        @durable_step
        def pad(number):
            return "x" * 20_000

        @side_effect(key="{number}", reconcile=lambda number: Done() if str(number) in open("did.log").read().split() else NotDone(final=True))
        def act(number):
            did(number)

        @workflow(id="a", journal=journal)
        def flow():
            for number in range(40):
                try:
                    pad(number), act(number)
                except Exception:
                    did("swallowed")

        def cramped():
            resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
            flow()
    """)  # noqa: E501
    assert world.call("cramped()").error == "StoreError"
    assert 0 < len(world.did) < 40
    assert set(world.did) <= {effect.key for effect in world.journal.effects()}
    assert world.call("flow()").error is None
    assert world.did == [str(number) for number in range(40)]
