"""Which records must survive the loss of the machine, and what is flushed before them."""

import asyncio
import json
import os
import sqlite3
from contextlib import closing

import pytest

import durable
from durable.store import Durability


@pytest.fixture
def appended(journal, monkeypatch):
    """Each commit, as a list of (record kind, durability, streams to flush first)."""
    journal._backend.before_write()  # The mark of a new journal is no part of any run.
    store, commits = journal._backend.store, []
    append_many = store.append_many

    def watched(appends):
        commits.append([(json.loads(each.line)["t"], each.durability, tuple(each.after)) for each in appends])
        return append_many(appends)

    monkeypatch.setattr(store, "append_many", watched)
    monkeypatch.setattr(store, "append", lambda append: watched([append])[0])
    return commits


def test_only_what_could_repeat_an_action_or_strand_a_decision_is_flushed(journal, appended):
    step = durable.durable_step(lambda: None)
    act = durable.approval_gate(durable.side_effect(lambda: appended.append([("BODY", Durability.HOST, ())])))
    child = durable.workflow(id="child", name="flushed child")(lambda: (step(), act()))
    parent = durable.workflow(id="parent", name="flushed parent", journal=journal)(lambda: child())
    with pytest.raises(durable.ApprovalPending) as pending:
        parent()
    journal.approve(pending.value.approval_id)
    parent()
    lineage = ("run/child", "run/parent")
    audit = tuple(listed.stream for listed in journal._backend.store.streams("audit"))
    assert [(kind, after) for commit in appended for kind, level, after in commit if level is Durability.HOST] == [
        ("parked", lineage),
        ("ended", ()),
        ("ended", ()),
        ("decided", audit),
        ("spent", ()),
        ("claimed", lineage),
        ("BODY", ()),
    ]


def test_a_plain_step_is_one_write(journal, appended):
    with journal.run("r"):
        appended.clear()
        durable.durable_step(lambda: None)()
        assert appended == [[("returned", Durability.PROCESS, ())]]


def test_concurrent_effects_share_flushes_and_each_key_is_committed_before_its_body(journal, appended):
    @durable.side_effect(key="{number}")
    async def act(number):
        return journal.effect(str(number)).state

    async def flow():
        async with journal.run("r"):
            with journal._backend.stream("").queue.turn:  # A slow flush, behind which the others queue.
                tasks = asyncio.gather(*map(act, range(100)))
                await asyncio.sleep(0)
            return await tasks

    assert asyncio.run(flow()) == ["running"] * 100
    assert sum(any(kind == "claimed" for kind, _, _ in commit) for commit in appended) <= 5


def test_an_effect_does_not_run_if_its_key_cannot_be_written(journal, monkeypatch):
    sent, store = [], journal._backend.store

    def failing(appends):
        raise durable.StoreError("The disk is gone.")

    with pytest.raises(durable.StoreError, match="disk is gone"), journal.run("r"):
        monkeypatch.setattr(store, "append_many", failing)
        for _ in range(2):
            try:
                durable.side_effect(key="k")(lambda: sent.append(1))()
            except BaseException:
                monkeypatch.undo()
    assert sent == [] and journal.info("r").status == "interrupted"


def test_an_async_step_does_not_block_its_loop_while_another_process_holds_the_database(journal):
    @durable.durable_step
    async def step(number):
        return number

    async def flow():
        async with journal.run("r"):
            await step(0)
            with closing(sqlite3.connect(journal.url.removeprefix("sqlite:///"), isolation_level=None)) as other:
                other.execute("BEGIN IMMEDIATE")
                asyncio.get_running_loop().call_later(0.1, other.rollback)
                return await step(1)

    assert asyncio.run(flow()) == 1


def test_async_steps_still_let_the_log_be_checkpointed(journal):
    @durable.durable_step
    async def step(number): ...

    async def flow():
        async with journal.run("r"):
            for number in range(3000):
                await step(number)
            return os.path.getsize(journal.url.removeprefix("sqlite:///") + "-wal")

    assert asyncio.run(flow()) < 1500 * 4096
