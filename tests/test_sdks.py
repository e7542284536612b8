"""What the OpenAI and Anthropic SDKs return and raise comes back alike in a fresh process, and is paid for once."""

import pytest

from tests.support.model_server import ModelServer, Reply, ToolCall
from tests.support.world import World

KEY = "sk-never-to-be-stored"
SHARED = """
from pydantic import BaseModel

class Verdict(BaseModel):
    refunded: bool

def say(text):
    return [{"role": "user", "content": text}]

def shape(value):
    if isinstance(value, BaseModel):
        # OpenAI leaves a type variable unfilled, as in ParsedChoice[~ResponseFormatT], which is no type of its own.
        return [type(value).__name__.replace("[~ResponseFormatT]", ""), {name: shape(item) for name, item in value}]
    return [shape(item) for item in value] if isinstance(value, list) else repr(value)

def failure(error):
    return [type(error), str(error), error.status_code, error.body, error.request_id, error.response.json()]

def everything(whole, parsed, stream):
    try:
        whole("busy")
    except sdk.RateLimitError as error:
        limited = failure(error)
    cut = []
    try:
        for chunk in stream("cut"):
            cut.append(chunk)
    except Exception as error:
        cut.append([type(error), str(error)])
    return [whole("tools"), parsed("verdict"), list(stream("tools")), limited, cut]

def recorded():
    with journal.run("r"):
        found = everything(*(durable_step(kind="model")(each) for each in (whole, parsed, stream)))
        die_once()
    return found

def replayed_and_live():
    replayed = recorded()
    did(len(open("requests.log").readlines()))
    live = everything(whole, parsed, stream)
    return [replayed == live, shape(replayed), shape(live), replayed[0]._request_id]
"""
OPENAI = """
import openai as sdk
client = sdk.OpenAI(base_url=os.environ["MODEL"] + "/v1", api_key=os.environ["KEY"], max_retries=0)

def whole(text):
    return client.chat.completions.create(model="m", messages=say(text))

def parsed(text):
    return client.chat.completions.parse(model="m", messages=say(text), response_format=Verdict)

def stream(text):
    usage = {"include_usage": True}
    yield from client.chat.completions.create(model="m", messages=say(text), stream=True, stream_options=usage)
"""
ANTHROPIC = """
import anthropic as sdk
client = sdk.Anthropic(base_url=os.environ["MODEL"], api_key=os.environ["KEY"], max_retries=0)

def whole(text):
    return client.messages.create(model="m", max_tokens=9, messages=say(text))

def parsed(text):
    return client.messages.parse(model="m", max_tokens=9, messages=say(text), output_format=Verdict)

def stream(text):
    yield from client.messages.create(model="m", max_tokens=9, messages=say(text), stream=True)
"""
REPLIES = {
    "tools": Reply("Let me look.", (ToolCall("look_up", {"order": 7}), ToolCall("refund", {"amount": 2.5}))),
    "verdict": Reply('{"refunded": true}'),
    "busy": Reply("Slow down.", status=429),
    "cut": Reply("One two three four.", cut_after=4),
}


@pytest.fixture
def world(tmp_path):
    """On files, where all that was stored can be read as text."""
    with World(f"file://{tmp_path}/journal", tmp_path) as made:
        yield made


@pytest.fixture
def server(tmp_path):
    def script(request):
        with open(tmp_path / "requests.log", "a") as log:
            print(request.path, file=log)
        return REPLIES[request.messages[0]["content"]]

    with ModelServer(script) as made:
        yield made


@pytest.mark.parametrize("sdk", [OPENAI, ANTHROPIC], ids=["openai", "anthropic"])
def test_replies_chunks_and_errors_replay_as_they_were_with_no_request_and_no_key_stored(world, server, sdk):
    world.write(SHARED, sdk)
    assert world.call("recorded()", MODEL=server.url, KEY=KEY).killed
    assert len(server.requests) == 5
    ending = world.call("replayed_and_live()", MODEL=server.url, KEY=KEY)
    assert ending.error is None, ending.message
    equal, replayed, live, request_id = ending.value
    assert replayed == live
    assert (equal, request_id, world.did) == (True, "req_1", ["5"])
    assert "Verdict" in str(replayed[1]) and "RateLimitError" in str(replayed[3])

    done = [event for event in world.journal.show("r").events if event.kind == "model" and event.status == "done"]
    assert [(event.input_tokens, event.output_tokens) for event in done] == [(11, 7)] * 3
    stored = b"".join(path.read_bytes() for path in (world.folder / "journal").rglob("*") if path.is_file())
    assert all(KEY in str(request.headers) for request in server.requests)
    assert b"Slow down." in stored and KEY.encode() not in stored
