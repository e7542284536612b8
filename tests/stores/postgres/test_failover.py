"""Servers that crash, standbys that go missing, and promotion. Effects are counted outside the journal."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from durable import Journal, OutcomeUnknown, StoreError
from durable.store import Append, Durability, Liveness
from tests.stores.postgres.rig import replicated, waiting
from tests.stores.rig import opened, until
from tests.stores.test_runs import Shop, results
from tests.support.postgres import PgBouncer, Postgres

STREAMS = ("run", "steps", "key", "refilled")


@pytest.fixture(scope="module")
def crashing():
    with Postgres(synchronous_commit="off") as server:
        yield server


@pytest.fixture(scope="module")
def pair():
    with replicated() as servers:
        yield servers


@contextmanager
def log_kept_in_memory(server):
    """Freeze the process that writes out what no commit waits for. The server is crashed and restarted at the end."""
    [(pid,)] = server.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
    until(lambda: pid in waiting(server, "WalWriterMain"))
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.process.pid, signal.SIGQUIT)
        os.kill(pid, signal.SIGKILL)
        server.kill()
        server.start()


@contextmanager
def away(standby, primary):
    standby.kill()
    try:
        yield
    finally:
        standby.start()
        until(lambda: primary.sql("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))


def under_load(shop, url, fault):
    """Runs go on in four threads through the fault. Then every key must be done, or unknown, and none is sent again."""
    numbers, stop = count(), threading.Event()

    def work():
        while not stop.is_set():
            with suppress(StoreError):
                shop.run(url, [order := str(next(numbers))], order)

    def more_effects():
        before = len(shop.count("refund"))
        until(lambda: len(shop.count("refund")) > before + 8)

    with ThreadPoolExecutor(4) as threads:
        workers = [threads.submit(work) for _ in range(4)]
        try:
            more_effects()
            fault()
            more_effects()
        finally:
            stop.set()
    assert [worker.result() for worker in workers] == [None] * 4
    for order in map(str, range(next(numbers))):
        with suppress(OutcomeUnknown):
            assert shop.run(url, [order], f"again {order}") == results([order])
    assert set(shop.count("refund").values()) == {1}
    with Journal(url) as journal:
        assert journal.verify() == []


def test_nothing_is_built_on_lines_that_a_crash_dropped_under_a_live_holder(crashing):
    with opened(url := crashing.url()) as store, opened(url) as rival:
        with log_kept_in_memory(crashing):
            lease = store.hold("run", ttl=600, heartbeat=300)
            for stream in STREAMS:
                assert store.append(Append(stream, 0, b"kept", Durability.HOST))
            for stream in STREAMS:
                assert store.append(Append(stream, 1, b"dropped"))
        assert {stream: rival.read(stream) for stream in STREAMS} == {stream: [b"kept"] for stream in STREAMS}
        assert rival.append(Append("refilled", 1, b"dropped"))

        for append in (
            Append("steps", 2, b"after a hole"),
            Append("key", 2, b"after a hole", Durability.HOST),
            Append("refilled", 2, b"after another's line"),
            Append("new key", 0, b"from a lost reply", Durability.HOST, after=["run"]),
            Append("sibling key", 0, b"from a lost reply", Durability.HOST, after=["run"]),
        ):
            with pytest.raises(StoreError, match="rolled them back"):
                store.append(append)
        with pytest.raises(StoreError, match="rolled them back"):
            store.flush("refilled", 2)
        assert {name: len(store.read(name)) for _, name in store.streams()} == dict.fromkeys(STREAMS, 1) | {
            "refilled": 2
        }
        assert store.liveness(lease.holder) is Liveness.ALIVE
        assert store.append(Append("run", 1, b"asked again"))
        assert store.append(Append("new key", 0, b"claim", Durability.HOST, after=["run"]))
        lease.release()


@pytest.mark.parametrize("how", ["claim", "flush", "lease"])
def test_each_host_write_carries_what_came_before_it_through_a_crash(crashing, how):
    with opened(url := crashing.url()) as writer, opened(url) as other:
        with log_kept_in_memory(crashing):
            assert writer.append(Append("run", 0, b"step", tag="running"))
            if how == "claim":
                writer.append(Append("key", 0, b"claim", Durability.HOST, after=["run"]))
            elif how == "flush":
                other.flush("run", 1)
            else:
                lease = other.hold("run", ttl=600, heartbeat=300)
        assert (other.read("run"), other.tagged("")) == ([b"step"], [("running", "run")])
        if how == "lease":
            assert writer.is_held("run")
            lease.release()


def test_a_run_whose_step_was_dropped_fires_nothing_on_it_and_resumes(crashing, tmp_path):
    shop, url, crash = Shop(tmp_path), crashing.journal_url(), log_kept_in_memory(crashing)
    crash.__enter__()
    shop.hooks["think b"] = lambda: crash.__exit__(None, None, None)
    with pytest.raises(StoreError, match="rolled them back"):
        shop.run(url)
    assert shop.count("refund") == {"a": 1}
    with Journal(url) as journal:  # Its outcome was dropped, and its claim was not.
        assert journal.effect("a").state == "unknown"
        journal.settle("a", done=True, result="refunded a")
    assert shop.run(url) == results("ab")
    assert shop.count("refund") == {"a": 1, "b": 1}


def test_an_immediate_restart_under_load_loses_no_key_and_repeats_no_effect(crashing, tmp_path):
    under_load(Shop(tmp_path), crashing.journal_url(), lambda: (crashing.kill(), crashing.start()))


def test_an_outage_is_waited_for_once_and_the_store_works_again_after_it(crashing, monkeypatch):
    with opened(crashing.journal_url() + "?timeout=1") as store:
        crashing.kill()
        try:
            with pytest.raises(StoreError, match="cannot be reached"):
                store.length("s")
            with monkeypatch.context() as patch, pytest.raises(StoreError, match="cannot be reached"):
                patch.setattr("time.sleep", pytest.fail)
                store.length("s")
        finally:
            crashing.start()
        assert store.length("s") == 0


def test_nothing_is_acknowledged_at_host_level_while_the_standby_is_away(pair):
    primary, standby = pair
    with opened((url := primary.journal_url()) + "?timeout=1") as store, opened(url) as patient:
        with away(standby, primary):
            assert store.append(Append("s", 0, b"step"))
            for write in (
                lambda: store.append(Append("s", 1, b"denied", Durability.HOST)),
                lambda: store.flush("s", 1),
                lambda: store.hold("a", ttl=600, heartbeat=60),
            ):
                with pytest.raises(StoreError, match="standby"):
                    write()
            until(lambda: not waiting(primary, "SyncRep"))
            seen = patient.read("s")
        patient.flush("s", len(seen))
        patient.hold("a", ttl=600, heartbeat=60).release()


@pytest.mark.parametrize("pooled", [False, True])
def test_a_commit_whose_wait_for_the_standby_is_cut_short_is_not_acknowledged(pair, pooled):
    primary, standby = pair
    url = primary.journal_url()
    with PgBouncer(primary) as pooler, opened(pooler.before(url) if pooled else url) as store:  # noqa: SIM117
        with away(standby, primary), ThreadPoolExecutor(1) as thread:
            claim = thread.submit(store.append, Append("key", 0, b"claim", Durability.HOST))
            [first] = until(lambda: waiting(primary, "SyncRep"))
            primary.sql(f"SELECT pg_terminate_backend({first})")
            # It is sent again and finds its own line, which the standby still lacks.
            until(lambda: set(waiting(primary, "SyncRep")) - {first} or claim.done())
            assert not claim.done()
            primary.sql(f"SELECT pg_cancel_backend({waiting(primary, 'SyncRep')[0]})")
            with pytest.raises(StoreError, match="wait for the standby was cancelled"):
                claim.result()
            assert store.read("key") == [b"claim"]


def test_a_server_that_waits_for_the_standby_to_apply_is_not_made_to_wait_less(postgres, postgres_journal_url):
    for default, level in {"off": "on", "local": "on", "remote_write": "on", "remote_apply": "remote_apply"}.items():
        url = f"{postgres_journal_url}?options=-c%20synchronous_commit%3D{default}"
        assert (
            postgres.sql("SELECT durable.commit_at_host(), current_setting('synchronous_commit')", url)[0][1] == level
        )


def test_a_standby_is_never_read_from_whatever_the_url_says(pair):
    primary, standby = pair
    url = primary.journal_url()
    for options in ("", "?target_session_attrs=any"):
        with pytest.raises(StoreError, match=r"hot standby|does not exist"):
            opened(url.replace(primary.address, standby.address) + options)
    with opened(url.replace(primary.address, f"{standby.address},{primary.address}")) as store:
        assert store.append(Append("s", 0, b"x"))


def test_promoting_the_synchronous_standby_under_load_loses_no_key_and_repeats_no_effect(tmp_path):
    with replicated() as (primary, standby):
        url = primary.journal_url().replace(primary.address, f"{primary.address},{standby.address}")

        def fail_over():
            # What is sent from now on never arrives, so only a commit that waits for the standby survives.
            [(sender,)] = primary.sql("SELECT pid FROM pg_stat_replication")
            os.kill(sender, signal.SIGSTOP)
            before = len(shop.count("refund"))
            until(lambda: len(waiting(primary, "SyncRep")) >= 4 or len(shop.count("refund")) > before + 8)
            os.kill(primary.process.pid, signal.SIGQUIT)
            os.kill(sender, signal.SIGKILL)
            primary.kill()
            assert standby.sql("SELECT pg_promote()") == [(True,)]

        under_load(shop := Shop(tmp_path), url, fail_over)
