"""Deciding one approval: amendments, reasons, grants, and several people."""

from datetime import date
from decimal import Decimal

import pytest
from playwright.sync_api import expect

import durable
from tests.web.desk import Address, Desk, Speed, behind_a_login
from tests.web.rig import Shop, button, open_form

pytestmark = pytest.mark.xdist_group("browser")

PHONE = {"viewport": {"width": 375, "height": 740}, "is_mobile": True, "has_touch": True}


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_two_people_behind_a_login_decide_on_their_phones_on_every_store(url, new_page):
    with durable.Journal(url) as journal, behind_a_login(journal) as address:
        desk, shop, ann, bob = Desk(journal), Shop(journal), new_page(**PHONE), new_page(**PHONE)
        desk.wire("wire", customer="Initech")
        shop.refund("granted", "A-1")
        shop.refund("denied", "A-2")
        assert ann.goto(address + "/ops/").status == 403

        ann.goto(address + "/login/ann")
        ann.get_by_label("Search approvals").fill("initech")
        button(ann, "Search").click()
        expect(ann.locator("article")).to_have_count(1)
        expect(ann.locator("article")).to_contain_text("Needs 2 people with the role finance, other than rita")
        open_form(ann, "Amend").get_by_label("amount").fill("4000")
        ann.get_by_label("Reason for approving").fill("As quoted")
        assert fits(ann)
        button(ann, "Approve with changes").click()
        expect(ann.locator("article")).to_contain_text("Approved by 1 of 2: ann")
        expect(button(ann, "Approve")).to_have_count(0)

        bob.goto(address + "/login/bob")
        wire, granted, denied = (bob.locator("article").nth(number) for number in range(3))
        expect(wire).to_contain_text("ann: As quoted")
        button(wire, "Approve").click()
        expect(wire).to_contain_text("Approved by ann, bob")
        open_form(granted, "Grant standing")
        button(granted, "Approve and grant").click()
        expect(granted).to_contain_text("It gave a standing grant")
        open_form(denied, "Deny").get_by_label("Reason").fill("Paid already")
        button(denied, "Deny this call").click()
        expect(denied).to_contain_text("Denied by bob")
        assert (desk.wire("wire"), shop.refund("denied", "A-2")) == (4000, "denied: Paid already")

        ann.get_by_role("link", name="Grants").click()
        button(ann, "Revoke").click()
        expect(ann.locator("#banner")).to_have_text("Revoked. The next call asks for approval again.")
        for path in ("/overview", "/history", "/grants/revoked", "/schedules", "/audit"):
            assert ann.goto(f"{address}/ops{path}").ok and fits(ann), path
        expect(ann.locator(".entry .pill")).to_have_text(["revoke", "deny", "grant", "approve", "approve", "amend"])


@pytest.mark.parametrize("scripts", [True, False])
def test_an_amendment_whose_panel_was_closed_is_asked_about_and_never_dropped(
    new_page, console, shop, journal, scripts
):
    page, approval_id = new_page(java_script_enabled=scripts), shop.refund("r")
    page.goto(console + "/")
    open_form(page, "Amend").get_by_label("amount").fill("200")
    for other_panel, press in (("Amend", "Approve"), ("Grant standing", "Approve and grant")):
        page.locator("summary", has_text=other_panel).click()
        with page.expect_response(lambda response: response.status == 400):
            button(page, press).click()
        expect(page.get_by_role("alert")).to_contain_text("you typed amount = 200 under Amend. Do you mean that?")
        expect(page.get_by_label("amount")).to_be_visible()
        expect(page.locator("form[aria-busy]")).to_have_count(0)
        assert journal.approval(approval_id).status == "pending"
    page.get_by_label("amount").press("Enter")

    expect(page.locator("article .title")).to_have_text("refund with amount 200")
    expect(page.locator("article .rows > div").nth(1)).to_have_text("amount 200 was 250")
    assert shop.refund("r") == "refunded 200"


def test_each_parameter_has_a_field_from_its_schema_and_errors_are_in_plain_words(page, console, journal):
    desk = Desk(journal)
    desk.ship("amended")
    untouched = desk.ship("untouched")
    page.goto(console + "/")
    button(page.locator("article").last, "Approve").click()
    expect(page.locator("article").last).to_contain_text("Approved by support")
    assert journal.approval(untouched).amended == {}

    card = page.locator("article").first
    form = open_form(card, "Amend")
    for name, wrong, words, right in (
        ("count", "11", "takes a whole number (at least 1, at most 10), but was given 11", " 3 "),
        ("price", "7,50", "with no comma, space or currency sign", "7.50"),
        ("address", '{"city": "Rome"}', "needs the field 'floor'", '{"city": "Rome", "floor": 1}'),
    ):
        form.get_by_label(name).fill(wrong)
        button(card, "Approve with changes").click()
        expect(card.get_by_role("alert")).to_contain_text(words)
        form.get_by_label(name).fill(right)
    for name, label in (("carrier", "courier"), ("speed", "FAST"), ("insured", "Yes")):
        form.get_by_label(name).select_option(label=label)
    for name, text in (("day", "2030-02-01"), ("letter", 'Dear "Jo",\nhere.'), ("copies", "jo\n\n al \n")):
        form.get_by_label(name).fill(text)
    form.get_by_label("No value").check()
    button(card, "Approve with changes").click()
    expect(card).to_contain_text("with these changes")
    assert desk.ship("amended") == [
        *(3, Decimal("7.50"), "courier", Speed.FAST, True, date(2030, 2, 1), None, 'Dear "Jo",\nhere.'),
        *(["jo", "al"], Address(city="Rome", floor=1)),
    ]


def test_a_second_person_on_an_old_page_is_told_who_already_decided(new_page, shop, journal):
    approval_id = shop.refund("r")
    with behind_a_login(journal) as address:
        ann, bob, eve = new_page(), new_page(), new_page(java_script_enabled=False)
        for name, page in (("ann", ann), ("bob", bob), ("eve", eve)):
            page.goto(f"{address}/login/{name}")
            page.get_by_label("Reason for approving").fill(f"Checked by {name}")
        button(ann, "Approve").click()
        expect(bob.locator("article .pill")).to_have_text("already approved by ann")
        for name, page in (("bob", bob), ("eve", eve)):
            button(page, "Approve").click()
            expect(page.get_by_role("alert")).to_contain_text("already approved by ann. That decision stands")
            expect(page.locator("textarea[name=reason]").last).to_have_value(f"Checked by {name}")
    assert journal.approval(approval_id).reason == "Checked by ann"


def test_nobody_approves_or_drops_what_their_page_did_not_show(new_page, journal):
    desk = Desk(journal)
    amended, seconded = desk.wire("one"), desk.wire("two")
    with behind_a_login(journal) as address:
        live, still = new_page(), new_page(java_script_enabled=False)
        for page in (live, still):
            page.goto(address + "/login/bob")
        journal.approve(amended, by="ann", roles="finance", set={"amount": 9000})
        journal.approve(seconded, by="ann", roles="finance")

        open_form(still.locator("article").last, "Amend").get_by_label("amount").fill("10")
        button(still.locator("article").last, "Approve with changes").click()
        expect(still.get_by_role("alert")).to_contain_text("ann approved this since the page showed it")

        card = live.locator("article").first
        expect(live.locator("article").last).to_contain_text("Approved by 1 of 2: ann")
        expect(card.locator(".pill")).to_have_text("amended by ann")
        button(card, "Approve").click()
        expect(card.get_by_role("alert")).to_contain_text("ann has amended this to amount = 9000")
        card.get_by_role("link", name="Look again").click()
        expect(card.locator(".title")).to_have_text("wire with amount 9000")
        button(card, "Approve").click()
        expect(card).to_contain_text("Approved by ann, bob")
    assert (desk.wire("one"), journal.approval(seconded).approved_by) == (9000, ("ann",))


def test_a_person_is_offered_only_what_the_policy_lets_them_do(page, journal):
    Desk(journal).wire("r")
    with behind_a_login(journal) as address:
        for name, why, offered in (
            ("eve", "without the role 'finance'", []),
            ("rita", "Someone else must approve", ["Deny", "Not yet", "Extend"]),
        ):
            page.goto(f"{address}/login/{name}")
            expect(page.locator("article")).to_contain_text(why)
            expect(page.locator("article summary")).to_have_text(offered)
            expect(button(page, "Approve")).to_have_count(0)


def test_an_approval_can_be_extended_but_not_shortened_and_then_sent_back(page, console, shop, journal):
    approval_id = shop.refund("r")
    page.goto(console + "/")
    card = page.locator("article")
    open_form(card, "Extend").get_by_label("Keep it open").select_option("14 days")
    journal.extend(approval_id, "20 days")
    button(card, "Extend the time").click()
    expect(card.get_by_role("alert")).to_contain_text("14 days from now would shorten its time")
    card.get_by_label("Keep it open").select_option("30 days")
    button(card, "Extend the time").click()
    expect(card.locator("details[open]")).to_have_count(0)
    expect(card.locator(".clock")).to_have_text("30 days left")

    open_form(card, "Not yet").get_by_label("What must change").fill("Attach the receipt")
    button(card, "Send it back").click()
    expect(card).to_contain_text("Denied for now by support")
    assert (journal.approval(approval_id).final, shop.refund("r")) == (False, "denied: Attach the receipt")


def test_revoking_one_of_two_grants_says_that_the_other_still_applies(page, console, shop, journal):
    first, second = shop.refund("one"), shop.refund("two")
    for approval_id in (first, second):
        journal.approve(approval_id, standing="1 day", by="ann")
    page.goto(f"{console}/approvals/{first}")
    page.get_by_role("link", name="standing grant").click()
    page.get_by_label("Reason for revoking").first.fill("A slip")
    button(page, "Revoke").first.click()
    expect(page.locator("#banner")).to_contain_text("Another grant still applies, so refund still runs without asking")
    assert shop.refund("three") == "refunded 250"

    button(page, "Revoke").click()
    expect(page.locator("#banner")).to_contain_text("The next call asks for approval again")
    assert journal.approval(shop.refund("four")).status == "pending"
    page.get_by_role("link", name="Revoked").click()
    expect(page.locator("article .said")).to_have_text(["Revoked by support.", "Revoked by support: A slip"])
    page.get_by_role("link", name="Granted").last.click()
    expect(page.locator("article")).to_contain_text("which support revoked")


def test_a_budget_that_is_used_up_reads_as_one_and_can_be_raised(page, console, journal):
    @durable.durable_step(kind="model")
    def ask(turn):
        return {"usage": {"input_tokens": 900, "output_tokens": 100}}

    def attempt():
        with journal.run("r", budget=durable.Budget(tokens=2000)):
            return [ask(turn) for turn in range(3)]

    with pytest.raises(durable.ApprovalPending):
        attempt()
    page.goto(console + "/")
    expect(page.locator("article .pill")).to_have_text("needs more budget")
    expect(page.locator("article .title")).to_contain_text("Approving allows 2,000 more tokens")
    expect(page.locator("article summary")).to_have_text(["Deny", "Not yet", "Extend"])
    button(page, "Approve").click()
    expect(page.locator("article")).to_contain_text("Approved by support")
    assert len(attempt()) == 3
