"""What an effect's body and its `reconcile` know of a claim, and the answers that need no person."""

from contextlib import suppress

import pytest

import durable
from durable import AskAgain, Done, Journal, NotDone, OutcomeUnknown, UsageError, Waiting, side_effect
from durable.tools import InDoubt, current_claim
from tests.support.modes import both_modes
from tests.support.world import MovableClock

PAY = """
    async def look(effect_claim):
        asked.append(effect_claim)
        return answers.pop(0)

    @durable.side_effect(key="pay:{order}", reconcile=look)
    async def pay(order):
        sent.append(current_claim())
        if errors:
            raise errors.pop(0)
        return "sent"
"""


class StoppedClock(MovableClock):
    def time(self):
        return 1_800_000_000.123456789 + self.skipped


def paying(mode, errors, answers):
    sent, asked = [], []
    known = {"durable": durable, "current_claim": current_claim}
    pay = mode.function(PAY, sent=sent, asked=asked, errors=errors, answers=answers, **known)
    return (lambda: pay("A")), sent, asked


@both_modes
def test_reconcile_is_given_the_claim_that_the_body_had_as_the_store_holds_it(mode, each_journal):
    pay, sent, asked = paying(mode, [OSError()], [Done("found")])
    with pytest.raises(OSError):
        mode.run(each_journal, "1", pay)
    assert mode.run(each_journal, "2", pay) == "found"
    assert asked == sent
    assert [(each.namespace, each.key, each.name, each.run_id) for each in asked] == [("default", "pay:A", "pay", "1")]


@both_modes
def test_a_body_in_doubt_runs_again_under_a_new_claim_even_if_no_time_has_passed(mode):
    pay, sent, asked = paying(mode, [InDoubt(), InDoubt()], [NotDone(final=True)] * 2)
    with Journal("memory://", clock=StoppedClock()) as journal:
        assert mode.run(journal, "1", pay) == "sent"
    assert (len({claim.id for claim in sent}), asked) == (3, sent[:2])


@both_modes
def test_a_body_in_doubt_does_not_run_again_unless_reconcile_frees_its_key(mode, journal):
    pay, sent, _ = paying(mode, [InDoubt()], [None])
    with pytest.raises(OutcomeUnknown):
        mode.run(journal, "1", pay)
    assert len(sent) == 1


def test_a_run_whose_reconcile_asks_for_time_is_recovered_once_that_has_passed(journal, clock):
    answers = [AskAgain("postgresql://me:hunter2@db is down", "1h"), Done("found")]

    @side_effect(key="pay", reconcile=lambda: answers.pop(0))
    def pay():
        raise InDoubt

    @durable.workflow(id="1", journal=journal)
    def flow():
        return pay()

    with pytest.raises(Waiting, match="is down") as waiting:
        flow()
    assert "hunter2" not in str(waiting.value)
    journal.recover()
    assert len(answers) == 1
    clock.skipped += 3601
    journal.recover()
    assert (answers, flow()) == ([], "found")


@pytest.mark.parametrize("namesake", ["none", "has another reconcile", "has no reconcile", "is for another tenant"])
def test_a_block_reconciles_an_effect_inside_a_replayed_step_unless_it_could_ask_the_wrong_function(journal, namesake):
    undone, interrupts = [], [KeyboardInterrupt]

    def look():
        return NotDone(final=True)

    def mailer(tenant, reconcile):
        def mail():
            raise OSError(tenant)

        mail.__qualname__ = f"mail that {namesake}"
        return side_effect(key="mail", reconcile=reconcile)(mail)

    if namesake == "is for another tenant":
        mailer("other", look)
    mail = mailer("acme", look)
    if namesake.startswith("has"):
        mailer("acme", (lambda: Done()) if namesake == "has another reconcile" else None)

    @side_effect(key="book", undo=lambda: undone.append("book"))
    def book():
        pass

    @durable.durable_step
    def notify():
        with suppress(OSError):
            mail()

    def attempt():
        with journal.run("1"), durable.compensating():
            book()
            notify()
            raise interrupts.pop() if interrupts else LookupError

    for error in (KeyboardInterrupt, LookupError if namesake == "none" else OutcomeUnknown):
        with pytest.raises(error):
            attempt()
    assert undone == (["book"] if namesake == "none" else [])


def test_there_is_no_claim_outside_an_effect_and_no_reconcile_for_an_undo_that_is_not_there(journal):
    with journal.run("1"), pytest.raises(UsageError, match="outside the body of an effect"):
        durable.durable_step(lambda: current_claim())()
    with pytest.raises(UsageError, match="no undo="):
        side_effect(key="k", reconcile_undo=lambda: None)(lambda: None)
