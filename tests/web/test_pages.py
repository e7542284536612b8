"""Pages and forms over HTTP: stale pages, bad input, paging, and a store that is down."""

import html
import re
from contextlib import contextmanager, suppress

import httpx
import pytest

import durable
from durable import OutcomeUnknown
from durable.tools import Toolbox
from durable.web import Decider
from tests.support.mongod import Mongod
from tests.web.rig import AWKWARD, Shop, mounted


@contextmanager
def visiting(address):
    with httpx.Client(base_url=address, headers={"Sec-Fetch-Site": "same-origin"}, trust_env=False, timeout=60) as web:
        yield web


@pytest.fixture
def web(console):
    with visiting(console) as client:
        yield client


def shown(page):
    return html.unescape(re.search(r'name="shown" value="(.*?)"', page.text)[1])


def text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.text)).split())


def follow(web, page, label):
    return web.get(page.url.join(html.unescape(re.search(rf'href="([^"]*)">{label}<', page.text)[1])))


def test_every_page_works_on_every_store(url):
    with durable.Journal(url) as journal, mounted(journal) as address, visiting(address) as web:
        shop = Shop(journal)
        approval_id = shop.refund(AWKWARD)
        shop.email("mail", AWKWARD)
        assert "1 approval, 1 unknown effect" in text(web.get("/"))
        web.post(f"/approvals/{approval_id}/grant", data={"shown": shown(web.get("/")), "standing": "1 hour"})
        assert "order:A-1" in text(web.get("/grants"))
        assert "Approved by support" in text(web.get("/run", params={"id": AWKWARD}))
        assert "TimeoutError" in text(web.get("/effect", params={"key": AWKWARD}))
        assert "mail" in text(web.get("/runs"))


def test_a_tool_that_was_cut_short_is_listed_and_settled_as_any_unknown_effect(web, journal):
    def interrupted(arguments):
        raise next(errors)

    def attempt():
        with journal.run("r"):
            return Toolbox().call("notify", {"to": "ann@example.com"}, interrupted, lane="1").value

    errors = iter([KeyboardInterrupt, AssertionError])
    for error in (KeyboardInterrupt, OutcomeUnknown):
        with pytest.raises(error):
            attempt()
    inbox, [effect] = web.get("/"), journal.effects(unknown=True)
    assert "notify" in text(inbox) and "ann@example.com" in text(inbox)
    form = {"shown": shown(inbox), "outcome": "done", "result": '"Sent."'}
    web.post("/effect/settle", params={"key": effect.key}, data=form)
    assert attempt() == "Sent."


def test_a_stale_page_cannot_settle_a_key_that_was_claimed_anew(web, shop, journal):
    shop.email("one")
    stale = shown(web.get("/"))
    journal.settle("email:1", done=False)
    shop.email("two")
    answer = web.post("/effect/settle?key=email:1", data={"shown": stale, "outcome": "not-done"})
    assert (answer.status_code, journal.effect("email:1").state) == (409, "unknown")
    assert "claimed anew" in text(answer)


def test_nor_can_it_if_the_claim_lands_during_the_request(web, shop, journal, monkeypatch):
    shop.email("one")
    form, settle = {"shown": shown(web.get("/")), "outcome": "not-done"}, journal.settle

    def overtaken(key, **terms):
        settle(key, done=False)
        shop.email("two")
        return settle(key, **terms)

    monkeypatch.setattr(journal, "settle", overtaken)
    assert web.post("/effect/settle?key=email:1", data=form).status_code == 409
    assert journal.effect("email:1").state == "unknown"


def test_a_form_approves_only_the_call_that_it_showed(web, shop, journal):
    first, second = shop.refund("one"), shop.refund("two", amount=9000)
    for form in ({"shown": shown(web.get(f"/approvals/{first}"))}, {}):
        assert web.post(f"/approvals/{second}/approve", data=form).status_code == 409
    assert journal.approval(second).status == "pending"


def test_a_person_is_told_when_someone_else_made_the_same_decision_first(web, shop, journal):
    approval_id = shop.refund("r")
    shop.email("mail")
    asked, sent = shown(web.get("/")), shown(web.get("/effect?key=email:1"))
    journal.approve(approval_id, by="finance")
    journal.settle("email:1", done=True, by="finance")
    assert "already approved by finance" in text(web.post(f"/approvals/{approval_id}/approve", data={"shown": asked}))
    late = web.post("/effect/settle?key=email:1", data={"shown": sent, "outcome": "done", "reason": "I checked"})
    assert "already done, and that stands. Settled by finance" in text(late) and "I checked" in text(late)


def test_an_amendment_that_is_unclear_is_refused_with_its_cause(web, shop, journal):
    approval_id = shop.refund("r", note=None)
    form = {"shown": shown(web.get("/"))}
    for field, typed, cause in (
        ("amount", "250", "No argument was changed"),
        ("amount", "250.0", "No argument was changed"),
        ("amount", "1,000", "with no comma"),
        ("amount", "$5", "currency sign"),
        ("amount", " ", "is empty"),
        ("amount", "250.5", "takes a whole number"),
        ("note", "NaN", "not a finite number"),
        ("note", "1e999", "not a finite number"),
        ("note", "\u201chi\u201d", "straight quotes"),
        ("note", '{"a": 1, "a": 2}', "given twice"),
        ("note", "[" * 50_000, "not valid JSON"),
        ("note", "1" * 1_100_000, "maximum size"),
        ("other", "1", "no argument 'other'"),
    ):
        answer = web.post(f"/approvals/{approval_id}/amend", data=form | {f"set.{field}": typed})
        assert answer.status_code == 400 and cause in text(answer), cause
    assert journal.approval(approval_id).status == "pending"


def test_a_bad_address_gets_a_page_that_says_why(web, shop):
    shop.refund("r")
    for path, code, cause in (
        ("/run?id=other", 404, "no run 'other'"),
        ("/run", 400, "not empty"),
        ("/run?id=r&page=-1", 400, "not a whole number"),
        ("/runs?status=late", 400, "no status 'late'"),
        ("/approvals/%00", 404, "no approval"),
        ("/value?run=r&part=__class__", 404, "no part"),
        ("/value?run=r&event=99&part=result", 404, "no event 99"),
        ("/static/%2e%2e/_guard.py", 404, "no page"),
    ):
        answer = web.get(path)
        assert answer.status_code == code and cause in text(answer), path


def test_a_signal_that_is_sent_twice_arrives_once(web, journal):
    def attempt():
        with suppress(durable.Waiting), journal.run("r"):
            return durable.wait_for_signal("go"), durable.wait_for_signal("go")

    def send(page, payload):
        once = re.search(r'name="once" value="(.*?)"', page.text)[1]
        assert web.post("/run/signal?id=r", data={"once": once, "name": " go", "payload": payload}).status_code == 303

    attempt()
    page = web.get("/run?id=r")
    send(page, "[1]")
    send(page, "[1]")
    assert attempt() is None
    send(web.get("/run?id=r"), "")
    assert attempt() == ([1], None)


def test_a_stale_page_cannot_answer_the_next_wait_for_a_signal(web, journal):
    def attempt():
        with suppress(durable.Waiting), journal.run("r"):
            return durable.wait_for_signal("go"), durable.wait_for_signal("go")

    def send(page, payload):
        hidden = dict(re.findall(r'type="hidden" name="(once|awaited|wait)" value="(.*?)"', page.text))
        return web.post("/run/signal?id=r", data=hidden | {"name": "go", "payload": payload})

    attempt()
    first, second = web.get("/run?id=r"), web.get("/run?id=r")
    assert [send(first, "1").status_code, send(first, "1").status_code] == [303, 303]
    assert send(second, "2").status_code == 409
    assert attempt() is None
    refused = send(second, "2")
    assert refused.status_code == 409 and "look again" in text(refused)
    assert send(refused, "3").status_code == 303
    assert attempt() == (1, 3)


def test_runs_are_filtered_searched_and_paged_and_the_inbox_says_when_there_is_more(web, shop, journal):
    for number in range(55):
        shop.refund(f"Ticket/{number}")
    journal.cancel("Ticket/3")

    def ids(page):
        return re.findall(r"<bdi>Ticket/(\d+)", page.text)

    first = web.get("/runs", params={"search": " ticket/ "})
    assert ids(first) + ids(follow(web, first, "Older")) == [str(number) for number in reversed(range(55))]
    assert ids(follow(web, first, "Cancelled")) == ["3"]
    assert ids(web.get("/runs?search=t/54")) == ["54"]
    assert "More than 25 approvals" in text(web.get("/"))
    assert len(ids(follow(web, follow(web, web.get("/"), "Next page"), "Next page"))) == 4


def test_the_timeline_shows_attempts_replay_tokens_children_errors_and_large_results(web, journal):
    @durable.durable_step(name="ask", kind="model")
    def ask():
        return {"usage": {"input_tokens": 1000, "output_tokens": 200}, "text": "y" * 20_000_000}

    @durable.workflow(id="the-child", journal=journal)
    def child():
        raise ValueError("out of stock")

    for _ in range(2):
        with suppress(ValueError), journal.run("r"):
            ask()
            child()
    page = web.get("/run?id=r")
    for part in ("Attempt 2 replayed 1 call, saving 1,200 tokens", "then replayed", "out of stock", "the-child"):
        assert part in text(page)
    assert len(page.content) < 50_000
    assert len(follow(web, follow(web, page, "See all of it"), "Download as JSON").json()["text"]) == 20_000_000


def test_a_store_that_is_down_gives_a_message_and_keeps_the_form_for_another_try():
    with (
        Mongod() as server,
        durable.Journal(server.journal_url() + "?serverSelectionTimeoutMS=1000") as journal,
        mounted(journal) as address,
        visiting(address) as web,
    ):
        approval_id = Shop(journal).refund("r")
        form = {"shown": shown(web.get("/")), "reason": "Not our parcel"}
        server.kill()
        assert web.get("/").status_code == 503
        answer = web.post(f"/approvals/{approval_id}/deny", data=form)
    assert answer.status_code == 503 and shown(answer) == form["shown"]
    assert "The store is not answering" in text(answer) and "Not our parcel Try to deny again" in text(answer)
    assert f'/approvals/{approval_id}/deny"' in answer.text


def test_deciders_have_roles_and_second_only_the_amendment_that_their_page_showed(journal):
    wire = durable.approval_gate(approvers=2, role="finance", amend="amount")(lambda amount, to: amount)
    with pytest.raises(durable.ApprovalPending) as pending, journal.run("r"):
        wire(5000, "shop")
    here = f"/approvals/{pending.value.approval_id}"

    def decider(request):
        name = request.headers.get("who", "eve")
        return name if name == "eve" else Decider(name, ["finance"])

    with mounted(journal, decider) as address, visiting(address) as web:

        def post(who, action, page, **form):
            return web.post(f"{here}/{action}", data={"shown": shown(page), **form}, headers={"who": who})

        first = web.get(here, headers={"who": "ann"})
        assert 'name="set.amount"' in first.text and 'name="set.to"' not in first.text
        assert [post("eve", action, first).status_code for action in ("approve", "deny")] == [403, 403]
        assert post("ann", "amend", first, **{"set.amount": "4000"}).status_code == 303
        stale = post("bob", "approve", first)
        assert stale.status_code == 409 and "ann has amended this" in text(stale)
        assert "Approved by 1 of 2: ann" in text(stale) and "4000" in text(stale)
        assert post("bob", "approve", stale).status_code == 303
        assert "Approved by ann, bob" in text(web.get(here))
    with journal.run("r"):
        assert wire(5000, "shop") == 4000
