"""Token counts that a framework keeps in a form of its own."""

from __future__ import annotations

from durable._engine import context
from durable._errors import UsageError
from durable._format.usage import usage_from


def report_usage(input_tokens: int | None, output_tokens: int | None, model: str | None = None) -> None:
    """In the body of a `kind="model"` step: record these counts, in place of any in its result, chunks or error.

    They are the call's totals so far, so a later report replaces this one. Outside a run it does nothing.

    Args:
        input_tokens: Every token that the model read, cached or not. `None` or 0 says that the usage is unknown.
        output_tokens: Every token that it wrote, reasoning included. `None` says that the usage is unknown.
        model: The name of the model that answered.
    """
    frame = context.running()
    if frame is None:
        return
    call = frame.body.call
    if call is None or call.kind != "model":
        raise UsageError('report_usage belongs in the body of a durable_step(kind="model").')
    call.usage, call.has_reported_usage = usage_from(input_tokens, output_tokens, model), True
