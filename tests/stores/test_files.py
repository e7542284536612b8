"""What is particular to files: editors, torn tails, limits, and kills inside an append."""

import errno
import os
import random
import shutil
import signal
from unittest import mock

import pytest

from durable._errors import StoreError
from durable.store import UNTERMINATED, Append, Durability
from durable.testing._conformance_base import fill
from durable.testing._conformance_lines import ODD_NAMES
from tests.stores.rig import child, opened


@pytest.fixture
def url(tmp_path):
    return f"file://{tmp_path}/journal"


@pytest.fixture
def store(url):
    with opened(url) as store:
        yield store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal/default.streams/run/a.jsonl"


def test_a_stream_is_a_plain_file_and_nothing_else_is_named_jsonl(store, path, tmp_path):
    fill(store, "run/a", [b'{"n":1}', b'{"n":2}'], tag="t")
    assert list(tmp_path.rglob("*.jsonl")) == [path]
    assert path.read_bytes() == b'{"n":1}\n{"n":2}\n'


def test_no_name_escapes_the_folder_or_collides_when_case_is_ignored(store, tmp_path):
    for name in ODD_NAMES:
        fill(store, name, [b"x"], tag="t")
    paths = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")]
    assert all(path.startswith("journal") and path.isascii() and path == path.lower() for path in paths)
    assert sum(path.endswith(".jsonl") for path in paths) == len(ODD_NAMES)


def test_a_torn_tail_reads_the_same_before_and_after_the_next_append(store, path):
    fill(store, "run/a", [b"whole", b"cut short"])
    path.write_bytes(b"whole\ncut")
    assert store.read("run/a") == [b"whole", b"cut" + UNTERMINATED]
    assert path.read_bytes() == b"whole\ncut"
    assert not store.append(Append("run/a", 1, b"next"))
    assert store.append(Append("run/a", 2, b"next"))
    assert store.read("run/a") == [b"whole", b"cut" + UNTERMINATED, b"next"]


@pytest.mark.parametrize("replace", [False, True], ids=["in place", "by rename"])
def test_positions_follow_any_edit_under_a_long_lived_process(store, url, path, replace):
    choose = random.Random(3)
    edits = [
        lambda text: b"\n" + text,
        lambda text: text.replace(b"\n", b" ", 1),
        lambda text: text[: choose.randrange(len(text))],
        lambda text: text + b"added\n" * 3,
        lambda text: text.replace(b"\n", b"\r\n"),
    ]
    with opened(url) as other:
        for turn in range(80):
            for writer in (store, other, store):
                assert writer.append(
                    Append("run/a", writer.length("run/a"), b"%d" % turn * choose.randrange(1, 20_000))
                )
            text = choose.choice(edits)(path.read_bytes())
            written = path.with_suffix(".new") if replace else path
            before = path.stat().st_ctime_ns
            while path.stat().st_ctime_ns == before:  # A disk's clock can be coarser than this loop.
                written.write_bytes(text)
                written.replace(path)
            *lines, tail = text.split(b"\n")
            lines += [tail + UNTERMINATED] if tail else []
            start = choose.randrange(len(lines) + 1)
            assert store.length("run/a") == len(lines)
            assert store.read("run/a", start, 3) == lines[start : start + 3]
            assert store.read("run/a") == lines


def test_an_append_reads_only_what_others_added_and_lists_no_folder(store, url, monkeypatch):
    fill(store, "run/a", [b"x" * 1000] * 1000, tag="t")
    read, pread = [], os.pread
    with opened(url) as other:
        assert other.append(Append("run/a", 1000, b"other"))
    monkeypatch.setattr(os, "pread", lambda *arguments: read.append(pread(*arguments)) or read[-1])
    monkeypatch.delattr(os, "scandir")
    assert store.append(Append("run/a", 1001, b"mine", tag="u"))
    monkeypatch.undo()
    assert 0 < sum(map(len, read)) < 1000


def test_stray_files_are_not_streams(store, path):
    fill(store, "run/a", [b"x"])
    for name in ("a.jsonl~", ".a.jsonl.swp", "._a.jsonl", "a copy.jsonl", "a.old.jsonl", "README"):
        path.with_name(name).write_text("x\n")
    (path.parents[1] / "README").write_text("x\n")
    assert store.streams() == [("", "run/a")]


def test_a_lost_long_name_is_reported_and_not_passed_over(store, tmp_path):
    fill(store, "key/" + "x" * 500, [b"x"])
    next(tmp_path.rglob("*.name")).unlink()
    with pytest.raises(StoreError, match=r"\.name"):
        store.streams()


@pytest.mark.parametrize("removed", [["default.streams", "default.tags"], ["default.streams"], ["default.streams/key"]])
def test_streams_that_are_removed_do_not_pass_for_unused_ones(store, url, tmp_path, removed):
    fill(store, "key/a", [b"claimed"])
    with opened(url) as reader:
        assert reader.read("key/a") == [b"claimed"]
        for folder in removed:
            shutil.rmtree(tmp_path / "journal" / folder)
        for each in (store, reader):
            with pytest.raises(StoreError, match="has gone"):
                each.read("key/a")
            with pytest.raises(StoreError, match="has gone"):
                each.append(Append("key/a", 0, b"again"))


def test_a_journal_that_is_removed_does_not_pass_for_an_empty_one(store, tmp_path):
    fill(store, "key/a", [b"claimed"])
    shutil.rmtree(tmp_path / "journal")
    for action in (lambda: store.read("key/a"), lambda: store.append(Append("key/a", 0, b"again")), store.streams):
        with pytest.raises(StoreError, match="has gone"):
            action()


@pytest.mark.parametrize("folders_too", [False, True])
def test_a_copy_without_its_empty_files_lists_everything_and_is_mended_by_a_write(store, url, tmp_path, folders_too):
    tagged = [("key/open", "key/" + "x" * 500), ("run/failed/1", "run/a"), ("t", "plain")]
    for tag, name in [*tagged, ("", "run/untagged")]:
        fill(store, name, [b"x"], tag)
    for path in list(tmp_path.rglob("*")):
        if path.is_file() and not path.stat().st_size:
            path.unlink()
    if folders_too:
        shutil.rmtree(tmp_path / "journal/default.tags")
    before = sorted(tmp_path.rglob("*"))
    with opened(url, create=False) as copy:
        assert (copy.tagged(""), copy.tagged("run/", limit=1)) == (tagged, tagged[1:2])
        assert sorted(tmp_path.rglob("*")) == before
        assert copy.append(Append("plain", 1, b"x", tag=""))
        assert copy.tagged("") == tagged[:2]
    assert len(list(tmp_path.rglob("*@*"))) == 2
    with opened(url, create=False) as later:
        assert later.tagged("") == tagged[:2]


def test_after_a_failed_flush_the_lines_are_written_again_so_that_the_next_flush_has_them(store, path):
    fill(store, "run/a", [b"first"])
    failure = OSError(errno.EIO, "Input/output error")
    with (
        mock.patch("durable._stores.files.flush", side_effect=failure),
        mock.patch("os.pwrite", wraps=os.pwrite) as again,
    ):
        with pytest.raises(StoreError, match="Input/output"):
            store.append(Append("run/a", 1, b"second", Durability.HOST))
        assert [call.args[1:] for call in again.call_args_list] == [(b"first\nsecond\n", 0)]
    assert path.read_bytes() == b"first\nsecond\n"


def test_a_short_write_is_taken_back(store, url, path):
    fill(store, "run/a", [b"first"], tag="old")
    code = """
        import resource
        store = open_store(sys.argv[1], namespace="default", create=False)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        try:
            store.append(Append("run/a", 1, b"x" * 200, tag="new"))
        except StoreError as error:
            print(error)
        assert store.append(Append("run/a", 1, b"second"))
    """
    assert "File too large" in child(code, url)
    assert path.read_bytes() == b"first\nsecond\n"
    assert store.streams() == store.tagged("old") == [("old", "run/a")]


def test_thousands_of_held_runs_fit_a_small_descriptor_limit(url):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        store = open_store(sys.argv[1], namespace="default", create=True)
        leases = [store.hold(f"run/{n}", ttl=1, heartbeat=1) for n in range(1100)]
        print(sum(store.append(Append(f"run/{n}", at, b"x")) for at in range(2) for n in range(1100)), all(leases))
    """
    assert child(code, url) == "2200 True\n"


@pytest.mark.parametrize(
    ("stage", "landed"),
    [("files.FileStore._mark", False), ("file_lines.write", False), ("files.flush", True), ("file_tags.confirm", True)],
)
def test_a_kill_inside_a_retag_leaves_the_tag_that_matches_the_lines(store, url, stage, landed):
    fill(store, "run/a", [b"first"], tag="old")
    code = f"""
        from durable._stores import file_lines, file_tags, files
        {stage} = die
        open_store(sys.argv[1], namespace="default", create=False).append(Append("run/a", 1, b"second", tag="new"))
    """
    child(code, url, status=-signal.SIGKILL)
    assert store.append(Append("run/a", 1 + landed, b"untagged"))
    true = ("new" if landed else "old", "run/a")
    assert store.streams() == [true]
    assert true in store.tagged("")
    assert store.append(Append("run/a", 2 + landed, b"last", tag="last"))
    assert store.tagged("") == [("last", "run/a")]
