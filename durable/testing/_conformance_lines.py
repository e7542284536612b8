"""Conformance: bytes, order, conflicts, names, listing and durability."""

from __future__ import annotations

import os
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from durable._errors import StoreError
from durable.store import UNTERMINATED, Append, Durability, Listed, Store
from durable.testing._conformance_base import PATIENCE, Checks, expect, fill, is_refused

ODD_LINES = [
    *(b"", b" ", b"  padded\t ", b"\r", b"ends\r", b"a\rb", b"\x00", b"\xef\xbb\xbf{}", b"\xff\xfe not UTF-8"),
    *("a\u2028b\x85c".encode(), b"\x0b\x0c\x1c", b'{"torn":' + UNTERMINATED, b"same", b"same", b"007"),
    bytes(byte for byte in range(256) if byte != 10),
]
ODD_NAMES = [
    *("a", "A", "a ", " a", "a/", "a/b", "a//b", "a/B", "a%2fb", "a.jsonl", "a.tag", ".", "..", "../../up", "/root"),
    *("run/../x", "run/.", "a\\b", "a\nb", "a\0", "a\0b", "\xe9", "e\u0301", "\ud7ff", "\uffff", "\U0001f600", "%"),
    *("\U0010ffff", "\U0010ffffz", "_", "*", "$where", "a.b", "'; --", "con", "~", "@", "x" * 2000, "x" * 1999 + "y"),
    *("key/" + "\U0001f600" * 1996, "key/" + "\0" * 1996),
]


def _numbered(count: int) -> list[bytes]:
    return [b"line %d" % number for number in range(count)]


def _contend(store: Store, writer: int, count: int) -> None:
    for number in range(count):
        for _ in range(10_000):
            if store.append(Append("s", store.length("s"), b"%d %d" % (writer, number))):
                break


def _expect_all_of(lines: list[bytes], writers: int, count: int) -> None:
    for writer in range(writers):
        own = [line for line in lines if line.startswith(b"%d " % writer)]
        expect(own, [b"%d %d" % (writer, number) for number in range(count)], "Each acknowledged line is there once")


class LineChecks(Checks):
    def test_lines_come_back_byte_for_byte(self) -> None:
        with self._store() as store:
            fill(store, "s", ODD_LINES)
            expect(store.read("s"), ODD_LINES, "Lines are opaque bytes")
            expect({type(line) for line in store.read("s")}, {bytes}, "Lines are of type bytes")

    def test_a_line_above_16_megabytes_comes_back(self) -> None:
        lines = [b"before", b"".join(b"%07d " % number * 1024 for number in range(2200)), b"after"]
        with self._store() as store:
            fill(store, "s", lines)
            expect(store.append(Append("s", 1, lines[1][::-1])), False, "A large line conflicts like any other")
            expect(store.read("s") == lines, True, "A large line is kept whole")
            expect(store.read("s", 2), [b"after"], "A large line takes one position")

    def test_a_walk_gives_every_line_and_never_holds_a_long_stream_whole(self) -> None:
        with self._store() as store:
            for count in (0, 1, 8, 9, 2000, 2001):
                store.append_many([Append(str(count), at, line) for at, line in enumerate(_numbered(count))])
                expect(list(store.walk(str(count))), _numbered(count), "A walk gives every line in order")
            fill(store, "s", ODD_LINES)
            expect(list(store.walk("s")), ODD_LINES, "A walk gives lines byte for byte")
            large = os.urandom(1 << 19).hex().encode()
            for position in range(len(ODD_LINES), len(ODD_LINES) + 80):
                store.append(Append("s", position, large))
            tracemalloc.start()
            try:
                expect(sum(line == large for line in store.walk("s")), 80, "A walk gives large lines")
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
            expect(peak < 70 << 20, True, f"A walk holds part of 80 MB, and this one held {peak >> 20} MB")

    def test_a_long_stream_keeps_every_line_in_order(self) -> None:
        lines = _numbered(2500)
        with self._store() as store:
            store.append_many([Append("s", position, line) for position, line in enumerate(lines)])
            expect(store.read("s"), lines, "Nothing is capped or reordered")
            expect(store.length("s"), len(lines), "The length counts every line")
            expect(store.read("s", 2040, 3), lines[2040:2043], "A read can start anywhere")

    def test_a_read_takes_any_range(self) -> None:
        lines = _numbered(12)
        with self._store() as store:
            expect((store.read("s"), store.read("s", 3), store.length("s")), ([], [], 0), "A missing stream is empty")
            fill(store, "s", lines)
            for start in (0, 1, 11, 12, 13):
                for limit in (None, 0, 1, 5, 100):
                    expect(store.read("s", start, limit), lines[start:][:limit], f"read(start={start}, limit={limit})")

    def test_an_append_anywhere_but_at_the_end_conflicts_and_changes_nothing(self) -> None:
        with self._store() as store:
            expect(store.append(Append("missing", 1, b"x", tag="new")), False, "A missing stream has no position 1")
            fill(store, "s", _numbered(3), tag="old")
            for durability in Durability:
                for position in (0, 1, 2, 4, 1000):
                    written = store.append(Append("s", position, b"line 2", durability, "new"))
                    expect(written, False, f"A stream of 3 lines refuses position {position}")
            expect(store.read("s"), _numbered(3), "A conflict writes nothing")
            expect(store.streams(), [Listed("old", "s")], "A conflict makes no stream and sets no tag")
            expect(store.tagged(""), [Listed("old", "s")], "A conflict sets no tag")

    def test_a_position_is_claimed_in_the_store_and_not_in_memory(self) -> None:
        url = self.new_url()
        with self._store(url) as one, self._store(url) as other:
            for position in range(6):
                expect((one.length("s"), other.length("s")), (position, position), "Every writer sees every line")
                expect(one.append(Append("s", position, b"same")), True, "The first writer wins")
                expect(other.append(Append("s", position, b"same")), False, "The second loses, even with equal bytes")
                one, other = other, one

    def test_one_of_many_racing_threads_claims_each_stream(self) -> None:
        url = self.new_url()
        start = threading.Barrier(6, timeout=PATIENCE)

        def claim(writer: int) -> list[str]:
            start.wait()
            store = (one, other)[writer % 2]
            return [name for name in map(str, range(20)) if store.append(Append(name, 0, b"%d" % writer, tag="t"))]

        with self._store(url) as one, self._store(url) as other, ThreadPoolExecutor(6) as threads:
            won = sorted((name, writer) for writer, names in enumerate(threads.map(claim, range(6))) for name in names)
            stored = sorted((name, int(line)) for name in map(str, range(20)) for line in one.read(name))
            expect((len(won), won), (20, stored), "Each stream has one winner, whose line it holds")
            list(threads.map(lambda writer: _contend((one, other)[writer % 2], writer, 15), range(4)))
            _expect_all_of(one.read("s"), 4, 15)

    def test_processes_share_a_store_that_was_opened_before_the_fork(self) -> None:
        with self._store() as store:
            fill(store, "s", [b"parent"])

            def race() -> None:
                _contend(store, 1, 100)
                fill(store, "done", [b""])

            with self._child(lambda: threading.Thread(target=race).start()):
                _contend(store, 0, 100)
                deadline = time.monotonic() + PATIENCE
                while not store.length("done") and time.monotonic() < deadline:
                    time.sleep(0.01)
            _expect_all_of(store.read("s"), 2, 100)

    def test_a_batch_stops_only_the_stream_that_conflicts(self) -> None:
        with self._store() as store:
            fill(store, "b", [b"taken"])
            places = [("a", 0), ("b", 0), ("a", 1), ("b", 1), ("c", 1), ("c", 0), ("a", 2), ("a", 4), ("d", 0)]
            written = store.append_many([Append(stream, position, b"x") for stream, position in places])
            expect(written, [True, False, True, False, False, False, True, False, True], "What a batch answers")
            expect([store.length(stream) for stream in "abcd"], [3, 1, 0, 1], "What a batch writes")
            expect(store.append_many([]), [], "An empty batch is fine")

    def test_any_text_names_a_stream_of_its_own(self) -> None:
        with self._store() as store:
            for number, name in enumerate(ODD_NAMES):
                fill(store, name, [b"%d" % number], tag="t")
            for number, name in enumerate(ODD_NAMES):
                expect(store.read(name), [b"%d" % number], f"The stream {name!r:.60} is apart from the others")
            expect([name for _, name in store.tagged("t")], sorted(ODD_NAMES), "Tagged names sort by code point")
            for prefix in ("", "a", "a/", "a\0", "k", "key/", "%", "_", ".", "\ud7ff", "\U0010ffff", "x" * 1999, "z"):
                wanted = sorted(name for name in ODD_NAMES if name.startswith(prefix))
                expect([name for _, name in store.streams(prefix)], wanted, f"The streams under {prefix!r:.60}")

    def test_listings_come_in_pages(self) -> None:
        tags = {"run/3": "r/a/1", "run/1": "r/a/2", "run/2": "r/a/2", "run/4": "r/a/2", "run/0": "r/b", "key/1": "k"}
        with self._store() as store:
            for name, tag in {**tags, "run/5": "", "runs": ""}.items():
                fill(store, name, [b"x"], tag)
            runs = [Listed(tags.get(f"run/{number}", ""), f"run/{number}") for number in range(6)]
            expect(store.streams("run/", after="a", limit=2), runs[:2], "A page may start before the prefix")
            for at, entry in enumerate(runs):
                expect(store.streams("run/", after=entry.stream, limit=2), runs[at + 1 :][:2], "A page of streams")
            everything = sorted(Listed(tag, name) for name, tag in tags.items())
            for prefix in ("", "r", "r/", "r/a", "r/a/", "r/a/2", "r/a/2/", "k", "z"):
                for after in (None, *everything):
                    rest = [one for one in everything if one.tag.startswith(prefix) and (not after or one > after)]
                    expect(store.tagged(prefix, after=after, limit=2), rest[:2], f"Tags {prefix!r} after {after}")
            expect((store.streams(limit=0), store.tagged("", limit=0)), ([], []), "A limit of 0 lists nothing")

    def test_a_tag_is_kept_replaced_and_removed(self) -> None:
        url = self.new_url()
        longest = "a/" * 10 + "z" * 80
        changes = [(None, ""), ("a", "a"), (None, "a"), ("a", "a"), ("/b//", "/b//"), ("", ""), (None, "")]
        with self._store(url) as one, self._store(url) as other:
            for position, (tag, current) in enumerate([*changes, (longest, longest), ("z" * 100, "z" * 100)]):
                expect(one.append(Append("s", position, b"x", tag=tag)), True, "An append can carry a tag")
                expect(other.streams(), [Listed(current, "s")], f"The stream's tag after tag={tag!r}")
                expect(other.tagged(""), [Listed(current, "s")] if current else [], f"The tags after tag={tag!r}")
                one, other = other, one

    def test_a_deleted_stream_is_gone_and_can_start_again(self) -> None:
        url = self.new_url()
        with self._store(url) as one, self._store(url) as other:
            fill(one, "s", _numbered(3), tag="t")
            fill(one, "s2", [b"kept"])
            other.delete("s")
            other.delete("never there")
            with suppress(StoreError):
                expect(one.append(Append("s", 3, b"x")), False, "An append never leaves a hole")
            expect((one.read("s"), one.length("s"), one.tagged("")), ([], 0, []), "Lines and tag are deleted")
            fill(other, "s", [b"new"])
            expect(one.append(Append("s", 1, b"newer")), True, "A stream can start again")
            expect(other.read("s"), [b"new", b"newer"], "It has none of its old lines")
            expect(one.streams(), [Listed("", "s"), Listed("", "s2")], "It has no old tag, and no other stream went")

    def test_namespaces_share_nothing(self) -> None:
        url = self.new_url()
        spaces = ["a", "A", "a/b", "../a", "a.b", "\U0001f600" * 100]
        for number, space in enumerate(spaces):
            with self._store(url, space) as store:
                expect((store.streams(), store.tagged("")), ([], []), "A new namespace is empty")
                fill(store, "s", [b"%d" % number], tag="t")
        with self._store(url, "emptied") as store:
            fill(store, "s", [b"x"])
            store.delete("s")
            expect(store.namespaces(), sorted(spaces), "The namespaces that have a stream")
        for number, space in enumerate(spaces):
            with self._store(url, space) as store:
                expect(store.read("s"), [b"%d" % number], "A namespace keeps its own lines")

    def test_a_missing_journal_is_refused_and_not_created(self) -> None:
        url = self.new_url()
        for _ in range(2):
            refused = is_refused(lambda: self.open(url, namespace="default", create=False).close())
            expect(refused, True, "create=False raises StoreError for a missing journal")
        with self._store(url):
            self.open(url, namespace="another", create=False).close()

    def test_process_lines_survive_the_writer(self) -> None:
        url = self.new_url()
        with self._store(url) as store, self._child(lambda: fill(store, "s", _numbered(5), tag="t")) as child:
            child.kill()
        with self._store(url) as store:
            expect((store.read("s"), store.tagged("")), (_numbered(5), [("t", "s")]), "Nothing waits in a buffer")

    def test_a_host_line_survives_the_host_with_all_that_it_stands_on(self) -> None:
        url = self.new_url()
        with self._store(url) as store:
            fill(store, "run", _numbered(3), tag="running")
            fill(store, "key", [b"earlier"], tag="open")
            written = store.append(Append("key", 1, b"claim", Durability.HOST, after=["run", "missing", "key"]))
            expect(written, True, "A Host append may name any streams")
            self.lose_host(url)
        with self._store(url) as store:
            expect(store.read("key"), [b"earlier", b"claim"], "A Host line covers the stream's earlier lines")
            expect(store.read("run"), _numbered(3), "A Host line covers the streams in `after`")
            expect(store.tagged("open"), [("open", "key")], "A Host line covers the stream's tag")

    def test_a_flush_makes_another_writers_lines_survive_the_host(self) -> None:
        url = self.new_url()
        with self._store(url) as writer, self._store(url) as reader:
            fill(writer, "s", _numbered(3), tag="t")
            reader.flush("s", len(reader.read("s")))
            expect(reader.streams(), [Listed("t", "s")], "A flush leaves nothing behind")
            self.lose_host(url)
        with self._store(url) as store:
            expect((store.read("s"), store.tagged("")), (_numbered(3), [("t", "s")]), "A flush covers lines and tag")

    def test_a_flush_of_lines_that_have_gone_is_refused(self) -> None:
        url = self.new_url()
        with self._store(url) as one, self._store(url) as other:
            fill(one, "s", _numbered(2))
            expect(is_refused(lambda: one.flush("s", 3)), True, "A stream that is too short cannot be flushed")
            other.delete("s")
            expect(is_refused(lambda: one.flush("s", 2)), True, "A stream that has gone cannot be flushed")
            expect(other.streams(), [], "A refused flush leaves nothing behind")

    def test_a_line_whose_flush_failed_is_not_taken_for_durable(self) -> None:
        url = self.new_url()
        with self._store(url) as one, self._store(url) as other:
            fill(one, "s", [b"parked"])
            with self.failing_flushes(url):
                refused = is_refused(lambda: one.append(Append("s", 1, b"denied", Durability.HOST)))
                expect(refused, True, "A Host append that is not durable raises StoreError")
                seen = other.read("s")
                expect(is_refused(lambda: one.flush("s", len(seen))), True, "So does a flush, by its writer")
                expect(is_refused(lambda: other.flush("s", len(seen))), True, "So does a flush, by a reader")
            other.flush("s", len(seen))
            self.lose_host(url)
        with self._store(url) as store:
            expect(store.read("s", 0, len(seen)), seen, "A flush that succeeds after a failure keeps what was read")
