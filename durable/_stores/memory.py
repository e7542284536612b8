"""A store that lasts as long as the process. `memory://` is private to its journal; `memory://name` is shared."""

from __future__ import annotations

import secrets
import threading
from collections import defaultdict
from dataclasses import dataclass, field

from durable._stores import NoJournal
from durable.store import Append, Lease, Listed, Liveness, Store

_ISSUER = "memory:"


@dataclass
class _Namespace:
    lines: dict[str, list[bytes]] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    holders: dict[str, str] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)


_named: dict[str, defaultdict[str, _Namespace]] = {}


class _MemoryLease(Lease):
    def __init__(self, space: _Namespace, name: str) -> None:
        self.holder = _ISSUER + secrets.token_hex(8)
        self._space = space
        self._name = name

    def held(self) -> bool:
        return self._space.holders.get(self._name) == self.holder

    def release(self) -> None:
        with self._space.lock:
            if self.held():
                del self._space.holders[self._name]


class MemoryStore(Store):
    def __init__(self, url: str, *, namespace: str, create: bool) -> None:
        if not create and url not in _named:
            raise NoJournal(url)
        self.location = url
        fresh: defaultdict[str, _Namespace] = defaultdict(_Namespace)
        self._spaces = _named.setdefault(url, fresh) if url.removeprefix("memory://") else fresh
        self._space = self._spaces.setdefault(namespace, _Namespace())

    def append(self, append: Append) -> bool:
        with self._space.lock:
            if append.position != self.length(append.stream):
                return False
            self._space.lines.setdefault(append.stream, []).append(append.line)
            if append.tag:
                self._space.tags[append.stream] = append.tag
            elif append.tag is not None:
                self._space.tags.pop(append.stream, None)
            return True

    def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        return self._space.lines.get(stream, [])[start : None if limit is None else start + limit]

    def length(self, stream: str) -> int:
        return len(self._space.lines.get(stream, ()))

    def streams(self, prefix: str = "", *, after: str = "", limit: int | None = None) -> list[Listed]:
        with self._space.lock:
            names = sorted(name for name in self._space.lines if name.startswith(prefix) and name > after)
            return [Listed(self._space.tags.get(name, ""), name) for name in names[:limit]]

    def tagged(self, prefix: str, *, after: Listed | None = None, limit: int | None = None) -> list[Listed]:
        with self._space.lock:
            found = [Listed(tag, name) for name, tag in self._space.tags.items() if tag.startswith(prefix)]
        return sorted(entry for entry in found if after is None or entry > after)[:limit]

    def delete(self, stream: str) -> None:
        with self._space.lock:
            self._space.lines.pop(stream, None)
            self._space.tags.pop(stream, None)

    def hold(self, name: str, *, ttl: float, heartbeat: float) -> Lease | None:
        lease = _MemoryLease(self._space, name)
        try:
            with self._space.lock:
                self._space.holders.setdefault(name, lease.holder)
            return lease if lease.held() else None
        except BaseException:
            lease.release()
            raise

    def is_held(self, name: str) -> bool:
        return name in self._space.holders

    def liveness(self, holder: str) -> Liveness:
        if not holder.startswith(_ISSUER):
            return Liveness.LAPSED
        with self._space.lock:
            return Liveness.ALIVE if holder in self._space.holders.values() else Liveness.STOPPED

    def namespaces(self) -> list[str]:
        return sorted(name for name, space in list(self._spaces.items()) if space.lines)

    def close(self) -> None:
        """There is nothing to free."""
