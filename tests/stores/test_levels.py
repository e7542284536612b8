"""Process and Host really differ: by system calls on a disk, and by write concern on the wire."""

import re
from contextlib import closing

import pytest

from durable.store import Append, Durability
from durable.testing._conformance_base import fill
from tests.stores.rig import Tap, child, opened
from tests.support.mongod import program


def traced(tmp_path, url, code):
    """For each `mark()` in the code, the flushes, writes and unlinks that follow it, as (call, path)."""
    log = tmp_path / "trace"
    strace = [program("strace"), "-fy", "-o", log, "-e", "trace=fsync,fdatasync,write,unlink,unlinkat,getppid"]
    opening = "mark = os.getppid; mark(); store = open_store(sys.argv[1], namespace='default', create=True)"
    child("\n".join([opening, *code, "os._exit(0)"]), url, prefix=strace)
    pattern = r'(sync|write)\(\d+<([^>]*)>|(unlink)(?:at)?\([^"]*"([^"]*)"'
    return [
        [(a or c, (b or d).removeprefix(str(tmp_path))) for a, b, c, d in re.findall(pattern, part)]
        for part in log.read_text().split("getppid")[1:]
    ]


def flushed(calls):
    return [path for call, path in calls if call == "sync"]


@pytest.mark.parametrize("kind", ["files", "sqlite"])
def test_each_host_append_flushes_and_no_process_append_does(tmp_path, fresh, kind):
    loop = "mark(); [store.append(Append('s', at, b'x', Durability.{})) for at in range({})]"
    spans = [("HOST", "0, 1"), ("PROCESS", "1, 21"), ("HOST", "21, 41"), ("PROCESS", "41, 61")]
    phases = traced(tmp_path, fresh(kind), [loop.format(*span) for span in spans])
    assert [len(flushed(calls)) for calls in phases[2:]] == [0, 20, 0]


@pytest.mark.parametrize(("kind", "suffix"), [("files", "/s.jsonl"), ("sqlite", "-wal")])
def test_a_flush_reaches_the_file_that_holds_the_lines(tmp_path, fresh, kind, suffix):
    _, calls = traced(tmp_path, fresh(kind), ["store.append(Append('s', 0, b'x'))", "mark(); store.flush('s', 1)"])
    assert any(path.endswith(suffix) for path in flushed(calls))


def test_a_host_append_flushes_the_parent_of_all_that_it_made_and_its_after_streams_first(tmp_path):
    code = [
        "mark(); store.append(Append('run/r', 0, b'x', tag='run/running/1'))",
        "mark(); store.append(Append('key/k', 0, b'x', Durability.HOST, 'key/open', ['run/r']))",
    ]
    opening, process, host = traced(tmp_path, f"file://{tmp_path}/new/journal", code)
    assert flushed(process) == []
    made = [tmp_path / "new", *(tmp_path / "new").rglob("*")]
    needed = {path.parent for path in made} | {path for path in made if path.is_file() and path.stat().st_size}
    assert {str(path).removeprefix(str(tmp_path)) for path in needed} <= set(flushed(opening + host))
    streams = "/new/journal/default.streams"
    assert host.index(("sync", f"{streams}/run/r.jsonl")) < host.index(("write", f"{streams}/key/k.jsonl"))


def test_an_old_tag_goes_only_once_the_line_and_the_new_tag_are_flushed(tmp_path):
    code = [
        "store.append(Append('run/r', 0, b'x', tag='old/1'))",
        "mark(); store.append(Append('run/r', 1, b'x', tag='new/1'))",
    ]
    _, retag = traced(tmp_path, f"file://{tmp_path}/j", code)
    before = flushed(retag[: retag.index(("unlink", "/j/default.tags/+old+/1@run@r"))])
    assert {"/j/default.streams/run/r.jsonl", "/j/default.tags/+new+"} <= set(before)


@pytest.mark.parametrize("options", ["", "?w=0", "?w=majority&journal=true"])
def test_a_mongo_step_is_one_round_trip_and_each_level_has_its_write_concern_whatever_the_url_says(mongod, options):
    with closing(Tap(mongod)) as tap, opened(tap.url + options) as store:
        fill(store, "run", [b"x"])
        tap.commands.clear()
        store.append(Append("run", 1, b"x"))
        store.append(Append("key", 0, b"x", Durability.HOST, "open", ["run"]))
        store.append(Append("key", 1, b"x", tag=""))
        store.append_many([Append("run", 2, b"x", Durability.HOST), Append("run", 3, b"x")])
        concerns = [(sent["writeConcern"]["w"], sent["writeConcern"].get("j")) for sent in tap.commands]
    process, host = [(1, None)], [("majority", True), (1, True)]  # Only a lone server needs the second.
    assert concerns == process + host + process + host


def test_a_lone_mongod_has_flushed_each_host_append_before_it_is_acknowledged(mongod):
    def flushes():
        return client.admin.command("serverStatus")["wiredTiger"]["log"]["log sync operations"]

    with mongod.client() as client, opened(mongod.url()) as store:
        for position in range(200):
            before = flushes()
            store.append(Append("key", position, b"x", Durability.HOST))
            assert flushes() > before
