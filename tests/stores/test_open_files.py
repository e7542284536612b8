"""Reading, deleting or replacing a journal's files under a live process never lets an effect repeat."""

import fcntl
import multiprocessing
import os
import shutil
import signal
import sqlite3
import warnings
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from durable import Journal, StoreError, side_effect
from durable._stores import files, open_store, ranges
from durable.store import Append, Durability, Liveness
from tests.stores.rig import child, opened
from tests.support.modes import both_modes

local = pytest.mark.parametrize("template", ["sqlite:///{}/data/j.db", "file://{}/data"], ids=["sqlite", "files"])
CLAIM = """
    try:
        store = open_store(sys.argv[1], namespace="default", create=True)
        print(store.append(Append(sys.argv[2], 0, b"x", Durability.HOST)), end="")
        store.close()
    except StoreError as error:
        print(error, end="")
"""
ASK = """
    store = open_store(sys.argv[1], namespace="default", create=False)
    print(store.is_held("run"), store.liveness(sys.argv[2]).name, end="")
"""


def claim(store, key):
    return store.append(Append(key, 0, b"x", Durability.HOST))


def hold(store):
    return store.hold("run", ttl=30, heartbeat=5)


def read_everything(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            path.read_bytes()


def delete(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


def replace(name):
    return lambda folder: os.replace(shutil.copy(folder / name, folder / "copy"), folder / name)


def replace_folder(folder):
    shutil.copytree(folder, f"{folder}.copy")
    folder.rename(f"{folder}.old")
    Path(f"{folder}.copy").rename(folder)


MISHAPS = {
    **{f"delete {name}": delete(name) for name in ("j.db", "j.db-wal", "j.db-shm")},
    **{f"replace {name}": replace(name) for name in ("j.db", "j.db-wal", "j.db-shm")},
    "delete both": delete("j.db-wal", "j.db-shm"),
    "delete the folder": shutil.rmtree,
    "replace the folder": replace_folder,
}


# Reading


@local
def test_a_process_that_reads_its_own_files_keeps_its_keys_and_its_leases(tmp_path, template):
    url = template.format(tmp_path)
    with opened(url) as store:
        lease = hold(store)
        read_everything(tmp_path)
        assert child(CLAIM, url, "theirs") == "True"
        assert claim(store, "ours") and not claim(store, "theirs")
        assert child(CLAIM, url, "ours") == "False"
        assert child(ASK, url, lease.holder) == "True ALIVE"
        lease.release()
        assert child(ASK, url, lease.holder) == "False STOPPED"


def test_reading_the_files_in_the_middle_of_a_write_lets_no_other_writer_in(tmp_path):
    url = f"sqlite:///{tmp_path}/j.db"
    with opened(url) as store, store.bulk():
        claim(store, "key")
        read_everything(tmp_path)
        impatient = "\n    from durable._stores import ranges; ranges.PATIENCE = 0.2"
        assert "kept it locked" in child(impatient + CLAIM, url, "key")


def test_closing_one_journal_takes_nothing_from_another_on_the_same_file(tmp_path):
    url = f"sqlite:///{tmp_path}/j.db"
    with opened(url) as store:
        opened(url, "other").thing.close()
        read_everything(tmp_path)
        child(CLAIM, url, "theirs")
        assert claim(store, "ours")


@pytest.mark.parametrize("ending", ["store.close()", "del store", ""])
def test_the_last_process_to_leave_folds_the_log_into_the_file(tmp_path, ending):
    code = "store = open_store(sys.argv[1], namespace='default', create=True); store.append(Append('s', 0, b'x'))\n"
    child(code + ending, f"sqlite:///{tmp_path}/j.db")
    assert [path.name for path in tmp_path.iterdir()] == ["j.db"]


# Deleting and replacing


@both_modes
@pytest.mark.parametrize("mishap", MISHAPS)
def test_no_effect_runs_on_a_key_in_a_dead_file(tmp_path, mishap, mode):
    paid = []
    pay = mode.function("@side_effect(key='k')\nasync def pay(): paid.append(1)", side_effect=side_effect, paid=paid)
    source = "async def strike(): mishap(folder)"
    strike = mode.function(source, mishap=MISHAPS[mishap], folder=tmp_path / "data")
    with Journal(f"sqlite:///{tmp_path}/data/j.db") as journal:
        with pytest.raises(StoreError, match="deleted or replaced"):
            mode.run(journal, "r", strike, pay)
        with pytest.raises(StoreError, match="deleted or replaced"):
            journal.runs()
    assert paid == []


@pytest.mark.parametrize("mishap", [name for name in MISHAPS if "folder" not in name])
def test_no_process_opens_some_of_the_files_that_another_still_uses(tmp_path, mishap):
    url = f"sqlite:///{tmp_path}/j.db"
    with opened(url) as store:
        claim(store, "key")
        MISHAPS[mishap](tmp_path)
        assert "deleted or replaced" in child(CLAIM, url, "key")
        with pytest.raises(StoreError, match="deleted or replaced"):
            opened(url)


@pytest.mark.parametrize("mishap", ["delete j.db-wal", "delete j.db-shm", "delete both"])
def test_the_keys_in_a_deleted_log_are_saved_when_its_last_process_closes(tmp_path, mishap):
    url = f"sqlite:///{tmp_path}/j.db"
    with opened(url) as store:
        claim(store, "key")
        MISHAPS[mishap](tmp_path)
        child(CLAIM, url, "key")
    assert child(CLAIM, url, "key") == "False"


def test_closing_a_dead_log_spares_the_one_that_took_its_place(tmp_path):
    url = f"sqlite:///{tmp_path}/j.db"
    opened(url).thing.close()
    with opened(url) as store:
        claim(store, "ours")
        MISHAPS["delete both"](tmp_path)
        write = "import sqlite3; c = sqlite3.connect(sys.argv[1]); c.execute('CREATE TABLE theirs (a)'); os._exit(0)"
        child(write, tmp_path / "j.db")
    with closing(sqlite3.connect(tmp_path / "j.db")) as connection:
        assert connection.execute("SELECT * FROM theirs").fetchall() == []


def test_a_file_journal_that_is_replaced_during_a_flush_does_not_acknowledge_it(tmp_path, monkeypatch):
    with opened(f"file://{tmp_path}/data") as store:
        monkeypatch.setattr(files, "flush", lambda _: replace_folder(tmp_path / "data"))
        with pytest.raises(StoreError, match="replaced"):
            claim(store, "key")


# Leases


@contextmanager
def holder_in_another_process(url, then=lambda: None):
    ours, theirs = multiprocessing.Pipe()

    def work():
        lease = hold(open_store(url, namespace="default", create=True))
        theirs.send((lease.holder, then()))
        signal.pause()

    process = multiprocessing.get_context("fork").Process(target=work)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    try:
        assert ours.poll(60)
        yield ours.recv()
    finally:
        process.kill()
        os.waitpid(process.pid, 0)


@local
@pytest.mark.parametrize("how", ["deleted", "made again", "replaced"])
def test_a_live_sender_is_not_taken_for_stopped_when_its_lease_file_has_gone(tmp_path, template, how):
    url = template.format(tmp_path)
    with opened(url) as store:
        with holder_in_another_process(url) as (holder, _):
            ours = store.hold("ours", ttl=30, heartbeat=5)
            [path] = tmp_path.rglob("*leases")
            (replace if how == "replaced" else delete)(path.name)(path.parent)
            if how == "made again":
                hold(store).release()
            assert (store.liveness(holder), store.liveness(ours.holder)) == (Liveness.LAPSED, Liveness.ALIVE)
            ours.release()
        assert (store.liveness(holder), store.liveness(ours.holder)) == (Liveness.STOPPED, Liveness.STOPPED)


def test_a_child_that_outlives_its_parent_does_not_keep_its_lease(tmp_path):
    def leave_a_child():
        ready, tell = os.pipe()
        if not (pid := os.fork()):
            os.write(tell, b".")
            signal.pause()
        os.read(ready, 1)
        return pid

    url = f"sqlite:///{tmp_path}/j.db"
    with holder_in_another_process(url, leave_a_child) as (holder, orphan):
        pass
    try:
        assert child(ASK, url, holder) == "False STOPPED"
    finally:
        os.kill(orphan, signal.SIGKILL)


def test_our_locks_and_the_classic_ones_of_an_older_release_exclude_each_other(tmp_path):
    with (tmp_path / "leases").open("w+") as ours, (tmp_path / "leases").open("w+") as classic:
        fcntl.lockf(classic, fcntl.LOCK_EX, 1, 1 << 55)
        assert not ranges.lock(ours.fileno(), ranges.EXCLUSIVE, 1 << 55)
        assert ranges.in_the_way(ours.fileno(), ranges.SHARED, 1 << 55) == 1 << 55
        assert ranges.lock(ours.fileno(), ranges.EXCLUSIVE, 7)
        with pytest.raises(BlockingIOError):
            fcntl.lockf(classic, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, 7)
