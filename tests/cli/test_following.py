import json

import durable


def test_follow_prints_each_update_and_carries_on_from_a_cursor(cli, journal, attempt):
    approval = attempt()
    assert cli("follow", "ticket:1", "--timeout", "0s").out.splitlines() == [
        "run ticket:1 is running",
        "refund: waiting",
        "run ticket:1 is suspended",
    ]
    last = json.loads(cli("follow", "ticket:1", "--timeout", "0s", "--json").out.splitlines()[-1])
    journal.approve(approval)
    attempt()
    rest = cli("follow", "ticket:1", "--after", last["cursor"], "--json")
    assert rest.code == 0
    assert [json.loads(line)["value"] for line in rest.out.splitlines()] == [
        "running",
        "in flight",
        "done",
        "succeeded",
    ]


def test_a_chunk_cannot_drive_the_terminal(cli, journal):
    with journal.run("chat"):
        list(durable.durable_step(name="say")(lambda: (yield "\x1b[2J\u202e"))())
    assert 'say gave "\\u001b[2J\\u202e"' in cli("follow", "chat").out


def test_follow_refuses_a_missing_run_and_a_wrong_cursor(cli):
    assert cli("follow", "nothing").code == 3
    assert cli("follow", "nothing", "--after", "seven").code == 2
