"""Recording an agent. It gets a subclass, so that its copies are recorded too and no other agent is."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from praisonaiagents import Agent

import durable
from durable import UsageError
from durable.tools import warn_outside_run
from durable_praisonai import _cover, _endings, _members
from durable_praisonai._conversation import Conversation
from durable_praisonai._history import RecordedHistory
from durable_praisonai._tools import RecordedTools

_CARRIER = "_durable_carrier"


class _Carrier:
    """Passed down among the keywords of `start` and `run`, which may chat in a bare thread, or swallow a stop."""

    def __init__(self) -> None:
        self.context = contextvars.copy_context()
        self.thread = threading.get_ident()
        self.stop: BaseException | None = None

    def chat(self, chat: Callable[[], Any]) -> Any:
        in_bare_thread = threading.get_ident() != self.thread
        try:
            return self.context.copy().run(chat) if in_bare_thread else chat()
        except BaseException as error:
            if isinstance(error, Exception | KeyboardInterrupt | SystemExit):
                raise
            self.stop = error
            if not in_bare_thread:
                raise


class RecordedChats:
    """Overrides the methods of an `Agent` that begin a conversation."""

    def chat(self, prompt: Any, *args: Any, **options: Any) -> Any:
        carrier = options.pop(_CARRIER, None)
        chat = partial(_converse, self, _base(self).chat, prompt, args, options)
        return carrier.chat(chat) if carrier else chat()

    async def achat(self, prompt: Any, *args: Any, **options: Any) -> Any:
        conversation = _begin(self)
        with _cover.under(_cover.of(self)):
            async with conversation.aheld(prompt) if conversation else nullcontext():
                return await _base(self).achat(prompt, *args, **options)

    def handoff_to(self, *args: Any, **options: Any) -> Any:
        with _handing_off(self):
            return _base(self).handoff_to(*args, **options)

    async def handoff_to_async(self, *args: Any, **options: Any) -> Any:
        with _handing_off(self):
            return await _base(self).handoff_to_async(*args, **options)

    def start(self, prompt: Any = None, **options: Any) -> Any:
        return _carried(_base(self).start, prompt, options)

    def run(self, prompt: Any, **options: Any) -> Any:
        return _carried(_base(self).run, prompt, options)

    def _start_with_planning(self, prompt: Any, **options: Any) -> Any:
        return _converse(self, _base(self)._start_with_planning, prompt, (), options)

    def _start_stream(self, prompt: Any, **options: Any) -> Iterator[Any]:
        options.pop(_CARRIER, None)
        made_in = durable.current()

        def chunks() -> Generator[Any, None, None]:
            if made_in and durable.current() is None:
                raise UsageError(
                    f"The agent's stream was first read outside run {made_in.run_id!r}, so nothing would be recorded. "
                    "Read it inside the run, or pass stream=False: start() streams by default on a terminal."
                )
            with _conversing(self, prompt):
                yield from _base(self)._start_stream(prompt, **options)

        return _in_own_context(chunks())

    def _get_model_middleware_manager(self) -> Any:
        """`achat` runs a `wrap_model_call` hook in a bare thread, which would take its calls out of the run."""
        found = _base(self)._get_model_middleware_manager()
        return found and SimpleNamespace(execute_model_call=durable.bind(found.execute_model_call))


def adopt(agent: Any, options: _cover.Options | None = None) -> None:
    """With no options of its own, the agent is recorded only while something else covers it."""
    if not isinstance(agent, RecordedChats):
        agent.__class__ = _recorded_class(agent.__class__)
    if options:
        agent.__class__ = _subclass(type(agent), _durable_options=options)


def adopt_stranger(method: Callable[..., Any], agent: Any, args: Any, options: Any) -> Any:
    """Wraps the methods of `Agent` itself, for one that PraisonAI, a tool or a function step brings in."""
    if isinstance(agent, RecordedChats) or _cover.of(agent) is None:
        return method(*args, **options)
    name, kinds = method.__name__, type(agent).__mro__
    if any(name in vars(kind) for kind in kinds[: kinds.index(Agent)]):
        with _endings.framework():
            raise UsageError(f"{type(agent).__name__} has its own {name}, which has begun. Wrap it in durable_agent.")
    adopt(agent)
    return getattr(agent, name)(*args, **options)


@cache
def _recorded_class(original: type) -> type:
    return _subclass(original, RecordedChats, RecordedTools, RecordedHistory)


def _subclass(original: type, *mixins: type, **attributes: object) -> type:
    return type(original.__name__, (*mixins, original), {"__module__": original.__module__, **attributes})


def _base(agent: RecordedChats) -> Any:
    return super(RecordedChats, agent)


def _begin(agent: Any) -> Conversation | None:
    if (cover := _cover.of(agent)) is None:
        return None
    warn_outside_run("A durable_agent")
    if durable.current() is None:
        return None
    conversation = Conversation(cover, agent=agent)
    with _endings.framework():
        _members.require_recordable(agent, cover)
    return conversation


@contextmanager
def _conversing(agent: Any, prompt: object) -> Iterator[None]:
    conversation = _begin(agent)
    with _cover.under(_cover.of(agent)), conversation.held(prompt) if conversation else nullcontext():
        yield


@contextmanager
def _handing_off(agent: object) -> Iterator[None]:
    with _cover.under(_cover.of(agent)), _endings.framework():
        yield


def _converse(agent: Any, method: Callable[..., Any], prompt: Any, args: Any, options: dict[str, Any]) -> Any:
    with _conversing(agent, prompt):
        return method(prompt, *args, **options)


def _carried(method: Callable[..., Any], prompt: Any, options: dict[str, Any]) -> Any:
    if durable.current() is None:
        return method(prompt, **options)
    carrier = _Carrier()
    result = method(prompt, **options, **{_CARRIER: carrier})
    if carrier.stop:
        raise carrier.stop
    return result


def _in_own_context(chunks: Generator[Any, None, None]) -> Iterator[Any]:
    """Or the conversation's lane would stay open around the consumer's own code, between chunks."""
    context, end = contextvars.copy_context(), object()
    try:
        while (chunk := context.run(next, chunks, end)) is not end:
            yield chunk
    finally:
        context.run(chunks.close)
