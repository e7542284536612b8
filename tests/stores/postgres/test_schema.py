"""Creating the schema, refusing one that could lose keys, and what a call costs in it."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from durable import Journal, StoreError, durable_step
from durable.store import Append, Durability, Liveness
from durable.testing._conformance_base import fill
from tests.stores.postgres.rig import Tap, waiting
from tests.stores.rig import opened, until
from tests.web.rig import Shop, mounted
from tests.web.test_pages import shown


def cli(*arguments):
    return subprocess.run([sys.executable, "-m", "durable", *arguments], capture_output=True, text=True)


def as_role(url, name):
    return url.replace("//postgres@", f"//{name}:hunter2@")


def use(url):
    with Journal(url) as journal, journal.run("r"):
        return durable_step(name="step")(lambda: 7)()


def test_inits_that_race_all_succeed_and_make_one_journal(postgres, url):
    with postgres.connect(url) as blocker, ThreadPoolExecutor(3) as threads:
        with blocker.transaction(force_rollback=True):  # So that each has found no schema before any makes one.
            blocker.execute("CREATE SCHEMA durable")
            inits = [threads.submit(cli, "init", "--url", url) for _ in range(3)]
            until(lambda: len(waiting(postgres, "transactionid")) == 3)
        assert [(init.result().returncode, init.result().stderr) for init in inits] == [(0, "")] * 3
    assert postgres.sql("SELECT count(*) FROM durable.journal", url) == [(1,)]
    assert use(url) == 7


def test_a_role_that_cannot_create_tables_is_given_sql_that_is_enough(postgres, url, role):
    limited = as_role(url, role())
    refused = cli("init", "--url", limited)
    assert refused.returncode == 7 and "hunter2" not in refused.stderr
    postgres.sql(refused.stderr[refused.stderr.index("BEGIN;") :], url)
    assert use(limited) == 7
    with opened(limited) as store:
        store.delete("run/r")

    other = as_role(url, role())
    with pytest.raises(StoreError, match="may not use the journal") as caught:
        Journal(other)
    postgres.sql(str(caught.value).partition("\n\n")[2], url)
    assert use(other) == 7


def test_the_owner_of_the_schema_needs_no_right_on_the_database(postgres, url, role):
    postgres.sql(f"CREATE SCHEMA durable AUTHORIZATION {(name := role())}", url)
    Journal(as_role(url, name), create=True).close()
    assert use(as_role(url, name)) == 7


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        ("ALTER TABLE durable.lines SET UNLOGGED", "SET LOGGED"),
        ("ALTER TABLE durable.lines ENABLE ROW LEVEL SECURITY", "row-level security"),
        ("DROP TABLE durable.lines", "lacks lines"),
        ("TRUNCATE durable.journal, durable.lines, durable.streams", "emptied"),
        ("UPDATE durable.journal SET layout = 2", "newer release"),
    ],
)
def test_tables_that_could_lose_keys_are_refused_and_not_made_again(postgres, postgres_journal_url, role, spoil, named):
    postgres.sql(spoil, postgres_journal_url)
    with pytest.raises(StoreError, match=named):
        opened(as_role(postgres_journal_url, role(options="IN ROLE pg_read_all_data")), create=True)


def test_a_missing_row_is_an_error_and_never_a_shorter_stream(postgres, url):
    with opened(url) as store:
        fill(store, "s", [b"a", b"b", b"c"])
        postgres.sql("DELETE FROM durable.lines WHERE position = 1", url)
        for read in (store.read, store.walk):
            with pytest.raises(StoreError, match="lacks some of its rows"):
                list(read("s"))


def test_a_read_only_database_is_listed_and_refuses_a_write(url):
    with opened(url) as store:
        fill(store, "s", [b"x"])
    with opened(url + "?options=-c%20default_transaction_read_only%3Don") as store:
        assert (store.read("s"), store.streams(), store.is_held("s")) == ([b"x"], [("", "s")], False)
        with pytest.raises(StoreError, match="server that takes writes"):
            store.append(Append("s", 1, b"y"))


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_names_and_leases_do_not_depend_on_the_encoding_of_the_database(postgres, encoding):
    database = encoding.lower()
    postgres.sql(f"CREATE DATABASE {database} TEMPLATE template0 ENCODING {encoding} LOCALE_PROVIDER libc LOCALE 'C'")
    names = ["\0", "B", "a", "\xe9", "\ud7ff", "\ud800", "\udfff", "\ue000", "\U0001f600"]
    with opened(postgres.url(database), "\0\U0001f600") as store:
        for name in reversed(names):
            fill(store, name, [b"x"], "t")
            lease = store.hold(name, ttl=600, heartbeat=60)
            assert store.is_held(name) and store.liveness(lease.holder) is Liveness.ALIVE
            lease.release()
        assert store.streams() == store.tagged("") == [("t", name) for name in names]
        assert store.namespaces() == ["\0\U0001f600"]
    postgres.drop(postgres.url(database))


def test_a_host_line_may_follow_more_streams_than_a_row_has_columns(url):
    names = [f"s{number}" for number in range(3000)]
    with opened(url) as store:
        appends = [Append(name, 0, b"x") for name in names]
        assert all(store.append_many([*appends, Append("last", 0, b"x", Durability.HOST, after=names)]))


def test_each_append_is_one_round_trip(postgres, url):
    with closing(Tap(postgres, url)) as tap, opened(tap.url) as store:
        tap.trips = 0
        fill(store, "run", [b"x"] * 10, "running")
        assert store.append(Append("key", 0, b"x", Durability.HOST, "open", ["run"]))
        assert store.append_many([Append("key", 1, b"x", tag=""), Append("run", 10, b"x")]) == [True, True]
        assert tap.trips == 12


def test_no_call_reads_unrelated_rows_even_if_the_tables_were_empty_when_last_analysed(postgres, url):
    def rows_read():
        store.close()  # A backend reports what it did as it ends.
        until(lambda: len(postgres.sql("SELECT 1 FROM pg_stat_activity WHERE datname = current_database()", url)) == 1)
        return postgres.sql(
            "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + sum(idx_tup_read) FROM pg_stat_user_indexes",
            url,
        )[0][0]

    with opened(url) as store:
        postgres.sql("VACUUM ANALYZE", url)
        store.append_many([Append(f"run/{n}", 0, b"x", tag=f"run/done/{n}") for n in range(1000)])
        store.append_many([Append("run/live", at, b"x") for at in range(1000)])
        assert (before := rows_read()) < 5000
        assert store.append(Append("run/live", 1000, b"x", tag="run/running/1"))
        assert store.tagged("run/running/") == store.streams("run/l") == [("run/running/1", "run/live")]
        assert len(store.tagged("run/", after=store.tagged("run/done/2", limit=1)[0], limit=3)) == 3
        assert len(store.streams(after="run/5", limit=3)) == 3
        assert (store.length("run/live"), len(store.read("run/live", 150, 2))) == (1001, 2)
        assert store.namespaces() == ["default"]
        store.delete("run/7")
        assert rows_read() - before < 150


def test_the_command_and_the_console_decide_approvals_in_a_migrated_journal(url, tmp_path):
    old = f"sqlite:///{tmp_path}/old.db"
    with Journal(old) as journal:
        first, second = (Shop(journal).refund(run_id, order=run_id) for run_id in "ab")
    assert cli("migrate", old, url).returncode == 0
    assert cli("approve", first, "--url", url).returncode == 0
    with Journal(url) as journal, mounted(journal) as address:
        with httpx.Client(base_url=address, headers={"Sec-Fetch-Site": "same-origin"}, trust_env=False) as web:
            web.post(f"/approvals/{second}/deny", data={"shown": shown(web.get("/")), "reason": "No"})
            assert web.get("/runs").status_code == 200
        assert [journal.approval(one).status for one in (first, second)] == ["approved", "denied"]
    assert sorted(run["id"] for run in json.loads(cli("runs", "--url", url, "--json").stdout)) == ["a", "b"]
