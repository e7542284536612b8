import json
from contextlib import suppress

import pytest

import durable
from durable import approval_gate, durable_step, side_effect, workflow
from tests.support.world import until


def test_runs_are_listed_newest_first_by_status_search_and_page(each_journal):
    journal = each_journal
    for number in range(7):
        with suppress(ValueError), journal.run(f"Run {number}"):
            if number % 2:
                raise ValueError
    assert [run.id for run in journal.runs("failed")] == ["Run 5", "Run 3", "Run 1"]
    assert [run.id for run in journal.runs(after="Run 4", limit=2)] == ["Run 3", "Run 2"]
    assert [run.id for run in journal.runs(search="run 6")] == ["Run 6"]
    with pytest.raises(durable.UsageError, match="suspended"):
        journal.runs("waiting")


def test_the_timeline_shows_decisions_results_approvals_and_what_is_in_flight(journal):
    ask = durable_step(kind="model", name="ask")(lambda: {"usage": {"input_tokens": 7, "output_tokens": 3}})
    look = approval_gate(durable_step(name="look")(lambda order: journal.show("r").events[-2].status))

    def flow():
        with journal.run("r"):
            durable.iteration(0), ask()
            return look("x" * 100)

    with pytest.raises(durable.ApprovalPending) as pending:
        flow()
    assert journal.show("r").events[-1].status == "waiting"
    journal.approve(pending.value.approval_id, by="ops")
    assert flow() == "in flight"
    shown = journal.show("r")
    assert [(event.kind, event.status) for event in shown.events] == [
        ("attempt", "suspended"),
        ("iteration", ""),
        ("model", "done"),
        ("tool", "done"),
        ("attempt", "succeeded"),
    ]
    assert (shown.tokens_saved, shown.events[2].input_tokens, shown.events[3].approval.decided_by) == (10, 7, "ops")
    [cut] = journal.show("r", offset=3, limit=1, longest=20).events
    assert cut.arguments.endswith("bytes in all)")


def test_a_cancel_stops_a_live_run_at_its_next_boundary(world):
    world.write("""
        @durable_step
        def step(name):
            did(name)
            wait_for_file("go")

        @workflow(id="r", journal=journal)
        def flow():
            for name in ("first", "second"):
                try:
                    step(name)
                except Exception:
                    did("swallowed")
    """)
    child = world.start("flow()")
    until(lambda: world.did)
    world.journal.cancel("r", "no longer wanted")
    world.touch("go")
    assert world.finish(child).error == world.call("flow()").error == "RunCancelled"
    assert world.did == ["first"] and [run.id for run in world.journal.runs("cancelled")] == ["r"]


def test_a_cancel_between_steps_stops_the_next_one(journal):
    ran = []
    with pytest.raises(durable.RunCancelled), journal.run("r"):
        journal.cancel("r")
        durable_step(lambda: ran.append(1))()
    assert ran == []


def test_a_cancel_withdraws_approvals_and_cannot_undo_success(journal):
    with pytest.raises(durable.ApprovalPending) as pending, journal.run("r"):
        approval_gate(lambda: None)()
    assert journal.cancel("r").status == journal.cancel("r").status == "cancelled"
    assert journal.approvals() == journal.ready() == []
    with pytest.raises(durable.AlreadyDecided, match="withdrawn"):
        journal.approve(pending.value.approval_id)
    with journal.run("done"):
        pass
    with pytest.raises(durable.AlreadyDecided):
        journal.cancel("done")


def test_a_fork_reuses_the_prefix_keeps_every_key_and_inherits_no_approval(each_journal):
    journal, ran = each_journal, []
    step = durable_step(name="step")(lambda name: ran.append(name))
    by_run = side_effect(key="{run_id}")(lambda: ran.append("by run"))
    by_value = side_effect(key="{value}")(lambda value: ran.append("by value"))
    keyless = side_effect(lambda: ran.append("keyless"))
    gated = approval_gate(lambda: ran.append("gated"))

    @workflow(id="r", journal=journal)
    def flow():
        step("kept"), step("again"), by_run(), keyless(), by_value(durable.uuid4()), gated()

    with pytest.raises(durable.ApprovalPending) as pending:
        flow()
    journal.approve(pending.value.approval_id)
    flow()
    ran.clear()
    with pytest.raises(durable.UsageError, match="several"):
        journal.fork("r", at="step", new_id="fork")
    assert journal.fork("r", at=3, new_id="fork").forked_from == "r"
    assert [report.outcome for report in journal.recover()] == ["suspended"]
    assert ran == ["again"] and [each.run_id for each in journal.approvals()] == ["fork"]
    for taken in ("r", "fork"):
        with pytest.raises(durable.AlreadyDecided):
            journal.fork("r", at=3, new_id=taken)


def test_pruning_removes_only_old_finished_runs_and_no_key_or_grant(each_journal, clock):
    journal, ran = each_journal, []
    act = approval_gate(standing="all")(side_effect(key="k")(lambda: ran.append(1)))
    with pytest.raises(durable.ApprovalPending) as pending, journal.run("old"):
        act()
    journal.approve(pending.value.approval_id, standing="30d")
    with journal.run("old"):
        act()
    with pytest.raises(durable.Waiting), journal.run("waiting"):
        durable.wait_for_signal("go")
    exported = json.loads(json.dumps(journal.export("old")))
    assert set(exported["streams"]) == {"run/old", "key/k", f"approval/{pending.value.approval_id}"}
    clock.skipped = 10 * 86400
    with journal.run("recent"):
        pass
    assert journal.prune("1 week", dry_run=True) == journal.prune("1 week") == ["old"]
    with pytest.raises(durable.RunPruned), journal.run("old"):
        pass
    with journal.run("new"):
        act()
    assert ran == [1] and len(journal.grants()) == 1
    assert {run.id for run in journal.runs()} == {"waiting", "recent", "new"}
