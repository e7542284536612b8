"""Making one agent durable. It gets a subclass of its own, so its copies are durable too and no other agent is."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

import durable
from durable import UsageError
from durable.tools import Rules, Toolbox, warn_outside_run

_ADVICE = "Install a version that the adapter supports: pip install 'durable-kit[praisonai]'"

try:
    from praisonaiagents import Agent
    from praisonaiagents.llm.openai_client import OpenAIClient

    from durable_praisonai import _models, _tools
    from durable_praisonai._conversation import Conversation, Opening
except ImportError as error:
    raise ImportError(f"durable_praisonai cannot use this PraisonAI ({error}). {_ADVICE}") from error

_ALSO_NEEDED = (
    "chat_history",
    "_iter_active_named_tools",
    "_get_tool_display_name",
    "_is_plugin_tool_active",
    "_normalize_mcp_result",
)
_ELSEWHERE = {
    "backend": "backend=",
    "_cli_backend": "cli_backend=",
    "_runtime_config": "runtime=",
    "tools_run_on": "tools_run_on=",
}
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

    _durable_on_drift: str
    _durable_left: tuple[str, str] | None = None
    """The run of the latest conversation, and a digest of the history that it left."""

    def chat(self, prompt: Any, *args: Any, **options: Any) -> Any:
        carrier = options.pop(_CARRIER, None)
        chat = partial(_converse, self, _base(self).chat, prompt, args, options)
        return carrier.chat(chat) if carrier else chat()

    async def achat(self, prompt: Any, *args: Any, **options: Any) -> Any:
        if (conversation := _begin(self)) is None:
            return await _base(self).achat(prompt, *args, **options)
        with conversation.held(await _opening_step(True, self._durable_on_drift)(conversation, prompt)):
            try:
                return await _base(self).achat(prompt, *args, **options)
            finally:
                await conversation.aclose_stream()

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


def make_durable(agent: Any, rules: Rules | None, effects: bool | None, raise_errors: bool, on_drift: str) -> None:
    if not isinstance(agent, Agent):
        raise UsageError(f"durable_agent takes a praisonaiagents.Agent, not {agent!r:.80}. In a team, wrap each agent.")
    if isinstance(agent, RecordedChats):
        raise UsageError("This agent is already durable. Call durable_agent once, with all of its options.")
    _opening_step(False, on_drift)
    toolbox, original = Toolbox(rules, effects=effects), type(agent)
    _require_hooks(agent)
    _require_recordable(agent, toolbox)
    toolbox.require_tools(_tools.functions(agent))
    durable.register("praisonaiagents")
    _models.install()
    settings = {"_durable_toolbox": toolbox, "_durable_raise_errors": raise_errors, "_durable_on_drift": on_drift}
    settings["__module__"] = original.__module__
    agent.__class__ = type(original.__name__, (RecordedChats, _tools.RecordedTools, original), settings)


def _require_hooks(agent: Any) -> None:
    overridden = [name for mixin in (RecordedChats, _tools.RecordedTools) for name in vars(mixin)]
    needed = [name for name in (*overridden, *_ALSO_NEEDED) if not name.startswith(("__", "_durable"))]
    missing = [f"Agent.{name}" for name in needed if not hasattr(agent, name)]
    for name in _models.CLIENTS:
        missing += [] if isinstance(getattr(OpenAIClient, name, None), property) else [f"OpenAIClient.{name}"]
    if getattr(agent, "_using_custom_llm", False):
        missing += [f"litellm.{name}" for name in _models.LITELLM if not hasattr(import_module("litellm"), name)]
    if missing:
        raise UsageError(
            f"PraisonAI {version('praisonaiagents')} lacks {', '.join(missing)}, so this agent would run unprotected. "
            + _ADVICE
        )


def _require_recordable(agent: Any, toolbox: Toolbox) -> None:
    for attribute, option in _ELSEWHERE.items():
        if getattr(agent, attribute, None) is not None:
            raise UsageError(f"An agent with {option} does its work where the adapter cannot see it. Remove {option}.")
    if getattr(getattr(agent, "execution", None), "durable", False):
        raise UsageError("PraisonAI's own durable mode would rewrite what is replayed. Remove its durable=True.")
    timed = getattr(agent, "_using_custom_llm", False) and getattr(agent.llm_instance, "tool_timeout_ms", None)
    if timed and _tools.has_guarded(agent, toolbox):
        raise UsageError(
            "With tool_timeout_ms, the model could be told that an effect timed out while it still lands, and ask for "
            "it again. Use ToolConfig(timeout=...), or a timeout inside the tool."
        )


def _base(agent: RecordedChats) -> Any:
    return super(RecordedChats, agent)


def _begin(agent: Any) -> Conversation | None:
    warn_outside_run("A durable_agent")
    if (where := durable.current()) is None:
        return None
    _require_recordable(agent, agent._durable_toolbox)
    return Conversation(agent, where)


@contextmanager
def _conversing(agent: Any, prompt: object) -> Iterator[None]:
    if (conversation := _begin(agent)) is None:
        yield
        return
    with conversation.held(_opening_step(False, conversation.on_drift)(conversation, prompt)):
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


@cache
def _opening_step(is_async: bool, on_drift: Any) -> Callable[..., Any]:
    def called(conversation: Conversation, agent: str, prompt: object) -> Opening:
        return conversation.opening(prompt)

    async def awaited(conversation: Conversation, agent: str, prompt: object) -> Opening:
        return conversation.opening(prompt)

    body: Callable[..., Any] = awaited if is_async else called
    step = durable.durable_step(name="chat", ignore="conversation", on_drift=on_drift)(body)
    return lambda conversation, prompt: step(conversation, conversation.name, prompt)
