"""What the inbox costs, and what its forms make of what people type."""

import html
import re
from collections import Counter
from decimal import Decimal
from typing import Literal

import pytest

import durable
from benchmarks.console import build_queue
from tests.web.rig import mounted
from tests.web.test_pages import shown, text, visiting


@pytest.fixture
def web(console):
    with visiting(console) as client:
        yield client


def test_an_unfiltered_page_reads_no_more_among_10000_approvals_than_among_100(tmp_path, monkeypatch):
    def cost(size):
        counts = Counter()

        def counted(method):
            def call(*args, **kwargs):
                found = method(*args, **kwargs)
                counts.update(calls=1, rows=len(found) if isinstance(found, list) else 1)
                return found

            return call

        url = f"sqlite:///{tmp_path}/{size}.db"
        with build_queue(url, size) as journal, mounted(journal) as address, visiting(address) as web:
            assert journal.stats().approvals.count == size
            middle, store = journal.approvals(limit=50)[-1].id, journal._backend.store
            for name in ("read", "length", "streams", "tagged"):
                monkeypatch.setattr(store, name, counted(getattr(store, name)))
            for page in (web.get("/"), web.get("/", params={"after": middle})):
                assert page.text.count("<article") == 25
                counts.update(bytes=len(page.content))
        return counts

    few, many = cost(100), cost(10_000)
    assert all(0 < many[measure] <= 1.5 * few[measure] for measure in ("calls", "rows", "bytes")), (few, many)


def test_a_page_after_an_approval_that_has_gone_leads_to_the_first_with_its_filters(web):
    assert web.get("/?search=acme&after=0123456789abcdef").headers["location"].endswith("/?search=acme")


@pytest.mark.parametrize(
    ("annotation", "asked", "typed", "runs_with"),
    [
        (int, 250, "\uff12\uff10\uff10\u00a0", 200),
        (int, 250, "+007", 7),
        (int, 2**70, str(2**70 + 1), 2**70 + 1),
        (float, 2.5, "\u2212.5", -0.5),
        (Decimal, Decimal("1.10"), "0.30", Decimal("0.30")),
        (int | None, None, "5", 5),
        (str, "a", " 12 ", "12"),
        (str, "a", '"quoted"', '"quoted"'),
        (str, "a", "", ""),
        (str, "a\tb", '"c\\td"', "c\td"),
        (Literal[1, "1"], 1, '"1"', "1"),
        (int | str, 1, '"one"', "one"),
        (list[str], ["a"], "", []),
        (list[str], ["a\nb"], '["c"]', ["c"]),
    ],
)
def test_a_field_starts_as_no_change_and_gives_what_was_typed(web, journal, annotation, asked, typed, runs_with):
    @durable.approval_gate
    def gate(value: annotation):
        return value

    def attempt():
        with journal.run("r"):
            return gate(asked)

    with pytest.raises(durable.ApprovalPending) as pending:
        attempt()
    here = f"/approvals/{pending.value.approval_id}"
    page = web.get(here)
    control = r'name="set.value"(?: value="(.*?)"|[^>]*>\n(.*?)</textarea>|>.*?value="([^"]*)" selected)'
    untouched = html.unescape("".join(re.search(control, page.text, re.DOTALL).groups("")))
    form = {"shown": shown(page)}
    assert "No argument was changed" in text(web.post(here + "/amend", data=form | {"set.value": untouched}))
    assert web.post(here + "/amend", data=form | {"set.value": typed}).status_code == 303
    assert repr(attempt()) == repr(runs_with)


def test_whoever_revokes_second_is_told_who_was_first(web, shop, journal):
    grant_id = journal.approve(shop.refund("r"), standing="1h").grant_id
    journal.revoke(grant_id, by="ann")
    late = web.post(f"/grants/{grant_id}/revoke", data={"reason": "It was a slip"})
    assert late.status_code == 409 and "already revoked by ann" in text(late) and "It was a slip" in text(late)
