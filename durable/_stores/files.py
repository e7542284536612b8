"""The file store: a JSONL file for each stream, appended to under a lock.

durable.journal                          marks the folder, with the version of this layout
durable.leases                           empty; only ever locked
default.streams/run/ticket%3a42.jsonl    the stream `run/ticket:42` of the namespace `default`
default.tags/                            see `file_tags`
"""

from __future__ import annotations

import fcntl
import heapq
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from urllib.parse import unquote

from durable._errors import StoreError
from durable._interrupts import block
from durable._platform import flush
from durable._stores import NoJournal, file_lines, file_tags, privacy, spelling
from durable._stores.file_lines import Count  # type: ignore[attr-defined, unused-ignore]
from durable._stores.file_names import entries, name_of, remember, split, stem_of
from durable._stores.flushing import flush_path, make_folder, write_flushed
from durable._stores.locks import LocalLeases
from durable.store import Append, Durability, Lease, Listed, Liveness, Store

assert sys.platform != "win32"  # `open_store` refuses this store there.

_MARK = "durable.journal"
_LAYOUT = b"1\n"
_REMEMBERED = 10_000
_WRITE = os.O_RDWR | os.O_APPEND


class _File:
    __slots__ = ("base", "count", "flushed", "group", "path", "rest", "stem")

    def __init__(self, folder: str, stream: str) -> None:
        self.group, self.rest = split(stream)
        self.stem = stem_of(self.rest)
        self.base = folder + self.group + self.stem
        self.path = f"{self.base}.jsonl"
        self.count = Count()
        self.flushed: tuple[int, int] | None = None  # The inode and the size of the tag log, when last flushed.


class FileStore(Store):
    def __init__(self, url: str, *, namespace: str, create: bool) -> None:
        self._root = _folder_of(url)
        self.location = Path(self._root).as_uri()
        self._namespace = namespace
        self._base = os.path.join(self._root, stem_of(namespace))
        self._folder = f"{self._base}.streams/"
        self._markers = file_tags.Markers(f"{self._base}.tags/")
        self._leases = LocalLeases(os.path.join(self._root, "durable.leases"), namespace)
        self._files: dict[str, _File] = {}
        self._linked: set[str] = set()  # Folders whose own entries are known to be flushed.
        self._seen: set[str] = set()  # Folders in which a stream has been opened. The store never removes one.
        self._has_all_markers = False
        self._missing_markers: list[tuple[str, str, str]] | None = None
        with self._guarded():
            self._open(create)

    def append(self, append: Append) -> bool:
        try:
            if not self._has_all_markers:
                self._restore_markers()
            if append.after and append.durability is Durability.HOST:
                for other in append.after:
                    self._flush_stream(self._file(other))
            file = self._file(append.stream)
            try:
                descriptor, status = file_lines.lock(file.path, _WRITE if append.position else _WRITE | os.O_CREAT)
            except FileNotFoundError:
                self._require_journal(file.path)
                if append.position:
                    return False
                remember(self._base, self._namespace)
                privacy.make_folders(self._folder + file.group)
                self._linked.clear()
                descriptor, status = file_lines.lock(file.path, _WRITE | os.O_CREAT)
            try:
                self._seen.add(os.path.dirname(file.path))
                count = file.count = file_lines.recount(descriptor, status, file.count)
                if count.lines != append.position:
                    return False
                self._add(file, descriptor, count, append)
                if append.durability is Durability.HOST and os.stat(file.path).st_ino != status.st_ino:
                    raise StoreError(f"{file.path} was replaced while it was written. Stop the journal's processes.")
                return True
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                file_lines.close(descriptor)
        except OSError as error:
            raise self._failure(error) from error

    def flush(self, stream: str, length: int) -> None:
        with self._guarded():
            if not self._has_all_markers:
                self._restore_markers()
            self._flush_stream(self._file(stream))
        if self.length(stream) < length:
            raise StoreError(f"Lines of the stream {stream!r} in {self._root} have gone. Try again.")

    def walk(self, stream: str) -> Iterator[bytes]:
        file, offset = self._file(stream), 0
        while True:
            with self._guarded(), self._locked(file.path, os.O_RDONLY) as found:
                lines, size = (file_lines.read_some(found[0], offset), found[1].st_size) if found else ([], 0)
            offset += sum(map(len, lines))
            yield from map(file_lines.unframed, lines)
            if offset >= size or not lines:
                return

    def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        file = self._file(stream)
        with self._guarded(), self._locked(file.path, os.O_RDONLY) as found:
            if not found:
                return []
            if not start:
                # A reader from the top sees every edit, so a count that might miss one is dropped.
                if file.count.inferred or not file.count.describes(found[1]):
                    file.count = Count()
                return file_lines.read(found[0], Count(), 0, limit)
            count = file.count = file_lines.recount(*found, file.count)
            return file_lines.read(found[0], count, start, limit) if start < count.lines else []

    def length(self, stream: str) -> int:
        file = self._file(stream)
        with self._guarded(), self._locked(file.path, os.O_RDONLY) as found:
            count = file.count = file_lines.recount(*found, file.count) if found else Count()
            return count.lines

    def streams(self, prefix: str = "", *, after: str = "", limit: int | None = None) -> list[Listed]:
        with self._guarded():
            self._require_journal()
            found = self._names(self._folder, prefix, after)
            names = sorted(found) if limit is None else heapq.nsmallest(limit, found)
            return [Listed(file_tags.tags_of(_File(self._folder, name).base).current, name) for name in names]

    def tagged(self, prefix: str, *, after: Listed | None = None, limit: int | None = None) -> list[Listed]:
        with self._guarded():
            self._require_journal()
            found = {*self._markers.scan(prefix), *(each for each in self._missing() if each[0].startswith(prefix))}
            markers = sorted(marker for marker in found if after is None or marker[0] >= after.tag)
            return list(islice((entry for entry in self._marked(markers) if after is None or entry > after), limit))

    def delete(self, stream: str) -> None:
        file = self._file(stream)
        with self._guarded(), self._locked(file.path, _WRITE) as found:
            if not found:
                return
            marked = file_tags.tags_of(file.base).marked
            os.ftruncate(found[0], 0)  # An empty file is no stream, so a kill after this leaves only litter.
            self._markers.remove(marked, file.group, file.stem)
            # The locked file goes last, since a new writer can begin as soon as it has gone.
            for path in (f"{file.base}.tag", f"{file.base}.name", file.path):
                Path(path).unlink(missing_ok=True)
            file.count = Count()

    def hold(self, name: str, *, ttl: float, heartbeat: float) -> Lease | None:
        return self._leases.hold(name)

    def is_held(self, name: str) -> bool:
        return self._leases.is_held(name)

    def liveness(self, holder: str) -> Liveness:
        return self._leases.liveness(holder)

    def namespaces(self) -> list[str]:
        root = os.path.join(self._root, "")
        with self._guarded():
            used = (one for one in entries(root) if one.endswith(".streams") and any(self._names(f"{root}{one}/")))
            return sorted(name for one in used if (name := name_of(root, one.removesuffix(".streams"))) is not None)

    def close(self) -> None:
        """No file stays open between calls."""

    def _add(self, file: _File, descriptor: int, count: Count, append: Append) -> None:
        tag = append.tag
        if not count.size:
            file.flushed = None
            remember(file.base, file.rest)
            if tag is None and os.path.exists(f"{file.base}.tag"):  # Left by a delete or an append that was killed.
                tag = ""
        data = file_lines.framed(count, append.line)
        stale: set[str] = set()
        if tag is not None:
            stale = file_tags.tags_of(file.base).marked - {tag}
            file_tags.announce(file.base, count.size, data, tag)
            if tag:
                self._mark(self._markers.path(tag, file.group, file.stem))
        file_lines.write(descriptor, count.size, data)
        count.add(data, os.fstat(descriptor).st_ctime_ns)
        # A disk can keep the removal of a marker and lose the line that explains it. An open key would then be
        # listed nowhere, so even a Process line is flushed before the tag that it replaces goes.
        if append.durability is Durability.HOST or stale:
            self._flush(file, descriptor, count.inode, confirming=tag is not None)
        if tag is not None:
            with suppress(OSError):  # The line and its tag already stand, and the next tag tidies up.
                self._markers.remove(stale, file.group, file.stem)
                file_tags.confirm(file.base)

    def _mark(self, path: str) -> None:
        if self._markers.add(path):
            self._linked.clear()

    def _missing(self) -> list[tuple[str, str, str]]:
        """The tag, group and stem of each marker that a copy left out. Finding them writes nothing."""
        if self._markers.are_complete():
            return []
        if self._missing_markers is None:
            files = (_File(self._folder, name) for name in self._names(self._folder))
            wanted = ((file_tags.tags_of(file.base).current, file.group, file.stem) for file in files)
            self._missing_markers = [one for one in wanted if one[0] and not os.path.exists(self._markers.path(*one))]
        return self._missing_markers

    def _restore_markers(self) -> None:
        self._require_journal()
        if not self._markers.are_complete():
            restored = {}  # One marker of each folder.
            for tag, group, stem in self._missing():
                base, marker = self._folder + group + stem, self._markers.path(tag, group, stem)
                with self._locked(f"{base}.jsonl", os.O_RDONLY):  # Another process may be changing its tag.
                    if file_tags.tags_of(base).current == tag:
                        self._mark(marker)
                        restored[os.path.dirname(marker)] = marker
            for marker in restored.values():
                self._flush_entry(marker)
            self._markers.note_complete()
        self._has_all_markers, self._missing_markers = True, None

    def _flush_stream(self, file: _File) -> None:
        with self._locked(file.path, os.O_RDONLY) as found:
            if found:
                self._flush(file, found[0], found[1].st_ino, confirming=False)

    def _flush(self, file: _File, descriptor: int, inode: int, *, confirming: bool) -> None:
        """Flush the lines, and whatever else of the stream has not been, whichever process wrote it."""
        logged = _size(f"{file.base}.tag")
        try:
            if file.flushed != (inode, logged):
                if logged:
                    flush_path(f"{file.base}.tag")
                    if tag := file_tags.tags_of(file.base).current:
                        self._flush_entry(self._markers.path(tag, file.group, file.stem))
                self._flush_entry(file.path)
            flush(descriptor)
        except OSError:
            file_lines.write_again(f"{file.base}.tag")
            file_lines.write_again(file.path)
            raise
        file.flushed = (inode, logged + confirming)  # The one byte that confirms a tag can safely be lost.

    def _flush_entry(self, path: str) -> None:
        """Flush the folder that lists `path`, and the first time, each above it in the journal."""
        folder = os.path.dirname(path)
        flush_path(folder)
        if folder not in self._linked:
            if folder == self._root:  # Whoever made the journal may have failed to flush its mark.
                flush_path(os.path.join(folder, _MARK))
            else:
                self._flush_entry(folder)
            self._linked.add(folder)

    def _marked(self, markers: list[tuple[str, str, str]]) -> Iterator[Listed]:
        """A tag at a time, so that a page looks at no more files than it lists."""
        for tag, same in groupby(markers, itemgetter(0)):
            names = (_stream_at(self._folder, group, stem) for _, group, stem in same)
            yield from (Listed(tag, name) for name in sorted(filter(None, names)))

    def _names(self, folder: str, prefix: str = "", after: str = "", group: str = "") -> Iterator[str]:
        for entry in entries(folder + group):
            stem, _, suffix = entry.partition(".")
            if suffix == "jsonl":
                plain = "~" not in stem and group + unquote(stem)
                if plain and not (plain.startswith(prefix) and plain > after):
                    continue
                name = _stream_at(folder, group, stem)
                if name and name.startswith(prefix) and name > after:
                    yield name
            elif not (group or suffix) and f"{entry}/"[: len(prefix)] == prefix[: len(entry) + 1]:
                yield from self._names(folder, prefix, after, f"{entry}/")

    def _file(self, stream: str) -> _File:
        file = self._files.get(stream)
        if file is None:
            if len(self._files) >= _REMEMBERED:
                self._files.clear()
            file = self._files[stream] = _File(self._folder, stream)
        return file

    @block
    def _locked(self, path: str, flags: int) -> Iterator[tuple[int, os.stat_result] | None]:
        try:
            found = file_lines.lock(path, flags)
        except FileNotFoundError:
            found = None
            self._require_journal(path)
        try:
            if found:
                self._seen.add(os.path.dirname(path))
            yield found
        finally:
            if found:
                fcntl.flock(found[0], fcntl.LOCK_UN)
                file_lines.close(found[0])

    def _open(self, create: bool) -> None:
        mark = Path(self._root, _MARK)
        if os.path.isfile(self._root):
            raise StoreError(f"{self._root} is a file, and a file: URL names a folder. For SQLite, write sqlite:///.")
        layout = b""
        with suppress(FileNotFoundError):
            layout = mark.read_bytes().strip()
        if layout not in _LAYOUT:
            raise StoreError(
                f"{mark} is damaged or from a newer release, which wrote {layout!r:.20}. Install that release."
            )
        if layout:
            if privacy.is_public(str(mark)):
                self._make_private()
            return
        if create:
            make_folder(self._root)
            with suppress(PermissionError):  # An earlier try may have made the folder, and failed to flush it.
                flush_path(os.path.dirname(self._root))
            write_flushed(str(mark), _LAYOUT)
            self._make_private()
        elif any(entries(self._root)):
            raise StoreError(f"{self._root} is not a durable journal: it has no {_MARK}. Point the URL at one that is.")
        else:
            raise NoJournal(self._root)

    def _make_private(self) -> None:
        """A folder that holds anything else is not ours to close. The mark goes last, so that a kill repeats this."""
        found = list(entries(self._root))
        own = [name for name in found if name.endswith((".streams", ".tags", ".name", "durable.leases"))]
        privacy.make_private(*(os.path.join(self._root, name) for name in own))
        if len(found) == len(own) + 1:
            privacy.make_private(self._root)
        privacy.make_private(os.path.join(self._root, _MARK))

    def _require_journal(self, missing_file: str = "") -> None:
        """A journal that was removed under us must not pass for an empty one, which would re-arm every key."""
        if not os.path.exists(os.path.join(self._root, _MARK)):
            raise StoreError(f"The journal at {self._root} has gone. Put it back, or mount its disk, then retry.")
        folder = os.path.dirname(missing_file)
        if folder not in self._seen:
            folder = self._folder
        if self._seen and not os.path.isdir(folder):
            raise StoreError(f"The journal's folder {folder} has gone. Put it back, then retry.")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(error) from error

    def _failure(self, error: OSError) -> StoreError:
        return StoreError(f"The journal at {self._root} failed: {error}. Check its disk and permissions, then retry.")


def _folder_of(url: str) -> str:
    path = url.removeprefix("file://").removeprefix("localhost")
    if not path.startswith("/") or "\0" in unquote(path):
        raise StoreError("A file: URL needs the absolute path of a folder, with three slashes: file:///a/folder.")
    folder = os.path.realpath(unquote(path, errors="surrogateescape"))
    spelling.require_meant(path, folder, lambda root: os.path.exists(os.path.join(root, _MARK)), escaped=True)
    return folder


def _stream_at(folder: str, group: str, stem: str) -> str | None:
    path = f"{folder}{group}{stem}.jsonl"
    try:
        rest = name_of(folder + group, stem) if _size(path) else None
    except FileNotFoundError:
        if _size(path):  # Otherwise it was deleted a moment ago.
            raise
        return None
    return group + rest if rest is not None and split(group + rest)[0] == group else None


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0
