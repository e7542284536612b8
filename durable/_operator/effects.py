"""Listing keys, and settling those with no outcome."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from durable._errors import AlreadyDecided, NotFound, UsageError
from durable._format import codec
from durable._format.durations import moment
from durable._format.records import Accepted, Settled
from durable._journal import names
from durable._journal.keys import Key
from durable._journal.stream import log
from durable._journal.views import Effect, effect_info
from durable._operator.base import Operator, signed


class Effects(Operator):
    def effects(self, *, unknown: bool = False, limit: int | None = None) -> list[Effect]:
        """Every key, by name, or only those whose outcome is `unknown`."""
        store = self._backend.store
        found: list[Effect] = []
        for listed in store.tagged(names.OPEN_KEYS) if unknown else store.streams(names.KEY, limit=limit):
            key = self._backend.key(listed.stream.removeprefix(names.KEY))
            if len(found) != limit and (key.state == "unknown" if unknown else key.state != "free"):
                found.append(effect_info(key))
        return found

    def effect(self, key: str) -> Effect:
        """One key."""
        return effect_info(self._key(key))

    def settle(
        self,
        key: str,
        *,
        done: bool,
        result: Any = None,
        by: str | None = None,
        reason: str = "",
        started_at: datetime | None = None,
    ) -> Effect:
        """Say whether an unknown effect happened, once you have checked with its provider.

        Args:
            key: The effect's key.
            done: If true, every call with the key returns `result`. If false, the key is released and the effect can
                run, so be sure that the first request cannot still arrive.
            result: What the effect would have returned.
            by: Who decided. It defaults to the user of this process.
            reason: Why.
            started_at: That of the `Effect` which you checked. If the key has been claimed anew since, it is refused.
        """
        if type(done) is not bool or (result is not None and not done):
            raise UsageError("Settle a key with done=True and perhaps a result, or with done=False and none.")
        value, found = codec.encode(result, "result"), self._key(key)
        claim = found.claim
        if started_at and claim and moment(claim.at) != started_at:
            raise AlreadyDecided(f"The key {key!r} has been used again since you looked at it. Check it afresh.")
        while found.state == "unknown" and found.claim is claim:
            if losses := found.stream.losses:
                accepted = Accepted(at=self._now(), damage=[loss.fingerprint for loss in losses], **signed(by, reason))
                if not found.append(accepted):
                    found.refresh()
                    continue
            if not found.append(Settled(at=self._now(), done=done, value=value, **signed(by, reason))):
                found.refresh()
            elif not done:
                log.warning("The key %r is released. If its first request still arrives, the effect happens twice", key)
        if found.open:
            raise AlreadyDecided(
                f"The effect with the key {key!r} is running, or has just run again. Wait for it: durable effects"
            )
        same = found.state == "done" and found.outcome and (result is None or found.outcome.value == value)
        if not (same if done else found.state == "released"):
            other = " with another result" if done and found.state == "done" else ""
            raise AlreadyDecided(f"The key {key!r} is already {found.state}{other}, and that stands.")
        if found.claim:
            self._backend.wake(found.claim.run)
        return effect_info(found)

    def _key(self, key: str) -> Key:
        found = self._backend.key(names.checked(key, "key", names.KEY_LIMIT + len(names.UNDO)))
        if found.state == "free":
            raise NotFound(
                f"There is no key {key!r} in {self._backend}. To list the open ones: durable effects --unknown"
            )
        return found
