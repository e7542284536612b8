import pytest

from durable import Retry, Waiting, durable_step


def test_runs_and_show_say_which_retry_a_run_waits_for_and_until_when(journal, cli):
    @durable_step(name="ask", retry=Retry(OSError, initial="1h", maximum="1h", suspend_after=0))
    def ask():
        raise OSError("busy")

    with pytest.raises(Waiting) as waiting, journal.run("r"):
        ask()
    when = f"{waiting.value.until:%Y-%m-%d %H:%M:%S}Z"
    assert f"waits for a retry of ask until {when}" in cli("runs").out
    assert f"waits for a retry of ask until {when}" in cli("show", "r").out
    assert f"next try at {when}; OSError: busy" in cli("show", "r").out
    assert cli("show", "r", "--json").json["events"][-1]["retry_at"] == waiting.value.until.isoformat()


def test_schedules_lists_the_next_tick_and_starts_nothing(app, shell):
    app.write("""
        @workflow(id="d:{at:%F}", journal=journal, schedule=Schedule("0 9 * * *", zone="Asia/Tokyo", catch_up="1d"))
        def digest(at): ...
    """)
    options = ("--app", "app.py", "--url", app.url)
    [found] = shell("schedules", *options, "--json").json
    assert (found["workflow"], found["next_tick"][10:]) == ("digest", "T09:00:00+09:00")
    assert "0 9 * * *  Asia/Tokyo" in shell("schedules", *options).out
    assert app.journal.runs() == []
    assert [each["outcome"] for each in shell("recover", *options, "--json").json] == ["succeeded"]
