import pytest

import durable
from durable import Limit, durable_step, workflow


@durable_step
def double(n):
    return 2 * n


def test_runs_are_listed_with_what_they_wait_for(cli, attempt, journal):
    approval_id = attempt()
    with journal.run("other"):
        pass
    listed = [(run["id"], run["status"]) for run in cli("runs", "--json").json]
    assert listed == [("other", "succeeded"), ("ticket:1", "suspended")]
    for narrowed in (["--status", "Suspended"], ["--search", "TICK"]):
        _, row = cli("runs", *narrowed).out.splitlines()
        assert f"waits for approval {approval_id}" in row
    assert len(cli("runs", "--limit", "1", "--json").json) == 1


def test_cancel_withdraws_the_approvals(cli, attempt):
    attempt()
    assert cli("cancel", "ticket:1", "--by", "lead", "--reason", "A duplicate", "--json").json["status"] == "cancelled"
    assert cli("approvals", "--json").json == []
    assert "By lead. A duplicate" in cli("show", "ticket:1").out


def test_a_signal_sent_twice_with_one_id_is_delivered_once(cli, journal):
    got = []

    def listen():
        with pytest.raises(durable.Waiting), journal.run("order"):
            while True:
                got.append(durable.wait_for_signal("paid"))

    listen()
    for _ in range(2):
        assert cli("signal", "order", "paid", '{"amount": 5}', "--id", "evt", "--json").json["id"] == "evt"
    assert cli("signal", "order", "paid", "6", "--id", "evt").code == 4
    assert cli("signal", "order", "paid", "{'amount': 5}").code == 2
    assert cli("signal", "order", "paid").code == 0
    listen()
    assert got == [{"amount": 5}, None]


def test_a_fork_keeps_the_steps_before_the_number_that_show_gave(cli, journal):
    with journal.run("first"):
        double(1), double(2)
    number = cli("show", "first").out.splitlines()[-1].split()[0]
    assert cli("fork", "first", "--at", number, "--as", "second", "--json").json["forked_from"] == "first"
    assert [event["result"] for event in cli("show", "second", "--json").json["events"]] == [2]


def test_a_failed_run_is_retried_with_no_code_and_then_counted_as_ready(cli, journal):
    @durable.workflow(id="r", journal=journal, name="report")
    def report():
        raise ValueError

    with pytest.raises(ValueError):
        report()
    journal.signal("r", "late", {"n": 1}, id="s1")
    assert 'late not received (id s1): {"n": 1}' in cli("show", "r").out
    assert cli("show", "r", "--json").json["unreceived"][0]["payload"] == {"n": 1}
    assert [len(cli("runs", *only, "--json").json) for only in (["--workflow", "report"], ["--stuck"])] == [1, 0]
    assert cli("retry", "r", "--by", "ann", "--accept-drift", "--json").json["detail"] == "Retried by ann."
    assert cli("stats", "--json").json["ready"]["count"] == 1
    assert ["ready", "1"] in [line.split()[:2] for line in cli("stats").out.splitlines()]


def test_runs_and_show_say_which_limit_a_run_waits_behind(cli, journal):
    limit = Limit("customer:{customer}", concurrency=1)
    journal.submit(workflow(id="queued", name="cli.queued", limit=limit)(lambda customer: None), 7)
    assert "waits for room under the limit customer:7" in cli("runs").out
    assert "waits for room under the limit customer:7" in cli("show", "queued").out
    assert cli("runs", "--json").json[0]["waiting_for"] == [{"on": "limit", "ref": "customer:7", "until": None}]
