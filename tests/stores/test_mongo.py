"""What is particular to MongoDB: lost answers, failover, unfit collections, credentials and leases."""

import logging
import os
import signal
import subprocess
import threading
import traceback
from contextlib import ExitStack, closing, suppress

import pytest
from pymongo.errors import OperationFailure

from durable._errors import StoreError
from durable._stores import processes
from durable.store import Append, Durability, Liveness
from durable.testing._conformance_base import fill
from tests.stores.rig import Tap, command, opened, until
from tests.support.mongod import Mongod, failing, free_port


@pytest.fixture
def url(mongod):
    return mongod.url()


@pytest.fixture
def database(mongod, url):
    with mongod.client() as client:
        yield client[url.rpartition("/")[2]]


@pytest.fixture
def tap(mongod):
    with closing(Tap(mongod)) as tap:
        yield tap


def test_a_write_whose_answer_is_lost_is_recognised_as_ours_or_as_a_rivals(tap):
    with opened(tap.url) as store:
        for won in (True, False):
            tap.answers_to_lose = 1
            assert store.append(Append("key", 0, b"claim", Durability.HOST, "open")) is won
            assert tap.answers_to_lose == 0
        assert store.read("key") == [b"claim"]


def test_a_write_that_cannot_be_resolved_fails_closed(tap):
    with opened(tap.url) as store:
        tap.answers_to_lose = 100
        with pytest.raises(StoreError, match="cannot be reached"):
            store.append(Append("key", 0, b"claim", Durability.HOST))


@pytest.mark.parametrize("code", [6, 7, 43, 89, 112, 134, 262, 365, 9001])
def test_an_error_that_passes_is_retried_for_every_kind_of_command(mongod, url, code):
    def thrice(name):
        return failing(mongod, {"times": 3}, failCommands=[name], errorCode=code)

    with opened(url) as store:
        with thrice("update"):
            assert store.append(Append("key", 0, b"claim", Durability.HOST))
        with failing(mongod, {"times": 3}, failCommands=["update"], writeConcernError={"code": code, "errmsg": "no"}):
            assert store.append(Append("key", 1, b"settled", Durability.HOST))
        with thrice("find"):
            assert store.read("key") == [b"claim", b"settled"]
        with thrice("delete"):
            store.delete("key")
        assert store.streams() == []


@pytest.mark.parametrize(("code", "named"), [(13, "user's rights"), (262, "keeps failing")])
def test_an_error_that_does_not_pass_is_reported(mongod, url, monkeypatch, code, named):
    monkeypatch.setattr("durable._stores.mongo.database._ELECTION", 0.2)
    with opened(url) as store, failing(mongod, "alwaysOn", failCommands=["update"], errorCode=code):  # noqa: SIM117
        with pytest.raises(StoreError, match=named):
            store.append(Append("key", 0, b"claim"))


def test_a_lease_whose_answer_is_lost_is_still_taken(tap):
    with opened(tap.url) as store:
        tap.answers_to_lose = 1
        lease = store.hold("a", ttl=600, heartbeat=60)
        assert lease.held()
        lease.release()


def test_a_large_line_that_conflicts_or_is_deleted_leaves_no_parts(url, database):
    with opened(url) as store:
        fill(store, "s", [b"x" * (9 << 20)])
        documents = database.durable_lines.count_documents({})
        assert not store.append(Append("s", 0, b"y" * (9 << 20)))
        assert database.durable_lines.count_documents({}) == documents
        store.delete("s")
        assert database.durable_lines.count_documents({}) == 0


def test_a_missing_document_is_an_error_and_never_a_shorter_stream(url, database):
    with opened(url) as store:
        fill(store, "s", [b"a", b"b", b"c"])
        database.durable_lines.delete_one({"position": 1})
        with pytest.raises(StoreError, match="lacks some of its documents"):
            store.read("s")


def test_listing_and_retagging_examine_no_unrelated_documents(url, database):
    with opened(url) as store:
        store.append_many([Append(f"run/{n}", 0, b"x", tag=f"run/done/{n}") for n in range(300)])
        store.append_many([Append("run/live", at, b"x") for at in range(300)])
        database.command("profile", 2)
        assert store.append(Append("run/live", 300, b"x", tag="run/running/1"))
        assert store.tagged("run/running/") == store.streams("run/l") == [("run/running/1", "run/live")]
        assert len(store.tagged("run/", after=store.tagged("run/done/2")[-1], limit=3)) == 3
        assert (store.length("run/live"), len(store.read("run/live", 150, 2))) == (301, 2)
        assert sum(entry.get("keysExamined", 0) for entry in database.system.profile.find()) < 150


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda database: database.create_collection("durable_lines", capped=True, size=4096), "capped"),
        (lambda database: database.durable_lines.create_index("at", expireAfterSeconds=0), "TTL"),
        (lambda database: database.durable_leases.create_index("expires", expireAfterSeconds=60), "TTL"),
        (lambda database: database.create_collection("durable_lines", collation={"locale": "en"}), "collation"),
    ],
)
def test_a_collection_that_could_lose_keys_is_refused(url, database, spoil, named):
    spoil(database)
    with pytest.raises(StoreError, match=named):
        opened(url)


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ("mongodb://app:hunter2@{live}/db", "Authentication failed"),
        ("mongodb://app:hunter2@{dead}/db?serverSelectionTimeoutMS=100", "cannot be reached"),
        ("mongodb://app:hunter2@{live}", "must name a database"),
        ("mongodb://app:hunter2@x@{live}/db", "%40"),
        ("mongodb://app:hunter2/x@{live}/db", "%2F"),
        ("mongodb://app:hunter2%zz@{live}/db", "cannot be opened"),
        ("mongodb://app:hunter2@{live}/db?tsl=true", "Unknown option"),
        ("mongodb://{live}/db?authMechanismProperties=hunter2", "cannot be opened"),
        ("mongodb+srv://app:hunter2@{live}/db", "cannot be opened"),
        ("mongdb://app:hunter2@{live}/db", "No store has the URL scheme"),
    ],
)
def test_an_error_names_its_cause_and_no_credential(mongod, template, named):
    url = template.format(live=mongod.address, dead=f"127.0.0.1:{free_port()}")
    with pytest.raises(StoreError, match=named) as caught:
        opened(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_log_names_the_store_without_credentials(url, database, caplog):
    database.command("createUser", "app", pwd="p@ss/word", roles=["readWrite"])
    with caplog.at_level(logging.INFO, "durable"), opened(url.replace("//", "//app:p%40ss%2Fword@") + "?w=1") as store:
        assert store.location == url
    assert caplog.messages == [f"Journal: {url}, namespace 'default'"]


def test_one_thread_renews_every_lease(url):
    with opened(url) as store:
        before = set(threading.enumerate())
        leases = [store.hold(str(n), ttl=600, heartbeat=0.05) for n in range(20)]
        first = [lease.deadline for lease in leases]
        until(lambda: all(lease.deadline > deadline for lease, deadline in zip(leases, first, strict=True)))
        assert sum(thread.name == "durable-heartbeat" for thread in set(threading.enumerate()) - before) == 1
        for lease in leases:
            lease.release()


def test_a_holder_that_wakes_after_a_takeover_knows_at_once_and_frees_nothing(url):
    code = """
        lease = open_store(sys.argv[1], namespace="default", create=True).hold("a", ttl=0.5, heartbeat=0.1)
        print(lease.holder, flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        print(lease.held())
        lease.release()
    """
    with opened(url) as store, subprocess.Popen(command(code, url), stdout=subprocess.PIPE, text=True) as frozen:
        try:
            holder = frozen.stdout.readline().strip()
            os.waitid(os.P_PID, frozen.pid, os.WSTOPPED)
            lease = until(lambda: store.hold("a", ttl=600, heartbeat=60))
            assert store.liveness(holder) is Liveness.LAPSED
        finally:
            frozen.send_signal(signal.SIGCONT)
        assert frozen.stdout.read() == "False\n"
        assert store.liveness(lease.holder) is Liveness.ALIVE
        lease.release()


def test_a_dead_holder_on_another_host_lapses_and_is_never_stopped(url):
    code = """
        import socket
        socket.gethostname = lambda: "elsewhere"
        print(open_store(sys.argv[1], namespace="default", create=True).hold("a", ttl=0.3, heartbeat=0.1).holder)
    """
    holder = subprocess.check_output(command(code, url), text=True).strip()
    with opened(url) as store:
        until(lambda: store.hold("a", ttl=600, heartbeat=60)).release()
        assert store.liveness(holder) is Liveness.LAPSED


def test_a_holder_from_another_database_is_never_stopped(mongod):
    with opened(mongod.url()) as old, opened(mongod.url()) as new:
        lease = old.hold("a", ttl=600, heartbeat=60)
        assert new.liveness(lease.holder) is Liveness.LAPSED
        lease.release()


@pytest.mark.skipif(not os.path.exists("/proc/self"), reason="Start times are read from /proc.")
def test_a_reused_pid_is_dead_and_a_pid_of_another_namespace_is_unknown():
    space, pid, start = processes.this_process().split("/")
    assert not processes.is_dead(f"{space}/{pid}/{start}")
    assert processes.is_dead(f"{space}/{pid}/{int(start) - 1}")
    assert not processes.is_dead(f"another/{pid}/{int(start) - 1}")


def test_nothing_is_built_on_lines_that_a_real_failover_rolled_back():
    with ExitStack() as stack:
        members = [stack.enter_context(Mongod("--replSet", "rs")) for _ in range(3)]
        first, *others = [stack.enter_context(member.client()).admin for member in members]
        hosts = [{"_id": number, "host": member.address} for number, member in enumerate(members)]
        settings = {"heartbeatIntervalMillis": 200, "electionTimeoutMillis": 600_000, "catchUpTimeoutMillis": 0}
        first.command("replSetInitiate", {"_id": "rs", "members": hosts, "settings": settings})

        def elect(admin):
            with suppress(OperationFailure):
                admin.command("replSetStepUp")
            return admin.command("hello")["isWritablePrimary"]

        def replicate(on):
            for other in others:
                other.command("configureFailPoint", "stopReplProducer", mode="off" if on else "alwaysOn")

        until(lambda: all(other.command("hello")["secondary"] for other in others))
        until(lambda: elect(first))
        url = f"mongodb://{','.join(member.address for member in members)}/db?replicaSet=rs"
        store = stack.enter_context(opened(url))
        lease = store.hold("run", ttl=600, heartbeat=60)
        for stream in ("run", "steps", "key"):
            assert store.append(Append(stream, 0, b"kept", Durability.HOST))
        replicate(False)
        for stream in ("run", "steps", "key"):
            assert store.append(Append(stream, 1, b"rolled back"))
        members[0].kill()
        replicate(True)
        until(lambda: any(map(elect, others)))

        for append in (
            Append("steps", 2, b"after a hole"),
            Append("key", 2, b"after a hole", Durability.HOST),
            Append("new key", 0, b"from a lost reply", Durability.HOST, after=["run"]),
            Append("sibling key", 0, b"from a lost reply", Durability.HOST, after=["run"]),
        ):
            with pytest.raises(StoreError, match="rolled them back"):
                store.append(append)
        with pytest.raises(StoreError, match="rolled them back"):
            store.flush("key", 2)
        assert {name: store.read(name) for _, name in store.streams()} == {
            name: [b"kept"] for name in ("key", "run", "steps")
        }
        assert store.liveness(lease.holder) is Liveness.ALIVE
        assert store.append(Append("run", 1, b"asked again"))
        assert store.append(Append("new key", 0, b"claim", Durability.HOST, after=["run"]))
        lease.release()
