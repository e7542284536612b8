import pytest

from durable import durable_step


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
