import asyncio
import threading

import pytest

import durable
from durable import durable_step, workflow
from durable._ops import workflow as workflows
from durable._worker import places
from tests.support.world import until


def test_racing_recoverers_dispatch_each_run_once(world):
    world.write("""
        @workflow(id="{number}", journal=journal)
        def flow(number):
            did(number)

        def race():
            did("ready")
            wait_for_file("go")
            return len(journal.recover())
    """)
    world.call("[journal.submit(flow, number // 2) for number in range(40)]")
    racers = [world.start("race()") for _ in range(3)]
    until(lambda: len(world.did) == 3)
    world.touch("go")
    assert sum(world.finish(racer).value for racer in racers) == 20
    assert sorted(map(int, world.did[3:])) == list(range(20))


def test_a_run_that_keeps_killing_its_process_is_set_aside_and_shown(world):
    world.write("""
        @workflow(id="r", journal=journal)
        def flow():
            if not os.path.exists("fixed"):
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert world.call("flow()").killed
    endings = [world.call("[report.outcome for report in journal.recover()]") for _ in range(7)]
    assert [ending.killed or ending.value for ending in endings] == [True] * 5 + [["set aside"], []]
    assert [(run.id, run.set_aside) for run in world.journal.runs("interrupted")] == [("r", True)]
    world.touch("fixed")
    world.call("journal.resume('r')")
    assert world.journal.info("r").status == "succeeded"


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_run_that_is_not_ours_to_call_is_reported(world):
    world.write("""
        @workflow(id="flow", journal=journal, name="only in the child")
        def flow(): die_once("flow")

        def block():
            with journal.run("block"):
                die_once("block")
    """)
    world.call("flow()"), world.call("block()")
    before = world.journal.export("flow")
    reports = {report.id: report.outcome for report in world.journal.recover()}
    assert reports == {"flow": "unknown workflow", "block": "needs caller"}
    assert world.journal.export("flow") == before
    assert world.journal.export("block")["streams"]["run/block"][-1]["status"] == "interrupted"


@pytest.fixture
def code(journal):
    """A waiting run, and the prompt that its code now has."""
    code = {"prompt": "old", "ran": []}
    ask = durable_step(name="ask")(lambda prompt: code["ran"].append(prompt) or prompt)

    @workflow(id="r", journal=journal)
    def flow():
        return ask(code["prompt"]), durable.wait_for_signal("go"), ask("last")

    with pytest.raises(durable.Waiting):
        flow()
    journal.signal("r", "go", 1)
    return code


def test_check_finds_what_would_diverge_and_runs_and_writes_nothing(journal, code):
    before = journal.export("r")
    assert journal.check() == []
    code["prompt"] = "new"
    [report] = journal.check()
    assert (report.id, report.outcome) == ("r", "diverged") and "'prompt'" in report.detail
    del code["prompt"]
    assert "KeyError" in journal.check()[0].detail
    assert journal.export("r") == before and code["ran"] == ["old"]


def test_a_diverged_run_stands_as_it_stood_until_the_drift_is_accepted(journal, code):
    code["prompt"] = "new"
    assert [report.outcome for report in journal.recover()] == ["diverged"]
    assert [(run.status, run.blocked) for run in journal.ready()] == [("suspended", True)]
    assert journal.resume("r", accept_drift=True) == ("old", 1, "last")


def test_a_watcher_is_bounded_and_drains(journal):
    stop, release, inside, reports = threading.Event(), threading.Event(), [], []

    @workflow(id="{number}", journal=journal)
    def flow(number):
        inside.append(number)
        release.wait(60)

    options = {"concurrency": 2, "interval": 0.01, "report": reports.append}
    watcher = threading.Thread(target=journal.watch, args=[stop], kwargs=options)
    watcher.start()
    for number in range(5):
        journal.submit(flow, number)
    until(lambda: len(inside) == 2)
    stop.set(), release.set(), watcher.join()
    assert [report.outcome for report in reports] == ["succeeded"] * 2 and len(journal.ready()) == 3


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_run_that_kills_its_process_does_not_get_its_neighbours_set_aside(world):
    world.write("""
        @workflow(id="{name}", journal=journal)
        def flow(name):
            time.sleep(0.2 if name == "poison" else 0.6)
            if name == "poison":
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    world.call("[journal.submit(flow, name) for name in ('poison', 'healthy')]")
    until(lambda: not world.call("len(journal.recover())").killed, 200)
    assert world.journal.info("poison").set_aside and world.journal.info("healthy").status == "succeeded"


def in_module(module, function, **options):
    function.__module__ = module
    return workflow(name=f"handle in {module.rpartition('.')[2]}", **options)(function)


def test_workflows_of_one_name_in_two_packages_each_get_their_own_runs(journal):
    billing = in_module("billing.tasks", lambda n: "billing", id="{n}")
    support = in_module("support.tasks", lambda n: "support", id="{n}")
    run_ids = [journal.submit(billing, 1), journal.submit(support, 2)]
    assert [journal.resume(run_id) for run_id in run_ids] == ["billing", "support"]


@pytest.mark.parametrize("module", ["new.moved", "above.old.moved"])
@pytest.mark.parametrize(("id", "outcome"), [("bill:{n}", "succeeded"), ("ticket:{n}", "unknown workflow")])
def test_a_workflow_in_another_module_takes_a_run_only_if_it_would_give_it_that_id(journal, module, id, outcome):
    journal.submit(in_module("old.moved", lambda n: n, id="bill:{n}"), 1)
    del workflows.registry["handle in moved"]
    in_module(module, lambda n: n, id=id)
    assert [report.outcome for report in journal.recover()] == [outcome]
    del workflows.registry["handle in moved"]


def test_a_workflow_with_a_journal_of_its_own_cannot_be_submitted_to_another(journal):
    with durable.Journal(journal.url, namespace="other") as other, pytest.raises(durable.UsageError, match="its own"):
        journal.submit(workflow(id="r", journal=other)(lambda: None))
    assert journal.runs() == []


def test_a_store_failure_in_a_child_leaves_its_parent_interrupted_and_not_blocked(journal, monkeypatch):
    def failing(append):
        monkeypatch.undo()
        raise durable.StoreError("The disk is gone.")

    faults = [lambda: monkeypatch.setattr(journal._backend.store, "append", failing)]

    @workflow(id="child")
    def child():
        durable_step(name="work")(lambda: faults and faults.pop()())()

    with pytest.raises(durable.StoreError, match="disk is gone"):
        workflow(id="parent", journal=journal)(lambda: child())()
    assert (journal.info("parent").status, journal.info("parent").blocked) == ("interrupted", False)
    assert journal.recover("parent")[0].outcome == "succeeded"


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_provider_that_keeps_killing_its_process_gets_the_run_set_aside(world):
    world.write("""
        @workflow(id="r", journal=journal, ignore="model")
        def flow(model): ...

        durable.provide("model", lambda: os.kill(os.getpid(), signal.SIGKILL))
    """)
    world.call("journal.submit(flow, None)")
    endings = [world.call("[report.outcome for report in journal.recover()]") for _ in range(6)]
    assert [ending.killed or ending.value for ending in endings] == [True] * 5 + [["set aside"]]


def test_a_provider_that_raises_leaves_the_run_unharmed_and_says_why(journal):
    journal.submit(workflow(id="r", name="connected", ignore="db")(lambda db: db), None)
    durable.provide("db", lambda: 1 / 0, only="connected")
    assert [report.outcome for report in journal.recover()] == ["needs caller"]
    with pytest.raises(durable.Suspended, match=r"provider of 'db' raised ZeroDivisionError"):
        journal.result("r")
    durable.provide("db", lambda: durable.durable_step(name="connect")(lambda: "open")(), only="connected")
    assert journal.resume("r") == "open"
    assert "connect" not in [event.name for event in journal.show("r").events]


def test_a_run_that_has_failed_keeps_its_error_when_a_resume_is_stopped(journal):
    with pytest.raises(ZeroDivisionError):
        workflow(id="r", name="failing", journal=journal, ignore="db")(lambda db: 1 / 0)(None)
    durable.provide("db", lambda: {}["secret"], only="failing")
    with pytest.raises(durable.UsageError, match="raised KeyError"):
        journal.resume("r")
    with pytest.raises(ZeroDivisionError):
        journal.result("r")


@pytest.mark.parametrize("kind", ["async", "with a loop of its own"])
def test_a_provider_may_use_asyncio_for_sync_and_async_workflows(journal, kind):
    async def echo(token):
        return token

    async def log_in():
        return "token"

    for name, function in {"sync": lambda token: token, "async": echo}.items():
        journal.submit(workflow(id=name, name=f"{name} echo", ignore="token")(function), None)
        durable.provide("token", log_in if kind == "async" else lambda: asyncio.run(log_in()), only=f"{name} echo")
        assert journal.resume(name) == "token"


def test_a_run_that_cannot_begin_is_reported_once_and_left_ready(journal, monkeypatch):
    loops = []

    @workflow(id="run")
    async def flow():
        return "done"

    def no_loop():
        loops.append(None)
        if len(loops) > 20:  # So that a recoverer which spins still ends.
            patched.undo()
        raise OSError(24, "Too many open files")

    journal.submit(flow)
    with monkeypatch.context() as patched:
        patched.setattr(places, "shared_loop", no_loop)
        (report,) = journal.recover()
        assert (report.outcome, len(loops)) == ("error", 1) and "Too many open files" in report.detail
        assert [report.outcome for report in journal.check()] == ["error"]
    assert [report.outcome for report in journal.recover()] == ["succeeded"]
