"""Token counts, read from a model's reply with the meaning that its SDK gives them.

The input is every token that the model read, cached or not, and the output includes reasoning. A count that cannot be
read is unknown, which is `None` and never 0: a budget must not take a reply for free.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from durable._format.records import Usage


class _Shape(NamedTuple):
    """The fields that add up to each count. The first input field tells the shape."""

    input: tuple[str, ...]
    output: tuple[str, ...]


_SHAPES = (
    # OpenAI's chat, which has the cached tokens in its prompt. It is first, since LiteLLM adds Anthropic's fields too.
    _Shape(("prompt_tokens",), ("completion_tokens",)),
    # Anthropic. OpenAI's responses and LangChain have the cached tokens in their input, and lack the other two fields.
    _Shape(("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"), ("output_tokens",)),
    # Bedrock's Converse
    _Shape(("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"), ("outputTokens",)),
    # Gemini, from its SDK and as JSON
    _Shape(("prompt_token_count", "tool_use_prompt_token_count"), ("candidates_token_count", "thoughts_token_count")),
    _Shape(("promptTokenCount", "toolUsePromptTokenCount"), ("candidatesTokenCount", "thoughtsTokenCount")),
    # Ollama
    _Shape(("prompt_eval_count",), ("eval_count",)),
)
_TOTALS = ("total_tokens", "totalTokens", "total_token_count", "totalTokenCount")
_FIELDS = frozenset(_TOTALS).union(*(shape.input + shape.output for shape in _SHAPES))
_HOLDERS = ("chunk", "completion", "message", "metadata", "raw", "response", "result")
_DEPTH = 6


class _Reply:
    """What has been reported of one reply."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.compactions: list[dict[str, int]] = []

    def add(self, report: dict[str, Any], is_increment: bool) -> None:
        """A running total may leave out the fields that have not changed, so each field is kept by itself."""
        for name, count in _counts(report).items():
            before = self.counts.get(name, 0)
            self.counts[name] = before + count if is_increment else max(before, count)
        if isinstance(iterations := report.get("iterations"), list):  # Anthropic leaves these out of its counts.
            self.compactions = [_counts(each) for each in map(_state, iterations) if each.get("type") == "compaction"]

    def tokens(self) -> tuple[int, int] | None:
        return _sum([_tokens(counts) for counts in (self.counts, *self.compactions)])


class Tally:
    """The usage of one call, from its result or from each of its chunks."""

    def __init__(self, streaming: bool) -> None:
        self._streaming = streaming
        self._replies: dict[str, _Reply] = {}
        self._latest: _Reply | None = None
        self._tokens: dict[_Reply, tuple[int, int] | None] = {}
        self._model = ""

    def add(self, value: object) -> None:
        for holder, report in _reports(value, _DEPTH):
            reply = self._latest = self._reply_of(holder)
            reply.add(report, is_increment=_type(holder) == "AIMessageChunk")
            self._tokens[reply] = reply.tokens()
            self._model = self._model or _model(holder)

    def usage(self) -> Usage | None:
        tokens = _sum(list(self._tokens.values()))
        return tokens and Usage(*tokens, self._model)

    def _reply_of(self, holder: dict[str, Any]) -> _Reply:
        name = _first(holder, "id", "response_id", "responseId")
        is_part = _type(holder) in ("message_delta", "AIMessageChunk")  # Their ids are missing, or vary in a stream.
        is_whole = _type(holder) in ("ai", "list")  # A LangChain message, or a list of embeddings.
        continues = is_part or (self._streaming and name is None and not is_whole)
        reply = self._latest if self._latest and continues else _Reply()
        return self._replies.setdefault(name, reply) if isinstance(name, str) else reply


def usage_of(value: object) -> Usage | None:
    """That of a reply, or of a list or an envelope of replies."""
    tally = Tally(streaming=False)
    tally.add(value)
    return tally.usage()


def usage_from(read: object, written: object, model: object) -> Usage | None:
    """That of counts which an adapter has from its framework, by the same rules."""
    return usage_of({"model": model, "usage": {"input_tokens": read, "output_tokens": written}})


def _reports(value: object, depth: int) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The fields of each reply or chunk that reports a usage, and the fields of that usage."""
    if not depth or isinstance(value, str | int | float):
        return
    if isinstance(value, list | tuple):
        for part in value:
            yield from _reports(part, depth - 1)
        return
    holder = _state(value)
    if (report := _first(holder, "usage", "usage_metadata", "usageMetadata")) is not None:
        yield holder, _state(report)
    elif holder.get("eval_count") is not None:
        yield holder, holder
    else:
        for name in _HOLDERS:
            if name in holder:
                yield from _reports(holder[name], depth - 1)
        # LangChain has a list of choices for each prompt, and gives every choice the usage of them all.
        if isinstance(prompts := _first(holder, "messages", "generations"), list):
            yield from _reports([each[:1] if isinstance(each, list) else each for each in prompts], depth - 1)


def _tokens(counts: dict[str, int]) -> tuple[int, int] | None:
    """Every request has some input. So none means a placeholder, which some servers and LiteLLM send."""
    shape = next((shape for shape in _SHAPES if shape.input[0] in counts), None)
    total = max(counts.get(name, 0) for name in _TOTALS)
    if shape is None or not (total or shape.output[0] in counts):
        return None
    read, written = (sum(counts.get(name, 0) for name in names) for names in shape)
    # Some servers that speak OpenAI's protocol count reasoning in the total alone.
    return (read, max(written, total - read)) if read else None


def _sum(parts: list[tuple[int, int] | None]) -> tuple[int, int] | None:
    known = [part for part in parts if part]
    if not known or len(known) < len(parts):
        return None
    return sum(read for read, _ in known), sum(written for _, written in known)


def _counts(report: dict[str, Any]) -> dict[str, int]:
    return {name: count for name, count in report.items() if name in _FIELDS and _is_count(count)}


def _is_count(count: object) -> bool:
    return type(count) is int and 0 <= count < 2**40


def _type(holder: dict[str, Any]) -> str:
    name = _first(holder, "type", "object")
    return name if isinstance(name, str) else ""


def _model(holder: dict[str, Any]) -> str:
    name = _first(holder, "model", "model_version", "modelVersion")
    name = name or _first(_state(holder.get("response_metadata")), "model_name", "model")
    return name if type(name) is str and name.isprintable() else ""


def _first(holder: dict[str, Any], *names: str) -> Any:
    for name in names:
        found = holder.get(name)
        if found is not None and not (isinstance(found, str | list | dict) and not found):
            return found
    return None


def _state(value: Any) -> dict[str, Any]:
    """Stored state only: a property could raise, or make a request."""
    if isinstance(value, dict):
        return value
    state: dict[str, Any] = getattr(value, "__dict__", {})
    extra = getattr(value, "__pydantic_extra__", None) if hasattr(type(value), "__pydantic_extra__") else None
    return state | extra if extra else state
