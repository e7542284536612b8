"""The built-in stores pass the conformance suite, and stores that are broken on purpose do not."""

import errno
import subprocess
import sys
import uuid
from contextlib import contextmanager
from unittest import mock

import pytest

from durable import StoreError
from durable._stores.memory import MemoryStore
from durable.store import Durability, Liveness
from durable.testing import StoreConformance
from tests.support.mongod import failing


class TestMemory(StoreConformance):
    persistent = False
    # These need a second process.
    test_processes_share_a_store_that_was_opened_before_the_fork = None
    test_process_lines_survive_the_writer = None
    test_a_holders_death_on_this_host_frees_its_lease_at_once = None
    test_a_frozen_holder_is_never_taken_for_stopped = None
    test_a_forked_child_neither_holds_nor_releases_its_parents_lease = None
    test_a_line_whose_flush_failed_is_not_taken_for_durable = None  # It has no flush to fail.

    def new_url(self):
        return f"memory://{uuid.uuid4().hex}"


class OnDisk(StoreConformance):
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.folder = tmp_path

    def new_url(self):
        return f"{self.scheme}{self.folder}/{uuid.uuid4().hex}"


class TestSqlite(OnDisk):
    scheme = "sqlite:///"
    test_a_line_whose_flush_failed_is_not_taken_for_durable = None  # SQLite's own flushes are out of Python's reach.


class TestFiles(OnDisk):
    scheme = "file://"

    def failing_flushes(self, url):
        failure = mock.Mock(side_effect=OSError(errno.EIO, "Input/output error"))
        return mock.patch.multiple("os", fsync=failure, fdatasync=failure)


class TestMongo(StoreConformance):
    @pytest.fixture(autouse=True)
    def _server(self, mongod):
        self.new_url, self.server = mongod.url, mongod

    def failing_flushes(self, url):
        timed_out = {"code": 64, "errmsg": "waiting for replication timed out", "errInfo": {"wtimeout": True}}
        return failing(self.server, "alwaysOn", failCommands=["update"], writeConcernError=timed_out)


class TestPostgres(StoreConformance):
    test_a_line_whose_flush_failed_is_not_taken_for_durable = None  # That takes a standby: see postgres/test_failover.

    @pytest.fixture(autouse=True)
    def _server(self, postgres_url):
        self.new_url = lambda: postgres_url  # No check asks for two.


class Trims(MemoryStore):
    def append(self, append):
        return super().append(append._replace(line=append.line.strip()))


class Reorders(MemoryStore):
    def read(self, stream, start=0, limit=None):
        return sorted(super().read(stream))[start:][:limit]


class DropsTheOldest(MemoryStore):
    def read(self, stream, start=0, limit=None):
        return super().read(stream, max(start, self.length(stream) - 2000), limit)


class IgnoresThePosition(MemoryStore):
    def append(self, append):
        return super().append(append._replace(position=self.length(append.stream)))


class AllowsHoles(MemoryStore):
    def append(self, append):
        return super().append(append._replace(position=min(append.position, self.length(append.stream))))


class FoldsCase(MemoryStore):
    def append(self, append):
        return super().append(append._replace(stream=append.stream.lower()))


class MixesNamespaces(MemoryStore):
    def __init__(self, url, *, namespace, create):
        super().__init__(url, namespace="default", create=create)


class NeverRemovesATag(MemoryStore):
    def append(self, append):
        return super().append(append._replace(tag=append.tag or None))


class SharesLeases(MemoryStore):
    def hold(self, name, **timing):
        return super().hold(name, **timing) or super().hold(uuid.uuid4().hex, **timing)


class PresumesDeath(MemoryStore):
    def liveness(self, holder):
        return Liveness.ALIVE if super().liveness(holder) is Liveness.ALIVE else Liveness.STOPPED


class Volatile(MemoryStore):
    """Correct, and knows what a power cut would leave."""

    def append(self, append):
        written = super().append(append)
        if written and append.durability is Durability.HOST:
            if vars(self._space).get("failing"):
                raise StoreError("The flush failed.")
            flushed = vars(self._space).setdefault("flushed", {})
            flushed.update({stream: self.length(stream) for stream in self.covered(append)})
        return written

    def covered(self, append):
        return [append.stream, *append.after]

    def cut_power(self):
        for stream, lines in self._space.lines.items():
            del lines[vars(self._space).get("flushed", {}).get(stream, 0) :]


class FlattensTheLevels(Volatile):
    def covered(self, append):
        return []


class IgnoresAfter(Volatile):
    def covered(self, append):
        return [append.stream]


class TrustsWhatItCanRead(Volatile):
    def flush(self, stream, length):
        if self.length(stream) < length:
            raise StoreError("They have gone.")


class FlushesWhatIsLeft(Volatile):
    def flush(self, stream, length):
        super().flush(stream, 0)


class WalksAllAtOnce(MemoryStore):
    def walk(self, stream):
        return iter([bytes(bytearray(line)) for line in self.read(stream)])


def failures(store_class, check=""):
    class Suite(TestMemory):
        if issubclass(store_class, Volatile):
            test_a_line_whose_flush_failed_is_not_taken_for_durable = (
                StoreConformance.test_a_line_whose_flush_failed_is_not_taken_for_durable
            )

        @contextmanager
        def failing_flushes(self, url):
            with mock.patch.dict(vars(self.open(url, namespace="default", create=False)._space), failing=True):
                yield

        def open(self, url, **options):
            return store_class(url, **options)

        def lose_host(self, url):
            if issubclass(store_class, Volatile):
                self.open(url, namespace="default", create=False).cut_power()

    failed = []
    for name in dir(Suite):
        try:
            if name.startswith("test_") and check in name and getattr(Suite, name):
                getattr(Suite(), name)()
        except Exception as error:
            failed.append((name, type(error)))
    return failed


@pytest.mark.parametrize(
    ("broken", "check"),
    [
        (Trims, "byte_for_byte"),
        (Reorders, "every_line_in_order"),
        (DropsTheOldest, "every_line_in_order"),
        (IgnoresThePosition, "anywhere_but_at_the_end"),
        (AllowsHoles, "anywhere_but_at_the_end"),
        (FoldsCase, "any_text_names"),
        (MixesNamespaces, "namespaces_share_nothing"),
        (NeverRemovesATag, "tag_is_kept"),
        (SharesLeases, "one_holder"),
        (PresumesDeath, "one_holder"),
        (FlattensTheLevels, "survives_the_host"),
        (IgnoresAfter, "survives_the_host"),
        (TrustsWhatItCanRead, "another_writers_lines"),
        (TrustsWhatItCanRead, "whose_flush_failed"),
        (FlushesWhatIsLeft, "lines_that_have_gone"),
        (WalksAllAtOnce, "a_walk_gives"),
    ],
)
def test_the_suite_catches_a_broken_store(broken, check):
    assert [kind for _, kind in failures(broken, check)] == [AssertionError]


def test_a_store_that_keeps_only_what_host_lines_cover_passes():
    assert failures(Volatile) == []


def test_a_third_party_store_is_found_by_entry_point_and_checked_without_pytest(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import sys, unittest, uuid\n"
        "sys.modules['pytest'] = None\n"
        "import durable.testing\n"
        "from durable._stores.memory import MemoryStore as Mine\n"
        "class TestMine(durable.testing.StoreConformance, unittest.TestCase):\n"
        "    persistent = False\n"
        "    def new_url(self):\n"
        "        return f'mine://{uuid.uuid4().hex}'\n"
    )
    package = tmp_path / "mine-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[durable.stores]\nmine = mine:Mine\n")
    done = subprocess.run([sys.executable, "-m", "unittest", "mine"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"Ran {sum(name.startswith('test_') for name in dir(StoreConformance))} tests" in done.stderr
