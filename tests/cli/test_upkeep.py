import sys
from types import SimpleNamespace

import pytest

from durable import Journal, durable_step


@pytest.fixture
def finished(journal, clock):
    clock.skipped = -40 * 86400
    with journal.run("old"):
        pass
    clock.skipped = 0
    with journal.run("new"):
        pass
    return lambda: sorted(run.id for run in journal.runs())


@pytest.mark.parametrize("typed", ["n\n", "\n", ""])
def test_prune_deletes_nothing_without_a_yes(cli, finished, typed):
    ran = cli("prune", "--older-than", "30d", typed=typed)
    assert ran.code == 4
    assert "--yes" in ran.err
    assert cli("prune", "--older-than", "30d", "--dry-run", "--yes", "--json").json == [{"id": "old"}]
    assert finished() == ["new", "old"]


@pytest.mark.parametrize(("options", "typed"), [(["--yes"], ""), ([], "y\n")])
def test_prune_deletes_the_old_runs_once_told_to(cli, finished, options, typed):
    assert cli("prune", "--older-than", "30 days", "--json", *options, typed=typed).json == [{"id": "old"}]
    assert finished() == ["new"]
    assert cli("show", "old").code == 3


def test_export_prints_the_stored_records(cli, attempt, journal):
    attempt()
    assert cli("export", "ticket:1").json == journal.export("ticket:1")


def test_verify_fails_until_each_loss_is_accepted(cli, tmp_path):
    url = f"file://{tmp_path}/files"
    with Journal(url) as journal:
        for run_id in "ab":
            with journal.run(run_id):
                durable_step(lambda: "precious")()
    assert cli("verify", "--url", url).code == 0
    for file in tmp_path.glob("files/**/*.jsonl"):
        file.write_bytes(file.read_bytes().replace(b"precious", b"PRECIOUS"))

    ran = cli("verify", "--url", url, "--json")
    assert (ran.code, [damage["stream"] for damage in ran.json]) == (7, ["run/a", "run/b"])
    assert cli("verify", "run/a", "--url", url).code == 2
    assert cli("verify", "--accept", "run/a", "--url", url).code == 0
    assert [damage["accepted"] for damage in cli("verify", "--url", url, "--json").json] == [True, False]
    assert cli("verify", "--accept", "--url", url).code == 0
    assert cli("verify", "--url", url).code == 0


def test_migrate_creates_its_target_and_copies_every_namespace_with_progress(cli, journal, attempt, tmp_path):
    approval_id = attempt()
    with Journal(journal.url, namespace="acme") as other, other.run("theirs"):
        pass
    whole, part = f"file://{tmp_path}/whole", f"file://{tmp_path}/part"
    ran = cli("migrate", journal.url, whole, "--json")
    assert [copied["namespace"] for copied in ran.json] == ["acme", "default"]
    assert "so far" in ran.err
    assert cli("approvals", "--url", whole, "--json").json[0]["id"] == approval_id
    assert "default" not in cli("migrate", journal.url, part, "--namespace", "acme").out


def test_migrate_from_nowhere_creates_nothing(cli, tmp_path):
    assert cli("migrate", f"sqlite:///{tmp_path}/new/a.db", f"sqlite:///{tmp_path}/new/b.db").code == 7
    assert not (tmp_path / "new").exists()


def test_ui_hands_the_journal_and_the_port_to_the_console(cli, journal, monkeypatch):
    served = []
    console = SimpleNamespace(serve=lambda opened, port: served.append((opened.url, port)))
    monkeypatch.setitem(sys.modules, "durable.web", console)
    assert cli("ui").code == cli("ui", "--port", "8123").code == 0
    assert served == [(journal.url, None), (journal.url, 8123)]


def test_ui_without_its_extra_names_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "starlette", None)
    ran = cli("ui")
    assert ran.code == 2
    assert 'pip install ".[ui]"' in ran.err


def test_prune_says_why_it_keeps_a_run_until_that_is_cancelled(cli, unknown):
    unknown()
    ran = cli("prune", "--older-than", "0s", "--yes", "--json")
    assert ran.json == [] and "'refund:A-1' is unknown" in ran.err
    cli("cancel", "ticket:1")
    assert cli("prune", "--older-than", "0s", "--yes", "--json").json == [{"id": "ticket:1"}]
