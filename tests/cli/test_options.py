import re
import shlex
import socket
from pathlib import Path

import pytest
import typer

from durable import Journal
from durable._cli import _COMMANDS, _application
from durable._cli.exits import Code

MANUAL = Path(__file__).parents[2] / "docs" / "cli.md"


def examples_of(name):
    return [
        shlex.split(line.partition(" > ")[0])[1:]
        for line in re.findall(r"^ +(durable .*)", _COMMANDS[name].__doc__, re.M)
    ]


@pytest.mark.parametrize("name", _COMMANDS)
def test_a_command_has_help_whose_examples_parse_and_a_place_in_the_manual(cli, name):
    shown = cli(name, "--help").out
    command = typer.main.get_command(_application()).commands[name]
    assert f"durable {name} " in shown.partition("Example")[2]
    for example in examples_of(name):
        command.make_context(name, [*example[1:], "--url", "memory://", "--namespace", "n", "--json"])
    assert f"`{name}" in MANUAL.read_text()


def test_every_exit_code_is_documented(cli):
    for code in Code:
        assert f"\n    {code.value}  " in cli().out
        assert f"\n| {code.value} |" in MANUAL.read_text()


@pytest.mark.parametrize("name", [name for name in _COMMANDS if name not in ("init", "migrate", "ui")])
@pytest.mark.parametrize("url", ["sqlite:///new/journal.db", "file://{}/new"])
def test_no_command_creates_a_journal(cli, name, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = cli(*examples_of(name)[0], "--url", url.format(tmp_path))
    assert (ran.code, ran.out) == (7, "")
    assert "no journal" in ran.err
    assert not (tmp_path / "new").exists()


def test_the_default_journal_is_not_created_either(shell, tmp_path):
    assert shell("runs").code == 7
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["runs", "--url", "sqlit:///journal.db"], 7, "scheme"),
        (["runs", "--url", f"sqlite:///{__file__}"], 7, "journal"),
        (["runs", "--url", ""], 2, "URL"),
        (["runs", "--namespace", ""], 2, "namespace"),
        (["runs", "--status", "done"], 2, "succeeded"),
        (["runs", "--limit", "0"], 2, "--limit"),
        (["run"], 2, "No such command"),
        (["show"], 2, "durable show --help"),
        (["show", "nobody"], 3, "no run 'nobody'"),
        (["show", "x" * 513], 2, "limit"),
        (["show", "\udcff"], 2, "surrogate"),
        (["approve", "abc"], 3, "no approval"),
        (["revoke", "abc"], 3, "no standing grant"),
        (["settle", "abc", "--done"], 3, "no key"),
        (["prune", "--older-than", "30"], 2, "no unit"),
        (["recover", "--app", "app", "--interval", "1s"], 2, "--watch"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(cli, arguments, code, cause):
    ran = cli(*arguments)
    assert (ran.code, ran.out) == (code, "")
    [line] = ran.err.splitlines()
    assert cause in line


def test_a_database_that_is_down_is_one_line_without_the_password(cli):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        ran = cli("runs", "--url", f"mongodb://user:hunter2@127.0.0.1:{port}/db?serverSelectionTimeoutMS=100")
    assert ran.code == 7
    assert len(ran.err.splitlines()) == 1
    assert "hunter2" not in ran.err


def test_the_shared_options_work_on_either_side_of_the_command_on_every_store(cli, url):
    with Journal(url, namespace="acme") as journal, journal.run("theirs"):
        pass
    shared = ["--url", url, "--namespace", "acme", "--json"]
    assert cli("runs", *shared).json[0]["id"] == cli(*shared, "runs").json[0]["id"] == "theirs"
    assert cli("runs", "--url", url, "--json").json == []
