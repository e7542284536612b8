"""The audit has every action that happened and none that did not, whatever dies, races, is pruned or is moved."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from typing import get_args

import pytest

import durable
from durable import AlreadyDecided, Journal, RunJournal, StoreError, approval_gate, migrate, workflow
from durable._format.audit_records import Action
from durable._journal.audit import logs
from durable._stores.memory import MemoryStore
from durable.store import Append, Durability
from tests.audit.scenes import ANA, SCENES, Watched, actions, attempt, dying, look, park, refund
from tests.stores.rig import contents, forked


def test_every_action_has_a_scene():
    assert set(SCENES) == set(get_args(Action))


def by_each_path(journal, run):
    """What Ana did in a run, which the three logs must agree on."""
    everything = [entry for entry in journal.audit() if (entry.by, entry.run_id) == ("Ana", run)]
    assert everything == [entry for entry in journal.audit(by="Ana") if entry.run_id == run]
    assert everything == journal.audit(run_id=run, by="Ana")
    return [entry.action for entry in everything]


@pytest.mark.parametrize("name", SCENES)
def test_a_kill_at_every_write_leaves_the_audit_true(each_journal, url, name):
    journal, scene, outcomes = each_journal, SCENES[name], []
    for number in itertools.count():
        run = f"r{number}"
        made = scene.prepare(journal, run)
        others = [entry for entry in journal.audit() if entry.by != "Ana"]

        def act(run=run, made=made, number=number):
            with dying(url, number) as own:
                scene.act(own, run, made)

        was_killed = forked(act)
        outcomes.append(scene.done(journal, run, made))
        assert by_each_path(journal, run) == outcomes[-1], f"killed before write {number}"
        assert [entry for entry in journal.audit() if entry.by != "Ana"] == others
        if not was_killed:
            break
        with suppress(AlreadyDecided):
            scene.act(journal, run, made)
        assert by_each_path(journal, run) == scene.done(journal, run, made) != []
    assert outcomes[0] == [] and outcomes[-1][0] == name
    before = journal.audit()
    for run in journal.runs():
        with suppress(AlreadyDecided):
            journal.cancel(run.id, by="the test")
    journal.prune(0, by="the test")
    assert [entry for entry in journal.audit() if entry.by != "the test"] == before


class ForgetfulStore(MemoryStore):
    """Knows how many lines of each stream would survive the loss of the machine."""

    def __init__(self):
        super().__init__("memory://", namespace="default", create=True)
        self.safe = {}

    def append(self, append):
        written = super().append(append)
        if written and append.durability is Durability.HOST:
            self.safe |= {stream: self.length(stream) for stream in (append.stream, *append.after)}
        return written

    def lose_the_unflushed_audit(self):
        for stream, lines in self._space.lines.items():
            if stream.startswith(logs.ALL):
                del lines[self.safe.get(stream, 0) :]


@pytest.mark.parametrize("name", SCENES)
def test_an_entry_is_on_disk_before_its_action_is(name):
    store, scene = ForgetfulStore(), SCENES[name]
    journal = Journal(store)
    made = scene.prepare(journal, "r")
    scene.act(journal, "r", made)
    before = journal.audit()
    store.lose_the_unflushed_audit()
    assert journal.audit() == before and by_each_path(journal, "r")[0] == name


@pytest.mark.parametrize("name", [name for name in SCENES if name != "extend"])
def test_repeating_an_action_adds_no_entry_and_no_line(journal, name):
    scene, store = SCENES[name], journal._backend.store
    made = scene.prepare(journal, "r")
    scene.act(journal, "r", made)
    before = journal.audit(), store.length(logs.of_run("r"))
    with suppress(AlreadyDecided):
        scene.act(journal, "r", made)
    assert (journal.audit(), store.length(logs.of_run("r"))) == before


def failing_at(journal, prefix):
    def refuse(stream):
        if stream.startswith(prefix):
            raise StoreError("The disk is full.")

    return Journal(Watched(journal._backend.store, refuse))


def test_an_action_whose_entry_cannot_be_written_is_not_taken(journal):
    approval = park(journal, "r")
    with pytest.raises(StoreError):
        failing_at(journal, logs.RUNS).approve(approval, **ANA)
    assert (journal.approval(approval).status, journal.audit()) == ("pending", [])


def test_an_entry_that_never_came_true_stays_hidden_when_its_run_is_deleted_and_its_id_reused(journal):
    by_hand = RunJournal(journal)
    by_hand.open_run("r")
    with pytest.raises(StoreError):
        failing_at(journal, "signal/").signal("r", "go", id="1", by="Ana")
    for sender in ("Bo", "Cy"):
        journal.signal("r", "go", id="1", by=sender)
        by_hand.delete_run("r")
        by_hand.open_run("r")
    journal.signal("r", "go", id="1", by="Ana")
    assert [entry.by for entry in journal.audit()] == ["Ana", "Cy", "Bo"]


def test_only_the_winner_of_a_race_is_in_the_audit_and_no_sender_is_lost(each_journal, url):
    approval = park(each_journal, "r")

    def act(number):
        with Journal(url) as own:
            own.signal("r", "go", by=f"p{number}")
            with suppress(AlreadyDecided):
                (own.deny if number % 2 else own.approve)(approval, by=f"p{number}")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(act, range(6)))
    found = each_journal.audit()
    assert [entry.by for entry in found if entry.action != "signal"] == [each_journal.approval(approval).decided_by]
    assert sorted(entry.by for entry in found if entry.action == "signal") == [f"p{number}" for number in range(6)]


def test_entries_outlive_prune_and_migrate(each_journal, url, tmp_path):
    for name, scene in SCENES.items():
        scene.act(each_journal, name, scene.prepare(each_journal, name))
    before = each_journal.audit()
    assert {entry.action for entry in before} == set(SCENES)
    migrate(url, target := f"sqlite:///{tmp_path}/moved.db")
    with Journal(target) as moved:
        assert moved.audit() == before
        assert moved.audit(run_id="prune", by="bo") == [each for each in before if each.run_id == "prune"][1:] != []


def test_what_the_kit_does_by_itself_is_not_in_the_audit(journal, clock):
    @workflow(id="child")
    def child():
        refund("child", 1)

    attempt(journal, "parent", child)
    journal.signal("parent", "go")
    journal.cancel("parent", **ANA)
    park(journal, "late")
    journal.extend(park(journal, "late"), "1h", **ANA)
    clock.skipped += 7200
    with pytest.raises(durable.ApprovalDenied), journal.run("late"):
        refund("late", 250)
    assert [(entry.action, entry.run_id) for entry in journal.audit()] == [("extend", "late"), ("cancel", "parent")]


@approval_gate(approvers=2, role="finance")
def pay(amount: int): ...


def test_each_person_of_a_two_person_rule_has_an_entry_with_their_roles(journal):
    attempt(journal, "r", lambda: pay(250))
    [approval] = journal.approvals()
    with pytest.raises(durable.NotAllowed):
        journal.approve(approval.id, by="Eve")
    journal.approve(approval.id, by="Ana", roles="finance")
    journal.approve(approval.id, by="Bo", roles=["finance", "lead"], set={"amount": 200})
    journal.approve(approval.id, by="Ana", roles="finance", set={"amount": 200})
    assert [(each.by, each.roles, each.action, each.summary) for each in journal.audit()] == [
        ("Ana", ("finance",), "approve", "Approved with amount=200 (2 of 2): pay(amount=250)"),
        ("Bo", ("finance", "lead"), "amend", "Approved with amount=200 (1 of 2): pay(amount=250)"),
        ("Ana", ("finance",), "approve", "Approved (1 of 2): pay(amount=250)"),
    ]


def test_prune_erases_every_argument_of_a_decided_call_but_its_numbers(each_journal, url):
    journal = each_journal

    @approval_gate(summary="A letter of {kind}", approvers=2)
    @durable.durable_step(name="send")
    def send(kind, text, to, fee, urgent): ...

    attempt(journal, "r", lambda: send("apology", "PRIVATE", {"PRIVATE": [7]}, Decimal("2.50"), True))
    [approval] = journal.approvals()
    journal.approve(approval.id, by="Ana", set={"text": "Also PRIVATE", "fee": 3})
    journal.deny(approval.id, by="Bo")
    journal.cancel("r")
    assert journal.prune(0) == ["r"]
    assert "PRIVATE" not in repr(contents(url))
    call = "send(kind=..., text=..., to=..., fee=2.50, urgent=true). A letter of apology"
    assert [entry.summary for entry in journal.audit()[2:]] == [
        f"Denied: {call}",
        f"Approved with fee=3, text=... (1 of 2): {call.replace('. A letter', '. It was asked as: A letter')}",
    ]


def test_an_entry_says_who_did_what_and_why_and_keeps_no_payload(journal):
    approval = park(journal, "r")
    journal.signal("r", "go", "a secret", by="Bo")
    decided = journal.approve(approval, **ANA)
    entry, _ = journal.audit()
    assert (entry.at, entry.by, entry.reason) == (decided.decided_at, "Ana", "Checked.")
    assert (entry.target, entry.run_id) == (approval, "r")
    assert entry.summary == "Approved: refund(order=..., amount=250). Refund r"
    assert "secret" not in repr(journal.audit())


def test_damage_to_the_audit_is_reported_blocks_nothing_and_can_be_accepted(journal, caplog):
    journal.deny(park(journal, "a"), **ANA)
    store = journal._backend.store
    [(_, today)] = store.streams(logs.DAYS)
    store.append(Append(today, 1, b"damage"))
    journal.approve(park(journal, "b"), **ANA)
    assert actions(journal) == ["approve", "deny"]
    assert "the audit may lack an entry" in caplog.text
    assert [each.stream for each in journal.accept_loss(**ANA)] == [today]
    assert actions(journal) == ["accept", "approve", "deny"]


def test_an_entry_is_shown_after_damage_has_moved_its_record(tmp_path):
    with Journal(f"file://{tmp_path}/journal") as journal:
        attempt(journal, "r", lambda: (look(), durable.wait_for_signal("go")))
        journal.cancel("r", **ANA)
        [file] = tmp_path.rglob("run/r.jsonl")
        file.write_bytes(file.read_bytes().replace(b"\n", b""))
        assert actions(journal) == ["cancel"]


def test_a_fork_shows_who_made_it_and_why(journal):
    attempt(journal, "a", look)
    assert journal.fork("a", at="look", new_id="b", **ANA).forked_by == "Ana"
    attempt(journal, "b", look)
    journal.fork("b", at="look", new_id="c", by="Bo")
    assert [(run.forked_by, run.fork_reason) for run in map(journal.show, "abc")] == [
        (None, ""),
        ("Ana", "Checked."),
        ("Bo", ""),
    ]
