"""Connections that are cut, scarce, shared, inherited or interrupted. The server stays up."""

import asyncio
import os
import signal
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest

from durable import Journal, StoreError, durable_step, side_effect
from durable.store import Append, Durability, Liveness
from durable.testing._conformance_base import fill
from tests.stores.postgres.rig import Tap, waiting
from tests.stores.rig import command, forked, opened, until
from tests.stores.test_runs import Shop, results
from tests.support.postgres import PgBouncer


@pytest.fixture
def tap(postgres, url):
    with closing(Tap(postgres, url)) as tap:
        yield tap


@contextmanager
def lines_locked(postgres, url):
    with postgres.connect(url) as blocker, blocker.transaction():
        blocker.execute("LOCK durable.lines")
        yield


def backends(postgres, url):
    ours = "datname = current_database() AND application_name = 'durable'"
    return postgres.sql(f"SELECT pid FROM pg_stat_activity WHERE {ours}", url)


def run_at_once(url, count):
    """That many runs are all live before any makes its effect. Returns how often each effect happened."""
    sent, all_live = Counter(), asyncio.Barrier(count)

    @durable_step
    async def think(number):
        return number

    @side_effect(key="send:{number}")
    async def send(number):
        sent[number] += 1

    async def run(number):
        async with journal.run(str(number)):
            await all_live.wait()
            await send(await think(number))

    async def main():
        await asyncio.gather(*map(run, range(count)))

    journal = Journal(url, create=True, lease="10m")
    asyncio.run(main())
    return journal, sent


@pytest.mark.parametrize("lets_it_commit", [True, False])
def test_a_write_whose_connection_is_cut_is_recognised_as_ours_or_as_a_rivals(tap, lets_it_commit):
    tap.lets_it_commit = lets_it_commit
    with opened(tap.url) as store:
        for won in (True, False):
            tap.cuts = 1
            appends = [Append("key", 0, b"claim", Durability.HOST, "open"), Append("key", 1, b"done", tag="")]
            assert store.append_many(appends) == [won, won]
            assert tap.cuts == 0
        assert (store.read("key"), store.tagged("")) == ([b"claim", b"done"], [])


def test_a_write_that_cannot_be_resolved_fails_closed(tap, postgres_journal_url):
    with opened(tap.url + "?timeout=1") as store:
        tap.cuts = 10**6
        with pytest.raises(StoreError, match=r"cannot be reached|does not answer"):
            store.append(Append("key", 0, b"claim", Durability.HOST))


@pytest.mark.parametrize("lets_it_commit", [True, False])
def test_a_lease_whose_connection_is_cut_is_still_taken(tap, lets_it_commit):
    with opened(tap.url) as store:
        tap.cut_at, tap.cuts, tap.lets_it_commit = b"take_lease", 1, lets_it_commit
        lease = store.hold("a", ttl=600, heartbeat=60)
        assert (tap.cuts, store.liveness(lease.holder)) == (0, Liveness.ALIVE)
        lease.release()


def test_a_run_whose_every_commit_is_cut_once_makes_each_effect_once(tap, tmp_path):
    shop = Shop(tmp_path)
    Journal(tap.url, create=True).close()
    tap.cuts, tap.spares_the_repeat = 10**6, True
    assert shop.run(tap.url) == shop.run(tap.url, run_id="other") == results("ab")
    assert shop.count("refund") == {"a": 1, "b": 1} and tap.cuts < 10**6 - 10


@pytest.mark.parametrize("isolation", ["read\\%20committed", "serializable"])
def test_a_delete_that_meets_an_append_leaves_no_line_behind(postgres, url, isolation):
    strict = f"{url}?options=-c%20default_transaction_isolation%3D{isolation}"
    with opened(strict) as store, postgres.connect(url) as writer, ThreadPoolExecutor(1) as thread:
        fill(store, "s", [b"x"])
        with writer.transaction():
            writer.execute("SELECT durable.append(stream, 1, 'id', 'y', NULL, NULL, NULL, NULL) FROM durable.streams")
            deleted = thread.submit(store.delete, "s")
            until(lambda: waiting(postgres, "transactionid") or deleted.done())
        deleted.result()
        assert (store.length("s"), store.streams()) == (0, [])


def test_racing_claims_have_one_winner_where_transactions_are_serializable_by_default(url):
    with opened(url + "?options=-c%20default_transaction_isolation%3Dserializable") as store:
        with ThreadPoolExecutor(8) as threads:
            won = list(threads.map(lambda n: store.append(Append(str(n // 8), 0, b"x", Durability.HOST)), range(160)))
        assert sum(won) == len(store.streams()) == 20


@pytest.mark.parametrize(
    ("count", "options", "most"),
    [(60, "", 10), (30, "?pool_size=3", 3), pytest.param(1000, "", 10, marks=pytest.mark.long)],
)
def test_many_runs_at_once_share_a_bounded_pool(postgres, url, count, options, most):
    journal, sent = run_at_once(url + options, count)
    with journal:
        assert sent == dict.fromkeys(range(count), 1)
        assert len(backends(postgres, url)) <= most
    until(lambda: not backends(postgres, url))


def test_runs_finish_on_fewer_connections_than_the_pool_would_take(postgres, url, role):
    postgres.sql(f"CREATE SCHEMA durable AUTHORIZATION {(name := role(options='CONNECTION LIMIT 3'))}", url)
    journal, sent = run_at_once(url.replace("//postgres@", f"//{name}:hunter2@"), 10)
    journal.close()
    assert sent == dict.fromkeys(range(10), 1)


def test_a_full_pool_costs_no_lease_and_its_calls_go_on_when_it_frees(postgres, url):
    with opened(url + "?pool_size=3") as store, ThreadPoolExecutor(6) as threads:
        lease = store.hold("a", ttl=600, heartbeat=0.05)
        with lines_locked(postgres, url):
            appends = [threads.submit(store.append, Append(str(n), 0, b"x")) for n in range(6)]
            until(lambda: len(waiting(postgres, "relation")) == 2)
            for _ in range(2):
                until(lambda before=lease.deadline: lease.deadline > before)
            assert len(waiting(postgres, "relation")) == 2
        assert all(append.result() for append in appends)
        lease.release()


def test_no_call_waits_for_ever_and_none_leaves_a_backend_waiting(postgres, postgres_journal_url):
    url = postgres_journal_url
    with opened(url + "?pool_size=2&timeout=1") as store, ThreadPoolExecutor(4) as threads:
        with lines_locked(postgres, url):
            errors = [one.exception() for one in [threads.submit(store.length, "s") for _ in range(4)]]
            assert {type(error) for error in errors} == {StoreError}
            assert all(any(cause in str(error) for error in errors) for cause in ("does not answer", "pool_size"))
            until(lambda: not waiting(postgres, "relation"))
        assert store.length("s") == 0


def test_a_frozen_backend_is_given_up_and_the_next_call_has_another(postgres, postgres_journal_url):
    until(lambda: not backends(postgres, postgres_journal_url))
    with opened(postgres_journal_url + "?timeout=1") as store:
        [(pid,)] = backends(postgres, postgres_journal_url)
        os.kill(pid, signal.SIGSTOP)
        try:
            with pytest.raises(StoreError, match="does not answer"):
                store.length("s")
            assert store.length("s") == 0
        finally:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError, LookupError])
def test_what_a_signal_raises_in_a_statement_frees_its_turn_and_leaves_nothing_running(postgres, url, error, request):
    def interrupt():
        until(lambda: waiting(postgres, "relation"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    def handle(*_):
        raise error

    request.addfinalizer(partial(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, handle)))
    with opened(url + "?pool_size=2") as store:
        with lines_locked(postgres, url):
            threading.Thread(target=interrupt).start()
            with pytest.raises(error):
                store.append(Append("s", 0, b"interrupted"))
            until(lambda: not waiting(postgres, "relation"))
        assert store.append(Append("s", 0, b"again"))


def test_a_child_that_is_forked_from_a_full_pool_has_its_own_and_closes_none_of_its_parents(postgres, url):
    def in_the_child():
        store.hold("a", ttl=600, heartbeat=60).release()
        store.close()

    with opened(url + "?pool_size=2") as store, ThreadPoolExecutor(1) as thread:
        store.hold("a", ttl=600, heartbeat=60).release()
        before = backends(postgres, url)
        with lines_locked(postgres, url):
            append = thread.submit(store.append, Append("s", 0, b"x"))
            until(lambda: waiting(postgres, "relation"))
            assert forked(in_the_child) == 0
        assert append.result() and set(before) <= set(backends(postgres, url))


def test_a_frozen_holder_blocks_nobody_and_fires_no_effect_when_it_wakes(postgres_journal_url, tmp_path):
    code = """
        import pathlib, durable
        from tests.stores.test_runs import Shop
        shop = Shop(pathlib.Path(sys.argv[2]))
        shop.hooks["think b"] = lambda: os.kill(os.getpid(), signal.SIGSTOP)
        try:
            shop.run(sys.argv[1], lease="3s", heartbeat="0.3s")
        except BaseException as error:
            print(type(error).__name__)
    """
    url, shop = postgres_journal_url, Shop(tmp_path)
    with opened(url) as store, subprocess.Popen(command(code, url, tmp_path), stdout=subprocess.PIPE) as frozen:
        try:
            os.waitid(os.P_PID, frozen.pid, os.WSTOPPED)
            until(lambda: not store.is_held("run/r"))
            assert shop.run(url) == results("ab")
            recorded = store.read("run/r")
        finally:
            frozen.send_signal(signal.SIGCONT)
        assert frozen.stdout.read() == b"RunBusy\n"
        assert (store.read("run/r"), shop.count("refund")) == (recorded, {"a": 1, "b": 1})


def test_everything_works_through_pgbouncer_and_leaves_nothing_on_its_connections(postgres, url):
    left = """
        SELECT current_setting('synchronous_commit'), (SELECT count(*) FROM pg_prepared_statements),
            (SELECT max(name) FROM pg_settings WHERE source = 'session' AND name !~ 'application|encoding|transaction')
    """
    with PgBouncer(postgres) as pooler:
        journal, sent = run_at_once(pooler.before(url), 20)
        with journal, opened(pooler.before(url)) as store:
            assert sent == dict.fromkeys(range(20), 1)
            lease = store.hold("a", ttl=600, heartbeat=0.05)
            pooler.kill()
            pooler.start()
            until(lambda before=lease.deadline: lease.deadline > before)
            lease.release()
            store.delete("run/0")
            assert store.append(Append("s", 0, b"x")) and len(journal.runs("succeeded")) == 19
            assert [postgres.sql(left, pooler.before(url)) for _ in range(6)] == [[("on", 0, None)]] * 6
