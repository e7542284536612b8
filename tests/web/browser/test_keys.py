"""An on-call engineer settles keys."""

from contextlib import suppress

import pytest
from playwright.sync_api import expect

from durable import side_effect, workflow
from tests.web.rig import button, open_form

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture
def order(journal):
    """A run whose child pays, and times out the first time."""
    answers = ["receipt 2", TimeoutError("no answer")]

    @side_effect(name="pay", key="pay:1")
    def pay() -> str:
        if isinstance(answer := answers.pop(), Exception):
            raise answer
        return answer

    checkout = workflow(id="checkout", name="checkout", journal=journal)(lambda: pay())
    with suppress(TimeoutError):
        workflow(id="order", name="order", journal=journal)(lambda: checkout())()


@pytest.mark.parametrize(("scripts", "start"), [(True, "/"), (False, "/run?id=checkout")])
def test_a_run_that_a_payment_failed_goes_on_once_its_key_is_settled(new_page, console, journal, order, scripts, start):
    page = new_page(java_script_enabled=scripts)
    page.goto(console + start)
    if start != "/":
        page.get_by_role("link", name="Settle its key").click()
    form = open_form(page, "It happened")
    button(page, "Settle as done").click()
    expect(page.get_by_role("alert")).to_contain_text("What should pay return?")
    assert journal.effect("pay:1").state == "unknown"

    form.get_by_label("Result").fill('"receipt 1"')
    button(page, "Settle as done").click()
    button(page, "Retry the run").click()
    expect(page.locator("h1")).to_have_text("order")
    journal.recover()
    assert journal.result("order") == "receipt 1"


def test_an_effect_that_returns_nothing_is_settled_with_no_question(page, console, journal):
    @side_effect(key="ping")
    def ping() -> None:
        raise TimeoutError

    with suppress(TimeoutError), journal.run("r"):
        ping()
    page.goto(console + "/effect?key=ping")
    expect(open_form(page, "It happened").get_by_label("Result")).to_have_count(0)
    button(page, "Settle as done").click()
    expect(page.locator("article")).to_contain_text("Its caller must resume it")
    assert journal.effect("ping").state == "done"


def test_a_key_that_has_run_again_still_says_who_released_it_and_why(page, console, journal, order):
    page.goto(console + "/effect?key=pay:1")
    open_form(page, "It did not happen").get_by_label("Note").fill("The bank has no trace")
    button(page, "Release the key").click()
    expect(page.locator("article")).to_contain_text("Released, so it can run")
    assert journal.resume("order") == "receipt 2"
    page.reload()
    expect(page.locator(".releases")).to_have_text(
        "Released by support just now, and then sent again: The bank has no trace"
    )
