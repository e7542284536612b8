"""The import: exact, once, and shut until it is whole."""

import os
import signal
from contextlib import ExitStack
from itertools import pairwise

import pytest

from durable._errors import StoreError
from durable._journal import names, transfer
from durable._journal.receipt import require_ready
from durable._journal.transfer import Migration, import_once, migrate
from durable.store import UNTERMINATED, Append
from durable.testing._conformance_base import fill
from durable.testing._conformance_lines import ODD_LINES, ODD_NAMES
from tests.stores.rig import child, contents, forked, opened

KINDS = ["sqlite", "files", "mongo", "postgres"]


def stocked(url, spaces=("default",)):
    for space in spaces:
        with opened(url, space) as store:
            fill(store, "key/a", [b"claimed", space.encode()], tag="key/open")
            fill(store, "key/b", [b"claimed"])
            fill(store, "run/r", [b"opened", b"began", b"step"], tag=names.run_tag("running", 1))
    return url


def on_disk(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_round_trip_through_every_store_is_byte_identical(fresh, tmp_path):
    first, last = tmp_path / "first", tmp_path / "last"
    stocked(first.as_uri(), ["default", "Tenant \xe9"])
    with opened(first.as_uri()) as store:
        fill(store, "run/odd", ODD_LINES)
        for name in ODD_NAMES:
            fill(store, name, [b"x"], tag="odd/1")
    before = on_disk(first)
    urls = [first.as_uri(), fresh("sqlite"), fresh("mongo"), fresh("postgres"), last.as_uri()]
    for source, target in pairwise(urls):
        assert [(one.namespace, one.skipped) for one in migrate(source, target)] == [
            ("Tenant \xe9", ""),
            ("default", ""),
        ]
        assert contents(target) == contents(urls[0])
    assert on_disk(first) == before
    own = ("import.jsonl", "durable.leases")
    assert {path: data for path, data in on_disk(last).items() if path.name not in own} == before


def test_a_torn_tail_is_copied_as_torn_and_left_in_the_source(fresh, tmp_path):
    source, target = stocked(f"file://{tmp_path}/old"), fresh("sqlite")
    path = next(tmp_path.rglob("r.jsonl"))
    path.write_bytes(b"opened\nbeg")
    migrate(source, target)
    with opened(target) as store:
        assert store.read("run/r") == [b"opened", b"beg" + UNTERMINATED]
    assert path.read_bytes() == b"opened\nbeg"


def killed_after(writes, source, target):
    """Migrate in a child that dies after so many writes to the target. Returns whether it came to that."""

    def fatal(method):
        def counted(*arguments):
            nonlocal writes
            result = method(*arguments)
            writes -= 1
            return result if writes else os.kill(os.getpid(), signal.SIGKILL)

        return counted

    def work():
        transfer._BATCH_LINES = 3
        with opened(target) as store:
            for name in ("append", "append_many", "delete"):
                setattr(type(store), name, fatal(getattr(type(store), name)))
        migrate(source, target)

    return forked(work) == -signal.SIGKILL


@pytest.mark.parametrize("kind", KINDS)
def test_an_import_killed_after_any_write_serves_no_run_and_then_finishes(fresh, kind):
    source = stocked(fresh("sqlite"))
    for writes in range(1, 100):
        target = fresh(kind)
        # The second kill lands in the clearing of what the first left.
        killed, killed_again = (killed_after(at, source, target) for at in (writes, 2))
        with opened(target) as store:
            if killed_again:
                with pytest.raises(StoreError, match="has not finished"):
                    require_ready(store)
                assert kind != "sqlite" or [name for _, name in store.streams()] == ["import"]
                migrate(source, target)
            require_ready(store)
        assert contents(target) == contents(source)
        if not killed:
            break
    assert 5 < writes < 99


def test_an_interrupted_migration_shuts_the_namespaces_that_it_had_not_reached(fresh):
    source, target = stocked(fresh("sqlite"), "abc"), fresh("files")
    code = "from durable._journal.transfer import migrate; migrate(*sys.argv[1:], progress=die)"
    child(code, source, target, status=-signal.SIGKILL)
    for space in "abc":
        with opened(target, space) as store, pytest.raises(StoreError, match="has not finished"):
            require_ready(store)
    assert migrate(source, target) == [Migration(space, streams=3, lines=6) for space in "abc"]
    assert all("already imported" in result.skipped for result in migrate(source, target))


def test_one_namespace_can_be_migrated_alone(fresh):
    source, target = stocked(fresh("sqlite"), "ab"), fresh("files")
    seen = []
    assert migrate(source, target, namespace="b", progress=seen.append) == seen == [Migration("b", 3, 6)]
    assert contents(target) == {"b": contents(source)["b"]}


@pytest.mark.parametrize("kind", KINDS)
def test_processes_that_start_together_import_once(fresh, kind):
    source, target = stocked(fresh("files")), fresh(kind)
    code = """
        import time
        from durable._journal.receipt import require_ready
        from durable._journal.transfer import import_once
        os.fork(), os.fork()
        store = open_store(sys.argv[2], namespace="default", create=True)
        result = import_once(store, sys.argv[1], namespace="default", progress=lambda _: time.sleep(0.2))
        require_ready(store)
        os.write(1, b"%d" % result.lines)
    """
    assert sorted(child(code, source, target)) == [*"0006"]
    assert contents(target) == contents(source)


@pytest.mark.parametrize("kind", ["sqlite", "files"])
def test_a_missing_source_is_refused_and_imported_once_it_is_there(fresh, kind):
    source, target = fresh(kind), fresh("sqlite")
    with opened(target) as store:
        with pytest.raises(StoreError, match="no journal to import"):
            import_once(store, source, namespace="default")
        stocked(source)
        assert import_once(store, source, namespace="default").lines == 6


def test_a_target_whose_source_held_nothing_has_had_its_import(fresh):
    source, target = fresh("sqlite"), fresh("sqlite")
    with opened(source), opened(target) as store:
        assert "holds nothing" in import_once(store, source, namespace="default").skipped
    with pytest.raises(StoreError, match="has had its one import"):
        migrate(stocked(source), target)


def test_an_invalid_or_unreachable_source_is_fatal_and_leaves_the_gate_open(fresh, tmp_path):
    (tmp_path / "notes").write_text("Not a journal.")
    with opened(fresh("sqlite")) as store:
        for source in (f"sqlite:///{tmp_path}/notes", f"file://{tmp_path}", fresh("mongo"), "sqllite:///x"):
            with pytest.raises(StoreError):
                import_once(store, source, namespace="default")
        assert store.streams() == []


def test_migrate_refuses_a_missing_source_before_it_creates_the_target(fresh, tmp_path):
    with pytest.raises(StoreError, match="no journal"):
        migrate(fresh("sqlite"), fresh("files"))
    assert list(tmp_path.iterdir()) == []


def test_a_journal_is_not_migrated_onto_itself(fresh):
    source = stocked(fresh("files"))
    with pytest.raises(StoreError, match="the same journal"):
        migrate(source, source + "/")


def test_history_in_one_namespace_stops_a_migration_before_it_touches_any(fresh):
    source, target = stocked(fresh("sqlite"), "ab"), stocked(fresh("files"), "b")
    before = contents(target)
    with pytest.raises(StoreError, match="history of its own"):
        migrate(source, target)
    assert contents(target) == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_source_with_a_live_run_is_refused(fresh, kind):
    source, target = stocked(fresh(kind)), fresh("sqlite")
    with opened(source) as store, ExitStack() as stack:
        stack.callback(store.hold("run/r", ttl=600, heartbeat=60).release)
        with pytest.raises(StoreError, match="The run 'r' is live"):
            migrate(source, target)
        assert contents(target) == {}
    assert migrate(source, target) == [Migration("default", 3, 6)]


def test_a_key_that_reaches_the_source_during_the_copy_fails_the_import(fresh):
    source, target = stocked(fresh("sqlite")), fresh("files")
    with opened(source) as store, pytest.raises(StoreError, match="written to during the import"):
        migrate(source, target, progress=lambda _: store.append(Append("key/b", 1, b"done")))
    with pytest.raises(StoreError, match="has not finished"):
        migrate(target, fresh("sqlite"))
    with opened(target) as store, pytest.raises(StoreError, match="nothing to finish it with"):
        import_once(store, fresh("sqlite"), namespace="default")
    migrate(source, target)
    assert contents(target) == contents(source)


@pytest.mark.parametrize(
    ("spoil", "named"),
    [(lambda text: text[:-9], "history of its own"), (lambda text: text[:-9] + b"\n", "receipt .* is damaged")],
)
def test_a_spoilt_receipt_never_lets_a_second_import_clear_newer_keys(fresh, tmp_path, spoil, named):
    source, target = stocked(fresh("sqlite")), fresh("files")
    migrate(source, target)
    with opened(target) as store:
        fill(store, "key/newer", [b"claimed"])
    before = contents(target)
    receipt = next(tmp_path.rglob("import.jsonl"))
    receipt.write_bytes(spoil(receipt.read_bytes()))
    with pytest.raises(StoreError, match=named):
        migrate(source, target)
    assert contents(target) == before


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_million_records_are_imported_in_under_200_megabytes(fresh):
    source = fresh("sqlite")
    with opened(source) as store:
        for run in range(1000):  # Half in one stream, and the rest in 25,000 short ones.
            store.append_many([Append("run/long", run * 500 + at, b"x" * 300) for at in range(500)])
            store.append_many(
                [
                    Append(f"run/{run}-{at // 20}", at % 20, b"x" * 300, tag=None if at % 20 else "t/1")
                    for at in range(500)
                ]
            )
    code = """
        import resource, time
        from durable._journal.transfer import migrate
        began = time.monotonic()
        [result] = migrate(*sys.argv[1:])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(result.lines, peak // 10**6, round(time.monotonic() - began))
    """
    for kind in ("files", "mongo", "postgres", "sqlite"):
        target = fresh(kind)
        lines, megabytes, seconds = map(int, child(code, source, target).split())
        print(f"into {kind}: {megabytes} MB, {seconds} s")
        assert lines == 1_000_000
        assert megabytes < 200
        source = target
