"""The main flows, and what every page has in common."""

import pytest
from playwright.sync_api import expect
from starlette.responses import PlainTextResponse

import durable
from tests.web.rig import AWKWARD, button, open_form, serving, start_console

pytestmark = pytest.mark.xdist_group("browser")

PROGRAM = """
    @approval_gate(summary="Refund {amount} for {order}", standing="order:{order}")
    @side_effect()
    def refund(order: str, amount: int):
        did(f"refund {order} {amount}")

    @side_effect(key="email:1")
    def email():
        did("email")
        die_once()

    @workflow(id="ticket", journal=journal)
    def handle():
        refund("A", 10)
        refund("B", 20)
        try:
            refund("C", 30)
        except ApprovalDenied as denial:
            durable_step(did)(f"denied: {denial.reason}")
        refund("D", 40)
        refund("D", 41)
        return email()
"""


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_person_approves_amends_denies_grants_settles_and_revokes_and_sees_the_run_finish(world, page):
    world.write(PROGRAM)
    _, link = start_console(world)
    page.goto(link)
    assert "token" not in page.url
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()

    def next_card(text):
        world.call("handle()")
        return page.locator("article", has_text=text)

    card = next_card("Refund 10 for A")
    expect(card).to_contain_text("7 days left")
    button(card, "Approve").click()
    expect(card).to_contain_text("Approved by")

    card = next_card("Refund 20 for B")
    form = open_form(card, "Amend")
    expect(button(card, "Approve")).to_be_hidden()
    form.get_by_label("amount").fill(" 15\n")
    button(card, "Approve with changes").click()
    expect(card).to_contain_text("with these changes")

    card = next_card("Refund 30 for C")
    open_form(card, "Deny").get_by_label("Reason").fill("Too late")
    button(card, "Deny this call").click()
    expect(card).to_contain_text("Denied by")

    card = next_card("Refund 40 for D")
    open_form(card, "Grant standing").get_by_label("For how long").select_option("1 day")
    button(card, "Approve and grant").click()
    expect(card).to_contain_text("Approved by")

    card = next_card("email:1")
    open_form(card, "It happened").get_by_label("Result").fill('"message 7"')
    button(card, "Settle as done").click()
    expect(card).to_contain_text("Settled by")

    page.get_by_role("link", name="Grants").click()
    expect(page.locator("article")).to_contain_text("Used 1 time")
    button(page, "Revoke").click()
    expect(page.get_by_text("No standing grants")).to_be_visible()
    assert world.journal.grants() == []

    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name="ticket").click()
    expect(page.locator("#status")).to_have_text("interrupted")
    page.mouse.move(0, 0)
    assert world.call("handle()").value == "message 7"
    expect(page.locator("#status")).to_have_text("succeeded")
    expect(page.locator("#story")).to_contain_text("Attempt 6")
    assert world.did == ["refund A 10", "refund B 15", "denied: Too late", "refund D 40", "refund D 41", "email"]


@pytest.mark.parametrize("scripts", [True, False])
def test_bad_json_and_a_lost_race_give_a_message_and_keep_what_was_typed(new_page, console, shop, journal, scripts):
    page, approval_id = new_page(java_script_enabled=scripts), shop.refund("r")
    page.goto(console + "/")
    open_form(page, "Amend").get_by_label("amount").fill("12O </textarea>")
    button(page, "Approve with changes").click()
    expect(page.get_by_role("alert")).to_contain_text("'amount' takes a number")
    expect(page.get_by_label("amount")).to_have_value("12O </textarea>")

    page.get_by_label("amount").fill("120")
    journal.deny(approval_id, by="finance")
    button(page, "Approve with changes").click()
    expect(page.get_by_role("alert")).to_contain_text("already denied by finance")
    expect(page.locator("[name='set.amount']")).to_have_value("120")


def test_every_form_works_without_javascript_whatever_the_ids_hold(new_page, console, shop, journal):
    page = new_page(java_script_enabled=False)
    shop.refund(AWKWARD, AWKWARD)
    shop.email("mail", AWKWARD)
    page.goto(console + "/")
    open_form(page, "It did not happen")
    button(page, "Release the key").click()
    expect(page.locator("article")).to_contain_text("Settled by support")
    assert journal.effect(AWKWARD).state == "released"

    page.goto(console + "/")
    open_form(page, "Amend").get_by_label("amount").fill("5")
    button(page, "Approve with changes").click()
    page.locator(".meta a").last.click()
    form = open_form(page, "Signal")
    form.get_by_label("Name").fill("go")
    button(page, "Send the signal").click()
    expect(page.get_by_text("The signal is kept")).to_be_visible()
    assert shop.refund(AWKWARD, AWKWARD) == "refunded 5"
    assert shop.refunds == [(AWKWARD, 5, "")]

    form = open_form(page, "Fork")
    form.get_by_label("At step").fill("2")
    form.get_by_label("Id of the new run").fill(" ../copy ")
    button(page, "Fork the run").click()
    open_form(page, "Cancel").get_by_label("Reason").fill("A trial")
    button(page, "Cancel the run").click()
    expect(page.locator("#status")).to_have_text("cancelled")
    copy = journal.info("../copy")
    assert (copy.forked_from, copy.detail) == (AWKWARD, "Cancelled by support: A trial")


def test_an_update_wipes_no_typing_and_moves_no_button(new_page, console, shop, journal):
    page = new_page(viewport={"width": 375, "height": 2400})
    first, second, third = (shop.refund(f"r{n}", f"A-{n}") for n in range(3))
    page.goto(console + "/")
    reason = open_form(page.locator(f"#approval-{second}"), "Deny").get_by_label("Reason")
    reason.fill("Half a thou")
    target = button(page.locator(f"#approval-{third}"), "Approve")
    place = target.bounding_box()

    journal.deny(first, "A long story.\n" * 8, by="finance")
    journal.approve(second, by="finance")
    shop.email("mail")
    expect(page.locator(f"#approval-{first}")).to_contain_text("Denied by finance")
    expect(page.locator(f"#approval-{second}")).to_contain_text("already approved")
    expect(page.get_by_text("Did email:1 happen?")).to_be_visible()
    page.keyboard.type("ght")
    expect(reason).to_have_value("Half a thought")
    assert target.bounding_box() == place
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_list_of_runs_holds_still_under_the_pointer(page, console, shop):
    shop.refund("old")
    page.goto(console + "/runs")
    page.get_by_role("link", name="old").hover()
    shop.refund("new")
    expect(page.locator("#pulse")).to_have_text("Paused")
    expect(page.locator("a.run")).to_have_count(1)
    page.mouse.move(0, 0)
    expect(page.locator("a.run")).to_have_count(2)


def test_a_call_can_be_denied_by_keyboard_alone(page, console, shop):
    shop.refund("r")
    page.goto(console + "/")
    for key in ("Tab", "Enter", *["Tab"] * 10, "Enter", "Tab", "N", "o", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("article")).to_contain_text("Denied by support")
    expect(page.locator("article")).to_be_focused()
    assert shop.refund("r") == "denied: No"


def test_text_stays_text_and_hidden_characters_show(page, console, shop):
    markup = "<img src=x onerror=alert(1)>{{ 7 * 7 }}"
    shop.refund(markup, markup, note="pay\u200bpal\u202emoc\U000e0041\u3164")
    for path in ("/runs", "/"):
        page.goto(console + path)
        expect(page.locator("main")).to_contain_text(markup)
        expect(page.locator("main img")).to_have_count(0)
    expect(page.locator(".rows")).to_contain_text("payU+200BpalU+202EmocU+E0041U+3164")
    expect(open_form(page, "Amend").get_by_label("note")).to_have_value(
        '"pay\\u200bpal\\u202emoc\\udb40\\udc41\\u3164"'
    )


def test_a_20_mb_argument_is_marked_as_cut_and_can_be_read_to_its_end(page, console, shop):
    shop.refund("big", note="x" * 20_000_000 + "THE END")
    for path in ("/run?id=big", "/"):
        assert len(page.goto(console + path).body()) < 50_000
    expect(page.get_by_text("Too large to show in full.")).to_be_visible()
    page.get_by_role("link", name="See all of it").click()
    page.get_by_role("link", name="Last").first.click()
    expect(page.locator(".value")).to_have_text("THE END")


def test_a_run_of_10000_steps_opens_a_page_at_a_time(page, console, journal):
    @durable.durable_step
    def step(number):
        return f"result {number}"

    with journal.run("long"):
        for number in range(10_000):
            step(number)
    page.goto(console + "/run?id=long")
    expect(page.locator(".timeline > li")).to_have_count(200)
    page.get_by_role("link", name="Last").first.click()
    page.locator("#line-10001").click()
    expect(page.get_by_text("result 9999")).to_be_visible()


def test_the_theme_follows_the_system_until_one_is_chosen(new_page, console):
    page = new_page(color_scheme="dark")
    page.goto(console + "/")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 22)")
    button(page, "Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_another_server_on_this_machine_is_not_sent_the_cookie(world, page):
    headers = []

    async def other(scope, receive, send):
        if scope["type"] == "http":
            headers.extend(name for name, _ in scope["headers"])
            await PlainTextResponse("Another server")(scope, receive, send)

    world.journal.runs()
    page.goto(start_console(world)[1])
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    with serving(other) as address:
        page.goto(address)
    assert b"host" in headers and b"cookie" not in headers
