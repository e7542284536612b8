import os

from model_server import ModelServer, ToolCall, calls, turns

from durable import Journal, side_effect

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", DO_NOT_TRACK="true")
journal = Journal("sqlite:///journal.db")
sent = []


@side_effect(key="refund:{order}")
def refund(order: str) -> str:
    """Pay an order back."""
    sent.append(order)
    return "refunded"


with ModelServer(turns(calls(ToolCall("refund", {"order": "7"})), "Done.")) as server:
    from durable_praisonai import durable_agent
    from praisonaiagents import Agent

    for _ in range(2):
        agent = Agent(name="clerk", model="openai/m", base_url=server.openai_url, api_key="test", tools=[refund])
        with journal.run("ticket"):
            assert durable_agent(agent).chat("Go.") == "Done."
    assert (sent, len(server.requests)) == (["7"], 2)
