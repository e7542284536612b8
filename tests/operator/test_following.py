import asyncio
import gc
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import durable
from durable import Journal, NotFound, UsageError, approval_gate, durable_step, side_effect, workflow
from durable._journal import feed
from durable.store import Append
from tests.support.modes import both_modes
from tests.support.world import until


def followed(mode, journal, run_id, each=lambda update: None, **options):
    async def collect():
        return [each(update) or update async for update in journal.aio.follow(run_id, **options)]

    if mode.is_async:
        return asyncio.run(collect())
    return [each(update) or update for update in journal.follow(run_id, **options)]


def gist(updates):
    return [(update.kind, update.name, update.value) for update in updates]


def shown(updates):
    """What a page that obeys the resets has, by source."""
    values = {}
    for update in updates:
        if update.kind == "value":
            values.setdefault(update.source, []).append(update.value)
        elif update.kind == "reset" and update.source:
            del values[update.source]
        elif update.kind == "reset":
            values.clear()
    return values


def keep_lines(journal, stream, count):
    """What a failover does."""
    store = journal._backend.store
    lines = store.read(stream)[:count]
    store.delete(stream)
    assert all(store.append_many([Append(stream, place, line) for place, line in enumerate(lines)]))


@durable_step(name="say")
def say(*words):
    yield from words


@both_modes
def test_the_past_has_each_chunk_and_each_change_of_status(each_journal, mode):
    look_up = durable_step(name="look_up", kind="tool")(lambda: 1)
    plain = durable_step(name="plain")(lambda: 1)
    refund = approval_gate(side_effect(name="refund", key="refund")(lambda: 1))

    @workflow(id="chat", name="chat", journal=each_journal)
    def chat():
        list(say("a", {"b": (1, 2)})), plain(), look_up(), refund()

    with pytest.raises(durable.ApprovalPending) as pending:
        chat()
    first = followed(mode, each_journal, "chat", timeout=0)
    each_journal.approve(pending.value.approval_id)
    chat()
    assert gist(first) == [
        ("status", "chat", "running"),
        ("value", "say", "a"),
        ("value", "say", {"b": [1, 2]}),
        ("call", "look_up", "in flight"),
        ("call", "look_up", "done"),
        ("call", "refund", "waiting"),
        ("status", "chat", "suspended"),
    ]
    assert gist(followed(mode, each_journal, "chat", after=first[-1].cursor)) == [
        ("status", "chat", "running"),
        ("call", "refund", "in flight"),
        ("call", "refund", "done"),
        ("status", "chat", "succeeded"),
    ]
    assert [first[0].source, first[1].source] == ["chat", each_journal.show("chat").events[1].id]


@both_modes
def test_a_stream_that_is_killed_in_another_process_is_reset_and_never_doubled(world, mode):
    world.write("""
        @durable_step
        def reply():
            word = "new" if os.path.exists("died-here") else "old"
            yield word
            wait_for_file("seen")
            die_once()
            yield "end"

        @workflow(id="{run_id}/child", journal=journal)
        def child():
            return list(reply())

        @workflow(id="chat", journal=journal)
        def chat():
            return child()
    """)
    first = world.start("chat()")
    until(world.journal.runs)

    def each(update):
        if update.value == "old":
            world.touch("seen")
            assert world.finish(first).killed
            world.start("chat()")

    updates = followed(mode, world.journal, "chat", each)
    assert [(each.kind, each.value) for each in updates if each.name == "reply"] == [
        ("value", "old"),
        ("reset", None),
        ("value", "new"),
        ("value", "end"),
    ]
    assert list(shown(updates).values()) == [["new", "end"]]
    assert (updates[-1].source, updates[-1].value) == ("chat", "succeeded")


def family(journal, seed):
    """Children and grandchildren that stream side by side, and fail once. Their chunks grow, so most are edits."""
    dice, failed = random.Random(seed), set()

    @durable_step(name="grow")
    async def grow(count):
        for number in range(1, count):
            await asyncio.sleep(dice.random() / 500)
            yield {"text": "x" * 300 + "word " * number}

    @durable_step(name="flaky")
    async def flaky(name):
        yield name
        if name.endswith("1") and name not in failed:
            failed.add(name)
            raise ValueError(name)

    @workflow(id="{name}", name="member", journal=journal)
    async def member(name, depth):
        [each async for each in grow(4)]
        children = [member(f"{name}/{number}", depth - 1) for number in range(2 if depth else 0)]
        for result in await asyncio.gather(*children, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
        return [each async for each in flaky(name)]

    while True:
        with suppress(ValueError):
            return asyncio.run(member("top", 2))


@pytest.mark.parametrize("seed", range(3))
def test_every_cursor_of_a_family_of_runs_loses_and_repeats_nothing(journal, seed):
    runner = threading.Thread(target=family, args=(journal, seed))
    runner.start()
    until(journal.runs)
    live = []
    while not live or (live[-1].source, live[-1].value) != ("top", "succeeded"):
        live += journal.follow("top", after=live[-1].cursor if live else None)
    runner.join()

    def by_source(updates):
        return sorted(((each.source, each.kind, each.value) for each in updates), key=lambda each: each[0])

    assert b'"edit"' in b"".join(journal._backend.store.read("run/top/0"))
    grown = [{"text": "x" * 300 + "word " * number} for number in range(1, 4)]
    assert list(shown(live).values()).count(grown) == 7
    assert sorted(each[0] for each in shown(live).values() if each != grown) == sorted(run.id for run in journal.runs())
    past = list(journal.follow("top"))
    assert by_source(past) == by_source(live)
    for updates in (live, past):  # They may be interleaved differently, as in two processes.
        for place, update in enumerate(updates, 1):
            with Journal(journal.url) as other:
                assert by_source(other.follow("top", after=update.cursor)) == by_source(updates[place:])
    assert len({update.cursor for update in live}) == len(live)
    assert all(re.fullmatch(r"[\w.-]+", update.cursor) for update in live)
    assert live[-1].cursor.count("_") == 1


def test_a_child_with_a_fast_clock_is_still_given_before_its_parent_goes_on(journal, clock):
    @workflow(id="child", journal=journal)
    def child():
        clock.skipped = 100
        list(say("first"))
        clock.skipped = 0

    with journal.run("parent"):
        child(), list(say("second"))
    assert [update.value for update in journal.follow("parent") if update.kind == "value"] == ["first", "second"]


def test_a_child_is_given_once_and_only_to_the_run_that_it_belongs_to(journal):
    @workflow(id="child", journal=journal)
    def child():
        return list(say("hello"))

    for run_id in ("owner", "other"):
        with journal.run(run_id):
            child(), child()
    assert list(shown(journal.follow("owner")).values()) == [["hello"]]
    assert [update.source for update in journal.follow("other")] == ["other", "other"]


def test_growing_chunks_side_by_side_come_whole_from_any_cursor(journal):
    dice, texts, chunks = random.Random(1), {key: key * 300 for key in "abcdefghijklmnopqrst"}, []
    for _ in range(150):
        key = dice.choice("aaaaaaaaaabbbbb" + "".join(texts))
        texts[key] += f" {dice.random()}"
        chunks.append(dice.choice([{key: texts[key]}, {key: texts[key]}, "small"]))
    with journal.run("chat"):
        list(say(*chunks))
    values = [update for update in journal.follow("chat") if update.kind == "value"]
    assert [update.value for update in values] == chunks
    assert [update.value for update in journal.follow("chat", after=values[99].cursor)][:-1] == chunks[100:]


@both_modes
@pytest.mark.parametrize("words", [["a"], ["x", "y"], ["x", "y", "z"]], ids=["fewer", "as many", "more"])
def test_a_cursor_whose_line_was_lost_starts_over(each_journal, mode, words):
    said = ["a", "b"]
    speak = durable_step(name="speak")(lambda: (yield from said))

    def attempt():
        with each_journal.run("chat"):
            list(speak())

    attempt()
    before = followed(mode, each_journal, "chat")
    keep_lines(each_journal, "run/chat", 2)
    said[:] = words
    attempt()
    after = followed(mode, each_journal, "chat", after=before[2].cursor)
    assert (after[0].kind, after[0].source) == ("reset", "")
    assert list(shown(before[:3] + after).values()) == [words]
    assert followed(mode, each_journal, "chat", after=after[0].cursor) == after[1:]
    assert followed(mode, each_journal, "chat", after=before[0].cursor) == after[2:]


@both_modes
@pytest.mark.parametrize("loser", ["chat", "child"])
def test_a_line_that_is_lost_under_a_live_follower_starts_it_over(journal, mode, loser):
    said = ["old"]
    speak = durable_step(name="speak")(lambda: (yield from said))

    @workflow(id="child", journal=journal)
    def child():
        return list(speak()), durable.wait_for_signal("go")

    @workflow(id="chat", journal=journal)
    def chat():
        return list(speak()), child()

    def each(update):
        if (update.source, update.value, said) == ("chat", "suspended", ["old"]):
            said[:] = ["new"]
            keep_lines(journal, f"run/{loser}", 3)
            journal.signal("child", "go")
            runner.start()

    runner = threading.Thread(target=chat)
    with suppress(durable.Waiting):
        chat()
    updates = followed(mode, journal, "chat", each)
    runner.join()
    assert ("reset", "") in [(update.kind, update.source) for update in updates]
    assert sorted(shown(updates).values()) == [["new"], ["old"]]


def test_what_a_run_said_while_it_failed_is_dropped_only_when_it_is_tried_again(journal):
    answers = [1, 0]
    divide = durable_step(name="divide")(lambda: 1 / answers.pop())

    def attempt():
        with suppress(ZeroDivisionError), journal.run("chat"):
            try:
                divide()
            except ZeroDivisionError:
                list(say("Sorry"))
                raise
            list(say("Done"))
        return list(shown(journal.follow("chat")).values())

    assert [attempt(), attempt()] == [[["Sorry"]], [["Done"]]]


@pytest.mark.parametrize("ending", [KeyboardInterrupt, ValueError])
@pytest.mark.parametrize("in_a_branch", [False, True])
def test_a_reply_that_starts_again_with_an_edited_prompt_is_not_doubled(journal, short_stall, ending, in_a_branch):
    prompts = ["new", "old"]

    @durable_step(name="reply", on_drift="replay")
    def reply(prompt):
        yield prompt
        if prompt == "old":
            raise ending

    def attempt():
        with journal.run("chat"), ThreadPoolExecutor() as pool:
            read = durable.bind(lambda: list(reply(prompts.pop())))
            return pool.submit(read).result() if in_a_branch else read()

    with pytest.raises(ending):
        attempt()
    assert list(shown(journal.follow("chat", timeout=0)).values()) == [["old"]]
    assert attempt() == ["new"]
    assert list(shown(journal.follow("chat")).values()) == [["new"]]


def test_a_follower_that_comes_after_a_retry_does_not_stop_at_the_old_failure(journal):
    answers = [1, 0]
    divide = durable_step(name="divide")(lambda: 1 / answers.pop())
    job = workflow(id="job", name="job", journal=journal)(lambda: divide())
    with pytest.raises(ZeroDivisionError):
        job()
    earlier = journal.follow("job")
    assert [next(earlier).value, next(earlier).value] == ["running", "failed"]
    with Journal(journal.url) as elsewhere:
        feed.writes.listener = None  # As if the retry came from another process.
        elsewhere.retry("job")
    updates = []
    for update in journal.follow("job"):
        updates.append(update.value)
        if update.value == "suspended":
            journal.recover()
    assert updates == ["running", "failed", "suspended", "running", "succeeded"]


@both_modes
def test_a_run_in_memory_is_followed_too(mode):
    with Journal("memory://") as journal:
        with journal.run("chat"):
            list(say("a"))
        assert [update.value for update in followed(mode, journal, "chat")] == ["running", "a", "succeeded"]


def test_a_damaged_line_is_logged_and_no_chunk_is_built_on_it(journal, caplog):
    with journal.run("chat"):
        list(say("a" * 300, "a" * 301, "a" * 302, "end"))
    store = journal._backend.store
    lines = store.read("run/chat")
    lines[4] = lines[4].replace(b"chunk", b"chunq")
    store.delete("run/chat")
    store.append_many([Append("run/chat", place, line) for place, line in enumerate(lines)])
    assert list(shown(journal.follow("chat")).values()) == [["a" * 300, "end"]]
    assert "is damaged" in caplog.text and "builds on a lost line" in caplog.text


def test_an_effect_with_no_known_outcome_is_told_as_unknown(journal):
    send = side_effect(name="send", key="send")(lambda: 1 / 0)
    for _ in range(2):
        with suppress(ZeroDivisionError, durable.OutcomeUnknown), journal.run("chat"):
            send()
    updates = journal.follow("chat", timeout=0)
    assert [update.value for update in updates if update.kind == "call"] == ["in flight", "failed", "unknown"]


@both_modes
def test_following_ends_at_a_cancel_or_a_timeout_and_not_at_a_suspension(journal, mode):
    with suppress(durable.Waiting), journal.run("chat"):
        durable.wait_for_signal("never")
    assert followed(mode, journal, "chat", timeout="100ms")[-1].value == "suspended"

    def each(update):
        if update.value == "suspended":
            threading.Timer(0.1, journal.cancel, ["chat"]).start()

    assert followed(mode, journal, "chat", each)[-1].value == "cancelled"


@both_modes
def test_bad_input_is_named_and_a_blank_cursor_is_none(journal, mode):
    with journal.run("chat"):
        pass
    with pytest.raises(NotFound, match="no run 'other'"):
        followed(mode, journal, "other")
    with pytest.raises(UsageError, match="not a cursor"):
        followed(mode, journal, "chat", after="12")
    with pytest.raises(UsageError, match="timeout"):
        followed(mode, journal, "chat", timeout=-1)
    everything = followed(mode, journal, "chat", after="")
    assert followed(mode, journal, "chat", after=f" {everything[0].cursor}\r\n") == everything[1:] != []


def test_a_hundred_followers_cost_at_most_twice_the_reads_of_one_and_need_no_polling(journal, monkeypatch):
    monkeypatch.setattr(feed, "_SHORTEST_PAUSE", 3600)
    reads, read = [], journal._backend.store.read
    monkeypatch.setattr(journal._backend.store, "read", lambda *asked: reads.append(asked) or read(*asked))

    async def count_reads(followers):
        run_id, got = f"chat:{followers}", asyncio.Queue()

        @durable_step(name="reply")
        async def reply():
            for number in range(20):
                yield number
                assert [await got.get() for _ in range(followers)] == [number] * followers

        async def follow():
            async for update in journal.aio.follow(run_id):
                if update.kind == "value":
                    got.put_nowait(update.value)

        reads.clear()
        async with asyncio.TaskGroup() as group, journal.run(run_id):
            for _ in range(followers):
                group.create_task(follow())
            await asyncio.to_thread(until, lambda: f"run/{run_id}" in feed._shared.listeners)
            [each async for each in reply()]
        return len(reads)

    assert asyncio.run(count_reads(100)) <= 2 * asyncio.run(count_reads(1))


def test_a_follower_that_is_cancelled_leaves_the_others_going_and_the_last_leaves_nothing(journal):
    with suppress(durable.Waiting), journal.run("chat"):
        durable.wait_for_signal("never")

    async def follow():
        return [update.value async for update in journal.aio.follow("chat")]

    async def main():
        staying = asyncio.create_task(follow())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(follow(), 0.1)
        await journal.aio.cancel("chat")
        return await staying

    assert asyncio.run(main()) == ["running", "suspended", "cancelled"]
    until(lambda: gc.collect() >= 0 and "run/chat" not in feed._shared.listeners)
