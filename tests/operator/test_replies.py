"""Replies as a person reads them. Those of the adapters are in their contract."""

import random

import pytest

from durable import Reply, ToolCall, durable_step
from durable._operator import replies
from tests.support import model_server

SAID = Reply("Let me look.", (ToolCall("look_up", {"order": "A-7"}), ToolCall("look_up", {"order": "B-8"})))
SCRIPTED = model_server.Reply(SAID.text, tuple(model_server.ToolCall(c.name, c.arguments) for c in SAID.tool_calls))
ASKED = {"model": "m", "messages": [{"role": "user", "content": "Where are they?"}]}


def openai(server):
    return pytest.importorskip("openai").OpenAI(base_url=server.openai_url, api_key="test")


def anthropic(server):
    return pytest.importorskip("anthropic").Anthropic(base_url=server.url, api_key="test")


def through(helper):
    with helper as events:
        yield from events


WHOLE = {
    "openai chat": lambda server: openai(server).chat.completions.create(**ASKED),
    "openai message": lambda server: openai(server).chat.completions.create(**ASKED).choices[0].message,
    "openai responses": lambda server: openai(server).responses.create(model="m", input="Where?"),
    "anthropic": lambda server: anthropic(server).messages.create(max_tokens=9, **ASKED),
}
STREAMED = {
    "openai chat stream": lambda server: openai(server).chat.completions.create(stream=True, **ASKED),
    "openai chat helper": lambda server: through(openai(server).chat.completions.stream(**ASKED)),
    "openai responses stream": lambda server: openai(server).responses.create(model="m", input="Where?", stream=True),
    "anthropic stream": lambda server: anthropic(server).messages.create(max_tokens=9, stream=True, **ASKED),
    "anthropic helper": lambda server: through(anthropic(server).messages.stream(max_tokens=9, **ASKED)),
}


@pytest.mark.parametrize("way", [*WHOLE, *STREAMED])
def test_a_reply_from_an_sdk_is_read_as_its_text_and_tool_calls(journal, way):
    @durable_step(kind="model")
    def ask():
        return WHOLE[way](server)

    @durable_step(kind="model")
    def stream():
        yield from STREAMED[way](server)

    with model_server.ModelServer(lambda request: SCRIPTED) as server, journal.run("r"):
        ask() if way in WHOLE else list(stream())
    event = journal.show("r").events[-1]
    assert event.reply == SAID
    for count in range(1, len(event.chunks)):
        so_far = replies.of_chunks(event.chunks[:count])
        assert so_far is None or SAID.text.startswith(so_far.text)


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("Plain text.", Reply("Plain text.")),
        ({"score": 3}, None),
        ({"content": [{"type": "thinking", "text": "Hm"}, {"type": "text", "text": "Yes"}]}, Reply("Yes")),
        ({"choices": [{"message": {"content": None, "refusal": "No."}}, {"message": {"content": "B"}}]}, Reply("No.")),
        ({"tool_calls": [{"function": {"name": "pay", "arguments": "{n"}}]}, Reply("", (ToolCall("pay", "{n"),))),
        (
            {
                "content": [{"type": "tool_use", "name": "pay", "input": {}}],
                "tool_calls": [{"name": "pay", "args": {}}],
            },
            Reply("", (ToolCall("pay", {}),)),
        ),
        ({"messages": [{"type": "human", "content": "Hi"}, {"type": "ai", "content": "Hello"}]}, Reply("Hello")),
    ],
)
def test_only_what_the_model_said_is_its_reply(result, expected):
    assert replies.of_result(result) == expected


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (["Dear ", "custo"], Reply("Dear custo")),
        (["opened", " the box"], Reply("opened the box")),
        (["opened", delta(content="Hi")], Reply("Hi")),
        (
            [delta(tool_calls=[{"function": {"name": name, "arguments": '{"n":'}}]) for name in ("a", "b")],
            Reply("", (ToolCall("a", '{"n":'), ToolCall("b", '{"n":'))),
        ),
    ],
)
def test_chunks_are_joined_as_far_as_they_go(chunks, expected):
    assert replies.of_chunks(chunks) == expected


def test_no_shape_is_an_error():
    chance = random.Random(1)
    names = [
        "choices",
        "delta",
        "content",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "index",
        "type",
        "response",
        "event",
        "part",
        "text",
        "args",
    ]
    leaves = [None, 1, True, "", "x", "{", "chunk", "AIMessageChunk", "content_block_delta", "content_block_start"]

    def made(depth):
        if not depth or chance.random() < 0.2:
            return chance.choice(leaves)
        parts = {name: made(depth - 1) for name in chance.sample(names, 3)}
        return parts if chance.random() < 0.7 else list(parts.values())

    found = [read([made(4), made(4)]) for _ in range(1000) for read in (replies.of_result, replies.of_chunks)]
    assert any(found) and all(each is None or isinstance(each.text, str) for each in found)


def test_a_long_reply_is_read_whole_and_then_cut(journal):
    @durable_step(kind="model")
    def ask():
        return {"padding": "p" * 500, "content": "é" * 500, "tool_calls": [{"name": "pay", "args": {"n": "9" * 500}}]}

    with journal.run("r"):
        ask()
    reply = journal.show("r", longest=11).events[-1].reply
    assert reply == Reply("ééééé... (1,000 bytes in all)", (ToolCall("pay", '{"n":"99999... (508 bytes in all)'),))
