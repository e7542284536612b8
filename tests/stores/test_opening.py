"""Choosing and opening a store on one host."""

import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from durable._errors import StoreError
from durable.store import Append
from durable.testing._conformance_base import fill
from tests.stores.rig import command, opened


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ("{folder}/journal.db", "no scheme"),
        ("sqllite:///{folder}/journal.db", "No store has the URL scheme 'sqllite'"),
        ("sqlite://journal.db", "names no file"),
        ("sqlite:///{folder}", "must be a file"),
        ("sqlite:///{folder}/notes.txt", "not a durable journal"),
        ("sqlite:///{folder}/notes.txt/journal.db", "Cannot open"),
        ("file://relative/folder", "three slashes"),
        ("file://{folder}/notes.txt", "names a folder"),
        ("file://{folder}/notes.txt/journal", "failed"),
    ],
)
def test_a_bad_url_is_refused_and_nothing_is_written(tmp_path, template, named):
    (tmp_path / "notes.txt").write_text("Not a journal.\n")
    with pytest.raises(StoreError, match=named):
        opened(template.format(folder=tmp_path))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.txt", "Not a journal.\n")]


def test_every_spelling_of_a_folder_is_one_journal(tmp_path):
    folder = tmp_path / "my journal"
    (tmp_path / "link").symlink_to(folder)
    urls = [f" FILE://{folder}/\n", folder.as_uri(), f"file://localhost{folder}", f"file://{tmp_path}/link"]
    for position, url in enumerate(urls):
        with opened(url) as store:
            assert store.append(Append("s", position, b"x"))
            assert store.location == folder.as_uri()


def test_a_newer_layout_is_refused(tmp_path):
    (tmp_path / "durable.journal").write_text("2\n")
    with opened(f"sqlite:///{tmp_path}/j.db"), closing(sqlite3.connect(tmp_path / "j.db")) as connection:
        connection.execute("PRAGMA user_version = 2")
    for url in (f"file://{tmp_path}", f"sqlite:///{tmp_path}/j.db"):
        with pytest.raises(StoreError, match="newer release"):
            opened(url)


@pytest.mark.parametrize("kind", ["sqlite", "files", "mongo", "postgres"])
def test_processes_that_create_one_journal_together_all_open_it_and_one_claims(fresh, kind):
    code = """
        import durable._stores.mongo, durable._stores.files, durable._stores.sqlite
        if sys.argv[1].startswith("postgres"): import durable._stores.postgres
        gate, opener = os.pipe()
        for _ in range(8):
            if not os.fork():
                os.close(opener)
                os.read(gate, 1)
                store = open_store(sys.argv[1], namespace="default", create=True)
                os.write(1, b"%d" % store.append(Append("key", 0, b"x", Durability.HOST, "open")))
                os._exit(0)
    """
    assert sorted(subprocess.check_output(command(code, fresh(kind)), text=True)) == [*"00000001"]


def test_a_sqlite_import_that_loses_its_transaction_does_not_carry_on(fresh):
    with opened(fresh("sqlite")) as store:
        with pytest.raises(StoreError, match="rolled back"), store.bulk():
            fill(store, "first", [b"x"])
            if not (pid := os.fork()):
                os._exit(0)
            os.waitpid(pid, 0)
            fill(store, "second", [b"x"])
        assert store.streams() == []


def test_sqlite_lists_a_tag_without_a_scan_of_the_others(fresh):
    with opened(fresh("sqlite")) as store:
        store.append_many([Append(f"run/{n}", 0, b"x", tag=f"run/done/{n}") for n in range(1000)])
        fill(store, "run/live", [b"x"], tag="run/running/1")
        instructions = []
        store._connection.cursor.connection.set_progress_handler(lambda: instructions.append(1), 1)
        assert store.tagged("run/running/") == store.streams("run/l") == [("run/running/1", "run/live")]
        assert store.tagged("key/") == []
        assert len(instructions) < 500
