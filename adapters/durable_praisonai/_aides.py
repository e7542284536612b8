"""PraisonAI's *aides*: the manager, the judge and the planner, which call a model and are not agents.

Each consultation is a conversation of its own, under the aide's name. One that an agent makes in the middle of a chat
is a turn of that chat.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from durable_praisonai import _conversation, _cover, _endings
from durable_praisonai._conversation import Conversation


def consulting(name: str, *, is_essential: bool = True, is_the_model: bool = False) -> Callable[..., Any]:
    """A wrapper for an aide's method.

    Args:
        name: What the journal calls the aide.
        is_essential: Its outage ends the run. Otherwise PraisonAI has a sound way to do without it.
        is_the_model: Agents call this method too, and deal with its errors themselves.
    """

    def wrapper(method: Callable[..., Any], aide: object, args: Any, options: Any) -> Any:
        cover, chat = _cover.of(None), _conversation.active()
        if cover is None or not _endings.in_framework() or (chat and (is_the_model or not is_essential)):
            return method(*args, **options)
        if not is_essential:
            cover = replace(cover, layers=(_cover.FORGIVING, *cover.layers))
        conversation, question = Conversation(cover, aide=name), _question([*args, *options.values()])

        async def awaited() -> Any:
            async with nullcontext() if chat else conversation.aheld(question):
                with _answered(chat or conversation):
                    return await method(*args, **options)

        if inspect.iscoroutinefunction(method):
            return awaited()
        with nullcontext() if chat else conversation.held(question), _answered(chat or conversation):
            return method(*args, **options)

    return wrapper


@contextmanager
def _answered(conversation: Conversation) -> Iterator[None]:
    """A judge reports its own outage as a verdict against the agent, and a manager as a bare `Exception`."""
    with _endings.framework():
        try:
            yield
        except Exception:
            conversation.require_answer()
            raise
        conversation.require_answer()


def _question(arguments: list[Any]) -> list[str]:
    """Its text alone. The other arguments are tasks and agents, with fresh ids."""
    texts = (getattr(argument, "raw", argument) for argument in arguments)
    return [text for text in texts if isinstance(text, str)]
