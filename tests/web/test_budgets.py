"""A budget in the console."""

from durable import Budget
from tests.budgets.rig import Model, attempt, parked
from tests.web.rig import mounted
from tests.web.test_pages import shown, text, visiting


def test_the_inbox_and_the_run_show_the_spend_and_a_person_can_grant_more(journal):
    model = Model()
    approval = parked(attempt, journal, Budget(calls=2), model.loop)
    with mounted(journal) as address, visiting(address) as web:
        inbox = web.get("/")
        assert "20 tokens in 2 of 2 calls" in text(inbox) and "Amend" not in text(inbox)
        assert "20 tokens in 2 of 2 calls" in text(web.get("/run", params={"id": "r"}))
        web.post(f"/approvals/{approval}/approve", data={"shown": shown(inbox)})
    parked(attempt, journal, Budget(calls=2), model.loop)
    assert len(model.asked) == 4
