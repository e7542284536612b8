"""An agent that is killed at each of its boundaries finishes, pays for no reply twice and repeats no effect."""

import pytest
from pydantic_ai import RunContext

from durable import Journal, approval_gate, durable_step, side_effect
from durable.testing import crash_test
from tests.adapters.contract.scenario import PROMPT, did, done, pay, refund_tool
from tests.adapters.pydantic_ai_adapter.agents import agent_on, ask
from tests.support.model_server import ToolCall, calls, turns
from tests.support.real_model import RealModel

pytestmark = [pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"), pytest.mark.timeout(3600)]


@durable_step
def look_up(ctx: RunContext, order: str) -> str:
    """Find an order."""
    ctx.enqueue("The customer is waiting.")
    return "Found."


async def email(text: str) -> str:
    """Tell the customer."""
    did("emailed")
    return "Sent."


class Trial:
    def __init__(self, server, way):
        self._server, self._way = server, way

    def ask(self, *guards, **options):
        tools = [look_up, email, refund_tool(*guards)]
        return ask(agent_on(self._server.openai_url, tools, **options), self._way, PROMPT)

    def flow(self):
        with Journal().run("r"):
            return self.ask(approval_gate, side_effect)

    def reset(self):
        open("did.log", "w").close()
        self._server.requests.clear()

    def require_nothing_repeated(self, turns):
        assert sorted(line.split()[0] for line in done()) == ["emailed", "paid"]
        asked = [request.turn for request in self._server.requests]
        assert sorted(set(asked)) == list(range(turns)) and asked == sorted(asked)
        assert len(asked) <= turns + 1  # A reply that the kill kept from being recorded is asked for again.


EVERY = [pytest.param(way, [None], marks=pytest.mark.long, id=way) for way in ("run", "run_stream", "run_sync", "iter")]


@pytest.mark.parametrize(("way", "points"), [("run", [4, 14]), ("run_stream", [9]), *EVERY])
def test_a_kill_at_a_boundary_changes_no_request_and_repeats_nothing(server, way, points):
    def check(answer):
        trial.require_nothing_repeated(3)
        assert answer == "Done." and all(body in expected for body in server.bodies)

    look, tell = ToolCall("look_up", {"order": "7"}), ToolCall("email", {"text": "Sorry."})
    server.script, trial = turns(calls(look), calls(tell, pay()), "Done."), Trial(server, way)
    trial.ask(bare=True)
    expected = server.bodies
    for point in points:
        assert crash_test(trial.flow, reset=trial.reset, check=check, only=point).undecided == ()


@pytest.mark.long
def test_nor_does_it_with_a_real_model_that_never_answers_alike(server, way):
    def answering(request):
        reply = real.answering(request)
        answers.append(reply.text)
        return reply

    def check(answer):
        trial.require_nothing_repeated(2)
        assert answer == answers[-1]

    answers, trial = [], Trial(server, way)
    with RealModel() as real:
        server.script = turns(real.calling("look_up", "email", "refund"), answering)
        trial.ask(bare=True)
        assert crash_test(trial.flow, reset=trial.reset, check=check).undecided == ()
    assert len(set(answers)) > len(answers) / 2
