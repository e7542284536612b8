import json
import signal
import time

import pytest

from tests.support.world import until

TICKET = """
    @durable_step
    def ask(prompt):
        print("chatter")
        did("ask")

    @approval_gate
    @side_effect(key="refund:{n}")
    def refund(n):
        did("refund")
        return "re_1"

    @workflow(id="ticket:{n}", journal=journal)
    def handle(n):
        die_once(n)
        ask("old prompt")
        return refund(n)
"""
SLOW = """
    @durable_step
    def work(n):
        did(f"began {n}")
        wait_for_file("go")

    @workflow(id="job:{n}")
    def job(n):
        work(n)
        work(-n)
"""


def test_resume_tells_a_suspension_from_a_success(app, shell):
    app.write(TICKET)
    assert app.call("handle(1)").killed
    resume = ["resume", "ticket:1", "--app", "app", "--url", app.url, "--json"]
    ran = shell(*resume)
    assert (ran.code, ran.json["status"]) == (5, "suspended")
    assert "chatter" in ran.err
    app.journal.approve(ran.json["waiting_for"][0]["ref"])
    ran = shell(*resume)
    assert (ran.code, ran.json["status"], ran.json["result"]) == (0, "succeeded", "re_1")
    assert app.did == ["ask", "refund"]


def test_a_failure_is_a_failure_whatever_its_class_and_its_text_stays_text(app, shell):
    app.write(r"""
        @workflow(id="bad")
        def bad():
            die_once()
            raise NotFound("\x1b[2J\u202e")
    """)
    app.call("bad()")
    for command in (["recover"], ["resume", "bad"], ["resume", "bad", "-v"]):
        ran = shell(*command, "--app", "app", "--url", app.url)
        assert ran.code == 1
        assert r"NotFound: \x1b[2J\u202e" in ran.err
        assert not {"\x1b", "\u202e"} & set(ran.out + ran.err)
    assert 'app.py", line' in ran.err


def test_check_fails_on_a_changed_prompt_which_resume_can_accept(app, shell):
    app.write(TICKET)
    app.touch("died-1")
    assert app.call("handle(1)").error == "ApprovalPending"
    options = ["--app", "app.py", "--url", app.url, "--json"]
    assert (ran := shell("check", *options)).json == []
    assert ran.code == 0

    app.write(TICKET.replace("old prompt", "a new prompt"))
    ran = shell("check", *options)
    assert (ran.code, ran.json[0]["id"], ran.json[0]["outcome"]) == (6, "ticket:1", "diverged")
    assert shell("check", "--accept-drift", *options).code == 0
    assert shell("resume", "ticket:1", *options).code == 6
    assert shell("resume", "ticket:1", "--accept-drift", *options).code == 5
    assert app.did == ["ask"]


def test_recover_accepts_a_changed_prompt_for_every_run(app, shell):
    app.write(TICKET)
    for n in (1, 2):
        app.touch(f"died-{n}"), app.call(f"handle({n})")
        app.journal.approve(app.journal.approvals()[0].id)
    app.write(TICKET.replace("old prompt", "a new prompt"))
    options = ["--app", "app.py", "--url", app.url, "--json"]
    assert shell("recover", *options).code == 6
    assert [each["outcome"] for each in shell("recover", "--accept-drift", *options).json] == ["succeeded"] * 2
    assert app.did == ["ask", "ask", "refund", "refund"]


def test_a_run_of_another_app_is_reported_and_left_alone(app, shell):
    app.write(TICKET)
    app.call("handle(1)")
    (app.folder / "other.py").touch()
    options = ["--app", "other", "--url", app.url, "--json"]
    ran = shell("recover", *options)
    assert (ran.code, ran.json[0]["outcome"]) == (0, "unknown workflow")
    assert shell("check", "--strict", *options).code == 6
    assert app.did == []


@pytest.fixture
def watcher(app):
    """`recover --watch`, with one job in hand and another queued."""
    app.write(SLOW)
    app.call("[journal.submit(job, n) for n in (1, 2)]")
    options = ["--app", "app", "--watch", "--concurrency", "1", "--interval", "0.1s", "--json"]
    child = app.python("-m", "durable", "recover", *options)
    until(lambda: app.did)
    return child


def ask_to_drain(watcher, number):
    watcher.send_signal(number)
    assert any("Finishing" in line for line in watcher.stderr)
    time.sleep(0.3)  # Another thread than the one that says so begins the drain.


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_watch_finishes_the_call_in_flight_and_leaves_its_run_ready(app, watcher, number):
    ask_to_drain(watcher, number)
    app.touch("go")
    assert watcher.wait(60) == 0
    assert [(each["id"], each["outcome"]) for each in map(json.loads, watcher.stdout)] == [("job:1", "suspended")]
    assert app.did == ["began 1"] and len(app.journal.ready()) == 2


def test_a_second_signal_stops_watch_at_once(app, watcher):
    ask_to_drain(watcher, signal.SIGTERM)
    watcher.terminate()
    assert watcher.wait(60) == -signal.SIGTERM
    assert app.journal.info("job:1").status == "interrupted"
