"""Whole runs on damaged, full, dying and migrated stores. Effects are counted in a file outside the journal."""

import os
import resource
import shutil
import signal
from collections import Counter
from itertools import pairwise

import pytest

from durable import (
    ApprovalPending,
    Journal,
    JournalCorrupt,
    OutcomeUnknown,
    StoreError,
    approval_gate,
    durable_step,
    migrate,
    side_effect,
)
from tests.stores.rig import forked
from tests.support.mongod import Mongod


class Shop:
    """An agent that thinks, then refunds, for each order."""

    def __init__(self, folder):
        self.ledger = folder / "ledger"
        self.ledger.touch()
        self.hooks = {}

    def note(self, event):
        with self.ledger.open("a") as ledger:
            ledger.write(event + "\n")
        self.hooks.pop(event, lambda: None)()

    def count(self, kind):
        return Counter(line.split()[1] for line in self.ledger.read_text().splitlines() if line.startswith(kind))

    def run(self, url, orders="ab", run_id="r", **options):
        @durable_step(name="think")
        def think(order):
            self.note(f"think {order}")
            return order.upper()

        @side_effect(name="refund", key="{order}")
        def refund(order):
            self.note(f"refund {order}")
            return f"refunded {order}"

        with Journal(url, **options) as journal, journal.run(run_id):
            return [(think(order), refund(order)) for order in orders]


def results(orders):
    return [(order.upper(), f"refunded {order}") for order in orders]


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "journal"


def interrupted(shop, url, orders="abc", at="think c"):
    def work():
        shop.hooks[at] = lambda: os.kill(os.getpid(), signal.SIGKILL)
        shop.run(url, orders)

    assert forked(work) == -signal.SIGKILL


def rewrite(path, edit):
    path.write_bytes(edit(path.read_bytes()))


@pytest.mark.parametrize("stream", ["run/r", "key/b"])
def test_a_last_record_cut_at_any_byte_repeats_no_effect(shop, folder, tmp_path, stream):
    interrupted(shop, folder.as_uri())
    text = (folder / f"default.streams/{stream}.jsonl").read_bytes()
    for end in range(text.rindex(b"\n", 0, -1) + 1, len(text)):
        copy = shutil.copytree(folder, tmp_path / "copy")
        (copy / f"default.streams/{stream}.jsonl").write_bytes(text[:end])
        # The second run meets the key in the store, and the fragment after later appends.
        assert shop.run(copy.as_uri()) == results("ab")
        if stream == "key/b" and end < len(text) - 1:
            with pytest.raises(OutcomeUnknown):
                shop.run(copy.as_uri(), run_id="other")
        else:
            assert shop.run(copy.as_uri()) == shop.run(copy.as_uri(), run_id="other") == results("ab")
        assert shop.count("refund") == {"a": 1, "b": 1}
        shutil.rmtree(copy)


def test_a_claim_cut_at_any_byte_was_never_acknowledged_and_blocks_nothing(shop, folder):
    shop.run(folder.as_uri(), "a")
    claim = (folder / "default.streams/key/a.jsonl").read_bytes().partition(b"\n")[0]
    orders = [f"cut{end}" for end in range(1, len(claim))]
    for order in orders:
        (folder / f"default.streams/key/{order}.jsonl").write_bytes(claim[: int(order[3:])])
    for run_id in ("first", "second"):
        assert shop.run(folder.as_uri(), orders, run_id) == results(orders)
    assert shop.count("refund") == dict.fromkeys(["a", *orders], 1)


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda text: text.replace(b"\n", b"") + b"\n", id="merged lines"),
        pytest.param(lambda text: b"\n" + text.replace(b"\n", b"\n\n  \n"), id="blank lines"),
        pytest.param(lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), id="BOM and CRLF"),
        pytest.param(lambda text: text.rstrip(), id="no last line feed"),
    ],
)
def test_what_an_editor_does_loses_nothing(shop, folder, edit):
    interrupted(shop, folder.as_uri())
    for path in folder.rglob("*.jsonl"):
        rewrite(path, edit)
    assert shop.run(folder.as_uri(), "abc") == results("abc")
    assert shop.count("think") == {"a": 1, "b": 1, "c": 2}
    assert shop.run(folder.as_uri(), "abc", "other") == results("abc")
    assert shop.count("refund") == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("kind", ["files", "sqlite", "mongo", "postgres"])
def test_a_damaged_line_fails_closed_on_every_store_that_it_is_migrated_to(shop, folder, fresh, kind):
    interrupted(shop, folder.as_uri())
    rewrite(folder / "default.streams/run/r.jsonl", lambda text: text.replace(b'"B"', b'"X"'))
    rewrite(folder / "default.streams/key/a.jsonl", lambda text: text.replace(b'"t":', b'"t"?'))
    url = fresh(kind)
    migrate(folder.as_uri(), url)
    with pytest.raises(JournalCorrupt, match="durable verify"):
        shop.run(url, "abc")
    with pytest.raises(OutcomeUnknown):
        shop.run(url, "a", "other")
    assert shop.count("refund") == {"a": 1, "b": 1}
    with Journal(url) as journal:
        assert [(damage.stream, damage.line) for damage in journal.verify()][:2] == [("key/a", 1), ("key/a", 2)]
        assert {damage.stream for damage in journal.accept_loss(by="operator")} == {"key/a", "run/r"}
        assert all(damage.accepted for damage in journal.verify())
    assert shop.run(url, "abc") == results("abc")
    with pytest.raises(OutcomeUnknown):
        shop.run(url, "a", "other")
    assert shop.count("refund") == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("kind", ["files", "sqlite"])
def test_a_run_that_meets_a_full_disk_stops_and_resumes_with_no_effect_twice(tmp_path, fresh, kind):
    orders = [str(number) for number in range(30)]
    for limit in range(300, 2400, 170) if kind == "files" else range(40_000, 200_000, 13_000):
        url = fresh(kind)
        (tmp_path / str(limit)).mkdir()
        shop = Shop(tmp_path / str(limit))
        Journal(url).close()

        def work(url=url, shop=shop, limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
            with pytest.raises(StoreError):
                shop.run(url, orders)

        assert forked(work) == 0
        try:
            assert shop.run(url, orders) == results(orders)
        except OutcomeUnknown as unknown:  # The disk filled between an effect and its outcome.
            assert unknown.key == list(shop.count("refund"))[-1]
        assert set(shop.count("refund").values()) == {1}


def test_killing_mongod_mid_run_loses_no_key_and_repeats_no_effect(shop):
    with Mongod() as server:
        url = server.journal_url()
        shop.hooks["refund b"] = server.kill
        with pytest.raises(StoreError):
            shop.run(url + "?serverSelectionTimeoutMS=1500", "abc")
        server.start()
        for run_id in ("r", "other"):
            with pytest.raises(OutcomeUnknown) as unknown:
                shop.run(url, "abc", run_id)
            assert unknown.value.key == "b"
    assert shop.count("refund") == {"a": 1, "b": 1}


def test_keys_approvals_and_runs_survive_a_move_through_every_store(shop, fresh):
    @approval_gate
    @side_effect(key="large")
    def refund_large():
        shop.note("refund large")

    def ask(url):
        journal = Journal(url)
        with pytest.raises(ApprovalPending) as pending, journal.run("gated"):
            refund_large()
        assert [approval.id for approval in journal.approvals()] == [pending.value.approval_id]
        journal.close()
        return pending.value.approval_id

    urls = [fresh(kind) for kind in ("sqlite", "mongo", "postgres", "files", "sqlite")]
    interrupted(shop, urls[0])
    approval = ask(urls[0])
    for source, target in pairwise(urls):
        assert shop.run(target, "abc", create=True, import_from=source) == results("abc")
        assert ask(target) == approval
    assert shop.count("think") == {"a": 1, "b": 1, "c": 2}
    assert shop.count("refund") == {"a": 1, "b": 1, "c": 1}


def test_a_journal_whose_import_was_killed_serves_no_run_until_it_is_finished(shop, fresh):
    source, target = fresh("sqlite"), fresh("files")
    shop.run(source)
    assert forked(lambda: migrate(source, target, progress=lambda _: os.kill(os.getpid(), signal.SIGKILL)))
    with pytest.raises(StoreError, match="has not finished"):
        shop.run(target, run_id="other")
    assert shop.run(target, run_id="other", import_from=source) == results("ab")
    assert shop.count("refund") == {"a": 1, "b": 1}
