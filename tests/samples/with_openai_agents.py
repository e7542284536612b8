from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from durable_openai_agents import durable_agent
from model_server import ModelServer, ToolCall, calls, turns
from openai import AsyncOpenAI

from durable import Journal, side_effect

set_tracing_disabled(True)
journal = Journal("sqlite:///journal.db")
sent = []


@side_effect(key="refund:{order}")
def refund(order: str) -> str:
    """Pay an order back."""
    sent.append(order)
    return "refunded"


with ModelServer(turns(calls(ToolCall("refund", {"order": "7"})), "Done.")) as server:
    model = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=server.openai_url, api_key="test"))
    agent = durable_agent(Agent(name="clerk", model=model, tools=[function_tool(refund)]))
    for _ in range(2):
        with journal.run("ticket"):
            assert Runner.run_sync(agent, "Go.").final_output == "Done."
    assert (sent, len(server.requests)) == (["7"], 2)
