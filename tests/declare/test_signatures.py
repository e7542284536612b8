import sys

import pytest

import durable
from tests.support.modes import both_modes


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
@both_modes
def test_an_annotation_may_name_what_is_not_defined(journal, mode):
    source = """
        def key(amount: Missing) -> Missing: return str(amount)

        @durable.approval_gate(when=key, summary=key)
        @durable.side_effect(key=key, undo=key)
        async def pay(amount: int, note: Missing | None = None) -> list[Missing]: return amount

        @durable.workflow(id=key, journal=journal)
        async def flow(amount: Missing): return await pay(amount)
    """
    flow = mode.function(source, durable=durable, journal=journal)
    with pytest.raises(durable.ApprovalPending) as pending:
        mode.finish(flow(1))
    with pytest.raises(durable.UsageError, match="takes a whole number"):
        journal.approve(pending.value.approval_id, set={"amount": "two"})
    journal.approve(pending.value.approval_id, set={"amount": 2})
    assert mode.finish(flow(1)) == 2
