"""The main promises, in real processes and with nothing of POSIX. `scripts/wine` runs them on a Windows Python.

The rest of the suite covers the same ground on Linux, so there they need `--long`.
"""

import csv
import itertools
import json
import os
import re
import shutil
import socket
import sys
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import pytest

from durable import StoreError, durable_step
from durable._stores import open_store, processes
from durable.store import Append, Liveness
from durable.testing import temporary_journal
from tests.support.world import World, until

pytestmark = [] if sys.platform == "win32" else [pytest.mark.long]
windows_only = pytest.mark.skipif(sys.platform != "win32", reason="it needs Windows")
either_way = pytest.mark.parametrize("kind", ["sync", "async"])

HOLDER = """
    from durable._stores import open_store
    def hold():
        store = open_store(os.environ["DURABLE_URL"], namespace="default", create=False)
        lease = store.hold("a", ttl=30, heartbeat=10)
        print(lease.holder, flush=True)
        wait_for_file("release")
        lease.release()
        print("released", flush=True)
        wait_for_file("never")
"""
GATED = """
    @approval_gate
    @side_effect(key="refund:{order}")
    async def refund(order):
        did("refund")
        return "re_1"
    @workflow(id="ticket:{order}", journal=journal)
    async def ticket(order):
        return await refund(order)
"""
# A signal that is raised in another thread reaches Python as Ctrl-C does on Windows: it wakes no wait.
CTRL_C = """
    import threading
    def _press():
        wait_for_file("ctrl-c")
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGINT)
        else:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_press, daemon=True).start()
"""


@pytest.fixture
def world(tmp_path):
    with World(f"sqlite:///{tmp_path / 'journal.db'}", tmp_path) as made:
        yield made


@pytest.fixture
def store(world):
    return world.journal._backend.store


def written(kind, source):
    return source if kind == "async" else source.replace("async ", "").replace("await ", "")


def command(world, *arguments):
    """The exit code and the output, which must be UTF-8."""
    child = world.python("-m", "durable", *arguments)
    output = child.stdout.buffer.read().decode()
    return child.wait(), output + child.stderr.buffer.read().decode()


@either_way
def test_a_killed_run_resumes_and_repeats_nothing(world, kind):
    source = """
        @durable_step
        async def think(): did("think")
        @side_effect(key="pay")
        async def pay(): did("pay")
        @workflow(id="order", journal=journal)
        async def order():
            await think()
            await pay()
            die_once()
            return "paid"
    """
    world.write(written(kind, source))
    assert world.call("order()").killed
    assert world.journal.info("order").status == "interrupted"
    assert world.call("order()").value == "paid"
    assert world.did == ["think", "pay"]


@either_way
def test_a_kill_inside_an_effect_leaves_it_unknown_and_never_repeats_it(world, kind):
    source = """
        @side_effect(key="pay")
        async def pay():
            did("pay")
            die_once()
        @workflow(id="order", journal=journal)
        async def order(): await pay()
    """
    world.write(written(kind, source))
    assert world.call("order()").killed
    assert world.call("order()").error == "OutcomeUnknown"
    assert world.did == ["pay"]


@either_way
def test_racing_processes_make_each_effect_once(world, kind):
    source = """
        @side_effect(key="pay:{n}")
        async def pay(n):
            open(f"paid-{n}-{os.getpid()}", "w").close()
            time.sleep(0.01)
            return os.getpid()
        @workflow(id="{name}", journal=journal)
        async def payer(name):
            open(f"ready-{name}", "w").close()
            wait_for_file("go")
            return [await pay(n) for n in range(30)]
    """
    world.write(written(kind, source))
    children = [world.start(f"payer({name!r})") for name in "abc"]
    until(lambda: len(list(world.folder.glob("ready-*"))) == 3)
    world.touch("go")
    endings = [world.finish(child) for child in children]
    assert [ending.message for ending in endings] == [""] * 3
    first, *others = (ending.value for ending in endings)
    assert others == [first, first]
    assert {path.name for path in world.folder.glob("paid-*")} == {f"paid-{n}-{pid}" for n, pid in enumerate(first)}


@pytest.mark.parametrize("ending", ["release", "kill"])
def test_a_holder_is_stopped_only_once_it_has_let_go_or_died(world, store, ending):
    world.write(HOLDER)
    child = world.start("hold()")
    holder = child.stdout.readline().strip()
    for _ in range(3):  # Asking must not free it.
        assert (store.liveness(holder), store.is_held("a")) == (Liveness.ALIVE, True)
        assert store.hold("a", ttl=30, heartbeat=10) is None
    if ending == "kill":
        child.kill()
        child.wait()
    else:
        world.touch("release")
        child.stdout.readline()
    until(lambda: store.liveness(holder) is Liveness.STOPPED and not store.is_held("a"))
    store.hold("a", ttl=30, heartbeat=10).release()


def test_asking_about_our_own_lease_or_copying_its_file_does_not_free_it(world, store):
    lease = store.hold("a", ttl=30, heartbeat=10)
    assert (store.liveness(lease.holder), store.is_held("a")) == (Liveness.ALIVE, True)
    assert store.hold("a", ttl=30, heartbeat=10) is None
    (world.folder / "journal.db-leases").read_bytes()
    world.write()
    assert world.call(f"journal._backend.store.liveness({lease.holder!r}).name").value == "ALIVE"
    lease.release()


def test_in_a_copy_of_the_journal_a_holder_is_judged_by_its_process_and_left_unharmed(world, tmp_path):
    world.write(HOLDER)
    child = world.start("hold()")
    holder = child.stdout.readline().strip()
    copy = open_store(f"sqlite:///{tmp_path}/copy.db", namespace="default", create=True)
    shutil.copy(tmp_path / "journal.db-leases", tmp_path / "copy.db-leases")
    assert [copy.liveness(holder) for _ in range(2)] == [Liveness.LAPSED] * 2
    assert child.poll() is None
    child.kill()
    child.wait()
    assert copy.liveness(holder) is Liveness.STOPPED
    copy.close()


def test_a_process_is_dead_if_its_id_is_free_or_has_been_given_to_another():
    space, pid, start = processes.this_process().split("/")
    assert not processes.is_dead(f"{space}/{pid}/{start}")
    assert processes.is_dead(f"{space}/{pid}/1")
    assert processes.is_dead(f"{space}/99999996/{start}")
    assert not processes.is_dead(f"elsewhere/99999996/{start}")


def test_one_ctrl_c_at_any_point_leaves_no_lease_and_no_turn_held(world, store):
    other = open_store(world.url, namespace="default", create=False)
    kept = store.hold("keeps the file open", ttl=30, heartbeat=10)
    world.write("def take(): return bool(journal._backend.store.hold('b', ttl=30, heartbeat=10))")
    store.append(Append("s", 0, b"x"))
    other.append(Append("t", 0, b"x"))
    for point in itertools.count(1):
        events = itertools.count(1)

        def interrupt(frame, event, _, events=events, point=point):
            if event in ("call", "c_return") and "durable" in frame.f_globals["__name__"] and next(events) == point:
                raise KeyboardInterrupt

        position = store.length("s")
        try:
            sys.setprofile(interrupt)
            store.is_held("b")
            store.append(Append("s", position, b"x"))
        except KeyboardInterrupt:
            assert other.append_at_once(Append("t", point, b"x")), point
        else:
            break
        finally:
            sys.setprofile(None)
    assert point > 20
    assert world.call("take()").value is True
    kept.release()
    other.close()


def test_a_gate_is_decided_and_resumed_through_the_command(world):
    world.write(GATED)
    order = "Zo\u00eb\u6771 *"
    world.touch(f"{order[:-1]}a file that the star would match")
    assert world.call(f"ticket({order!a})").error == "ApprovalPending"
    [approval] = json.loads(command(world, "approvals", "--json")[1])
    assert command(world, "approve", approval["id"], "--reason", "~ and $PATH and %PATH%")[0] == 0
    code, output = command(world, "resume", f"ticket:{order}", "--app", f".{os.sep}app.py")
    assert (code, world.did) == (0, ["refund"]), output
    assert order in output and order in command(world, "runs")[1]
    [entry] = csv.DictReader(command(world, "audit", "--csv")[1].splitlines())
    assert (entry["reason"], entry["run_id"]) == ("~ and $PATH and %PATH%", f"ticket:{order}") and entry["by"]
    assert command(world, "verify")[0] == 0


@either_way
def test_the_worker_takes_over_a_killed_run_and_drains_at_ctrl_c(world, kind):
    source = """
        @durable_step
        async def slow():
            did("slow")
            wait_for_file("drained")
        @workflow(id="order", journal=journal)
        async def order():
            die_once()
            await slow()
            return "done"
    """
    world.write(written(kind, source), CTRL_C)
    assert world.call("order()").killed
    worker = world.python("-m", "durable", "recover", "--app", "app.py", "--watch")
    until(lambda: world.did)
    world.touch("ctrl-c")
    until(lambda: "Finishing the calls in flight" in worker.stderr.readline())
    world.touch("drained")
    assert worker.wait(60) == 0
    (world.folder / "ctrl-c").unlink()
    assert world.call("order()").value == "done"
    assert world.did == ["slow"]


@pytest.mark.parametrize("waiting", ["order()", "list(journal.follow('idle'))"])
def test_ctrl_c_ends_a_long_wait(world, waiting):
    source = """
        @durable_step(retry=Retry(on=ConnectionError, initial="1h", maximum="1h"))
        def flaky(): raise ConnectionError
        @workflow(id="order", journal=journal)
        def order(): flaky()
        @workflow(id="idle", journal=journal)
        def idle(): wait_for_signal("never")
        journal.submit(idle)
        threading.Timer(2, lambda: open("ctrl-c", "w").close()).start()
    """
    world.write(CTRL_C, source)
    assert "KeyboardInterrupt" in world.start(waiting).communicate(timeout=40)[1]


def test_the_console_shows_an_approval_and_decides_it(world):
    world.write(GATED)
    assert world.call("ticket('A-7')").error == "ApprovalPending"
    [approval] = world.journal.approvals()
    link = re.search(r"http\S+", world.python("-m", "durable", "ui").stdout.readline())[0]
    base, origin = link.partition("/?")[0], re.match(r"http://[^/]+", link)[0]
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=60, headers={"origin": origin}) as browser:
        assert "A-7" in browser.get(link).text
        assert "javascript" in browser.get(f"{base}/static/console.js").headers["content-type"]
        assert "ticket:A-7" in browser.get(f"{base}/runs").text
        page = browser.get(f"{base}/approvals/{approval.id}").text
        form = dict(re.findall(r'type="hidden" name="([^"]+)" value="([^"]*)"', page))
        assert browser.post(f"{base}/approvals/{approval.id}/approve", data=form).is_success
    assert world.call("ticket('A-7')").value == "re_1"


def test_the_console_says_that_its_port_is_taken(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, output = command(world, "ui", "--port", str(taken.getsockname()[1]))
    assert code and "cannot listen" in output and "unknown error" not in output


def test_the_default_journal_is_found_again_from_another_folder(tmp_path, monkeypatch):
    project = tmp_path / "Zo\u00eb's #1 project 100%"
    (project / "below").mkdir(parents=True)
    (project / "pyproject.toml").touch()
    with World("memory://", project) as world:
        world.write("@side_effect(key='pay')\ndef pay(): print('paid')\nwith journal.run(sys.argv[1]): pay()")
        (project / "main.py").write_text("import os; del os.environ['DURABLE_URL']; import app")
        outputs = []
        for folder in (project, project / "below"):
            world.folder = folder
            outputs.append(world.python(str(project / "main.py"), folder.name[0]).communicate()[0])
    assert outputs == ["paid\n", ""]
    assert (project / ".durable/journal.db").exists()


def test_paths_and_time_zones_replay_and_a_temporary_journal_is_deleted():
    value, calls = (Path("a/b.txt"), datetime(2026, 7, 1, tzinfo=ZoneInfo("Europe/Berlin"))), []

    @durable_step
    def echo(given):
        calls.append(given)
        return given

    with temporary_journal() as journal:
        path = Path(journal._backend.store.location.removeprefix("sqlite:///"))
        for _ in range(2):
            with journal.run("r"):
                assert echo(value) == value
    assert len(calls) == 1 and not path.parent.exists()


def test_the_last_to_close_leaves_one_whole_file(tmp_path):
    store = open_store(f"sqlite:///{tmp_path}/j.db", namespace="default", create=True)
    store.append(Append("s", 0, b"x"))
    store.close()
    assert [path.name for path in tmp_path.iterdir()] == ["j.db"]


@windows_only
def test_each_spelling_of_a_path_is_the_same_journal(world, store):
    path = str(world.folder / "journal.db")
    lease = store.hold("a", ttl=30, heartbeat=10)
    for spelling in (path, path.replace("\\", "/"), f"/{path}", path.upper(), rf"\\?\{path}"):
        other = open_store(f"sqlite:///{spelling}", namespace="default", create=False)
        assert other.liveness(lease.holder) is Liveness.ALIVE, spelling
        other.close()
    lease.release()


@windows_only
def test_a_missing_drive_is_refused():
    drive = next(f"{letter}:" for letter in "QRSTUV" if not os.path.exists(f"{letter}:/"))
    with pytest.raises(StoreError, match="no such drive"):
        open_store(f"sqlite:///{drive}/data/j.db", namespace="default", create=True)


@windows_only
@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", "-leases"])
def test_no_file_of_an_open_journal_can_be_deleted_or_renamed(world, store, suffix):
    lease, path = store.hold("a", ttl=30, heartbeat=10), world.folder / f"journal.db{suffix}"
    for change in (path.unlink, lambda: path.rename(world.folder / "moved")):
        with pytest.raises(PermissionError):
            change()
    lease.release()
