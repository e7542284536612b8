import csv
import io

import pytest


def test_the_audit_is_a_table_json_or_csv_and_takes_every_filter(cli, journal, attempt):
    first, second = attempt("t:1", "A-1"), attempt("t:2", "A-2")
    journal.approve(first, by="Ana", roles=["finance", "lead"], reason='Lost, "for good"\nin the post')
    journal.deny(second, by="Bo")
    assert all(each in cli("audit").out for each in ("Ana (finance, lead)", "refund(order=..., amount=", "in the post"))
    denied, approved = cli("audit", "--json").json
    rows = list(csv.DictReader(io.StringIO(cli("audit", "--csv").out)))
    assert rows == [denied | {"roles": ""}, approved | {"roles": "finance, lead"}]
    for flags in (["--by", "ana"], ["--run", "t:1"], ["--after", denied["id"]], ["--until", denied["at"]]):
        assert cli("audit", "--json", "--since", "1h", *flags).json == [approved]
    assert cli("audit", "--json", "--limit", "1").json == [denied]
    assert "No matching audit entries" in cli("audit", "--until", "2020-01-01").out


@pytest.mark.parametrize("flags", [["--csv", "--json"], ["--csv", "--since", "3/4/26"], ["--after", "nothing"]])
def test_bad_input_prints_nothing_but_its_cause(cli, flags):
    ran = cli("audit", *flags)
    assert (ran.code, ran.out) == (2, "") and ran.err.startswith("error: ")


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\n=1", "\uff1d1"])
def test_a_cell_that_starts_like_a_formula_stays_text(cli, journal, attempt, cell):
    journal.cancel(journal.approval(attempt(cell)).run_id, cell, by=cell)
    [row] = csv.DictReader(io.StringIO(cli("audit", "--csv").out))
    assert [row[column][0] for column in ("by", "target", "run_id", "reason")] == ["'"] * 4


@pytest.mark.parametrize("flags", [[], ["--csv"], ["--json"]])
def test_nothing_that_was_stored_can_drive_the_terminal(cli, journal, attempt, flags):
    odd = "a\x1b[2J\x9b\u202e\rb"
    journal.approve(attempt(odd, odd), by=odd, roles=odd, reason=odd)
    out = cli("audit", *flags).out
    assert "[2J" in out and out.replace("\n", "").isprintable()


def test_approvals_and_grants_take_their_filters(cli, journal, attempt):
    first, second = attempt("t:1", "A-1"), attempt("t:2", "B-2")
    for flags in (["--search", "b-2"], ["--after", first, "--name", "refund"]):
        assert [each["id"] for each in cli("approvals", "--json", *flags).json] == [second]
    assert "No matching approvals" in cli("approvals", "--name", "other").out
    journal.approve(first, standing="1h")
    grant = journal.revoke(journal.grants()[0].id)
    assert grant.id in cli("grants", "--revoked").out and grant.id not in cli("grants").out


def test_a_fork_is_signed(cli, attempt):
    attempt()
    cli("fork", "ticket:1", "--at", "refund", "--as", "again", "--by", "Ana", "--reason", "A better prompt")
    assert "Forked by Ana: A better prompt" in cli("show", "again").out
