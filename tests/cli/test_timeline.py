from contextlib import suppress

import pytest

from durable import Waiting, durable_step, wait_for_signal


@durable_step
def echo(value):
    return value


def test_a_long_run_is_abridged_around_what_is_unfinished(cli, journal):
    @durable_step(kind="tool")
    def outer():
        for n in range(200):
            echo(-n)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), journal.run("long"):
        for n in range(200):
            echo(n)
        outer()
    shown = cli("show", "long").out
    assert len(shown.splitlines()) < 120
    assert "outer" in shown
    assert "181 events left out: --all, or --from 21" in shown
    assert "left out" not in cli("show", "long", "--all").out
    assert cli("show", "long", "--from", "150", "--limit", "1").out.endswith("-> 148\n")
    assert len(cli("show", "long", "--json").json["events"]) == 402


def test_a_large_value_is_cut_unless_it_is_asked_for(cli, journal):
    with journal.run("large"):
        echo("x" * 50_000)
    assert len(cli("show", "large").out) < 1000
    assert "x" * 50_000 in cli("show", "large", "--full").out


def test_show_gives_what_a_killed_stream_had_produced(cli, app):
    app.write("""
        @durable_step(kind="model")
        def talk():
            yield from ("Dear ", "custo")
            die_once()

        @workflow(id="chat")
        def chat():
            return list(talk())
    """)
    assert app.call("chat()").killed
    last = cli("show", "chat", "--url", app.url).out.splitlines()[-1]
    assert "interrupted" in last
    assert last.endswith('had produced 2 chunks: "Dear custo"')


def test_a_transcript_gives_each_reply_in_full_and_show_gives_its_gist(cli, journal):
    @durable_step(name="ask", kind="model")
    def ask():
        content = [
            {"type": "text", "text": "Yes.\nAt\x1b once."},
            {"type": "tool_use", "name": "pay", "input": {"n": 1}},
        ]
        return {"content": content, "usage": {"input_tokens": 1000, "output_tokens": 200}}

    with journal.run("r"):
        ask()
    assert cli("transcript", "r").out.split("\n")[1:] == [
        *("#2 ask (done)", "    Yes.", "    At\\x1b once.", '    calls pay({"n": 1})'),
        *("", "1,200 tokens in all", ""),
    ]
    assert cli("transcript", "r", "--json").json[1]["reply"]["tool_calls"] == [{"name": "pay", "arguments": {"n": 1}}]
    assert 'once."; calls pay({"n": 1})' in cli("show", "r").out


def test_show_leads_with_the_call_that_failed_and_settle_says_how_to_go_on(cli, journal, attempt, unknown):
    key = unknown()
    head = cli("show", "ticket:1").out.partition("\n\n")[0]
    assert "Failed in " in head and "refund (#" in head and "in refund" in head
    assert "Its caller must resume it" in cli("settle", key, "--not-done", "--by", "ann", "--reason", "No trace").out
    with suppress(TimeoutError):
        if isinstance(asked_again := attempt(fails=True), str):
            journal.approve(asked_again)
            attempt(fails=True)
    assert "Released by ann at" in cli("effects").out and "No trace" in cli("effects").out


def test_signal_and_fork_say_what_will_not_happen(cli, journal):
    with suppress(Waiting), journal.run("r"):
        echo(1)
        wait_for_signal("paid")
    assert "not waiting for 'payed', but for 'paid'" in cli("signal", "r", "payed", "--by", "ann").err
    assert not cli("signal", "r", "paid").err
    assert "sent by ann at" in cli("show", "r").out
    assert "Its caller must resume it" in cli("fork", "r", "--at", "2", "--as", "copy").out
