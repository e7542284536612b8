"""A store that keeps the port's promises and nothing more."""

from greenlet import getcurrent

from durable import StoreError
from durable.store import UNTERMINATED, Durability, Lease, Listed, Liveness, Store
from tests.simulation.scheduler import Dead


class Disk:
    def __init__(self):
        self.lines = {}
        self.tags = {}
        """For each stream, the tag that it had after each line."""
        self.flushed = {}
        self.holds = {}
        self.leases = {}

    def add(self, stream, line, tag):
        tags = self.tags.setdefault(stream, [])
        tags.append(tags[-1] if tag is None and tags else tag or "")
        self.lines.setdefault(stream, []).append(line)

    def runs(self):
        return [stream.removeprefix("run/") for stream in self.lines if stream.startswith("run/")]

    def flush(self, stream):
        self.flushed[stream] = len(self.lines.get(stream, ()))

    def cut(self, stream, length):
        del self.lines[stream][length:], self.tags[stream][length:]
        if not length:
            del self.lines[stream], self.tags[stream]
            self.flushed.pop(stream, None)

    def lose_power(self, random):
        """Each stream keeps what was flushed and any part of the rest. Returns the new lengths of those that shrank."""
        shrunk = {}
        for stream, lines in list(self.lines.items()):
            safe = self.flushed.get(stream, 0)
            kept = random.choice((safe, random.randint(safe, len(lines))))
            if kept < len(lines):
                shrunk[stream] = kept
                self.cut(stream, kept)
        return shrunk


class Hold(Lease):
    def __init__(self, disk, name, process):
        self.disk, self.name, self.process, self.actor = disk, name, process, getcurrent().actor
        self.holder, self.state = f"sim:{len(disk.leases)}", Liveness.ALIVE
        disk.leases[self.holder] = disk.holds[name] = self

    def held(self):
        return self.state is Liveness.ALIVE

    def release(self):
        if self.process.alive:
            self.end(Liveness.STOPPED)

    def end(self, state):
        if self.held():
            del self.disk.holds[self.name]
        self.state = state


class FaultyStore(Store):
    """One process's connection to the disk."""

    location = "simulated://"

    def __init__(self, world, process):
        self.world, self.disk, self.process = world, world.disk, process
        self.shared, self.batches = world.scenario.shared, not world.scenario.shared
        self.turn = lambda: None
        self.seen = {}
        self.rolled_back = set()
        """Streams that lost lines which this process had seen."""

    def append(self, append):
        return self.append_many([append])[0]

    def append_many(self, appends):
        self.turn()
        fault = self.world.strike()
        # A batch that is cut short leaves any prefix of itself, and the line after it may be torn.
        count = self.world.random.randint(0, len(appends)) if fault in ("death", "failed write") else len(appends)
        conflicted, written = set(), []
        for append in appends[:count]:
            if append.stream in conflicted or not self._fits(append):
                conflicted.add(append.stream)
            else:
                self._commit(append)
            written.append(append.stream not in conflicted)
        if fault == "death":
            for append in appends[count : count + 1]:
                if self.batches and self.world.random.random() < 0.3 and self._fits(append):
                    tag = None if append.position else append.tag
                    self.disk.add(append.stream, append.line[:30] + UNTERMINATED, tag)
            self.world.kill(self.process)
            raise Dead
        if fault:
            raise StoreError(f"A simulated {fault}.")
        return written

    def _fits(self, append):
        for stream in append.after:
            self._lines(stream)
        return append.position == len(self._lines(append.stream))

    def _lines(self, stream):
        if stream in self.rolled_back:
            raise StoreError("Lines that this process had seen are gone.")
        return self.disk.lines.get(stream, ())

    def _commit(self, append):
        self.disk.add(append.stream, append.line, append.tag)
        self.seen[append.stream] = append.position + 1
        if append.durability is Durability.HOST:
            for stream in (*append.after, append.stream):
                self.disk.flush(stream)
        self.world.oracle.written(self.process, append)

    def flush(self, stream, length):
        self.turn()
        if len(self._lines(stream)) < length:
            raise StoreError("Lines that this process had seen are gone.")
        self.disk.flush(stream)

    def read(self, stream, start=0, limit=None):
        self.turn()
        lines = self._lines(stream)
        self.seen[stream] = len(lines)
        return list(lines[start : None if limit is None else start + limit])

    def length(self, stream):
        self.turn()
        return len(self._lines(stream))

    def streams(self, prefix="", *, after="", limit=None):
        self.turn()
        names = sorted(name for name in self.disk.lines if name.startswith(prefix) and name > after)
        return [Listed(self.disk.tags[name][-1], name) for name in names[:limit]]

    def tagged(self, prefix, *, after=None, limit=None):
        self.turn()
        found = [Listed(tags[-1], name) for name, tags in self.disk.tags.items() if tags[-1].startswith(prefix)]
        return sorted(entry for entry in found if entry.tag and (after is None or entry > after))[:limit]

    def delete(self, stream):
        self.turn()
        if stream in self.disk.lines:
            self.disk.cut(stream, 0)

    def hold(self, name, *, ttl, heartbeat):
        self.turn()
        return None if name in self.disk.holds else Hold(self.disk, name, self.process)

    def is_held(self, name):
        self.turn()
        return name in self.disk.holds

    def liveness(self, holder):
        self.turn()
        return self.disk.leases[holder].state

    def namespaces(self):
        return ["default"]

    def close(self):
        """There is nothing to free."""
