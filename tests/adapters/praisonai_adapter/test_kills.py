import json
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from durable import Journal
from tests.adapters.praisonai_adapter import shapes
from tests.support.model_server import ToolCall, calls, turns
from tests.support.real_model import RealModel

pytestmark = pytest.mark.xdist_group("praisonai-kills")

ASKED = calls(
    ToolCall("look_up", {"order": "A1"}),
    ToolCall("send_email", {"to": "ann@example.com"}),
    ToolCall("refund", {"order": "A1", "amount": 250}),
)
QUICK = ["openai chat", "openai stream", "openai-responses achat", "litellm achat", "litellm stream"]
"""One of each kind of seam. The other pairs of a path and a mode are long trials."""
RESULTS = {"send_email": "sent", "refund": "refunded"}


@pytest.fixture(scope="module")
def fork():
    command = [sys.executable, "-m", "tests.adapters.praisonai_adapter.killed"]
    root = Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:

        def attempt(folder, **job):
            print(json.dumps({"folder": str(folder), **job}), file=parent.stdin, flush=True)
            if int(parent.stdout.readline()) == -signal.SIGKILL:
                return {"killed": True}
            ending = json.loads((folder / "ending.json").read_text())
            assert "crash" not in ending, ending["crash"]
            return ending

        yield attempt


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def done(folder):
    return [json.loads(line) for line in lines(folder / "did.log")]


def recorded_replies(journal):
    events = journal.show("ticket").events
    return [event for event in events if event.kind == "model" and event.status in ("done", "failed", "closed")]


def see_through(fork, journal, folder, **job):
    """Resume until the end, as an operator who approves, and who settles a key by asking the outside world."""
    for _ in range(1000):
        ending = fork(folder, **job)
        if "value" in ending:
            return ending["value"]
        if "suspended" in ending:
            for approval in journal.approvals():
                journal.approve(approval.id)
            for effect in journal.effects(unknown=True):
                what = " ".join(map(str, [effect.name.removeprefix("send_"), *effect.arguments.values()]))
                landed = done(folder).count(what) > sum(
                    (other.name, other.arguments, other.state) == (effect.name, effect.arguments, "done")
                    for other in journal.effects()
                )
                journal.settle(effect.key, done=landed, **({"result": RESULTS[effect.name]} if landed else {}))
    raise AssertionError("The run never ended.")


def cases():
    for path in ("openai", "litellm", "openai-responses", "litellm-responses"):
        for mode in ("chat", "achat", "start", "stream", "astream"):
            quick = f"{path} {mode}" in QUICK
            yield pytest.param(path, mode, marks=() if quick else pytest.mark.long)


@pytest.mark.parametrize(("path", "mode"), list(cases()))
def test_a_kill_at_every_boundary_changes_no_request_or_answer_and_repeats_no_effect(
    fork, server, tmp_path, path, mode
):
    def script(request):
        return f"All {len(request.results)} done." if request.results else ASKED

    job = {"path": path, "mode": mode, "url": server.openai_url}
    (tmp_path / "bare").mkdir()
    server.script = script
    answer = fork(tmp_path / "bare", wrapped=False, **job)["value"]
    expected, sent = [(request.path, request.body) for request in server.requests], []
    assert answer == "All 3 done."
    assert mode == "stream" or expected[0][0].endswith("/responses") == path.endswith("responses")

    with Journal(f"sqlite:///{tmp_path}/journal.db") as journal:

        def watched(request):
            sent.append((len(recorded_replies(journal)), (request.path, request.body)))
            return script(request)

        server.script = watched
        assert see_through(fork, journal, tmp_path, **job) == answer
        assert [event.name for event in journal.show("ticket").events if event.approval] == ["refund"]

    # Each request is the bare agent's first one that has no reply on record.
    assert [request for _, request in sent] == [expected[recorded] for recorded, _ in sent]
    assert {recorded for recorded, _ in sent} == set(range(len(expected)))
    assert sorted(done(tmp_path)) == ["email ann@example.com", "refund A1 250"]
    kills = {label.rpartition(" ")[0].strip() for label in lines(tmp_path / "boundaries.log")}
    assert kills >= {
        "after returned model",
        "after claimed refund",
        "before done",
        "after parked refund",
        "after spent",
    }


def shapes_on_stores():
    for shape in shapes.SHAPES:
        for store in ("sqlite", "mongodb"):
            quick = (shape, store) in [("hierarchical team", "sqlite"), ("handoff", "sqlite")]
            yield pytest.param(shape, store, marks=() if quick else pytest.mark.long)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("shape", "url"), list(shapes_on_stores()), indirect=["url"])
def test_a_team_or_flow_killed_at_every_boundary_pays_for_no_reply_twice_and_repeats_no_effect(
    fork, server, tmp_path, shape, url
):
    job, bare = {"shape": shape, "url": server.openai_url, "store": url}, tmp_path / "bare"
    bare.mkdir()
    server.script = shapes.script
    if shape in shapes.RACING:
        with Journal(unkilled := f"sqlite:///{bare}/journal.db") as journal:
            answer = see_through(fork, journal, bare, **job | {"store": unkilled, "killed": False})
    else:
        answer = fork(bare, wrapped=False, **job)["value"]
    expected, paid_again = Counter(request.mark for request in server.requests), []
    server.requests.clear()

    with Journal(url) as journal:

        def watched(request):
            on_record = sum(request.mark in str([reply.result, reply.chunks]) for reply in recorded_replies(journal))
            if on_record >= expected[request.mark]:
                paid_again.append(request.body)
            return shapes.script(request)

        server.script = watched
        assert see_through(fork, journal, tmp_path, **job) == answer
        assert len(recorded_replies(journal)) == expected.total()

    assert paid_again == []
    assert {request.mark for request in server.requests} == set(expected)
    assert sorted(done(tmp_path)) == sorted(done(bare)) != []
    kills = {label.rpartition(" ")[0].strip() for label in lines(tmp_path / "boundaries.log")}
    assert kills >= {"after returned model", "after claimed refund", "before done", "after parked refund"}


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("path", ["openai", "litellm"])
@pytest.mark.parametrize("mode", ["chat", "achat", "stream"])
def test_so_it_goes_with_a_real_model_that_never_says_the_same_twice(fork, server, tmp_path, path, mode):
    with RealModel() as real, Journal(f"sqlite:///{tmp_path}/journal.db") as journal:
        sample, last = turns(real.calling("look_up", "send_email", "refund"), real.answering), {}

        def script(request):
            recorded = len(recorded_replies(journal))
            assert min(recorded, 1) == request.turn, "A reply that is on record was asked for again."
            last[recorded] = sample(request)
            return last[recorded]

        server.script = script
        job = {"path": path, "mode": mode, "url": server.openai_url}
        answer = see_through(fork, journal, tmp_path, **job)
        asked = len(server.requests)
        assert fork(tmp_path, **job) == {"value": answer}
        assert len(server.requests) == asked

    assert answer.strip() in [reply.text.strip() for turn, reply in last.items() if turn]
    _, email, refund = (json.loads(call.text) for call in last[0].calls)
    expected = [f"email {email['to']}", f"refund {refund['order']} {refund['amount']}"]
    assert sorted(done(tmp_path)) == expected
