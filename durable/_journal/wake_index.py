"""The index that says which runs may be able to move, so that nobody reads those that only wait.

A run that can move always has a *lead*, which is a tag that points to it:

    what happened                        lead
    it was submitted, or has suspended   its own tag is `due`
    it was interrupted, or is blocked    its own tag says so
    a signal, decision or extension      the tag of that record's stream
    a key got its outcome                the key's tag, and the run's *watch* on the key
    a budget above it is decided         the approval's tag, and the run's watch on the approval
    a timer or an expiry came            its *alarm*, a stream whose tag is a time
    a retry is due                       its alarm
    its child can move                   the child's lead, and the run's watch on the child
    its child has moved                  its alarm, which the child sets to now before it can end
    its limit has room                   its alarm, whose tag is then a place in one of the `queues`

A lead commits with its record, so no crash parts them. It is cleared only once its run is *at rest*: the last attempt
has ended, no wait is over or about to be, and the alarm and the watches are durable. Clearing is a conditional append
at a position that was read before the run was. So whatever happens meanwhile either is seen, or makes it conflict.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

from durable._errors import JournalCorrupt
from durable._format.records import Extended, Wait
from durable._journal import names, queues, run_tags, runs
from durable._journal.access import Access
from durable._journal.runs import Summary
from durable._journal.stream import NAMES_PER_PAGE, Stream, listing
from durable.store import Append, Durability, Listed

_NOW = 0.0
_NEVER = math.inf
_FIRST_PAGE = 4
_BATCH = 1000


# Reading


def leads(journal: Access) -> Iterator[Listed]:
    """The leads that are not a run's own tag."""
    yield from journal.store.tagged(names.NEWS)
    yield from journal.store.tagged(names.EXTENDED_APPROVALS)
    yield from due_alarms(journal)


def due_alarms(journal: Access) -> Iterator[Listed]:
    now, after, size = names.alarm_tag(journal.clock.time()), None, _FIRST_PAGE
    while True:
        page = journal.store.tagged(names.ALARMS, after=after, limit=size)
        due = [entry for entry in page if entry.tag <= now]
        yield from due
        if len(due) < size:
            return
        after, size = page[-1], min(size * 16, NAMES_PER_PAGE)


def runs_behind(journal: Access, stream: str) -> list[str]:
    """The runs that a lead on this stream points to."""
    if stream.startswith(names.RUN):
        return [stream.removeprefix(names.RUN)]
    if stream.startswith(names.KEY):
        return watchers(journal, stream)
    if stream.startswith(names.APPROVAL):
        parked = journal.request(stream.removeprefix(names.APPROVAL)).parked
        others = watchers(journal, stream) if parked and parked.shared else []
        return [parked.run, *others] if parked else []
    return [names.run_in(stream)]


def watchers(journal: Access, stream: str) -> list[str]:
    """The runs that wait, or once waited, for this key or child."""
    return [names.run_in(entry.stream) for entry in journal.store.tagged(names.watch_tag(stream))]


def streams_for(run_id: str, waits: list[Wait]) -> list[str]:
    """Those that the index may have for a run with these waits."""
    watches = [names.watch_of(run_id, watched) for watched in map(_watched, waits) if watched]
    return [*watches, names.alarm_of(run_id)] if waits else []


def _watched(wait: Wait) -> str | None:
    """The stream that the wait needs a watch on. A signal or an approval that names the run needs none."""
    if wait.shared:
        return names.APPROVAL + wait.ref
    family = {"key": names.KEY, "child": names.RUN}.get(wait.on)
    return family and family + wait.ref


# Adding and clearing leads


def alert_watchers(journal: Access, run_id: str) -> None:
    """Give a lead to each run that waits for this one. Each keeps it for as long as this one is under way."""
    for watcher in watchers(journal, names.RUN + run_id):
        # Even an alarm that is due is set again, so that nobody who is about to clear it can.
        while not _at_its_end(journal, names.alarm_of(watcher)).retag(names.alarm_tag(_NOW), Durability.HOST):
            pass


def leave_queue(journal: Access, run_id: str) -> None:
    """Called by the attempt that has begun. Its start is made durable first, since that is its lead from now on."""
    _at_its_end(journal, names.RUN + run_id).flush()
    _at_its_end(journal, names.alarm_of(run_id)).retag("")


def clear(journal: Access, stream: str) -> None:
    """Clear the lead on this stream, if its runs are at rest."""
    if stream.startswith(names.RUN):
        put_to_rest(journal, stream.removeprefix(names.RUN))
    elif stream.startswith(names.WAKE_INDEX):
        _clear_alarm(journal, names.run_in(stream))
    else:
        cursor, tag = _without_news(journal, stream)
        if cursor.position and all(_is_indexed(journal, run_id) for run_id in runs_behind(journal, stream)):
            cursor.retag(tag)


def put_to_rest(journal: Access, run_id: str, *, flushed: int = 0) -> None:
    """Index what the run waits for and give it its tag at rest, unless it may move. `flushed` lines are durable."""
    run = _index(journal, run_id, flushed)
    if run and run.ended:
        if run.status == "cancelled" or run.ended.cut:  # Either can come with no attempt, which would have done this.
            alert_watchers(journal, run_id)
        _retag(journal, run)


def _clear_alarm(journal: Access, run_id: str) -> None:
    if journal.store.length(names.PRUNED + run_id):
        journal.store.delete(names.alarm_of(run_id))
        return
    # Format 1 has no tag for a run that is blocked, or waits for a person to settle a key. It gets one here.
    run = runs.summary_of(journal, run_id)
    if run and _is_blocked(run) and not _retag(journal, run):
        return
    run = _index(journal, run_id)
    if run and any(wait.on == "key" for wait in _open_waits(run)):
        _retag(journal, run)


def _retag(journal: Access, run: Summary) -> bool:
    assert run.ended
    stream = journal.stream(names.RUN + run.id)
    stream.position = run.lines
    tag = run_tags.at_rest(run.ended, run.status, notified=run.notified)
    return stream.retag(names.run_tag(tag, run.opened.at))


def _without_news(journal: Access, stream: str) -> tuple[Stream, str]:
    """A cursor at its end, and the tag that its records call for. After a crash it may be listed under an old one."""
    if stream.startswith(names.KEY):
        key = journal.key(stream.removeprefix(names.KEY))
        return key.stream, names.OPEN_KEYS if key.open else ""
    if stream.startswith(names.APPROVAL):
        request = journal.request(stream.removeprefix(names.APPROVAL))
        parked = None if request.decided else request.parked
        return request.stream, names.approval_tag(parked.at, request.expires) if parked else ""
    return _at_its_end(journal, stream), ""


def _is_indexed(journal: Access, run_id: str) -> bool:
    return not journal.store.length(names.RUN + run_id) or _index(journal, run_id) is not None


def _index(journal: Access, run_id: str, flushed: int = 0) -> Summary | None:
    """Bring the run's alarm and watches up to date. Returns the run if it is at rest."""
    alarm = _at_its_end(journal, names.alarm_of(run_id))
    run = runs.summary_of(journal, run_id)
    if run is None:
        if alarm.position:
            alarm.retag("")
        return None
    if _is_under_way(run):
        return None
    if place := queues.place_of(run):
        if run.lines > flushed:
            journal.store.flush(names.RUN + run_id, run.lines)
        return run if alarm.retag(place, Durability.HOST) else None
    waits = _open_waits(run)
    # Each watch is there before its wait is asked about, so whoever ends the wait later finds the watch.
    watches = [_watch(journal, run_id, watched) for watched in map(_watched, waits) if watched]
    when = _next_look(journal, run)
    if when <= journal.clock.time():
        return None
    # If the machine is lost, the run must not fall back to an earlier wait whose lead has gone.
    if run.lines > flushed:
        journal.store.flush(names.RUN + run_id, run.lines)
    for watch in watches:
        watch.flush()
    if not all(_is_certain(journal, wait) for wait in waits):
        return None
    if when != _NEVER:
        return run if alarm.retag(names.alarm_tag(when), Durability.HOST) else None
    return run if not alarm.position or alarm.retag("") else None


def _watch(journal: Access, run_id: str, watched: str) -> Stream:
    watch = _at_its_end(journal, names.watch_of(run_id, watched))
    if not watch.position:
        watch.retag(names.watch_tag(watched))
        watch.position = 1  # After a conflict too, since that is the same watch.
    return watch


def _is_certain(journal: Access, wait: Wait) -> bool:
    """See to it that this wait, which is not over, cannot end without a lead."""
    if wait.on == "key":
        key = journal.key(wait.ref)
        # A sender that only lost its lease may yet finish. With this line in between, its outcome comes as news.
        if not key.open or (key.stream.position == 1 and not key.stream.retag(names.OPEN_KEYS)):
            return False
        key.stream.flush()
    elif wait.on == "child":
        _at_its_end(journal, names.RUN + wait.ref).flush()
    elif wait.on == "approval":
        request = journal.request(wait.ref)
        if any(isinstance(record, Extended) for record in request.records):
            request.stream.flush()
    return True


def _at_its_end(journal: Access, name: str) -> Stream:
    stream = journal.stream(name)
    stream.position = journal.store.length(name)
    return stream


# When a run must next be looked at


def _is_under_way(run: Summary) -> bool:
    ended = run.ended
    return ended is None or (run.status == "interrupted" and not (ended.diverged or ended.set_aside or ended.cut))


def _is_blocked(run: Summary) -> bool:
    return bool(run.ended and run.ended.diverged and not run.ended.cut and run.status != "cancelled")


def _open_waits(run: Summary) -> list[Wait]:
    """A blocked run is found by its own tag, whatever it waits for."""
    ended = run.ended
    return ended.waits if ended and run.status == "suspended" and not (ended.diverged or ended.cut) else []


def _next_look(journal: Access, run: Summary) -> float:
    return min((_when_over(journal, run.id, wait) for wait in _open_waits(run)), default=_NEVER)


def _when_over(journal: Access, run_id: str, wait: Wait) -> float:
    """When the wait ends if nothing happens. One on a live sender or child can end at any moment, and with no lead."""
    if wait.on == "sender":
        return _NOW
    if wait.on == "child":
        child = runs.summary_of(journal, wait.ref)
        if child is None or child.ended is None or child.ended.cut:
            return _NOW
    if runs.is_over(journal, run_id, wait):
        return _NOW
    until = journal.request(wait.ref).expires if wait.on == "approval" else wait.until
    return _NEVER if until is None else until


# Building


def build(journal: Access) -> None:
    """Give a lead to every run that lacks one. An alarm is only ever brought forward, so this is safe at any time."""
    missing = _missing_alarms(journal)
    while batch := list(islice(missing, _BATCH)):
        batch[-1] = batch[-1]._replace(durability=Durability.HOST, after=[append.stream for append in batch[:-1]])
        journal.store.append_many(batch)  # A conflict is an alarm that someone has set since, from a later reading.


def _missing_alarms(journal: Access) -> Iterator[Append]:
    store = journal.store
    present = {entry.stream: entry.tag for entry in listing(store, names.WAKE_INDEX)}
    for run_id in runs.listed(journal, ("suspended", run_tags.UNKNOWN, "failed"), page=NAMES_PER_PAGE):
        alarm = names.alarm_of(run_id)
        position = store.length(alarm) if alarm in present else 0
        when = _first_look(journal, run_id)
        if when != _NEVER and not "" < present.get(alarm, "") <= names.alarm_tag(when):
            yield Append(alarm, position, b"", tag=names.alarm_tag(when))


def _first_look(journal: Access, run_id: str) -> float:
    """Watches and tags are left to the first search, since an upgrade or a copy adds no line to a run."""
    try:
        run = runs.summary_of(journal, run_id)
        if run is None:
            return _NEVER
        needs_a_watch = any(map(_watched, _open_waits(run))) or queues.wait_of(run)
        return _NOW if needs_a_watch or _is_under_way(run) or _is_blocked(run) else _next_look(journal, run)
    except JournalCorrupt:  # One run that cannot be read must not keep a whole namespace from its upgrade.
        return _NOW
