import textwrap

import pytest

from durable import Journal

OWN_JOURNAL = """
    import time
    from durable import *

    class Tomorrow(Clock):
        def time(self):
            return time.time() + 86400

    journal = Journal("sqlite:///{name}.db", namespace="acme", clock=Tomorrow())
    journal.on_approval(lambda approval: print("hooked", approval.created_at.timestamp() > time.time()))

    @workflow(id="{name}", journal=journal)
    def {name}():
        approval_gate(lambda: None)()
"""


def write(folder, name, source):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(textwrap.dedent(source))


@pytest.mark.parametrize("options", [[], ["--url", "sqlite:///./one.db", "--namespace", "acme"]])
def test_the_hooks_and_the_clock_of_the_apps_own_journal_apply(shell, tmp_path, options):
    Journal(f"sqlite:///{tmp_path}/one.db").close()
    write(tmp_path, "one.py", OWN_JOURNAL.format(name="one") + "    journal.submit(one)")
    assert "hooked True" in shell("recover", "--app", "one", *options).out
    assert not (tmp_path / ".durable").exists()


def test_several_journals_are_never_guessed_between(shell, tmp_path):
    for name in ("one", "two"):
        write(tmp_path, f"{name}.py", OWN_JOURNAL.format(name=name))
    ran = shell("recover", "--app", "one", "--app", "two")
    assert ran.code == 2
    assert "several journals" in ran.err
    assert "workflows use" in shell("recover", "--app", "one", "--url", "sqlite:///two.db").err


def test_a_file_is_imported_as_part_of_its_package_or_beside_its_neighbours(shell, tmp_path, journal):
    write(tmp_path, "src/shop/__init__.py", "NAME = 'shop'")
    write(tmp_path, "src/shop/agent.py", "from . import NAME; print(__name__)")
    write(tmp_path, "my scripts/neighbour.py", "")
    write(tmp_path, "my scripts/night-job.py", "import neighbour; print(__name__)")
    ran = shell("check", "--app", "src/shop/agent.py", "--app", "my scripts/night-job.py", "--url", journal.url)
    assert ran.out.splitlines()[:2] == ["shop.agent", "night-job"]


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("missing", None, "no module 'missing'"),
        ("missing.py", None, "no Python file"),
        ("app:handle", None, "takes a module"),
        ("app.py", "import absent", "No module named 'absent'"),
        ("app.py", "raise SystemExit(0)", "SystemExit"),
        ("lib/json.py", "", "another module is called 'json'"),
    ],
)
def test_an_app_that_cannot_be_imported_is_bad_input(shell, tmp_path, journal, name, source, cause):
    if source is not None:
        write(tmp_path, name, source)
    ran = shell("check", "--app", name, "--url", journal.url)
    assert ran.code == 2
    assert cause in ran.err


def test_a_traceback_shows_no_credential(shell, tmp_path, journal):
    write(tmp_path, "app.py", "raise OSError('https://h/?api_key=' + 'tea' * 2)")
    ran = shell("check", "--app", "app.py", "--url", journal.url, "-v")
    assert "Traceback" in ran.err and "api_key=***" in ran.err and "teatea" not in ran.err
