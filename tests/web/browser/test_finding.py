"""Finding things: the inbox's pages and filters, the history, the audit, the overview and schedules."""

import csv

import pytest
from playwright.sync_api import expect

from tests.web.desk import Desk, behind_a_login
from tests.web.rig import button

pytestmark = pytest.mark.xdist_group("browser")


def test_the_inbox_is_paged_searched_and_filtered_by_gate_and_by_what_one_may_approve(page, shop, journal):
    desk = Desk(journal)
    for number in range(27):
        shop.refund(f"r{number}", f"A-{number}", note="gift" * (number == 26))
    journal.approve(desk.wire("signed", to="Acme"), by="ann", roles="finance")
    desk.wire("unsigned", to="Globex", customer="Gift & Co")
    shop.email("mail")
    titles = page.locator("article.approval .title")
    with behind_a_login(journal) as address:
        page.goto(address + "/login/ann")
        expect(page.locator("#counts")).to_have_text("More than 25 approvals, 1 unknown effect")
        page.get_by_label("Gate").fill("refund")
        button(page, "Search").click()
        page.get_by_role("link", name="Next page").click()
        expect(titles).to_have_text(["Refund 250 for A-25", "Refund 250 for A-26"])

        page.goto(address + "/ops/?search=+GIFT")
        expect(titles).to_have_text(["Refund 250 for A-26", "Wire $5000 to Globex"])
        page.get_by_label("Search approvals").fill("wire")
        page.get_by_label("I can approve").check()
        button(page, "Search").click()
        expect(titles).to_have_text(["Wire $5000 to Globex"])

        page.goto(address + "/login/eve")
        page.goto(address + "/ops/?search=wire&mine=1")
        expect(page.get_by_text("No approval matches")).to_be_visible()
        page.get_by_role("link", name="Unknown effects wait too").click()
        expect(page.locator("article")).to_contain_text("email:1")


def test_the_audit_is_filtered_paged_and_downloaded_and_the_history_has_only_decisions(page, console, shop, journal):
    approval_id = shop.refund("r")
    for _ in range(52):
        journal.extend(approval_id, by="bob")
    journal.deny(shop.refund("other"), "=1+1", by="ann")
    page.goto(console + "/")
    page.get_by_label("Reason for approving").fill("The parcel was lost")
    button(page, "Approve").click()
    expect(page.locator("article")).to_contain_text("Approved by support")
    page.get_by_role("link", name="Decided").click()
    expect(page.locator(".entry .said")).to_have_text(["Reason: The parcel was lost", "Reason: =1+1"])
    expect(page.locator(".entry")).to_have_count(2)

    def downloaded():
        with page.expect_download() as download:
            page.get_by_role("link", name="Download as CSV").click()
        return [(row["by"], row["reason"]) for row in csv.DictReader(download.value.path().read_text().splitlines())]

    assert downloaded() == [("support", "The parcel was lost"), ("ann", "'=1+1")]
    page.get_by_role("link", name="Audit").click()
    page.get_by_label("Person").fill(" Bob ")
    page.get_by_label("From").fill("03/04/2026")
    button(page, "Filter").click()
    expect(page.get_by_role("alert")).to_contain_text("03/04/2026")
    page.get_by_label("From").fill("yesterday")
    button(page, "Filter").click()
    expect(page.locator(".entry")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".entry")).to_have_count(2)
    assert downloaded() == [("bob", "")] * 52


def test_the_overview_counts_what_waits_and_leads_to_it(page, console, shop, journal):
    shop.refund("one")
    journal.approve(shop.refund("two"), by="ann")
    shop.email("mail")
    page.goto(console + "/")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".tile strong")).to_have_text(["1", "1", "0", "0", "1", "1"])
    expect(page.locator(".entry")).to_contain_text("Approved: refund")
    page.locator("#unknown").click()
    expect(page.locator("article")).to_contain_text("email:1")


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_schedules_are_listed_once_the_console_is_given_the_code(world, page, console, tmp_path):
    page.goto(console + "/schedules")
    expect(page.locator("main")).to_contain_text("durable ui --app MODULE")
    (tmp_path / "digests.py").write_text(
        "import durable\n"
        "@durable.workflow(id='digest:{at}', journal=durable.Journal(), "
        "schedule=durable.Schedule('0 9 * * MON', zone='Europe/Oslo'))\n"
        "def digest(at): ...\n"
    )
    world.journal.runs()
    child = world.python("-m", "durable", "ui", "--app", str(tmp_path / "digests.py"))
    page.goto(child.stdout.readline().split()[-1])
    page.get_by_role("link", name="Schedules").click()
    for text in ("digest", "0 9 * * MON", "Mon 20", "09:00 Europe/Oslo"):
        expect(page.locator("article")).to_contain_text(text)
