"""An agent that loops for ever, killed on the way. What it spends is counted by the model's server."""

import json
import random
from itertools import count

import pytest

from tests.support.model_server import ModelServer, Reply
from tests.support.world import World

AGENT = """
import itertools, urllib.request

def send(turn):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": str(turn)}]}).encode()
    request = urllib.request.Request(os.environ["MODEL"] + "/chat/completions", body)
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

@durable_step(kind="model")
def ask(turn):
    return send(turn)

@durable_step(kind="model")
def stream(turn):
    yield send(turn)
    yield send("still streaming")["object"]

@durable_step
def work(turn):
    send("between calls")

@workflow(id="helper:{turn}")
def helper(turn):
    ask(turn)

@workflow(id="agent", journal=journal, budget=Budget(**json.loads(os.environ["BUDGET"])))
def agent():
    for turn in itertools.count():
        [ask, helper, lambda turn: list(stream(turn))][turn % 3](turn)
        work(turn)
"""


class Provider:
    """Kills the agent at the requests in `kills`. A reply costs 18 tokens, unless its caller was killed first."""

    def __init__(self, world, kills):
        self.world, self.kills, self._numbers = world, kills, count()
        self.calls = self.tokens = self.killed = 0

    def __call__(self, request):
        is_a_call = request.messages[0]["content"].isdigit()
        self.calls += is_a_call
        if next(self._numbers) in self.kills:
            self.killed += 1
            self.child.kill()
        else:
            self.tokens += 18 * is_a_call
        return Reply("Again.")

    def run_until_it_parks(self, **environment):
        while True:
            self.child = self.world.start("agent()", LEASE=1, **environment)
            ending = self.world.finish(self.child)
            if not ending.killed and ending.error not in ("RunBusy", "Waiting"):
                assert ending.error == "ApprovalPending", ending
                return


def trial(world, unit, calls, kills, rounds):
    world.write(AGENT)
    size = calls * (18 if unit == "tokens" else 1)
    provider = Provider(world, kills)
    with ModelServer(provider) as server:
        environment = {"MODEL": server.openai_url, "BUDGET": json.dumps({unit: size})}
        for granted in range(1, rounds + 1):
            for _ in range(2):  # The second is a replay.
                provider.run_until_it_parks(**environment)
                spend = world.journal.info("agent").spend
                assert (spend.calls, spend.tokens) == (provider.calls, provider.tokens)
                assert getattr(provider, unit) == size * granted
            [approval] = world.journal.approvals()
            world.journal.approve(approval.id)
    assert provider.killed == len(kills)


@pytest.mark.parametrize("unit", ["calls", "tokens"])
def test_a_looping_agent_that_is_killed_parks_at_its_budget_and_a_replay_adds_nothing(tmp_path, unit):
    with World(f"sqlite:///{tmp_path}/journal.db", tmp_path) as world:
        trial(world, unit, calls=6, kills={2, 6}, rounds=1)  # In a child's call, and in a stream that has reported.


@pytest.mark.long
@pytest.mark.parametrize("unit", ["calls", "tokens"])
def test_so_it_does_on_each_store_with_many_kills_and_approvals(world, unit):
    trial(world, unit, calls=30, kills=set(random.Random(unit).sample(range(150), 12)), rounds=3)
