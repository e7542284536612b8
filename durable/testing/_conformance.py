"""The conformance suite for stores. Leases and the import are here, and lines are in `_conformance_lines`."""

from __future__ import annotations

import os
import secrets
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from durable._journal import names
from durable._journal.receipt import require_ready
from durable._journal.transfer import Migration, import_once
from durable._stores import open_store
from durable.store import Append, Lease, Listed, Liveness, Store
from durable.testing._conformance_base import PATIENCE, expect, fill, is_refused
from durable.testing._conformance_lines import ODD_LINES, LineChecks


class StoreConformance(LineChecks):
    """Every promise of `durable.store.Store`, as test methods for pytest or unittest.

    Subclass it under a name that your runner collects, and define `new_url`:

        class TestMyStore(StoreConformance):
            def new_url(self):
                return f"mystore://localhost/{uuid.uuid4().hex}"
    """

    def test_a_lease_has_one_holder_until_it_is_released(self) -> None:
        url = self.new_url()
        with self._store(url) as one, self._store(url) as other, self._store(url, "elsewhere") as elsewhere:
            expect(one.is_held("a"), False, "A new name is free")
            with _held(one, "a") as first, _held(one, "A"), _held(elsewhere, "a"):
                expect((_hold(one, "a"), _hold(other, "a")), (None, None), "A held name is refused, to its holder too")
                expect((first.held(), one.is_held("a"), other.is_held("a")), (True,) * 3, "A lease is seen to be held")
                expect(other.liveness(first.holder), Liveness.ALIVE, "A holder is alive")
                expect(one.streams(), [], "A lease is not a stream")
            expect((first.held(), other.is_held("a")), (False, False), "A released lease is free")
            with _held(other, "a") as second:
                first.release()
                expect((second.held(), one.is_held("a")), (True, True), "A repeated release frees no later hold")
                expect(one.liveness(first.holder), Liveness.STOPPED, "A holder that let go has stopped")
            expect(one.liveness("another kind of holder"), Liveness.LAPSED, "Nothing is known of a foreign holder")

    def test_one_of_many_racing_threads_takes_a_lease(self) -> None:
        url = self.new_url()
        with self._store(url) as one, self._store(url) as other, ThreadPoolExecutor(8) as threads:
            leases = [lease for lease in threads.map(_hold, [one, other] * 4, "a" * 8) if lease]
            for lease in leases:
                lease.release()
            expect(len(leases), 1, "The number of holders")

    def test_a_lease_outlasts_its_ttl_while_its_holder_lives(self) -> None:
        with self._store() as store, _held(store, "a", ttl=2.5) as lease:
            time.sleep(2.7 if store.shared else 0)
            expect((lease.held(), _hold(store, "a")), (True, None), "The store renews a lease by itself")

    def test_a_holders_death_on_this_host_frees_its_lease_at_once(self) -> None:
        kept: list[Lease] = []
        with self._store() as store, self._child(lambda: _keep(store, kept, ttl=600)) as child:
            expect((store.is_held("a"), _hold(store, "a")), (True, None), "Another process's lease is respected")
            expect(store.liveness(child.result), Liveness.ALIVE, "Another process is alive")
            child.kill()
            expect((store.is_held("a"), store.liveness(child.result)), (False, Liveness.STOPPED), "A death is seen")
            with _held(store, "a"):
                expect(store.liveness(child.result), Liveness.STOPPED, "A dead holder stays stopped")

    def test_a_frozen_holder_is_never_taken_for_stopped(self) -> None:
        kept: list[Lease] = []
        with self._store() as store, self._child(lambda: _keep(store, kept, ttl=1)) as child:
            os.kill(child.pid, signal.SIGSTOP)  # type: ignore[attr-defined, unused-ignore]
            deadline = time.monotonic() + (PATIENCE if store.shared else 0)
            while store.is_held("a") and time.monotonic() < deadline:
                time.sleep(0.05)
            if store.shared:
                with _held(store, "a"):
                    expect(store.liveness(child.result), Liveness.LAPSED, "A frozen holder was overtaken")
            expect(store.liveness(child.result) is Liveness.STOPPED, False, "A frozen holder may wake")

    def test_a_forked_child_neither_holds_nor_releases_its_parents_lease(self) -> None:
        with self._store() as store, _held(store, "a") as lease:

            def meddle() -> tuple[bool, bool]:
                held = lease.held()
                lease.release()
                return held, _hold(store, "a") is not None

            with self._child(meddle) as child:
                expect(child.result, (False, False), "A child does not inherit a lease")
            expect((lease.held(), store.is_held("a")), (True, True), "The parent still holds it")

    def test_an_import_copies_everything_once(self) -> None:
        url = self.new_url()
        with _source() as source, self._store(url) as one, self._store(url) as other, ThreadPoolExecutor(2) as threads:
            results = threads.map(lambda store: import_once(store, source.location, namespace="default"), (one, other))
            expect(sorted(result.streams for result in results), [0, 3], "One of two importers copies")
            before = _contents(source)
            fill(source, "late", [b"x"])
            import_once(one, source.location, namespace="default")
            self.lose_host(url)
        with self._store(url) as store:
            require_ready(store)
            expect(_contents(store), before, "The copy has the same bytes and tags, and nothing that came later")

    def test_an_interrupted_import_serves_no_run_and_starts_over(self) -> None:
        def interrupt(_: Migration) -> None:
            raise InterruptedError

        with _source() as source, self._store() as store:
            with suppress(InterruptedError):
                import_once(store, source.location, namespace="default", progress=interrupt)
            expect(is_refused(lambda: require_ready(store)), True, "An unfinished import shuts the journal")
            import_once(store, source.location, namespace="default")
            require_ready(store)
            expect(_contents(store), _contents(source), "The second try leaves an exact copy")

    def test_an_import_never_clears_a_history(self) -> None:
        with _source() as source, self._store() as store:
            fill(store, "key/own", [b"claimed"])
            expect(is_refused(lambda: import_once(store, source.location, namespace="default")), True, "It is refused")
            require_ready(store)
            expect(_contents(store), {Listed("", "key/own"): [b"claimed"]}, "The history is as it was")


def _hold(store: Store, name: str, ttl: float = 600) -> Lease | None:
    return store.hold(name, ttl=ttl, heartbeat=ttl / 10)


@contextmanager
def _held(store: Store, name: str, ttl: float = 600) -> Iterator[Lease]:
    lease = _hold(store, name, ttl)
    if lease is None:
        raise AssertionError(f"The free name {name!r} could not be held")
    try:
        yield lease
    finally:
        lease.release()


def _keep(store: Store, kept: list[Lease], ttl: float) -> str:
    kept += filter(None, [_hold(store, "a", ttl)])
    return kept[0].holder


@contextmanager
def _source() -> Iterator[Store]:
    with closing(open_store(f"memory://{secrets.token_hex(8)}", namespace="default", create=True)) as source:
        fill(source, "key/odd", ODD_LINES, tag=names.OPEN_KEYS)
        fill(source, "key/plain", [b"x"])
        source.append_many([Append("run/long", at, b"%d" % at, tag="run/failed/1") for at in range(2100)])
        try:
            yield source
        finally:
            for entry in source.streams():
                source.delete(entry.stream)


def _contents(store: Store) -> dict[Listed, list[bytes]]:
    """Less what an import adds of its own: its receipt, and the indexes."""
    copied = (entry for entry in store.streams() if not entry.stream.startswith((names.IMPORT, names.INDEX)))
    return {entry: store.read(entry.stream) for entry in copied}
