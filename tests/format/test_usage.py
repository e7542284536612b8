"""Token counts mean what each SDK means by them, and a count that cannot be read is unknown."""

from contextlib import suppress

import pytest
from anthropic.types import Message, RawMessageDeltaEvent, RawMessageStartEvent
from anthropic.types.beta import BetaMessage
from openai import LengthFinishReasonError
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseCompletedEvent

from durable import Retry, durable_step
from tests.support.modes import both_modes

UNKNOWN = (None, None)
CACHED = {"input_tokens": 12, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 50}


def chat(read, written, kind=ChatCompletion, id="c", **more):
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written} | more
    return kind.construct(id=id, model="m", usage=usage)


def claude(kind=Message, **usage):
    return kind.construct(id="m", type="message", model="m", usage=CACHED | usage)


def delta(**usage):
    return RawMessageDeltaEvent.construct(type="message_delta", usage=usage)


def gemini(**counts):
    return {"responseId": "g", "usageMetadata": {"promptTokenCount": 10} | counts}


START = RawMessageStartEvent(type="message_start", message=claude(output_tokens=1))
RESPONSE = Response.construct(
    id="r", usage={"input_tokens": 100, "input_tokens_details": {"cached_tokens": 80}, "output_tokens": 7}
)
EMBEDDINGS = CreateEmbeddingResponse.construct(object="list", usage={"prompt_tokens": 8, "total_tokens": 8})
ITERATIONS = [{"type": kind, "input_tokens": 1000, "output_tokens": 100} for kind in ("compaction", "message")]
CONVERSE = {"usage": {"inputTokens": 3, "cacheReadInputTokens": 90, "outputTokens": 7, "totalTokens": 100}}

REPLIES = {
    "openai's cache": (chat(100, 7, prompt_tokens_details={"cached_tokens": 80}), (100, 7)),
    "litellm's cache": (chat(100, 7, cache_read_input_tokens=80), (100, 7)),
    "reasoning in the total alone": (chat(100, 7, total_tokens=150), (100, 50)),
    "a response": (RESPONSE, (100, 7)),
    "embeddings": (EMBEDDINGS, (8, 0)),
    "anthropic's cache": (claude(output_tokens=7), (962, 7)),
    "anthropic as a dict": (claude(output_tokens=7).to_dict(), (962, 7)),
    "a compaction": (claude(BetaMessage, output_tokens=7, iterations=ITERATIONS), (1962, 107)),
    "bedrock": (CONVERSE, (93, 7)),
    "gemini": (gemini(candidatesTokenCount=7, thoughtsTokenCount=30, toolUsePromptTokenCount=5), (15, 37)),
    "ollama": ({"model": "m", "message": {}, "prompt_eval_count": 26, "eval_count": 7}, (26, 7)),
    "several replies": ([chat(10, 1, id="a"), chat(20, 2, id="b"), EMBEDDINGS, EMBEDDINGS], (46, 3)),
    "a stream in a list": ([START, delta(output_tokens=7)], (962, 7)),
    "text": ("hello", UNKNOWN),
    "another shape": ({"model": "m", "usage": {"units_in": 5, "units_out": 7}}, UNKNOWN),
    "no output": ({"usage": {"input_tokens": 5}}, UNKNOWN),
    "a total alone": ({"usage": {"total_tokens": 5}}, UNKNOWN),
    "no numbers": ({"usage": {"input_tokens": "5", "output_tokens": True}}, UNKNOWN),
    "a placeholder": (chat(0, 0), UNKNOWN),
    "one unknown of several": ([chat(10, 1), {"usage": {"units": 5}}], UNKNOWN),
}
STREAMS = {
    "running totals": ([chat(10, written, ChatCompletionChunk) for written in (1, 2, 3)], (10, 3)),
    "a response": ([ResponseCompletedEvent.construct(response=RESPONSE), RESPONSE], (100, 7)),
    "anthropic": ([START, delta(input_tokens=20, output_tokens=7)], (970, 7)),
    "two requests": ([chat(10, 1, ChatCompletionChunk, id="a"), START, delta(output_tokens=7)], (972, 8)),
    "bedrock": ([{"contentBlockDelta": {}}, {"metadata": CONVERSE}], (93, 7)),
    "gemini": ([gemini(), gemini(candidatesTokenCount=3), gemini(candidatesTokenCount=7)], (10, 7)),
    "embeddings": ([EMBEDDINGS, EMBEDDINGS], (16, 0)),
    "its end alone": ([delta(output_tokens=7)], UNKNOWN),
    "text": (["a", "b"], UNKNOWN),
}


def counted(journal):
    [event] = [event for event in journal.show("r").events if event.kind == "model"]
    return event.input_tokens, event.output_tokens


@pytest.mark.parametrize(("reply", "expected"), REPLIES.values(), ids=REPLIES)
def test_a_reply_is_counted_as_its_sdk_means_it(journal, reply, expected):
    with journal.run("r"):
        durable_step(kind="model")(lambda: reply)()
    assert counted(journal) == expected


@both_modes
@pytest.mark.parametrize(("chunks", "expected"), STREAMS.values(), ids=STREAMS)
def test_a_stream_is_counted_as_its_sdk_means_it(journal, mode, chunks, expected):
    source = """
        @durable_step(kind="model")
        async def talk():
            for chunk in chunks:
                yield chunk

        async def read():
            return [chunk async for chunk in talk()]
    """
    mode.run(journal, "r", mode.function(source, durable_step=durable_step, chunks=chunks))
    assert counted(journal) == expected


def test_langchains_chunks_and_prompts_add_up_and_the_choices_of_one_prompt_do_not(journal):
    messages = pytest.importorskip("langchain_core.messages")
    usage = {"input_tokens": 10, "output_tokens": 3, "total_tokens": 13, "input_token_details": {"cache_read": 8}}
    chunks = [messages.AIMessageChunk("a", id=name, usage_metadata=usage) for name in ("x", "y", "y", None)]
    choices = [messages.AIMessage("a", id=name, usage_metadata=usage) for name in "abcd"]
    with journal.run("r"):
        list(durable_step(name="stream", kind="model")(lambda: (yield from chunks))())
        durable_step(name="generate", kind="model")(lambda: {"messages": [choices[:2], choices[2:]]})()
    stream, generate = journal.show("r").events[1:]
    assert (stream.input_tokens, stream.output_tokens) == (40, 12)
    assert (generate.input_tokens, generate.output_tokens) == (20, 6)


@pytest.mark.parametrize(("attempts", "expected"), [(1, (10, 99)), (2, UNKNOWN)])
def test_a_try_that_failed_has_only_the_tokens_that_it_reported(journal, attempts, expected):
    errors = [ConnectionError(), LengthFinishReasonError(completion=chat(10, 99))]

    @durable_step(kind="model", retry=Retry(Exception, attempts, initial=0))
    def ask():
        raise errors.pop()

    with journal.run("r"), suppress(Exception):
        ask()
    assert counted(journal) == expected
