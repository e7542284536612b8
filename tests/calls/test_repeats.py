"""Ways of asking again that must not become a second effect."""

from contextlib import suppress

import pytest

import durable
from durable import Retry, durable_step, side_effect


@pytest.fixture
def sent():
    return []


@pytest.fixture
def email(sent):
    return side_effect(name="email")(lambda text: sent.append(text))


def test_a_batch_that_raises_its_errors_at_the_end_repeats_only_what_failed(journal, email, sent):
    down = {"a"}

    @durable_step
    def draft(user):
        if user in down:
            raise ConnectionError
        return f"{user}{len(down)}"

    def flow():
        with journal.run("r"):
            errors = []
            for user in "abc":
                try:
                    email(draft(user))
                except ConnectionError as error:
                    errors.append(error)
            if errors:
                raise ExceptionGroup("some failed", errors)

    with pytest.raises(ExceptionGroup):
        flow()
    down.clear()
    flow()
    assert sent == ["b1", "c1", "a0"]


def test_a_retry_keeps_a_caught_failure_that_led_to_an_effect(journal, email, sent):
    tries = []
    draft = durable_step(name="draft")(lambda: "drafted" if tries else 1 / 0)

    @durable_step(retry=Retry(on=LookupError))
    def step():
        text = "fallback"
        with suppress(ZeroDivisionError):
            text = draft()
        email(text)
        tries.append(1)
        if len(tries) == 1:
            raise LookupError

    with journal.run("r"):
        step()
    assert sent == ["fallback"] and len(tries) == 2


def test_a_retry_layer_around_a_step_does_not_repeat_its_keyless_effects(journal, email, sent):
    tries = []

    @durable_step
    def step():
        email("x"), email("x"), tries.append(1)
        if len(tries) < 3:
            raise LookupError

    with journal.run("r"):
        for _ in range(3):
            with suppress(LookupError):
                step()
        assert sent == ["x"] * 2
        step()
    assert sent == ["x"] * 4


@pytest.mark.parametrize("killed", [False, True], ids=["at once", "after a crash"])
@pytest.mark.parametrize("outer", ["step", "tool"])
@pytest.mark.parametrize("inner", ["step", "tool"])
def test_a_failed_step_of_any_kind_is_repeated_without_the_keyless_effects_deep_in_it(
    journal, sent, inner, outer, killed
):
    errors = [KeyboardInterrupt] * killed + [OSError]
    send = durable.side_effect(name="send")(lambda: sent.append("mail"))
    notify = durable.durable_step(name="notify", kind=inner)(lambda: send())

    @durable.durable_step(kind=outer)
    def work():
        notify()
        if errors:
            raise errors.pop(0)

    for _ in range(3):
        with suppress(KeyboardInterrupt), journal.run("r"):
            try:
                work()
            except OSError:
                work()
    assert (sent, journal.info("r").status) == (["mail"], "succeeded")


def test_a_suspension_uses_up_no_try(journal):
    gated = durable.approval_gate(lambda number: number)
    step = durable_step(retry=Retry(on=LookupError, attempts=1))(lambda: [gated(1), gated(2)])
    for _ in range(2):
        with pytest.raises(durable.ApprovalPending) as pending, journal.run("r"):
            step()
        journal.approve(pending.value.approval_id)
    with journal.run("r"):
        assert step() == [1, 2]


@pytest.mark.parametrize(("amended", "again"), [({"amount": 100}, 100), (None, 250.0)])
def test_asking_again_for_the_amended_or_an_equal_amount_is_no_second_effect(journal, sent, amended, again):
    @durable.approval_gate(when=lambda: not sent)
    @side_effect
    def refund(amount):
        sent.append(amount)
        raise TimeoutError

    with pytest.raises(durable.ApprovalPending) as pending, journal.run("r"):
        refund(250)
    journal.approve(pending.value.approval_id, set=amended)
    with pytest.raises((durable.OutcomeUnknown, durable.KeyConflict)), journal.run("r"):
        with suppress(TimeoutError):
            refund(250)
        refund(again)
    assert len(sent) == 1
