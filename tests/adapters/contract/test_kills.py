"""A real SIGKILL, in a fork of this process so that the framework is imported once."""

import multiprocessing
import os
import signal

import pytest

from durable import Journal, OutcomeUnknown, approval_gate, durable_step, side_effect
from durable.testing import crash_test
from tests.adapters.contract.scenario import did, done, pay, refund_tool
from tests.support.model_server import ToolCall, calls, turns

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def killed(agent, journal, functions, **options):
    def attempt():
        with Journal(journal.url).run("r"):
            agent.ask(functions, **options)

    child = multiprocessing.get_context("fork").Process(target=attempt)
    child.start()
    child.join(120)
    status = child.exitcode
    child.kill()
    assert status == -signal.SIGKILL


@pytest.fixture(autouse=True)
def _warm(agent, server):
    """Frameworks import much at first use, which each child would otherwise do for itself."""
    server.script = turns(calls(ToolCall("look_up")), "Done.")
    agent.attempt([look_up], run_id="warm")
    server.requests.clear()
    server.script = turns(calls(pay()), "Done.")


def look_up() -> str:
    """Find the order."""
    return "Found."


@pytest.mark.parametrize("landed", [True, pytest.param(False, marks=pytest.mark.long)])
def test_an_undecorated_tool_that_was_killed_waits_to_be_settled(agent, journal, server, landed):
    killed(agent, journal, [refund_tool(then=die)])
    with pytest.raises(OutcomeUnknown) as unknown:
        agent.attempt([refund_tool()])
    [effect] = journal.effects(unknown=True)
    assert (effect.key, effect.name, effect.arguments) == (unknown.value.key, "refund", pay().arguments)
    assert (done(), len(server.requests)) == (["paid 250"], 1)
    journal.settle(effect.key, done=landed, result="It went through." if landed else None)
    assert agent.attempt([refund_tool()]) == "Done."
    assert agent.told == ["It went through." if landed else "Paid 250."]
    assert len(done()) == (1 if landed else 2)


@pytest.mark.parametrize(
    ("decorators", "options"),
    [
        pytest.param([], {"effects": False}, id="effects=False"),
        pytest.param([durable_step], {}, id="a step", marks=pytest.mark.long),
        pytest.param([], {"tools": {"refund": durable_step()}}, id="a step by name", marks=pytest.mark.long),
    ],
)
def test_a_tool_that_is_safe_to_repeat_runs_again(agent, journal, server, decorators, options):
    killed(agent, journal, [refund_tool(*decorators, then=die)], **options)
    assert agent.attempt([refund_tool(*decorators)], **options) == "Done."
    assert (done(), agent.turns) == (["paid 250"] * 2, [0, 1])


def test_a_tool_that_had_begun_a_recorded_call_is_reentered_and_its_effect_is_not_repeated(agent, journal):
    email = side_effect(name="email")(lambda: did("emailed"))
    killed(agent, journal, [refund_tool(then=lambda: email() or die())])
    assert (agent.attempt([refund_tool(then=email)]), done().count("emailed")) == ("Done.", 1)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_kill_at_any_point_changes_no_request_and_repeats_no_tool(agent, server):
    def notify() -> str:
        """Tell the customer."""
        did("notified")
        return "Told."

    def flow():
        with Journal().run("r"):
            return agent.ask([notify, refund_tool(approval_gate, side_effect)])

    def reset():
        open("did.log", "w").close()
        server.requests.clear()

    def check(answer):
        assert (answer, sorted(done())) == ("Done.", ["notified", "paid 250"])
        assert all(request.body in expected for request in server.requests)
        assert len(server.requests) <= len(expected) + 1  # The one that was killed may be sent twice.

    server.script = turns(calls(ToolCall("notify"), pay()), "Done.")
    agent.ask([notify, refund_tool()], bare=True)
    expected = server.bodies
    assert crash_test(flow, reset=reset, check=check).undecided == ()
