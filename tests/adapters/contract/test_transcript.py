"""What an operator reads of an agent's run."""

from durable import Reply as Said
from durable import ToolCall as Called
from tests.support.model_server import Reply, ToolCall, turns


def test_a_timeline_gives_what_the_model_said_and_called_and_the_tokens(agent, server, journal):
    def look_up(order: str) -> str:
        """Look an order up."""
        return "shipped"

    asked = (ToolCall("look_up", {"order": "A-7"}), ToolCall("look_up", {"order": "B-8"}))
    server.script = turns(Reply("Let me look.", asked), "Both have shipped.")
    with journal.run("r"):
        agent.ask([look_up])
    run = journal.show("r")
    asks = [event for event in run.events if event.kind == "model"]
    assert asks[0].reply == Said("Let me look.", tuple(Called(call.name, call.arguments) for call in asked))
    # A framework may take the first text of a stream for the answer, and ask no more.
    assert [event.reply for event in asks[1:]] == [Said("Both have shipped.")] * (len(server.requests) - 1)
    assert run.tokens == 18 * sum(event.input_tokens is not None for event in asks)
