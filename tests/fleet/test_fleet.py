"""What is sent to a real broker, and when. The test itself takes each message and runs its task."""

import base64
import json
import subprocess
import sys
import time
from datetime import timedelta

import pytest
from celery import Celery
from celery.beat import Service
from celery.signals import beat_init
from durable_celery import Fleet, Handle, NotSent

import durable
from durable import Diverged, Journal, RunCancelled, StoreError, Suspended, UsageError, workflow
from examples.fleet.servers import Broker
from tests.support.mongod import Mongod

pytestmark = pytest.mark.xdist_group("fleet")


@workflow(id="echo:{number}", name="fleet.echo")
def echo(number, text="secret"):
    if text == "fail":
        raise LookupError("no such order")
    return text


@durable.approval_gate
def ask():
    return "approved"


@durable.side_effect(key="flaky")
def flaky():
    raise TimeoutError


@workflow(id="waits", name="fleet.waits")
def waits(on):
    if on == "settlement":
        try:
            flaky()
        except TimeoutError:
            return flaky()
    if on == "timer":
        return durable.sleep("30d")
    return ask() if on == "approval" else durable.wait_for_signal("go")


@workflow(id="parent", name="fleet.parent")
def parent():
    return waits("approval")


@workflow(id="needy", name="fleet.needy", ignore="connection")
def needy(connection):
    return None


@pytest.fixture(scope="module")
def broker(servers_installed, tmp_path_factory):
    server = Broker(tmp_path_factory.mktemp("fleet") / "broker")
    try:
        server.start()
        yield server
    finally:
        server.kill()


class Queue:
    def __init__(self, app, client):
        self.app, self.client = app, client

    def take(self, queue="celery"):
        messages = [json.loads(raw) for raw in self.client.rpop(queue, 1000) or ()]
        return [(message["headers"], json.loads(base64.b64decode(message["body"]))[0]) for message in messages]

    def deliver(self, messages):
        return [self.app.tasks[headers["task"]].apply(args, headers=headers).get() for headers, args in messages]

    def work(self):
        return self.deliver(self.take())

    def tick(self):
        """Lose every message, and then let the periodic task look. Returns how many it sent."""
        self.take()
        self.app.send_task("durable.recover")
        return self.work()[0]


@pytest.fixture
def app(broker):
    with Celery(broker=broker.url, set_as_current=False) as made:
        yield made


@pytest.fixture
def queue(app, broker):
    with broker.client() as client:
        client.flushall()
        yield Queue(app, client)


@pytest.fixture
def fleet(app, journal, queue):
    made = Fleet(app, journal, one_host=True)
    for flow in (echo, waits, needy):
        assert made.register(flow) is flow
    return made


def test_the_message_holds_only_the_id_and_submitting_twice_is_one_run(fleet, queue):
    run, again = fleet.submit(echo, 1), fleet.submit(echo, number=1, text="secret")
    assert (run.id, again.id, run.status) == ("echo:1", "echo:1", "suspended")
    messages = queue.take()
    assert [args for _, args in messages] == [["echo:1"]] * 2
    assert "secret" not in repr(messages)
    assert queue.deliver(messages) == ["succeeded", "nothing to do"]
    assert (run.status, run.result(), Handle(fleet.journal, "echo:1").result(0)) == ("succeeded", "secret", "secret")
    with pytest.raises(Diverged, match="text"):
        fleet.submit(echo, 1, "other")


def test_a_handle_raises_what_ended_its_run_or_that_it_has_not_ended(fleet, queue):
    failing, waiting = fleet.submit(echo, 1, "fail"), fleet.submit(waits, "signal")
    assert queue.work() == ["failed", "suspended"]
    with pytest.raises(LookupError, match="no such order"):
        failing.result()
    with pytest.raises(Suspended):
        waiting.result(timedelta(milliseconds=20))
    fleet.journal.cancel("waits")
    with pytest.raises(RunCancelled):
        waiting.result()
    assert queue.tick() == 0


@pytest.mark.parametrize("on", ["approval", "signal", "settlement"])
def test_a_decision_sends_its_run_back_to_the_queue(fleet, queue, journal, on):
    run = fleet.submit(waits, on)
    assert (queue.work(), queue.tick()) == (["suspended"], 0)
    if on == "approval":
        journal.approve(journal.approvals()[0].id)
    elif on == "signal":
        journal.signal("waits", "go", "approved")
    else:
        journal.settle("flaky", done=True, result="approved")
    assert (queue.work(), run.result(0)) == (["succeeded"], "approved")


def test_a_decision_that_comes_while_the_run_is_still_held_is_not_missed(fleet, queue, journal, monkeypatch):
    def decided_on_the_way_out(gate=ask):
        try:
            return gate()
        finally:
            for approval in journal.approvals():
                journal.approve(approval.id)

    monkeypatch.setitem(globals(), "ask", decided_on_the_way_out)
    fleet.submit(waits, "approval")
    assert queue.work() == ["succeeded"]


def test_the_periodic_task_tells_again_of_an_approval_whose_hook_failed(fleet, queue, journal):
    told = []

    @journal.on_approval
    def tell(approval):
        told.append(approval.id)
        if len(told) == 1:
            raise ConnectionError

    fleet.submit(waits, "approval")
    assert (queue.work(), queue.tick(), queue.tick()) == (["suspended"], 0, 0)
    assert told == [journal.approvals()[0].id] * 2


def test_a_finished_child_sends_its_parent(fleet, queue, journal):
    run = fleet.submit(fleet.register(parent))
    queue.work()
    journal.approve(journal.approvals()[0].id)
    assert (queue.work(), journal.info("waits").status, run.status) == (["succeeded"], "succeeded", "suspended")
    assert (queue.work(), run.result(0)) == (["succeeded"], "approved")


def test_a_child_that_is_not_registered_moves_through_its_parent(app, queue, journal):
    fleet = Fleet(app, journal, one_host=True)
    run = fleet.submit(fleet.register(parent))
    queue.work()
    journal.approve(journal.approvals()[0].id)
    assert [args for _, args in queue.take()] == [["parent"]]
    assert (queue.tick(), queue.work(), run.result(0)) == (1, ["succeeded"], "approved")


def test_a_timer_waits_in_the_journal_and_not_in_the_broker(fleet, queue, clock):
    fleet.submit(waits, "timer")
    assert (queue.work(), queue.take(), queue.tick()) == (["suspended"], [], 0)
    clock.skipped += 31 * 86400
    assert (queue.tick(), queue.work()) == (1, ["succeeded"])


def test_the_periodic_task_replaces_lost_messages_and_not_those_behind_it(fleet, queue, app):
    lost = fleet.submit(echo, 1)
    queue.take()
    app.send_task("durable.recover")
    for number in range(2, 10):
        fleet.submit(echo, number)
    assert queue.work() == [1, *["succeeded"] * 8]
    assert (queue.work(), lost.status) == (["succeeded"], "succeeded")


def test_ticks_that_piled_up_do_not_each_send_the_backlog(fleet, queue, clock):
    now, ticks = time.time(), 200
    clock.skipped = -3600
    fleet.submit(echo, 1)
    queue.take()
    sent = queue.deliver([({"task": "durable.recover", "durable_sent": now - 10 * n}, []) for n in range(ticks)])
    assert 1 <= sum(sent) <= 10


def test_runs_that_no_worker_could_move_are_not_sent_again_and_again(fleet, queue, journal, caplog):
    journal.submit(parent)  # It is not registered.
    with pytest.raises(Suspended), journal.run("a block"):
        durable.wait_for_signal("go")
    journal.signal("a block", "go")
    assert queue.take() == []
    fleet.submit(needy, object())
    assert queue.work() == ["needs caller"]
    assert "needs its caller" in caplog.text
    assert queue.tick() == 0


@pytest.mark.parametrize("remedy", ["newer code", "five minutes"])
def test_a_blocked_run_is_sent_again_by_a_newer_worker_or_after_a_rest(fleet, queue, broker, monkeypatch, remedy):
    journal = fleet.journal

    def deploy():
        newer = Fleet(Celery(broker=broker.url, set_as_current=False), journal, one_host=True)
        newer.register(waits)
        return Queue(newer.app, queue.client)

    fleet.submit(waits, "approval")
    queue.work()
    bystander = deploy()
    journal.approve(journal.approvals()[0].id)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "ask", durable.uuid4)
        assert queue.work()[0] == "diverged"
    assert (queue.tick(), bystander.tick()) == (0, 0)
    if remedy == "five minutes":
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + 301)
    fixed = deploy() if remedy == "newer code" else queue
    assert (fixed.tick(), fixed.work()) == (1, ["succeeded"])


@pytest.mark.parametrize("run_id", ["nobody", "", 7, None, pytest.param("x" * 5000, id="long")])
def test_a_message_for_an_unknown_run_is_reported_and_dropped(fleet, queue, app, caplog, run_id):
    app.send_task("durable.run", [run_id])
    assert (queue.work(), queue.take()) == (["unknown run"], [])
    assert "is dropped" in caplog.text


def test_a_message_for_an_unknown_workflow_is_reported_and_dropped(fleet, queue, app, journal, caplog):
    program = f"from durable import *\nJournal({journal.url!r}).submit(workflow(id='new', name='newer')(lambda: 1))"
    subprocess.run([sys.executable, "-c", program], check=True)
    app.send_task("durable.run", ["new"])
    assert (queue.work(), queue.take(), queue.tick()) == (["unknown workflow"], [], 0)
    assert "the workflow newer, which is not defined here" in caplog.text


def test_with_the_broker_down_submit_says_so_and_nothing_is_lost(fleet, queue, broker, journal):
    fleet.submit(waits, "approval")
    queue.work()
    broker.kill()
    try:
        with pytest.raises(NotSent, match=r"'echo:1' is recorded, but the broker at redis://") as raised:
            fleet.submit(echo, 1)
        assert journal.approve(journal.approvals()[0].id).status == "approved"
    finally:
        broker.start()
    assert fleet.submit(echo, 1).id == raised.value.run_id
    assert (queue.tick(), queue.work()) == (2, ["succeeded", "succeeded"])


def test_with_the_database_down_submit_says_so_and_sends_nothing(app, queue):
    with Mongod() as server, Journal(server.journal_url() + "?serverSelectionTimeoutMS=1000") as journal:
        fleet = Fleet(app, journal)
        fleet.submit(fleet.register(echo), 1)
        server.kill()
        assert queue.work() == ["error"]
        with pytest.raises(StoreError, match="cannot be reached"):
            fleet.submit(echo, 2)
        assert queue.take() == []


def test_beat_gets_the_periodic_task_even_if_the_app_assigns_its_schedule_later(app, queue, journal, tmp_path):
    fleet = Fleet(app, journal, name="refunds", recover_every="1 minute", one_host=True)
    app.conf.beat_schedule = {}
    app.conf.task_routes = {"refunds.*": {"queue": "slow"}}
    beat = Service(app, scheduler_cls="celery.beat:Scheduler", schedule_filename=tmp_path / "schedule")
    beat_init.send(sender=beat)
    entry = beat.scheduler.schedule["refunds.recover"]
    assert entry.schedule.seconds == 60
    beat.scheduler.apply_entry(entry)
    fleet.submit(fleet.register(echo), 1)
    assert [headers["task"] for headers, _ in queue.take("slow")] == ["refunds.recover", "refunds.run"]


def test_a_store_that_other_hosts_cannot_share_is_refused(app, journal, tmp_path):
    with Journal(f"file://{tmp_path}/files") as files, Journal("memory://") as memory:
        for local in (journal, files):
            with pytest.raises(UsageError, match="one_host=True"):
                Fleet(app, local)
        with pytest.raises(UsageError, match="memory"):
            Fleet(app, memory, one_host=True)


def test_misuse_is_refused_before_anything_is_recorded(fleet, app, journal):
    for message, misuse in {
        "not registered": lambda: fleet.submit(parent),
        "only a @workflow": lambda: fleet.register(ask),
        "a name= of its own": lambda: Fleet(app, journal, one_host=True),
        "and a Journal": lambda: Fleet(app, journal.url),
        "above zero": lambda: Fleet(app, journal, name="other", recover_every=0, one_host=True),
        "not a duration": lambda: Handle(journal, "run").result(-1),
    }.items():
        with pytest.raises(UsageError, match=message):
            misuse()
    assert journal.runs() == []


def test_a_missing_extra_names_the_install_command():
    program = "import sys; sys.modules['celery'] = None; import durable_celery"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[celery]"' in done.stderr


def test_the_periodic_task_starts_a_tick_once_and_wakes_its_retry(fleet, queue, clock):
    tries = []

    @durable.durable_step(retry=durable.Retry(OSError, initial="10m", maximum="10m", suspend_after=0))
    def ask_provider():
        tries.append(clock.time())
        if len(tries) == 1:
            raise OSError

    @fleet.register
    @workflow(id="yearly:{at}", journal=fleet.journal, schedule=durable.Schedule("@yearly"))
    def yearly(at):
        ask_provider()

    clock.skipped = fleet.journal.schedules()[0].next_tick.timestamp() + 1 - time.time()
    queue.tick()
    assert queue.work()[0] == "suspended"
    assert (queue.tick(), queue.take()) == (0, [])
    clock.skipped += 600
    assert (queue.tick(), queue.work()) == (1, ["succeeded"])
    assert (queue.tick(), len(tries), len(fleet.journal.runs())) == (0, 2, 1)
