from durable import Journal, side_effect

journal = Journal(create=True)
sent = []


@side_effect(key="refund:{order}")
def refund(order: str) -> str:
    """Pay an order back."""
    sent.append(order)
    return "refunded"


for run_id in ("one", "another"):
    with journal.run(run_id):
        assert refund("7") == "refunded"
assert sent == ["7"] and journal.url.startswith("postgres")
