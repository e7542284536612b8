"""An on-call engineer reads runs."""

import threading
from contextlib import suppress

import pytest
from playwright.sync_api import expect

import durable
from durable import Budget, Limit, Retry, durable_step, side_effect, workflow
from tests.web.rig import button, mounted, open_form

pytestmark = pytest.mark.xdist_group("browser")


def row(page, name):
    return page.locator(".timeline > li").filter(has=page.locator(".what .mono").get_by_text(name, exact=True))


def test_runs_are_listed_by_workflow_and_as_stuck_and_a_stuck_one_is_retried(page, console, journal):
    question = ["old"]
    ask = durable_step(name="ask")(lambda text: text)

    @workflow(id="ticket:{number}", name="support", journal=journal)
    def support(number):
        ask(question[0])
        durable.wait_for_signal("go")

    workflow(id="report", name="nightly", journal=journal)(lambda: None)()
    for number in (1, 2):
        with suppress(durable.Waiting):
            support(number)
    question[0] = "new"
    with pytest.raises(durable.Diverged):
        support(1)

    page.goto(console + "/runs")
    page.get_by_label("Workflow").fill(" support ")
    button(page, "Search").click()
    expect(page.locator("a.run .id")).to_have_text(["ticket:2", "ticket:1"])
    page.get_by_role("link", name="Stuck", exact=True).click()
    expect(page.locator("a.run")).to_contain_text(["blocked"])
    page.locator("a.run").click()
    open_form(page, "Retry").get_by_label("Let steps whose arguments").check()
    button(page, "Retry the run").click()
    expect(page.locator("#waits")).to_contain_text("Retried by support")
    journal.signal("ticket:1", "go")
    journal.recover()
    assert journal.info("ticket:1").status == "succeeded"


def test_a_run_reads_as_a_transcript_with_its_records_one_click_away(page, console, journal):
    @durable_step(name="ask", kind="model")
    def ask():
        call = {"id": "call_9", "function": {"name": "look_up", "arguments": '{"order": "<b>A\\u202e</b>"}'}}
        message = {"content": "Let me look.", "tool_calls": [call]}
        return {"choices": [{"message": message}], "usage": {"prompt_tokens": 1000, "completion_tokens": 200}}

    @durable_step(name="answer", kind="model")
    def answer():
        yield from ({"choices": [{"delta": {"content": word}}]} for word in ("It has ", "shipped."))
        yield {"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 4}}

    with journal.run("r"), durable.scope("agent"):
        ask()
        durable_step(name="look_up", kind="tool")(lambda: {"state": "shipped"})()
        list(answer())
    page.goto(console + "/run?id=r")
    expect(page.locator(".turn")).to_have_text(
        [
            'Let me look. Calls look_up {"order": "<b>AU+202E</b>"} Holds invisible or direction-changing characters, '
            "shown by their code points.",
            '{"state": "shipped"}',
            "It has shipped.",
        ]
    )
    expect(page.locator("#tokens")).to_have_text("1,234")
    expect(page.get_by_text("call_9")).to_be_hidden()
    row(page, "ask").locator("summary").click()
    expect(page.get_by_text("call_9")).to_be_visible()
    expect(row(page, "agent")).to_have_count(0)
    page.get_by_role("link", name="Timeline").click()
    expect(row(page, "agent")).to_have_count(1)


def test_a_stream_grows_on_the_page_as_follow_tells_of_it_even_under_the_pointer(page, console, journal):
    go_on = threading.Semaphore(0)

    @durable_step(name="answer", kind="model")
    def answer():
        for word in ("Dear ", "customer", "."):
            yield word
            go_on.acquire(timeout=120)

    def talk():
        with journal.run("r"):
            list(answer())

    speaker = threading.Thread(target=talk)
    speaker.start()
    try:
        while not journal.runs() or not any(event.reply for event in journal.show("r").events):
            speaker.join(0.01)
        with page.expect_response(lambda answer: "/run/news" in answer.url) as news:
            page.goto(console + "/run?id=r")
        assert news.value.text() == list(journal.follow("r", timeout=0))[-1].cursor
        row(page, "answer").locator("summary").hover()
        go_on.release()
        expect(page.locator(".turn")).to_have_text("Dear customer")
    finally:
        go_on.release(3)
        speaker.join()
    expect(page.locator("#status")).to_have_text("succeeded")


def test_a_failed_run_leads_with_its_call_its_tries_and_its_traceback_however_long_it_is(page, console, journal):
    tries = iter(("busy", "still busy", "gone"))

    def call_the_bank():
        raise ConnectionError(next(tries))

    with pytest.raises(ConnectionError), journal.run("r"):
        for number in range(250):
            durable_step(name="step")(lambda number: number)(number)
        durable_step(name="charge", retry=Retry(attempts=3, on=ConnectionError))(call_the_bank)()
    page.goto(console + "/run?id=r")
    lead = page.locator("#failure")
    expect(lead.locator(".tries li")).to_contain_text(["Error: busy", "Error: still busy", "Error: gone"])
    expect(lead.locator(".traceback")).to_contain_text("in call_the_bank")
    assert lead.bounding_box()["y"] < page.locator("#figures").bounding_box()["y"]
    lead.get_by_role("link", name="charge").click()
    expect(row(page, "charge").get_by_text("Tries that failed")).to_be_in_viewport()


def test_a_run_says_which_retry_or_limit_it_waits_behind(page, console, journal):
    @durable_step(name="fetch", retry=Retry(attempts=2, on=OSError, initial="1h", maximum="1h", suspend_after="1m"))
    def fetch():
        raise OSError("slow down")

    @workflow(id="t:{number}", journal=journal, limit=Limit("customer:ann", concurrency=1))
    def handle(number):
        pass

    with pytest.raises(durable.Waiting), journal.run("r"):
        fetch()
    page.goto(console + "/run?id=r")
    expect(page.locator("#waits")).to_contain_text("Waits for a retry of fetch, due in")
    expect(row(page, "fetch").locator(".error")).to_have_text("OSError: slow down")
    for number in (1, 2):
        journal.submit(handle, number)
    page.goto(console + "/run?id=t:2")
    expect(page.locator("#waits")).to_contain_text("Waits for room under the limit customer:ann")


def test_a_run_says_what_it_has_spent_of_its_budget_even_on_a_phone(new_page, console, journal):
    ask = durable_step(name="ask", kind="model")(lambda turn: {"usage": {"input_tokens": 900, "output_tokens": 100}})

    @workflow(id="r", journal=journal, budget=Budget(tokens=2000, calls=1000))
    def loop():
        for turn in range(5):
            ask(turn)

    with pytest.raises(durable.ApprovalPending):
        loop()
    page = new_page(viewport={"width": 320, "height": 700})
    page.goto(console + "/run?id=r")
    expect(page.locator("#spend")).to_have_text("2,000 of 2,000 tokens in 2 of 1,000 calls")
    expect(page.locator("#waits")).to_contain_text("Waits for the approval")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_tokens_saved_count_nested_calls_and_the_attempts_that_were_killed(page, world):
    world.write("""
        @durable_step(kind="model")
        def ask(number):
            return {"content": "Yes", "usage": {"input_tokens": 1000, "output_tokens": 200}}

        @durable_step
        def research():
            return [ask(number) for number in range(3)]

        @workflow(id="r", journal=journal)
        def agent():
            ask(3), research()
            durable_step(die_once)("first")
            ask(4), ask(5)
            durable_step(die_once)("second")
    """)
    assert [world.call("agent()").killed for _ in range(3)] == [True, True, False]
    with mounted(world.journal) as console:
        page.goto(console + "/run?id=r")
        expect(page.locator("#saved")).to_have_text("12,000")
        expect(page.locator("#tokens")).to_have_text("7,200")


def test_a_fork_names_its_author_and_tells_the_truth_about_its_effects(page, console, journal):
    drafts, sent = iter(("first", "second")), []
    write = durable_step(name="write")(lambda: next(drafts))
    log, pay = (side_effect(name=name, key=name)(lambda: None) for name in ("log", "pay"))
    send = side_effect(name="send", key="send:{text}")(lambda text: sent.append(text))

    @workflow(id="r", journal=journal)
    def letter():
        log()
        send(write())
        pay()

    letter()
    page.goto(console + "/run?id=r")
    form = open_form(page, "Fork")
    expect(form).to_contain_text("An effect with any other key")
    for label, typed in (("At step", "write"), ("Id of the new run", "copy"), ("Note", "A kinder tone")):
        form.get_by_label(label).fill(typed)
    button(page, "Fork the run").click()
    expect(page.locator(".lead")).to_contain_text("Forked from r by support: A kinder tone")
    expect(page.locator("#ahead dd")).to_contain_text(["send:first is done", "pay is done"])
    expect(page.locator("#waits")).to_contain_text("a worker or a recovery takes it")
    journal.recover()
    page.reload()
    assert sent == ["first", "second"]
    for name, how in (
        ("log", "copied from the original"),
        ("send", "live"),
        ("pay", "did not run, since its key was done"),
    ):
        expect(row(page, name).locator("small")).to_have_text(f"effect · {how}")


def test_the_fork_of_a_journal_run_says_that_its_caller_must_resume_it(page, console, journal):
    with journal.run("r"):
        durable_step(name="write")(lambda: 1)()
    page.goto(console + "/run?id=r")
    form = open_form(page, "Fork")
    expect(form).to_contain_text("Its caller must resume it")
    form.get_by_label("At step").fill("write")
    form.get_by_label("Id of the new run").fill("copy")
    button(page, "Fork the run").click()
    expect(page.locator("#waits")).to_contain_text("Its caller must resume it")
    expect(page.locator("main")).not_to_contain_text("a worker or a recovery takes it")


def test_undos_are_shown_as_undos(page, console, journal):
    book = side_effect(name="book", key="seat", undo=lambda: None)(lambda: "12A")

    @durable_step
    def find_a_direct_flight():
        raise LookupError

    @durable_step
    def book_with_a_stop():
        with durable.compensating():
            book()
            raise ValueError("no connection")

    with pytest.raises(LookupError), journal.run("r"):
        try:
            find_a_direct_flight()
        except LookupError:
            with suppress(ValueError):
                book_with_a_stop()
            raise
    page.goto(console + "/run?id=r")
    expect(row(page, "book").locator(".pill")).to_have_text("undone")
    expect(row(page, "undo book").locator(".pill")).to_have_text("done")
    expect(row(page, "undo book").locator("small")).to_contain_text("undo")


def test_the_call_of_a_child_that_was_cancelled_with_its_parent_is_cancelled(page, console, journal):
    @workflow(id="child", name="research", journal=journal)
    def research():
        durable_step(name="cancel")(lambda: journal.cancel("parent") and None)()
        durable_step(name="next")(lambda: None)()

    with pytest.raises(durable.RunCancelled), journal.run("parent"):
        research()
    page.goto(console + "/run?id=parent")
    expect(row(page, "research").locator(".pill")).to_have_text("cancelled")
