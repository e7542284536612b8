"""Signals, and what every form and banner has in common."""

import json
from contextlib import suppress

import pytest
from playwright.sync_api import expect

import durable
from tests.web.rig import button, open_form

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture
def attempt(journal):
    """A run that waits for `paid` and then for `shipped`, and has begun to."""

    def run():
        with suppress(durable.Waiting), journal.run("r"):
            return durable.wait_for_signal("paid"), durable.wait_for_signal("shipped")

    run()
    return run


def send(page, **fields):
    form = open_form(page, "Signal")
    for label, typed in fields.items():
        form.get_by_label(label.capitalize()).fill(typed)
    button(page, "Send the signal").click()


def test_a_signal_is_shown_as_queued_with_its_sender_until_it_is_received(page, console, journal, attempt):
    page.goto(console + "/run?id=r")
    send(page, payload='{"amount": 250}')
    expect(page.locator("#banner.good")).to_contain_text("queued")
    expect(page.locator("#signals dd")).to_contain_text('Sent by support just now, and queued { "amount": 250 }')
    expect(open_form(page, "Signal")).to_contain_text("support has already sent paid")
    journal.signal("r", "shipped")
    journal.signal("r", "refunded", by="billing")
    attempt()
    page.reload()
    expect(page.locator("#signals")).to_contain_text("Signals that it never received 1 refunded Sent by billing")


def test_a_signal_that_the_run_cannot_use_gets_a_warning(page, console, journal, attempt):
    page.goto(console + "/run?id=r")
    send(page, name="payed")
    expect(page.locator("#banner.warn")).to_contain_text("not waiting for 'payed', but for 'paid'")
    with suppress(ValueError), journal.run("broken"):
        raise ValueError
    page.goto(console + "/run?id=broken")
    send(page, name="paid")
    expect(page.locator("#banner.warn")).to_contain_text("The run has failed")


def test_an_open_form_is_renewed_when_the_run_moves_on_and_keeps_what_was_typed(page, console, journal, attempt):
    page.goto(console + "/run?id=r")
    form = open_form(page, "Signal")
    form.get_by_label("Payload").fill('"by sh')
    journal.signal("r", "paid", 1)
    attempt()
    expect(form.get_by_label("Name")).to_have_value("shipped")
    expect(form).to_contain_text("The run has moved on")
    page.keyboard.type('ip"')
    button(page, "Send the signal").click()
    expect(page.locator("#banner")).to_be_visible()

    open_form(page, "Cancel").get_by_label("Reason").fill("Too slow")
    assert attempt() == (1, "by ship")
    expect(button(page, "Cancel the run")).to_be_disabled()
    expect(page.locator("summary.button", has_text="Signal")).to_have_count(0)
    expect(page.get_by_label("Reason")).to_have_value("Too slow")


@pytest.mark.parametrize("scripts", [True, False])
def test_a_box_takes_1_mb_however_it_is_encoded_and_gives_back_more(new_page, console, journal, attempt, scripts):
    page = new_page(java_script_enabled=scripts)
    page.goto(console + "/run?id=r")
    form = open_form(page, "Signal")
    too_much, payload = json.dumps("x" * 2**20), ["{[:,]} " * 140] * 490
    assert 480_000 < len(json.dumps(payload)) < 500_000
    form.get_by_label("Payload").evaluate("(box, text) => { box.value = text }", too_much)
    button(page, "Send the signal").click()
    expect(page.get_by_role("alert")).to_contain_text("maximum size is 1 MB")
    assert form.get_by_label("Payload").input_value() == too_much
    form.get_by_label("Payload").evaluate("(box, text) => { box.value = text }", json.dumps(payload))
    button(page, "Send the signal").click()
    expect(page.locator("#banner")).to_be_visible()
    assert journal.show("r").unreceived[0].payload == payload


def test_a_refusal_keeps_what_was_typed_into_a_form_that_is_gone(new_page, console, journal, attempt):
    page = new_page(java_script_enabled=False)
    page.goto(console + "/run?id=r")
    journal.cancel("r")
    send(page, payload='"a long story"')
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.locator(".kept").get_by_label("payload")).to_have_value('"a long story"')


@pytest.mark.parametrize("scripts", [True, False])
def test_a_banner_is_shown_once_and_the_way_back_keeps_the_filter(new_page, console, attempt, scripts):
    page = new_page(java_script_enabled=scripts)
    page.goto(console + "/runs?status=suspended&search=r")
    page.locator("a.run").click()
    send(page)
    expect(page.locator("#banner")).to_be_visible()
    page.locator("a.back").click()
    expect(page).to_have_url(console + "/runs?status=suspended&search=r")
    page.go_back()
    expect(page.locator("h1")).to_have_text("r")
    expect(page.locator("#banner")).to_have_count(0)
    send(page)
    expect(page.locator("#banner")).to_be_visible()
    page.reload()
    expect(page.locator("#banner")).to_have_count(0)
