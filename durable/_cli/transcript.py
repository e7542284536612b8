"""A run as a conversation, in full."""

from __future__ import annotations

from collections.abc import Iterator

from durable import Event
from durable._cli import terminal, text
from durable._cli.options import RunId, Shared
from durable._operator.replies import NOT_IN_A_TRANSCRIPT


def transcript(shared: Shared, run: RunId) -> None:
    """Print what the model said, which tools it called, and what they gave.

    Streamed chunks are joined. For the records themselves, use show --full.

    \b
    Example:
      durable transcript ticket:42
    """
    found = shared.journal.show(run)
    events = [event for event in found.events if event.kind not in NOT_IN_A_TRANSCRIPT]
    if shared.json:
        terminal.data(events)
        return
    for event in events:
        head = " ".join(
            filter(None, (f"#{event.number}", event.agent, event.name, event.status and f"({event.status})"))
        )
        terminal.say(head, *(f"    {line}" for line in _body(event)))
    terminal.say("", f"{text.count(found.tokens, 'token')} in all")


def _body(event: Event) -> Iterator[str]:
    if event.reply:
        yield from event.reply.text.split("\n") if event.reply.text else ()
        yield from (f"calls {call.name}({text.value(call.arguments)})" for call in event.reply.tool_calls)
    elif event.chunks or event.result is not None:
        yield f"-> {text.value(event.chunks or event.result)}"
    if event.detail and event.kind != "attempt":
        yield event.detail
