"""When a workflow is due: a cron expression in a time zone.

Times are compared as Unix seconds. Two datetimes of one zone compare by their clocks, which repeat an hour each year.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo, available_timezones

from durable._errors import UsageError
from durable._format.durations import Duration, seconds

_HOUR, _DAY = 3600, 86400
_LONGEST_CRON = 1000
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_EXAMPLE = "Give the minute, hour, day of the month, month and day of the week, as in '0 9 * * MON-FRI'."


class Schedule:
    """Start a workflow at set times, as `workflow(schedule=)`. Each tick is one run, which gets the time as `at`.

    Args:
        cron: Five fields as in crontab, or a nickname such as `@daily`. Of six fields, the first is the second.
        zone: The name of the time zone that `cron` is read in, such as `Europe/Berlin`.
        catch_up: How late a tick may still be started. Of the ticks that were missed, only the newest is.
    """

    def __init__(self, cron: str, *, zone: str | ZoneInfo = "UTC", catch_up: Duration = "1h") -> None:
        from cronsim import CronSim, CronSimError

        if not isinstance(cron, str) or len(cron) > _LONGEST_CRON:
            raise UsageError(f"The cron {cron!r:.80} is not text of up to {_LONGEST_CRON:,} characters. {_EXAMPLE}")
        self._zone = _zone(zone)
        self.cron, self.zone = " ".join(cron.split()), str(self._zone)
        self.catch_up = seconds(catch_up, "catch_up")
        if self.catch_up < 1:
            raise UsageError(f"catch_up={catch_up!r} would miss ticks, which are always seen a little late. Try '1m'.")
        fields = _NICKNAMES.get(self.cron.lower(), self.cron)
        try:
            self._seconds = sorted(CronSim(fields, datetime.now(UTC)).seconds)
        except (CronSimError, ValueError) as error:
            raise UsageError(f"The cron {cron!r:.80} cannot be read, or never fires: {error}. {_EXAMPLE}") from None
        # cronsim makes a daily time run once across a clock change only if it is given five fields.
        self._minutes = " ".join(fields.split()[-5:])
        if next(self._after(datetime.now(UTC).timestamp()), None) is None:
            raise UsageError(f"The cron {cron!r:.80} never fires. Check its day of the month, month and weekday.")

    def __repr__(self) -> str:
        return f"Schedule({self.cron!r}, zone={self.zone!r})"

    def _after(self, time: float) -> Iterator[datetime]:
        """The ticks that are later than `time`, in order."""
        from cronsim import CronSim

        for minute in CronSim(self._minutes, datetime.fromtimestamp(time - 60, self._zone)):
            for tick in (minute.timestamp() + second for second in self._seconds):
                if tick > time:  # From within a repeated hour, cronsim also gives the first pass.
                    time = tick
                    yield datetime.fromtimestamp(tick, self._zone)

    def _due(self, now: float) -> datetime | None:
        """The newest tick that has come, unless it is too late for it.

        Going backwards, cronsim misses a tick in a repeated hour. So this goes forwards, from further back each time.
        """
        span = 0.0
        while span <= self.catch_up:
            span = min(2 * span + 1, self.catch_up + 1)
            if ticks := list(takewhile(lambda tick: tick.timestamp() <= now, self._after(now - span))):
                return ticks[-1] if now - ticks[-1].timestamp() <= self.catch_up else None
        return None

    def _alike(self, now: float) -> list[datetime]:
        """Ticks that a careless id would confuse: neighbours, those a round time apart, those of a repeated hour."""
        start = datetime(datetime.fromtimestamp(now, UTC).year, 1, 1, tzinfo=self._zone) - timedelta(seconds=1)
        # After 28 years, the weekdays fall on the same dates again.
        times = [start.replace(year=start.year + years).timestamp() for years in (0, 1, 28)]
        times += [times[0] + gap for gap in (60, _HOUR, 12 * _HOUR, _DAY, 7 * _DAY, 31 * _DAY)]
        ticks = [tick for time in times for tick in islice(self._after(time), 24)]
        days = [datetime.fromtimestamp(times[0] + day * _DAY, self._zone) for day in range(367)]
        for day in [before for before, after in pairwise(days) if before.utcoffset() != after.utcoffset()]:
            ticks += [tick for hour in range(25) for tick in islice(self._after(day.timestamp() + hour * _HOUR), 2)]
        return [tick for _, tick in sorted({tick.timestamp(): tick for tick in ticks}.items())]


def _zone(zone: object) -> tzinfo:
    name = "UTC" if zone is UTC else zone.key if isinstance(zone, ZoneInfo) else zone
    name = name.strip() if isinstance(name, str) else ""
    if name.upper() == "UTC":
        return UTC
    if name.lower() != "localtime":  # Each host would have ticks of its own.
        with suppress(LookupError, ValueError, OSError):
            return ZoneInfo(name)
        for known in available_timezones():
            if known.lower() == name.lower().replace(" ", "_"):
                return ZoneInfo(known)
    raise UsageError(
        f"The zone {zone!r:.80} is unknown. Give a name such as 'Europe/Berlin' or 'America/New_York'. If this host "
        "has no time zones: pip install tzdata"
    )
