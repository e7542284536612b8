"""One program has one journal, wherever it is started and wherever it goes."""

import os
import subprocess
import sys

import pytest

from durable import Journal

APP = """
import multiprocessing, os, sys, durable

@durable.side_effect(key="refund")
def refund():
    print("SENT", flush=True)

@durable.workflow(id="ticket")
def handle():
    refund()

def by_url():
    with durable.Journal("sqlite:///data/j.db") as journal, journal.run("ticket"):
        refund()

def in_child(method, target):
    child = multiprocessing.get_context(method).Process(target=target)
    child.start()
    child.join()
    assert child.exitcode == 0

if __name__ == "__main__":
    exec(sys.argv[1])
"""


@pytest.fixture
def run(tmp_path):
    for folder in ("shop/jobs", "shop/docs", "elsewhere", "third"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "shop/jobs/app.py").write_text(APP)

    def run(folder, code="handle()", *, python=None, **environment):
        command = [sys.executable, *(python or [tmp_path / "shop/jobs/app.py", code])]
        ran = subprocess.run(
            command, cwd=tmp_path / folder, env=os.environ | environment, capture_output=True, text=True, timeout=120
        )
        ran.sent = ran.stdout.count("SENT") if ran.returncode == 0 else ran.stderr
        return ran

    return run


def journals(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.db"))


def refunded_in(folder, run):
    assert run("third", DURABLE_URL=f"sqlite:///{folder}/.durable/journal.db").sent == 1


@pytest.mark.parametrize(("mark", "root"), [(".git", "shop"), ("pyproject.toml", "shop"), ("README", "shop/jobs")])
def test_the_default_journal_is_the_projects_from_any_folder(run, tmp_path, mark, root):
    (tmp_path / "shop" / mark).touch()
    first = run("elsewhere")
    assert first.sent == 1 and f"{tmp_path}/{root}/.durable/journal.db" in first.stderr
    assert [run(folder).sent for folder in ("shop/docs", "third")] == [0, 0]
    imported = run("third", python=["-c", "import app; app.handle()"], PYTHONPATH=path_with(tmp_path / "shop/jobs"))
    assert imported.sent == 0
    assert journals(tmp_path) == [f"{root}/.durable/journal.db"]


def path_with(folder):
    return os.pathsep.join([str(folder), *filter(None, sys.path)])


def test_the_command_finds_it_from_a_subfolder_or_by_the_app(run, tmp_path):
    run("third")
    (tmp_path / "shop/jobs/deep").mkdir()
    assert "ticket" in run("shop/jobs/deep", python=["-m", "durable", "runs"]).stdout
    assert run("third", python=["-m", "durable", "resume", "ticket", "--app", "../shop/jobs/app.py"]).sent == 0


def test_nothing_is_created_until_it_is_needed(run, tmp_path):
    assert "no journal" in run("third", "durable.durable_step(lambda: 1)(); durable.Journal(create=False)").sent
    assert not list(tmp_path.rglob(".durable"))


@pytest.mark.parametrize(("code", "line"), [("handle()", "<string>:1"), ("\ndurable.Journal()", "<string>:2")])
def test_the_warning_of_a_new_journal_points_at_the_users_own_line(run, code, line):
    assert run("third", code).stderr.startswith(f"{line}: UserWarning: Created a new, empty journal")


def test_a_journal_in_the_current_folder_is_found_and_then_from_anywhere(run, tmp_path):
    refunded_in(tmp_path / "elsewhere", run)
    assert [run(folder).sent for folder in ("elsewhere", "third")] == [0, 0]
    (tmp_path / "elsewhere").rename(tmp_path / "moved")
    assert "has gone" in run("third").sent


@pytest.mark.parametrize("other", ["elsewhere", "shop/jobs"])
def test_two_journals_are_not_chosen_between(run, tmp_path, other):
    (tmp_path / "shop/.git").mkdir()
    for folder in ("shop", other):
        refunded_in(tmp_path / folder, run)
    refusal = run(other).sent
    assert all(f"{tmp_path}/{folder}/.durable/journal.db" in refusal for folder in ("shop", other))


def test_a_journal_above_the_project_is_not_its_own(run, tmp_path):
    (tmp_path / "shop/.git").mkdir()
    refunded_in(tmp_path, run)
    assert run("shop").sent == 1


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize(
    ("call", "environment"), [("handle", {}), ("handle", {"DURABLE_URL": "sqlite:///j.db"}), ("by_url", {})]
)
def test_a_change_of_folder_changes_no_journal_even_in_a_child(run, tmp_path, method, call, environment):
    code = f"{call}(); os.chdir('../third'); {call}(); in_child({method!r}, {call})"
    assert run("elsewhere", code, **environment).sent == 1
    assert len(journals(tmp_path)) == 1


def test_a_relative_variable_means_the_folder_of_the_start(run, tmp_path):
    assert run("elsewhere", "os.chdir('../third'); handle()", DURABLE_URL="sqlite:///j.db").sent == 1
    assert journals(tmp_path) == ["elsewhere/j.db"]


def test_a_relative_url_finds_the_projects_journal_and_refuses_a_second(run, tmp_path):
    (tmp_path / "shop/.git").mkdir()
    assert [run(folder, "by_url()").sent for folder in ("shop", "third")] == [1, 0]
    Journal(f"sqlite:///{tmp_path}/third/data/j.db").close()
    assert "could be" in run("third", "by_url()").sent


def test_an_installed_program_outside_any_project_makes_no_journal_unasked(run, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/tool.py").write_text(APP)
    tool = [tmp_path / "site-packages/tool.py", "handle()"]
    tool[0].write_text(APP.replace("exec(sys.argv[1])", "handle()"))
    assert "durable init" in run("third", python=tool).sent
    assert run("third", python=["-m", "durable", "init"]).sent == 0
    assert run("third", python=tool).sent == 1


def test_code_with_no_file_needs_no_set_up(run, tmp_path):
    assert run("third", python=["-c", APP, "os.chdir('../elsewhere'); handle()"]).sent == 1
    assert journals(tmp_path) == ["third/.durable/journal.db"]


@pytest.mark.parametrize(
    ("call", "environment"), [("by_url()", {}), ("handle()", {"DURABLE_URL": "sqlite:///data/j.db"})]
)
def test_a_relative_url_has_one_journal_wherever_it_was_first_used(run, tmp_path, call, environment):
    (tmp_path / "shop/.git").mkdir()
    assert [run(folder, call, **environment).sent for folder in ("shop/docs", "shop", "third")] == [1, 0, 0]
    Journal(f"sqlite:///{tmp_path}/third/data/j.db").close()
    assert "could be" in run("third", call, **environment).sent
    (tmp_path / "shop/docs/data").rename(tmp_path / "moved")
    assert "has gone" in run("shop", call, **environment).sent
    assert run("shop/docs", call, **environment).sent == 1


def test_a_relative_url_makes_no_journal_that_another_start_could_not_find(run, tmp_path):
    (tmp_path / "shop/.git").mkdir()
    (tmp_path / "shop/.durable").touch()
    assert "absolute path" in run("shop/docs", "by_url()").sent
    assert not journals(tmp_path)


def test_folders_outside_the_project_keep_their_relative_journals_apart_and_leave_nothing_in_it(run, tmp_path):
    assert [run(folder, "by_url()").sent for folder in ("elsewhere", "third", "third")] == [1, 1, 0]
    assert not list((tmp_path / "shop").rglob(".durable"))
