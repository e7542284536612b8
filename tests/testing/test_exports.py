import json

import pytest

import durable
from durable import approval_gate, durable_step, side_effect, workflow
from durable.testing import replay_export

ran = []
ask = durable_step(name="ask")(lambda prompt: ran.append(prompt) or prompt.upper())
send = side_effect(name="send", key="{text}")(lambda text: ran.append(text))
confirm = approval_gate(durable_step(name="confirm")(lambda: ran.append("confirm")))


def deploy(body, name="exported"):
    return workflow(id=name, name=name)(body)


@pytest.fixture
def saved(durable_journal, tmp_path):
    deploy(lambda: [send(ask("a")), ask("b")])()
    path = tmp_path / "run.json"
    path.write_text(json.dumps(durable_journal.export("exported"), indent=2, sort_keys=True), "utf-8-sig")
    ran.clear()
    return path


def test_unchanged_code_replays_with_no_step_run_and_nothing_written(saved, durable_journal):
    before = durable_journal.export("exported")
    replay_export(saved)
    replay_export(before)
    assert (ran, durable_journal.export("exported")) == ([], before)


@pytest.mark.parametrize(
    ("today", "message"),
    [
        (lambda: [send(ask("edited")), ask("b")], "another value for 'prompt'"),
        (lambda: [send(ask("a"))], "without making the recorded call to ask"),
        (lambda: [send(ask("a")), ask("b"), ask("c")], "makes a call that it did not"),
        (lambda: [send(ask("a")), ask("b").lower()], "result changes"),
        (lambda: [send(ask("a")), 1 / 0], "ZeroDivisionError"),
    ],
)
def test_changed_code_is_caught_with_no_step_run(saved, today, message):
    deploy(today)
    with pytest.raises(AssertionError, match=message):
        replay_export(saved)
    assert ran == []


def test_a_waiting_run_is_replayed_with_its_children(durable_journal):
    child = deploy(lambda: ask("a"), "child")
    with pytest.raises(durable.ApprovalPending):
        deploy(lambda: [child(), confirm()])()
    export = durable_journal.export("exported")
    replay_export(export)
    deploy(lambda: ask("edited"), "child")
    with pytest.raises(AssertionError, match="'child' does not replay"):
        replay_export(export)


def test_a_with_block_is_replayed_through_its_flow_and_nothing_after_it_runs(durable_journal):
    def flow(prompt):
        with durable_journal.run("block"):
            ask(prompt)
        ran.append("after")

    flow("a")
    export = durable_journal.export("block")
    ran.clear()
    replay_export(export, lambda: flow("a"))
    with pytest.raises(AssertionError, match="another value"):
        replay_export(export, lambda: flow("b"))
    with pytest.raises(AssertionError, match="needs its caller"):
        replay_export(export)
    assert ran == []


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1, "id": "a", "streams": {"run/a": [{"t": "what"}]}}'])
def test_a_file_that_is_no_export_is_refused(text, tmp_path):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(durable.UsageError, match="durable export"):
        replay_export(tmp_path / "run.json")
