"""Listing keys, and settling those with no outcome."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice
from typing import Any

from durable._declare import returns
from durable._errors import AlreadyDecided, NotFound, UsageError
from durable._format import codec
from durable._format.durations import moment
from durable._format.records import Accepted, Settled
from durable._journal import names
from durable._journal.audit import entries, trail
from durable._journal.keys import Key
from durable._journal.stream import log
from durable._journal.views import Effect, effect_info
from durable._operator.base import Operator, signed

_SEARCHED_FOR_DAMAGE = 1000


class Effects(Operator):
    _has_warned_of_unread_keys = False

    def effects(self, *, unknown: bool = False, limit: int | None = None) -> list[Effect]:
        """Every key, by name, or only those whose outcome is `unknown`.

        A damaged key is unknown too. Beyond the first 1,000 keys, one that had finished is listed only once a run has
        met it. `verify` reads them all.
        """
        if unknown:
            return self._unknown(limit, search=True)
        keys = (self._key_in(listed.stream) for listed in self._backend.store.streams(names.KEY, limit=limit))
        return [effect_info(key) for key in keys if key.state != "free"]

    def effect(self, key: str) -> Effect:
        """One key."""
        return effect_info(self._key(key))

    def settle(
        self,
        key: str,
        *,
        done: bool,
        result: Any = ...,
        by: str | None = None,
        reason: str = "",
        started_at: datetime | None = None,
    ) -> Effect:
        """Say whether an unknown effect happened, once you have checked with its provider.

        Args:
            key: The effect's key.
            done: If true, every call with the key returns `result`. If false, the key is released and the effect can
                run, so be sure that the first request cannot still arrive.
            result: What the effect would have returned. It must fit the effect's return annotation, and is converted
                to that type if it is plain JSON. It may be left out unless the annotation rules out `None`.
            by: Who decided. It defaults to the user of this process.
            reason: Why.
            started_at: That of the `Effect` which you checked. If the key has been claimed anew since, it is refused.
        """
        has_result, result = result is not ..., None if result is ... else result
        if type(done) is not bool or (result is not None and not done):
            raise UsageError("Settle a key with done=True and perhaps a result, or with done=False and none.")
        found = self._key(key)
        claim = found.claim
        if claim and done and not has_result and found.state == "unknown":
            returns.require_no_result_needed(claim.returns, claim.name)
        if claim and result is not None:
            result = returns.fitted(result, claim.returns, claim.name)
        value = codec.encode(result, "result")
        if started_at and claim and moment(claim.at) != started_at:
            raise AlreadyDecided(f"The key {key!r} has been used again since you looked at it. Check it afresh.")
        while found.state == "unknown" and found.claim is claim:
            if losses := found.stream.losses:
                accepted = Accepted(at=self._now(), damage=[loss.fingerprint for loss in losses], **signed(by, reason))
                entry = entries.acceptance(found.stream.name, claim, accepted)
                if not found.append(accepted, trail.enter(found.stream, accepted, entry)):
                    found.refresh()
                    continue
            settled = Settled(at=self._now(), done=done, value=value, **signed(by, reason))
            if not found.append(settled, trail.enter(found.stream, settled, entries.settlement(key, claim, settled))):
                found.refresh()
            elif not done:
                log.warning("The key %r is released. If its first request still arrives, the effect happens twice", key)
            elif result is None and claim and claim.returns and "None" not in claim.returns:
                log.warning("The key %r is settled with no result, so %s will return None", key, claim.name)
        if found.open:
            raise AlreadyDecided(
                f"The effect with the key {key!r} is running, or has just run again. Wait for it: durable effects"
            )
        found.stream.flush()
        same = found.state == "done" and found.outcome and (result is None or found.outcome.value == value)
        if not (same if done else found.state == "released"):
            other = " with another result" if done and found.state == "done" else ""
            raise AlreadyDecided(f"The key {key!r} is already {found.state}{other}, and that stands.")
        if found.claim:
            self._backend.wake(found.claim.run)
        return effect_info(found)

    def _unknown(self, limit: int | None, *, search: bool) -> list[Effect]:
        """A key loses its tag when it finishes, so damage that came later is found only by a `search`."""
        tagged = dict.fromkeys(listed.stream for listed in self._backend.store.tagged(names.OPEN_KEYS))
        others = (stream for stream in self._first_keys() if stream not in tagged) if search else ()
        unknown = (key for key in map(self._key_in, chain(tagged, others)) if key.state == "unknown")
        return sorted(map(effect_info, islice(unknown, limit)), key=lambda effect: effect.key)

    def _first_keys(self) -> Iterator[str]:
        found = self._backend.store.streams(names.KEY, limit=_SEARCHED_FOR_DAMAGE + 1)
        if len(found) > _SEARCHED_FOR_DAMAGE and not self._has_warned_of_unread_keys:
            self._has_warned_of_unread_keys = True
            log.warning("Only the first %d keys are searched for damage. To search all: durable verify", len(found) - 1)
        return (listed.stream for listed in found[:_SEARCHED_FOR_DAMAGE])

    def _key_in(self, stream: str) -> Key:
        return self._backend.key(stream.removeprefix(names.KEY))

    def _key(self, key: str) -> Key:
        found = self._backend.key(names.checked(key, "key", names.KEY_LIMIT + len(names.UNDO)))
        if found.state == "free":
            raise NotFound(
                f"There is no key {key!r} in {self._backend}. To list the open ones: durable effects --unknown"
            )
        return found
