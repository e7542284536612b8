import subprocess

import pytest

from durable._cli.text import visible, word

HIDDEN = "\x1b\x07\r\x7f\x9b\u202e\u2066\u200b\u2028\ufe0f\u3164\U000e0041"
HOSTILE = f"[red]a[/blue]:smile:{HIDDEN}]0;\nerror: forged"


def test_stored_text_cannot_command_the_terminal(cli, attempt, unknown):
    key = unknown(HOSTILE, HOSTILE)
    granted, pending = attempt("granted", "g" + HOSTILE), attempt("pending" + HOSTILE, "p" + HOSTILE)
    commands = [
        ["approve", granted, "--standing", "1h", "--by", HOSTILE, "--reason", HOSTILE],
        *([listing, *json] for listing in ("runs", "approvals", "effects", "grants") for json in ([], ["--json"])),
        ["show", HOSTILE],
        ["show", HOSTILE, "--full"],
        ["export", HOSTILE],
        ["prune", "--older-than", "0s", "--dry-run"],
        ["deny", pending, "--reason", HOSTILE],
        ["approve", pending, "-v"],
        ["settle", key, "--not-done"],
        ["runs", f"--{HOSTILE}"],
    ]
    for command in commands:
        ran = cli(*command)
        printed = ran.out + ran.err
        assert "[red]a[/blue]:smile:" in printed, command
        assert not set(printed) & set(HIDDEN), command
        assert "\nerror: forged" not in printed, command


def test_json_holds_the_exact_text(cli, attempt):
    attempt(HOSTILE, HOSTILE)
    [approval] = cli("approvals", "--json").json
    assert approval["run_id"] == approval["arguments"]["order"] == HOSTILE


@pytest.mark.parametrize("name", ["ticket:42", "two words", "it's $HOME", "é/😀", "a\\n'\nb", "\x1bc", HOSTILE])
def test_an_id_copied_from_the_screen_into_a_shell_is_that_id(name):
    assert subprocess.check_output(["bash", "-c", f"printf %s {word(name)}"]).decode() == name


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_a_narrow_screen_cuts_and_wraps_no_id(cli, unknown, monkeypatch, terminal):
    for name, value in {"COLUMNS": "30", "TTY_COMPATIBLE": terminal, "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    run_id = "r" * 512
    key = unknown(run_id, "k" * 1000)
    assert run_id in cli("runs").out
    assert key in cli("effects").out
    assert key in cli("show", run_id).out
    assert ("\x1b[" in cli("runs").out) == (terminal == "1")


@pytest.mark.parametrize("text", [*HIDDEN, "\ufffc", "\U0001d159", "\u2800\ufe0f", "\u2764\ufe0f", "é"])
def test_the_terminal_and_the_console_spell_out_the_same_characters(text):
    block = pytest.importorskip("durable.web._text").block
    assert (visible(text) == text) == (block(text) == text) == (text in ("\u2764\ufe0f", "é"))
