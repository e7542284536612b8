"""A journal is private to its owner."""

import os

import pytest

from durable import Journal, side_effect

local = pytest.mark.parametrize("template", ["sqlite:///{}/new/j.db", "file://{}/new/j"])


@pytest.fixture(autouse=True)
def no_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def use(journal):
    with journal.run("r" * 200):
        side_effect(lambda: 1, key="k")()


def open_to_others(paths):
    return [path.name for path in paths if path.stat().st_mode & 0o077]


@local
def test_every_file_and_folder_of_a_new_journal_is_private(tmp_path, template):
    with Journal(template.format(tmp_path)) as journal:
        use(journal)
        assert len(list(tmp_path.rglob("*"))) >= 5
        assert open_to_others(tmp_path.rglob("*")) == []


@local
def test_a_journal_that_every_user_could_read_is_closed_but_not_the_folder_around_it(tmp_path, template):
    with Journal(template.format(tmp_path)) as journal:
        use(journal)
        for path in tmp_path.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
        Journal(template.format(tmp_path)).close()
        assert open_to_others([tmp_path / "new", *(tmp_path / "new").iterdir()]) == ["new"]


def test_a_journal_that_was_shared_with_a_group_stays_so(tmp_path):
    Journal(f"sqlite:///{tmp_path}/j.db").close()
    (tmp_path / "j.db").chmod(0o660)
    Journal(f"sqlite:///{tmp_path}/j.db").close()
    assert (tmp_path / "j.db").stat().st_mode & 0o777 == 0o660
