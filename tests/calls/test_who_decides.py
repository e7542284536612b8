"""Counts, roles and `not_by`: no body runs without the approvals that its policy asks for its exact arguments."""

import asyncio
import enum
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import durable
from durable import AlreadyDecided, ApprovalDenied, ApprovalPending, NotAllowed, UsageError, approval_gate, side_effect
from durable._journal.approvals import Request
from durable.testing import Policy
from durable.tools import Toolbox

MONEY = {
    "approvers": lambda amount: 2 if amount > 1000 else 1,
    "role": "finance",
    "not_by": "{requester}",
    "amend": ["amount"],
}


class Shop:
    """A refund whose gate can be deployed anew. `run` gives what was paid, or the approval that the run waits for."""

    def __init__(self, journal, is_async):
        self.journal, self.is_async, self.paid = journal, is_async, []

    def deploy(self, **policy):
        def refund(amount: int, requester="rita", note: str = ""):
            self.paid.append(amount)
            return amount

        async def arefund(amount: int, requester="rita", note: str = ""):
            return refund(amount)

        self.refund = approval_gate(**policy)(side_effect(name="refund")(arefund if self.is_async else refund))

    def run(self, *args, run="r"):
        async def awaited():
            async with self.journal.run(run):
                return await self.refund(*args)

        try:
            if self.is_async:
                return asyncio.run(awaited())
            with self.journal.run(run):
                return self.refund(*args)
        except ApprovalPending as pending:
            return self.journal.approval(pending.approval_id)


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def shop(request, journal):
    return Shop(journal, request.param)


def test_two_different_people_with_the_role_must_approve(each_journal):
    journal, shop = each_journal, Shop(each_journal, is_async=False)
    shop.deploy(**MONEY)
    asked = shop.run(5000)
    assert (asked.approvers, asked.roles, asked.not_by) == (2, ("finance",), ("rita",))
    assert asked.amendable == {"amount": {"type": "integer"}}
    first = journal.approve(asked.id, by="Ann", roles=["ops", " Finance "], reason="Lost")
    assert (first.status, first.approved_by, first.decided_by) == ("pending", ("Ann",), None)
    assert journal.approve(asked.id, by=" aNN", roles="finance") == first == shop.run(5000)
    assert journal.approvals() == [first] and journal.ready() == []
    second = journal.approve(asked.id, by="bob", roles="finance")
    assert (second.status, second.approved_by) == ("approved", ("Ann", "bob"))
    assert [(each.roles, each.reason) for each in second.consents] == [(("ops", "Finance"), "Lost"), (("finance",), "")]
    assert journal.approve(asked.id, by="cy", roles="finance") == second
    assert [run.id for run in journal.ready()] == ["r"] and shop.run(5000) == 5000


@pytest.mark.parametrize(
    ("action", "terms", "told"),
    [
        ("approve", {"by": "ann"}, "without the role 'finance'"),
        ("deny", {"by": "ann", "roles": ["fin"]}, "without the role 'finance'"),
        ("extend", {"by": "ann", "roles": ["ops"]}, "without the role 'finance'"),
        ("approve", {"by": " RITA ", "roles": ["finance"]}, "may not approve or amend"),
        ("approve", {"by": "rita", "roles": ["finance"], "set": {"amount": 1}}, "may not approve or amend"),
        ("approve", {"by": "ann", "roles": ["finance"], "set": {"requester": "x"}}, "Only these may: amount"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(journal, action, terms, told):
    shop = Shop(journal, is_async=False)
    shop.deploy(**MONEY)
    asked = shop.run(250)
    with pytest.raises(NotAllowed, match=told):
        getattr(journal, action)(asked.id, **terms)
    assert len(journal._backend.request(asked.id).records) == 1


@pytest.mark.parametrize("action", ["approve", "deny", "extend"])
@pytest.mark.parametrize(
    ("by", "told"), [*((by, "must know who decides") for by in (None, " ", "\u200b")), (7, "text")]
)
def test_a_decision_that_lacks_a_name_is_a_mistake_of_usage_and_changes_nothing(journal, action, by, told):
    shop = Shop(journal, is_async=False)
    shop.deploy(**MONEY)
    asked = shop.run(250)
    with pytest.raises(UsageError, match=told) as refusal:
        getattr(journal, action)(asked.id, by=by, roles="finance")
    assert refusal.type is UsageError and len(journal._backend.request(asked.id).records) == 1


@pytest.mark.parametrize(
    "pasted",
    [
        "Zoë  Lee",
        "Zoë\tLee",
        "Zoë\u00a0Lee",
        "\u202aZoë Lee\u202c",
        "\ufeff zoë lee",
        "Zoë L\u00adee\ufe0f",
        "ZOE\u200d\u0308 LEE",
    ],
)
def test_a_name_is_one_person_however_it_was_pasted(journal, pasted):
    shop = Shop(journal, is_async=False)
    shop.deploy(**MONEY)
    with pytest.raises(NotAllowed, match="may not approve"):
        journal.approve(shop.run(5000, "Zoë Lee", run="hers").id, by=pasted, roles="finance")
    asked = journal.approve(shop.run(5000).id, by="Zoë Lee", roles="finance")
    assert journal.approve(asked.id, by=pasted, roles="finance") == asked
    assert len(journal.audit(by=pasted)) == 1


def test_an_approval_says_who_can_do_what(journal, shop):
    shop.deploy(**MONEY | {"amend": ()})
    asked = journal.approve(shop.run(5000).id, by="ann", roles="finance")

    def can(by, roles):
        return [each for each in ("approve", "amend", "deny", "extend") if not asked.why_not(each, by=by, roles=roles)]

    assert can("bob", "finance") == ["approve", "deny", "extend"] and can("bob", ()) == []
    assert can("Ann", ["finance"]) == can("Rita", ["finance"]) == ["deny", "extend"]


def test_one_denial_denies_even_from_the_person_who_asked(journal, shop):
    shop.deploy(**MONEY)
    asked = journal.approve(shop.run(5000).id, by="ann", roles="finance")
    journal.deny(asked.id, "My mistake", by="rita", roles="finance")
    with pytest.raises(AlreadyDecided, match="denied by 'rita'"):
        journal.approve(asked.id, by="bob", roles="finance")
    with pytest.raises(ApprovalDenied, match="My mistake"):
        shop.run(5000)


def test_an_amendment_drops_other_approvals_and_is_seconded_with_the_same_set(journal, shop):
    shop.deploy(approvers=2)
    asked = shop.run(500).id
    journal.approve(asked, by="ann")
    amended = journal.approve(asked, by="bob", set={"amount": 200})
    assert (amended.status, amended.approved_by, amended.amended) == ("pending", ("bob",), {"amount": 200})
    with pytest.raises(AlreadyDecided, match=r"'bob' has amended .* to amount=200"):
        journal.approve(asked, by="ann")
    assert journal.approve(asked, by="ann", set={"amount": 500}).amended == {}
    assert journal.approve(asked, by="bob", set={"amount": 200}).approved_by == ("bob",)
    assert journal.approve(asked, by="ann", set={"note": "", "amount": 200}).status == "approved"
    assert shop.run(500) == 200


def test_one_person_cannot_amend_a_small_refund_into_a_large_one(journal, shop):
    shop.deploy(**MONEY, summary="Refund ${amount}")
    first = journal.approve(shop.run(250).id, by="ann", roles="finance", set={"amount": 1_000_000})
    again = shop.run(250)
    assert again.id != first.id and again == shop.run(250) and again.summary.endswith("ann. Refund $1000000")
    assert (again.arguments["amount"], again.first_asked, again.approvers) == (1_000_000, {"amount": 250}, 2)
    journal.approve(again.id, by="ann", roles="finance")
    assert shop.run(250).status == "pending" and shop.paid == []
    journal.approve(again.id, by="bob", roles="finance", set={"amount": 1_000_000})
    assert shop.run(250) == shop.run(250) == 1_000_000 and shop.paid == [1_000_000]


@pytest.mark.parametrize(
    ("policy", "amendment", "needs"),
    [
        ({"role": lambda amount: "cfo" if amount > 1000 else "finance"}, {"amount": 5000}, (("finance", "cfo"), ())),
        ({"not_by": "{requester}"}, {"requester": "Ann"}, ((), ("rita", "Ann"))),
    ],
)
def test_an_amended_call_needs_the_roles_and_bars_the_people_of_both_versions(journal, shop, policy, amendment, needs):
    shop.deploy(**policy)
    journal.approve(shop.run(250).id, by="ann", roles="finance", set=amendment)
    again = shop.run(250)
    assert (again.roles, again.not_by) == needs


def test_a_denial_of_an_amended_call_covers_both_versions(journal):
    shop = Shop(journal, is_async=False)
    shop.deploy(**MONEY)
    journal.approve(shop.run(250).id, by="ann", roles="finance", set={"amount": 5000})
    journal.deny(shop.run(250).id, by="bob", roles="finance")
    with journal.run("r"):
        for amount in (250, 250, 5000):
            with pytest.raises(ApprovalDenied):
                shop.refund(amount)


@pytest.mark.parametrize(
    ("today", "shown"),
    [({"approvers": 2}, 200), ({"role": "cfo"}, 200), ({"not_by": "ANN"}, 200), ({"amend": "note"}, 250)],
)
def test_an_approval_that_is_not_enough_for_todays_code_is_asked_for_again(journal, shop, today, shown):
    shop.deploy()
    first = journal.approve(shop.run(250).id, by="ann", set={"amount": 200})
    shop.deploy(**today)
    again = shop.run(250)
    assert again.id != first.id and again.arguments["amount"] == shown and shop.paid == []
    Policy().approval(journal, again)
    assert shop.run(250) == shown


def test_an_approval_that_named_nobody_does_not_get_past_a_new_not_by(journal, shop):
    shop.deploy()
    asked = shop.run(250)
    shop.deploy(not_by="{requester}")
    journal.approve(asked.id)  # It may be Rita who does this, through a service's account.
    again = shop.run(250)
    assert shop.paid == [] and again.id != asked.id and again.not_by == ("rita",)


@pytest.mark.parametrize("order", ["", "x" * 5000], ids=["blank", "too long"])
def test_an_amendment_that_gives_no_key_is_asked_about_again(journal, order):
    shop = Shop(journal, is_async=False)
    shop.refund = approval_gate(side_effect(key="refund:{order}")(lambda order: order))
    journal.approve(shop.run("A").id, set={"order": order})
    again = shop.run("A")
    assert "that the code refuses" in again.summary
    journal.approve(again.id, set={"order": "B"})
    assert shop.run("A") == "B"


def test_an_amendment_that_the_summary_cannot_show_is_asked_about_without_it(journal, shop):
    shop.deploy(approvers=lambda note: 1 if note else 2, summary=lambda note: note.split()[0])
    journal.approve(shop.run(250, "rita", "late").id, by="ann", set={"note": ""})
    again = shop.run(250, "rita", "late")
    assert (again.arguments["note"], again.approvers) == ("", 2) and again.summary.endswith("approval of ann.")


def test_an_approval_that_is_enough_for_todays_code_stands(journal, shop):
    shop.deploy()
    journal.approve(shop.run(250).id, by="ann", roles=["finance"])
    shop.deploy(**MONEY)
    assert shop.run(250) == 250


def test_a_pending_approval_takes_on_a_stricter_policy_and_never_a_looser_one(journal, shop):
    told = []
    journal.on_approval(lambda approval: told.append((approval.approvers, approval.roles)))
    shop.deploy(approvers=3, role="finance")
    asked = shop.run(250).id
    journal.approve(asked, by="ann", roles=["finance"])
    journal.approve(asked, by="bob", roles=["finance", "treasury"])
    for policy in ({"role": "treasury"}, {}):
        shop.deploy(**policy)
        now = shop.run(250)
        assert (now.id, now.approvers, now.roles, now.approved_by) == (asked, 3, ("treasury",), ("bob",))
    assert told == [(3, ("finance",)), (3, ("treasury",))]


def test_a_spent_approval_is_not_judged_again(journal):
    def attempt(**policy):
        with journal.run("r"):
            return approval_gate(**policy)(lambda: durable.wait_for_signal("go"))()

    with pytest.raises(ApprovalPending) as pending:
        attempt()
    journal.approve(pending.value.approval_id)
    with pytest.raises(durable.Waiting):
        attempt()
    journal.signal("r", "go", 7)
    assert attempt(approvers=2) == 7


def test_a_kill_while_asking_again_keeps_the_amendment(world):
    world.write("""
        from durable._journal.approvals import Request

        append = Request.append
        def die_first(request, record, after=()):
            if b"amount" in bytes(getattr(record, "carried", b"")):
                die_once()
            return append(request, record, after)
        Request.append = die_first

        @approval_gate(approvers=lambda amount: 2 if amount > 1000 else 1)
        def refund(amount: int): did(amount)

        @workflow(id="r", journal=journal)
        def flow(): refund(250)
    """)
    world.call("flow()")
    world.journal.approve(world.journal.approvals()[0].id, by="ann", set={"amount": 5000})
    assert world.call("flow()").killed and world.call("flow()").error == "ApprovalPending"
    [again] = world.journal.approvals()
    assert (again.arguments, again.approvers, world.did) == ({"amount": 5000}, 2, [])


def test_people_who_approve_at_once_are_all_counted(each_journal):
    shop, together = Shop(each_journal, is_async=False), threading.Barrier(6)
    shop.deploy(approvers=3)
    asked = shop.run(250).id

    def approve(name):
        together.wait()
        return each_journal.approve(asked, by=name)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(approve, "abcabc"))
    assert sorted(each_journal.approval(asked).approved_by) == ["a", "b", "c"] and shop.run(250) == 250


@pytest.mark.parametrize(
    ("first", "later", "counted"),
    [(None, None, True), (1, 1, True), (1, 2, False), (1, None, False), (None, 1, False)],
)
def test_whoever_loses_a_race_is_counted_too_or_told(journal, monkeypatch, first, later, counted):
    shop, append = Shop(journal, is_async=False), Request.append
    shop.deploy(approvers=2)
    asked = shop.run(250).id

    def overtaken(request, record, after):
        monkeypatch.setattr(Request, "append", append)
        journal.approve(asked, by="ann", set=first and {"amount": first})
        return append(request, record, after)

    monkeypatch.setattr(Request, "append", overtaken)
    if counted:
        assert journal.approve(asked, by="bob", set=later and {"amount": later}).approved_by == ("ann", "bob")
    else:
        with pytest.raises(AlreadyDecided, match="'ann' has"):
            journal.approve(asked, by="bob", set=later and {"amount": later})
        assert journal.approval(asked).approved_by == ("ann",)


def test_a_standing_grant_covers_only_calls_that_need_its_role(journal, shop):
    shop.deploy(standing="{requester}", role=lambda amount: "cfo" if amount > 1000 else "finance")
    journal.approve(shop.run(1).id, by="ann", roles=["FINANCE", "cfo"], standing="1h")
    assert journal.grants()[0].role == "finance"
    assert shop.run(2, run="small") == 2 and shop.run(5000, run="large").roles == ("cfo",)
    shop.deploy(standing="{requester}")
    assert shop.run(3, run="no role").status == "pending"


def test_not_yet_denies_one_call_and_the_next_asks_again(journal):
    deploy = approval_gate(lambda: "deployed")

    def attempt():
        with journal.run("r"):
            with pytest.raises(ApprovalDenied, match=r"for now.*Fix the tests") as denied:
                deploy()
            return denied.value.final, deploy()

    for decide in (lambda each: journal.deny(each, "Fix the tests", final=False), journal.approve):
        with pytest.raises(ApprovalPending) as pending:
            attempt()
        decide(pending.value.approval_id)
    assert attempt() == (False, "deployed")


def test_a_run_that_not_yet_ended_asks_again_when_it_is_run_again(journal, shop):
    shop.deploy()
    first = journal.deny(shop.run(250).id, final=False)
    with pytest.raises(AlreadyDecided, match="for now"):
        journal.deny(first.id)
    with pytest.raises(ApprovalDenied):
        shop.run(250)
    assert not first.final and shop.run(250).id != first.id


def test_a_gate_given_by_name_has_a_policy_and_the_model_is_told_of_not_yet(journal):
    toolbox = Toolbox({"refund": [approval_gate(**MONEY), side_effect()]})

    def attempt():
        with journal.run("r"):
            return [toolbox.call("refund", {"amount": 250, "requester": "rita"}, dict, lane=lane) for lane in "12"]

    def waiting():
        with pytest.raises(ApprovalPending) as pending:
            attempt()
        return journal.approval(pending.value.approval_id)

    journal.deny(waiting().id, "Check first", by="rita", roles="finance", final=False)
    journal.approve(waiting().id, by="ann", roles="finance", set={"amount": 5000})
    Policy().approval(journal, waiting())
    denied, paid = attempt()
    assert "ask again" in denied.note and paid.value["amount"] == 5000 and '{"amount": 5000}' in paid.note


class Team(enum.Enum):
    FINANCE = "finance"


@pytest.mark.parametrize(
    ("not_by", "requester", "barred"),
    [
        ("{requester}", ["bob", " ann"], ("ann", "bob")),
        ("{requester}", 7, ("7",)),
        ("{requester}", Team.FINANCE, ("finance",)),
        (["{requester}@shop", "Doe, Jane"], "ann", ("Doe, Jane", "ann@shop")),
        (lambda requester: {requester, "bob"}, "ann", ("ann", "bob")),
    ],
)
def test_not_by_takes_one_name_or_several(journal, not_by, requester, barred):
    shop = Shop(journal, is_async=False)
    shop.deploy(not_by=not_by)
    assert shop.run(1, requester).not_by == barred


@pytest.mark.parametrize(
    "policy",
    [
        *({"approvers": bad} for bad in (0, -1, True, 1.5, "2", lambda amont: 1)),
        *({option: bad} for option in ("role", "not_by") for bad in ("", " ", "{amont}", 7)),
        *({"amend": bad} for bad in (["amont"], False, [1])),
        {"not_by": "{requester},{note}"},
        {"standing": "{requester}", "approvers": 1},
        {"standing": "{requester}", "not_by": "ann"},
        *({"ignore": "note", option: "{note}"} for option in ("role", "not_by")),
        {"ignore": "note", "approvers": lambda note="": 1},
        {"ignore": "note", "amend": ["note"]},
    ],
)
def test_a_policy_that_cannot_be_kept_is_refused_at_decoration(journal, policy):
    with pytest.raises(UsageError):
        Shop(journal, is_async=False).deploy(**policy)


@pytest.mark.parametrize(
    ("policy", "requester"),
    [
        ({"approvers": lambda requester: requester}, 0),
        *(({option: "{requester}"}, blank) for option in ("role", "not_by") for blank in (None, " ", [""], {"id": 1})),
        ({"role": lambda: None}, "ann"),
        ({"not_by": "{requester}"}, "\u200b"),
    ],
)
def test_a_policy_that_comes_out_blank_is_refused_and_nobody_is_asked(journal, policy, requester):
    shop = Shop(journal, is_async=False)
    shop.deploy(**policy)
    with pytest.raises(UsageError):
        shop.run(1, requester)
    assert journal.approvals() == [] and shop.paid == []
