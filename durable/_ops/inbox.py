"""The signals that a run has been sent and has not received. An attempt reads each line once."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field

from durable._engine.attempt import Attempt
from durable._engine.calls import Call
from durable._errors import JournalCorrupt
from durable._format.records import Closed, Signalled
from durable._journal import names, signals


@dataclass
class _Tray:
    """The signals of one name."""

    lines_read: int = 0
    is_closed: bool = False
    seen: set[str] = field(default_factory=set)
    waiting: deque[Signalled] = field(default_factory=deque)


class Inbox:
    def __init__(self) -> None:
        self._trays: dict[str, _Tray] = {}
        self._received: dict[str, list[tuple[str, str]]] | None = None
        """The name and id of each signal that each call has got."""
        self._holders: Counter[tuple[str, str]] = Counter()

    @staticmethod
    def of(attempt: Attempt) -> Inbox:
        inbox = attempt.state(Inbox)
        with attempt.scheduler.lock:
            if inbox._received is None:
                inbox._received = signals.received_by_call(attempt.history)
                inbox._holders.update(signal for got in inbox._received.values() for signal in got)
        return inbox

    def has_any(self, name: str) -> bool:
        return bool(self._tray(name).waiting)

    def is_closed(self, name: str) -> bool:
        return self._tray(name).is_closed

    def lines_read(self, name: str) -> int:
        return self._tray(name).lines_read

    async def collect(self, call: Call, *, to_the_end: bool = False) -> None:
        """Read what has been sent. One signal that is waiting already is enough, unless the call wants them all."""
        attempt = call.attempt
        while not (tray := self._tray(call.name)).waiting or to_the_end:
            stream = attempt.backend.stream(names.signals_of(attempt.run_id) + call.name)
            stream.position = tray.lines_read
            records = await call.ask(stream.records)
            if stream.losses:
                advice = f"Restore it, or accept the loss: durable verify --accept {names.shell(stream.name)}"
                problem = f"A signal {call.name!r} to run {attempt.run_id!r} is damaged."
                raise attempt.halt(JournalCorrupt(f"{problem} {advice}"))
            if records:
                await call.ask(stream.flush)
            with attempt.scheduler.lock:
                tray.lines_read = max(tray.lines_read, stream.position)
                for signal in records:
                    tray.is_closed |= isinstance(signal, Closed)
                    if isinstance(signal, Signalled) and self._is_new(call.name, tray, signal):
                        tray.seen.add(signal.id)
                        tray.waiting.append(signal)
            if tray is self._tray(call.name):
                return

    def take(self, call: Call, deadline: float | None) -> Signalled | None:
        """The next signal, if it was sent in time."""
        with call.attempt.scheduler.lock:
            waiting = self._tray(call.name).waiting
            if not waiting or (deadline is not None and waiting[0].at > deadline):
                return None
            return self._take(call, 1)[0]

    def take_all(self, call: Call) -> list[Signalled]:
        with call.attempt.scheduler.lock:
            return self._take(call, len(self._tray(call.name).waiting))

    def _take(self, call: Call, count: int) -> list[Signalled]:
        taken = [self._tray(call.name).waiting.popleft() for _ in range(count)]
        assert self._received is not None
        self._received[call.id] = [(call.name, signal.id) for signal in taken]
        self._holders.update(self._received[call.id])
        return taken

    def give_back(self, call: Call) -> None:
        """The call was cancelled before its caller saw its signals, so the next call must get them."""
        with call.attempt.scheduler.lock:
            if self._received and (got := self._received.pop(call.id, None)):
                self._holders.subtract(got)
                self._trays.pop(call.name, None)
                call.attempt.scheduler.unpark(lambda parked: parked.wait.on == "signal")

    def _is_new(self, name: str, tray: _Tray, signal: Signalled) -> bool:
        return signal.id not in tray.seen and not self._holders[name, signal.id]

    def _tray(self, name: str) -> _Tray:
        return self._trays.setdefault(name, _Tray())
