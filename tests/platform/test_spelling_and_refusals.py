"""What Windows gets, as far as any machine can check it. `scripts/wine` runs the rest."""

import json
import mimetypes
import re
import threading
import tomllib
from pathlib import Path

import pytest

import durable
from durable import StoreError, UsageError, _platform
from durable._stores import open_store, program
from durable.testing import crash_test, replay_export

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("C:/data/j.db", "C:/data/j.db"),
        (r"C:\data\j.db", "C:/data/j.db"),
        (r"c:\Program Files (x86)/j.db", "c:/Program Files (x86)/j.db"),
        ("/C:/data/j.db", "C:/data/j.db"),
        (r"\\?\C:\data\j.db", "C:/data/j.db"),
        (r"..\data\j.db", "../data/j.db"),
        ("console.db", "console.db"),
    ],
)
def test_a_windows_path_may_be_typed_with_either_slash(typed, meant):
    assert _platform.windows_path(typed) == meant


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("/data/j.db", "current drive"),
        (r"\data\j.db", "current drive"),
        ("C:j.db", "current drive"),
        (r"\\server\share\j.db", "network share"),
        (r"\\?\UNC\server\share\j.db", "network share"),
        ("//wsl$/Debian/j.db", "network share"),
        ("C:/data/j.db:stream", "no ordinary file"),
        ("C:/data/NUL", "no ordinary file"),
        ("con.db", "no ordinary file"),
    ],
)
def test_a_windows_path_that_could_lead_to_an_empty_journal_is_refused_by_its_cause(typed, cause):
    with pytest.raises(StoreError, match=cause):
        _platform.windows_path(typed)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("ticket:42", "ticket:42"),
        ("", '""'),
        ("Ann's order", '"Ann\'s order"'),
        ("a,b", '"a,b"'),
        ("@team", '"@team"'),
        ("a&calc", '"a&calc"'),
        ('"&calc', '"`u{22}&calc"'),
        ("$(calc)", '"`u{24}(calc)"'),
        ("%PATH%", '"`u{25}PATH`u{25}"'),
        ("\u201d;calc", '"`u{201d};calc"'),
        ("a\\b\\", '"a\\b`u{5c}"'),
        ("a\x1b[2J\n", '"a`u{1b}[2J`u{a}"'),
    ],
)
def test_a_suggested_command_holds_nothing_that_cmd_or_powershell_would_obey(text, word):
    assert _platform.windows_word(text) == word


def test_the_file_store_is_refused_by_name_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("durable._stores.WINDOWS", True)
    with pytest.raises(StoreError, match=r"^The file store does not work on Windows.*sqlite: URL\.$"):
        open_store((tmp_path / "journal").as_uri(), namespace="default", create=True)
    assert not list(tmp_path.iterdir())


def test_crash_test_is_refused_by_name_before_it_calls_anything(monkeypatch):
    monkeypatch.setattr("durable.testing._crashes.WINDOWS", True)
    with pytest.raises(UsageError, match=r"^crash_test does not work on Windows.*Linux\.$"):
        crash_test(pytest.fail, reset=pytest.fail)


def test_a_wait_on_windows_is_cut_into_short_ones_and_still_ends_as_it_should(monkeypatch):
    monkeypatch.setattr(_platform, "WINDOWS", True)
    asked = []
    _platform.interruptibly(lambda seconds: asked.append(seconds) or len(asked) == 3)
    _platform.interruptibly(lambda seconds: asked.append(seconds) or True, 1e9)
    assert asked == [0.1] * 4
    _platform.interruptibly(threading.Event().wait, 0.01)


def test_an_installed_windows_command_is_not_taken_for_the_users_script(tmp_path):
    assert program._is_installed(str(tmp_path / "Scripts/uvicorn.exe/__main__.py"))
    assert not program._is_installed(str(tmp_path / "shop/__main__.py"))


def test_an_export_that_powershell_saved_as_utf_16_replays(journal, tmp_path):
    seen = []

    @durable.workflow(id="saved:{name}", journal=journal)
    def saved_by_powershell(name):
        seen.append(name)

    saved_by_powershell("Zoë")
    (tmp_path / "run.json").write_text(json.dumps(journal.export("saved:Zoë"), ensure_ascii=False), "utf-16")
    replay_export(tmp_path / "run.json")
    assert seen == ["Zoë", "Zoë"]


def test_the_consoles_script_is_a_script_whatever_the_machine_calls_it(monkeypatch):
    static = pytest.importorskip("durable.web._static")
    monkeypatch.setattr(mimetypes, "_db", mimetypes.MimeTypes())
    mimetypes.add_type("text/plain", ".js")
    script = ROOT / "durable/web/static/console.js"
    response = static.Static().file_response(str(script), script.stat(), {"type": "http", "headers": []})
    assert "javascript" in response.headers["content-type"]


def test_only_windows_installs_what_only_windows_needs():
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {re.match(r"\w+", each)[0] for each in needed if each.endswith("== 'win32'")} == {"pywin32", "tzdata"}
