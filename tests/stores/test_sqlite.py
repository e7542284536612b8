"""What is particular to SQLite: its checkpoints, and a file that can only be read."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from durable import Journal, StoreError, migrate
from durable._stores import sqlite
from durable.store import Append, Durability
from durable.testing._conformance_base import fill
from tests.stores.rig import child, contents, opened
from tests.support.mongod import program


@pytest.mark.parametrize("tag", [None, "t"], ids=["one statement", "a transaction"])
def test_no_other_write_can_fall_inside_a_checkpoint(tmp_path, tag):
    """The WAL-reset race needs one that does. A checkpoint holds byte 121 of the index, and a writer byte 120."""
    code = f"""
        store = open_store(sys.argv[1], namespace="default", create=True)
        os.getppid()
        for position in range(80):
            store.append(Append("s", position, os.urandom(50_000).hex().encode(), tag={tag!r}))
        os._exit(0)
    """
    log = tmp_path / "trace"
    child(code, f"sqlite:///{tmp_path}/j.db", prefix=[program("strace"), "-yo", log, "-e", "fcntl,flock,getppid"])
    has_turn, taken = False, []
    for call in log.read_text().partition("getppid")[2].splitlines():
        if call.startswith("flock") and "j.db-wal" in call:
            has_turn = "LOCK_EX" in call
        elif found := re.search(r"j.db-shm.*F_WRLCK.*l_start=(120|121),", call):
            taken.append((found[1], has_turn))
    assert set(taken) == {("120", True), ("121", True)}


def test_a_write_on_an_event_loop_does_not_wait_for_the_turn(fresh):
    url = fresh("sqlite")
    with opened(url) as store, opened(url, "other") as other:
        fill(store, "s", [b"x"])
        assert store.append_at_once(Append("s", 1, b"x"))
        with other.bulk():
            assert store.append_at_once(Append("s", 2, b"x")) is None
        assert store.append_at_once(Append("s", 2, b"x"))


def test_on_macos_the_log_gets_a_full_flush_of_our_own(fresh, monkeypatch):
    flushed = []
    with opened(url := fresh("sqlite")) as store:
        monkeypatch.setattr("durable._stores.sqlite_connection.flush", lambda file: flushed.append(os.fstat(file)))
        monkeypatch.setattr("durable._stores.sqlite_connection.sys", SimpleNamespace(platform="darwin"))
        for position, level in enumerate([Durability.HOST, Durability.HOST, Durability.PROCESS]):
            store.append(Append("s", position, b"x", level))
        assert [status.st_ino for status in flushed] == [os.stat(url.removeprefix("sqlite:///") + "-wal").st_ino] * 2


def test_no_statement_numbers_its_placeholders():
    """Python 3.12.0 to 3.12.3 takes `?1` for a name, and warns."""
    sources = [path.read_text() for path in Path(sqlite.__file__).parent.glob("sqlite*.py")]
    assert sources and not [found for source in sources for found in re.findall(r"\?\d", source)]


# A file that can only be read


@pytest.fixture
def folder():
    """One that another user can enter, since root can write anywhere."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        migrate(stocked(f"sqlite:///{name}/warm.db"), f"sqlite:///{name}/warmer.db")  # Loads what it needs.
        yield Path(name)


@contextmanager
def unprivileged():
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def stocked(url):
    with Journal(url) as journal, journal.run("first"):
        pass
    return url


def make_read_only(folder, *, files=0o444, itself=0o555):
    for path in folder.iterdir():
        path.chmod(files)
    folder.chmod(itself)


@pytest.mark.parametrize(("files", "itself"), [(0o444, 0o555), (0o444, 0o777), (0o666, 0o555)])
@pytest.mark.parametrize("suffixes", [[""], ["", "-wal"], ["", "-wal", "-shm"]], ids=["file", "log", "index"])
def test_a_read_only_backup_is_migrated_whole_and_left_as_it_was(folder, suffixes, files, itself):
    live, backup = stocked(f"sqlite:///{folder}/j.db"), folder / "back up?#%é"
    backup.mkdir()
    with Journal(live) as journal:
        if "-wal" in suffixes:
            with journal.run("only in the log"):
                pass
        for suffix in suffixes:
            shutil.copy(folder / f"j.db{suffix}", backup)
    make_read_only(backup, files=files, itself=itself)
    before = {path: path.read_bytes() for path in backup.iterdir()}
    with unprivileged():
        migrate(f"sqlite:///{backup}/j.db", f"sqlite:///{folder}/copy.db")
    assert contents(f"sqlite:///{folder}/copy.db") == contents(live)
    after = {path: path.read_bytes() for path in backup.iterdir()}
    assert after == before or (files, len(suffixes)) == (0o666, 3)  # Those three can all be written.


def test_a_read_only_journal_is_listed_and_refuses_a_run(folder):
    url = stocked(f"sqlite:///{folder}/backup/j.db")
    make_read_only(folder / "backup")
    with unprivileged(), Journal(url) as journal:
        assert [run.id for run in journal.runs()] == ["first"]
        with pytest.raises(StoreError, match="write"), journal.run("second"):
            pytest.fail("The run began.")
        with pytest.raises(StoreError, match="read and not written"):
            journal._backend.store.append(Append("s", 0, b"x"))


def test_a_reader_with_no_locks_sees_what_the_owner_writes_meanwhile(folder):
    url = stocked(f"sqlite:///{folder}/backup/j.db")
    make_read_only(folder / "backup")
    with unprivileged():
        reader = opened(url, create=False)
    with reader as store:
        assert store.read("key") == []
        make_read_only(folder / "backup", files=0o600, itself=0o700)
        child("open_store(sys.argv[1], namespace='default', create=False).append(Append('key', 0, b'x'))", url)
        assert store.read("key") == [b"x"]


def test_a_journal_that_is_still_open_at_exit_is_dropped_in_silence(tmp_path):
    code = """if True:
        import os, sys, durable
        os.kept = durable.Journal(sys.argv[1]), dict(sys.modules)  # The kit is emptied first, and `os` later.
    """
    ended = subprocess.run([sys.executable, "-c", code, f"sqlite:///{tmp_path}/j.db"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
