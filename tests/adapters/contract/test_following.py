"""A streamed reply reaches `journal.follow` piece by piece, while the model is still writing it."""

import json
from contextlib import suppress

import pytest

from durable import NotFound
from tests.adapters.contract.scenario import refund_tool
from tests.support.model_server import Reply, turns
from tests.support.world import until

WORDS = ["Alpha ", "bravo ", "charlie."]


def followed(journal):
    """Each word in order, with the update that first has it."""
    with suppress(NotFound):
        values = [json.dumps(update.value) for update in journal.follow("r", timeout=0) if update.kind == "value"]
        places = {word: [place for place, value in enumerate(values) if word in value] for word in WORDS}
        return {word: found[0] for word, found in places.items() if found}
    return {}


def test_streamed_text_reaches_a_follower_before_the_reply_has_ended(agent, journal, server):
    if "stream" not in agent.way:
        pytest.skip("This way streams nothing.")

    def hold_back_the_last_word(event):
        if WORDS[-1] in json.dumps(event) and not seen_meanwhile:
            seen_meanwhile.append(until(lambda: followed(journal), 30))

    seen_meanwhile = []
    server.script = turns(Reply("".join(WORDS), before_event=hold_back_the_last_word))
    assert [agent.attempt([refund_tool()]) for _ in range(2)] == ["".join(WORDS)] * 2
    assert WORDS[0] in seen_meanwhile[0]
    first, second, third = followed(journal).values()
    assert first < second < third
