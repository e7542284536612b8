import pytest

from durable import ApprovalDenied, ApprovalPending, approval_gate


def test_an_approval_is_listed_and_then_runs_with_its_amendment(cli, attempt, journal):
    approval_id = attempt()
    [listed] = cli("approvals", "--json").json
    assert (listed["id"], listed["run_id"], listed["name"]) == (approval_id, "ticket:1", "refund")
    assert listed["arguments"] == {"order": "A-1", "amount": 250, "fails": False}
    assert 'refund(order="A-1", amount=250, fails=false)' in cli("approvals").out
    assert cli("approvals", "--run", "other", "--json").json == []

    ran = cli("approve", f" {approval_id.upper()} ", "--set", "amount = 200", "--by", "lead", "--reason", "Worn")
    assert ran.code == 0
    assert "amount=200" in ran.out
    assert (journal.approval(approval_id).decided_by, journal.approval(approval_id).reason) == ("lead", "Worn")
    assert attempt() == 200


def test_a_denial_reaches_the_run_and_cannot_be_contradicted(cli, attempt):
    approval_id = attempt()
    assert cli("deny", approval_id, "--reason", "Too late", "--json").json["status"] == "denied"
    assert cli("deny", approval_id).code == 0
    refused = cli("approve", approval_id)
    assert refused.code == 4
    assert "already denied" in refused.err
    with pytest.raises(ApprovalDenied, match="Too late"):
        attempt()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "amount"], "NAME=JSON"),
        (["--set", "amount=lots"], "must be JSON"),
        (["--set", "amount=NaN"], "must be JSON"),
        (["--set", "amount=" + "[" * 100_000], "must be JSON"),
        (["--set", 'order="\udcff"'], "must be JSON"),
        (["--set", "amount=1", "--set", "amount=2"], "twice"),
        (["--set", "price=1"], "no argument 'price'"),
        (["--set", 'amount="1"'], "takes a whole number"),
        (["--standing", "60"], "no unit"),
        (["--standing", ""], "not a duration"),
        (["--standing", "31d"], "30 days"),
    ],
    ids=range(11),
)
def test_a_bad_decision_names_its_cause_and_changes_nothing(cli, attempt, journal, options, cause):
    approval_id = attempt()
    ran = cli("approve", approval_id, *options)
    assert (ran.code, ran.out) == (2, "")
    assert cause in ran.err
    assert journal.approval(approval_id).status == "pending"


def test_a_standing_grant_is_listed_until_it_is_revoked(cli, attempt):
    cli("approve", attempt(), "--standing", "1h30m")
    [grant] = cli("grants", "--json").json
    assert (grant["name"], grant["scope"]) == ("refund", "A-1")
    assert grant["expires_at"].endswith("+00:00")
    assert grant["id"] in cli("grants").out
    assert cli("revoke", grant["id"], "--json").json["revoked"] is True
    assert cli("grants", "--json").json == []


def test_extend_moves_the_expiry(cli, attempt):
    approval_id = attempt()
    assert cli("extend", approval_id, "20 days").code == 0
    assert "in 19d23h" in cli("approvals").out
    cli("extend", approval_id)
    assert "in 6d23h" in cli("approvals").out


@pytest.fixture
def large(journal):
    wire = approval_gate(approvers=2, role="finance", not_by="rita")(lambda amount: amount)
    with pytest.raises(ApprovalPending, match="waits for 2 people") as pending, journal.run("r"):
        wire(5000)
    return pending.value.approval_id


def test_each_person_is_told_where_the_approval_stands_and_who_was_first(cli, large):
    def approve(name, *more):
        return cli("approve", large, "--by", name, "--role", "ops", "--role", "finance", *more)

    assert "until 1 more person approves." in approve("ann").out
    assert "drops the approval of ann" in approve("bob", "--set", "amount=4000").out
    listed = cli("approvals").out
    for line in ('amended by bob: {"amount": 4000}', "approved by 1 of 2: bob", "the role: finance", "not by: rita"):
        assert line in listed
    unseen = approve("ann")
    assert unseen.code == 4 and "amount=4000" in unseen.err
    assert approve("ann", "--set", "amount=4000").out.startswith("Approved")
    late = approve("cy", "--set", "amount=4000")
    assert late.code == 0 and late.out.startswith("Already approved by bob, ann at")
    found = approve("cy", "--set", "amount=4000", "--json").json
    assert found["approved_by"] == ["bob", "ann"] and found["consents"][0]["roles"] == ["ops", "finance"]
    assert "approved by bob, ann" in cli("show", "r").out


@pytest.mark.parametrize("command", ["approve", "deny", "extend"])
def test_each_decision_needs_a_name_and_the_role(cli, large, command):
    given = (
        ["--role", "finance"],
        ["--by", "ann"],
        ["--by", "ann", "--role", " "],
        ["--by", "ann", "--role", "finance"],
    )
    assert [cli(command, large, *options).code for options in given] == [2, 4, 2, 0]


def test_not_yet_is_on_record_and_a_second_denier_is_told_who_was_first(cli, attempt, journal):
    approval_id = attempt()
    assert cli("deny", approval_id, "--not-yet", "--by", "ann").out.startswith("Denied for now")
    assert cli("deny", approval_id, "--not-yet", "--by", "bob").out.startswith("Already denied by ann")
    assert not journal.approval(approval_id).final


def test_revoking_says_whether_another_grant_still_covers_the_same_calls(cli, attempt, journal):
    asked = [attempt("one"), attempt("two"), attempt("three", "B-2")]
    first, second, _ = (journal.approve(each, standing="1h").grant_id for each in asked)
    assert [grant.also_covered_by for grant in journal.grants()] == [(second,), (first,), ()]
    assert (
        f'still runs unasked in the scope "A-1", under {second}'
        in cli("revoke", first, "--by", "ann", "--reason", "A slip").out
    )
    assert "asks again" in cli("revoke", second).out
    grant = journal.grant(first)
    assert (grant.approval_id, grant.revoked_by, grant.also_covered_by) == (asked[0], "ann", ())
    assert "A slip" in cli("grants", "--revoked").out


def test_approvals_are_listed_for_who_may_approve_them_and_lead_with_their_amendment(cli, journal):
    wire = approval_gate(approvers=2, role="finance", not_by="{requester}")(lambda amount, requester: amount)
    with pytest.raises(ApprovalPending) as pending, journal.run("r"):
        wire(250, "rita")
    journal.approve(pending.value.approval_id, by="ann", roles="finance", set={"amount": 200})
    for name, role, count in (
        ("bob", "Finance", 1),
        ("bob", "sales", 0),
        ("Ann", "finance", 0),
        ("rita", "finance", 0),
    ):
        assert len(cli("approvals", "--approver", name, "--role", role, "--json").json) == count
    assert "--approver" in cli("approvals", "--role", "finance").err
    assert "(amount=200, " in cli("approvals").out and 'in place of: {"amount": 250}' in cli("approvals").out


def test_the_history_of_decisions_is_the_audit_of_those_actions(cli, attempt, journal):
    journal.extend(approval_id := attempt())
    journal.deny(approval_id)
    journal.approve(attempt("other"))
    for asked in (["--action", "approve", "--action", " Deny"], ["--action", "approve,deny"]):
        assert [entry["action"] for entry in cli("audit", *asked, "--json").json] == ["approve", "deny"]
    assert "no action 'denied'" in cli("audit", "--action", "denied").err
