"""OpenTelemetry spans for attempts and live steps, and metrics of a journal. It needs the `otel` extra."""

from __future__ import annotations

import time
from asyncio import CancelledError
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from durable._declare.invocation import Invocation
from durable._engine import seams
from durable._engine.calls import Call
from durable._engine.plan import Plan
from durable._errors import DurableError, NotRecordable, RunCancelled, Suspended
from durable._extras import missing_extra
from durable._format import codec
from durable._journal.stream import log
from durable._operator.journal import Journal
from durable._operator.stats import Tally
from durable._scheduler.stops import Stop

try:
    from opentelemetry import context, metrics, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError as error:
    raise ImportError(missing_extra("Tracing", "otel")) from error

__all__ = ["export_stats", "instrument", "uninstrument"]

_LONGEST_ARGUMENT = 4000
_W3C = TraceContextTextMapPropagator()  # Not the configured propagator: what it writes is stored for good.


def instrument(tracer_provider: trace.TracerProvider | None = None, *, arguments: bool = False) -> None:
    """Make a span for each attempt and each live step of this process. Calling it again replaces the settings.

    Args:
        tracer_provider: It defaults to the global one.
        arguments: Also put each step's arguments on its span, less those in `ignore=`.
    """
    uninstrument()
    seams.wrappers.append(_Tracing(trace.get_tracer("durable", tracer_provider=tracer_provider), arguments))


def uninstrument() -> None:
    """Make no more spans. Those that are open still end."""
    seams.wrappers[:] = [wrapper for wrapper in seams.wrappers if not isinstance(wrapper, _Tracing)]


def export_stats(*journals: Journal, meter_provider: metrics.MeterProvider | None = None) -> None:
    """Report `journal.stats()` as the gauges `durable.count` and `durable.oldest_age`, each time metrics are collected.

    Args:
        journals: Every namespace to report. Call this once, since a provider keeps only the first gauge of a name.
        meter_provider: It defaults to the global one.
    """
    meter, gauges = metrics.get_meter("durable", meter_provider=meter_provider), _Gauges(journals)
    meter.create_observable_gauge("durable.count", [gauges.counts], "1", "Runs, approvals or keys in this state")
    meter.create_observable_gauge("durable.oldest_age", [gauges.ages], "s", "The age of the oldest in this state")


class _Gauges:
    """A collection calls `counts` and then `ages`, which share one reading."""

    def __init__(self, journals: tuple[Journal, ...]) -> None:
        self._journals = journals
        self._unused: list[tuple[dict[str, str], Tally]] | None = None

    def counts(self, options: metrics.CallbackOptions) -> list[metrics.Observation]:
        found = self._unused = list(self._read())
        return [metrics.Observation(tally.count, attributes) for attributes, tally in found]

    def ages(self, options: metrics.CallbackOptions) -> list[metrics.Observation]:
        found, self._unused = self._read() if self._unused is None else self._unused, None
        return [
            metrics.Observation(max(time.time() - tally.oldest.timestamp(), 0.0) if tally.oldest else 0.0, attributes)
            for attributes, tally in found
        ]

    def _read(self) -> Iterator[tuple[dict[str, str], Tally]]:
        for journal in self._journals:
            try:
                stats = journal.stats()
            except DurableError as error:  # No point is better than a zero, which would say that all is well.
                log.warning("The metrics of the namespace %r are left out: %s", journal.namespace, error)
                continue
            for state, tally in vars(stats).items():
                yield {"durable.namespace": journal.namespace, "durable.state": state}, tally


class _Tracing(seams.Wrapper):
    def __init__(self, tracer: trace.Tracer, arguments: bool) -> None:
        self._tracer = tracer
        self._arguments = arguments

    def attempt(self, plan: Plan) -> tuple[Plan, Callable[[seams.Ending], None]]:
        watch = _Watch(self._start("invoke_workflow", {"durable.run.id": plan.run_id}))
        return replace(plan, trace=watch.trace), watch.end

    async def call(self, call: Call, invocation: Invocation | None, proceed: seams.Proceed) -> Any:
        attributes = _step_attributes(call)
        span = self._start(_step_name(attributes), attributes)
        if invocation and self._arguments and span.is_recording():
            attributes |= _argument_attributes(call, invocation)
        inside, token = trace.set_span_in_context(span), None
        if invocation and invocation.boundary.streams:
            # A generator shares its consumer's context, and what the consumer does between chunks is not the step's.
            carry = _carry_async if invocation.boundary.is_async else _carry
            invocation.wrapped = partial(carry, _Inside(inside), invocation.wrapped)
        else:
            token = context.attach(inside)

        failure: BaseException | None = None
        try:
            return await proceed()
        except BaseException as error:
            failure = error
            raise
        finally:
            if token:
                context.detach(token)
            if usage := call.usage:
                span.set_attribute("gen_ai.usage.input_tokens", usage.input)
                span.set_attribute("gen_ai.usage.output_tokens", usage.output)
                if usage.model:
                    attributes["gen_ai.response.model"] = usage.model
            span.set_attributes(attributes)
            span.update_name(_step_name(attributes))
            stops = call.attempt.stops
            _finish(span, failure, bool(stops.suspensions) and not stops.fault)

    def _start(self, name: str, attributes: dict[str, str]) -> trace.Span:
        with _harmless():
            return self._tracer.start_span(name, attributes=attributes)
        return trace.INVALID_SPAN


class _Watch:
    def __init__(self, span: trace.Span) -> None:
        self._span = span
        self._outside = context.get_current()
        context.attach(trace.set_span_in_context(span))
        carrier: dict[str, str] = {}
        _W3C.inject(carrier)
        self.trace = carrier.get("traceparent", "")

    def end(self, ending: seams.Ending) -> None:
        context.attach(self._outside)  # A run may be left from another task than entered it, where a token is void.
        if attempt := ending.attempt:
            span, opened, before = self._span, attempt.opened, attempt.found.began
            operation = "invoke_agent" if opened.agent and not opened.workflow else "invoke_workflow"
            span.update_name(f"{operation} {opened.workflow or opened.agent}".strip())
            span.set_attributes(
                {
                    "gen_ai.operation.name": operation,
                    "durable.namespace": attempt.backend.namespace,
                    "durable.attempt.replayed": attempt.replayed,
                    "durable.attempt.tokens_saved": attempt.tokens_saved,
                }
            )
            if attempt.lease:
                span.set_attribute("durable.attempt.number", attempt.found.attempts + 1)
            for name, value in (("gen_ai.workflow.name", opened.workflow), ("gen_ai.agent.name", opened.agent)):
                if value:
                    span.set_attribute(name, value)
            if before and before.trace:
                earlier = trace.get_current_span(_W3C.extract({"traceparent": before.trace}))
                span.add_link(earlier.get_span_context())
        _finish(self._span, ending.stopped_by or ending.error, False)


def _step_attributes(call: Call) -> dict[str, str]:
    attributes = {
        "durable.run.id": call.attempt.run_id,
        "durable.step.id": call.id,
        "durable.step.name": call.name,
        "durable.step.kind": call.kind,
    }
    if call.kind == "model":
        attributes["gen_ai.operation.name"] = "chat"
    elif call.kind in ("tool", "effect"):
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name}
    return attributes


def _step_name(attributes: dict[str, str]) -> str:
    """The GenAI conventions name a span by its operation and its tool or model. They have no name for a plain step."""
    if "gen_ai.operation.name" not in attributes:
        return attributes["durable.step.name"]
    subjects = ("gen_ai.tool.name", "gen_ai.request.model", "gen_ai.response.model")
    subject = next((attributes[name] for name in subjects if name in attributes), "")
    return f"{attributes['gen_ai.operation.name']} {subject}".strip()


def _argument_attributes(call: Call, invocation: Invocation) -> dict[str, str]:
    attributes = {}
    for name, value in invocation.boundary.parameters.visible(invocation.values, call.digests).items():
        try:
            text = bytes(codec.from_tree(codec.plain(codec.encode(value)))).decode()
        except NotRecordable:
            text = f"<{type(value).__qualname__}>"
        attributes[f"durable.argument.{name}"] = text[:_LONGEST_ARGUMENT] + "..." * (len(text) > _LONGEST_ARGUMENT)
        if call.kind == "model" and name == "model" and type(value) is str:
            attributes["gen_ai.request.model"] = value[:_LONGEST_ARGUMENT]
    return attributes


def _finish(span: trace.Span, error: BaseException | None, suspending: bool) -> None:
    if error is None:
        outcome = "succeeded"
    elif isinstance(error, Suspended) or (suspending and isinstance(error, Stop)):
        outcome = "suspended"
    elif isinstance(error, CancelledError | RunCancelled):
        outcome = "cancelled"
    elif isinstance(error, Exception):
        outcome = "failed"
        # The message stays in the journal: it often quotes an argument, perhaps an ignored one.
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(trace.StatusCode.ERROR, type(error).__qualname__)
    else:
        outcome = "stopped"
    span.set_attribute("durable.outcome", outcome)
    with _harmless():
        span.end()


@contextmanager
def _harmless() -> Iterator[None]:
    """Starting and ending a span run the application's code, whose failure must not pass for a step's."""
    try:
        yield
    except Exception:
        log.exception("A span was lost. The run is not affected")


class _Inside:
    """The context of a generator's body, which may hold a span of its own open across a yield."""

    def __init__(self, inside: context.Context) -> None:
        self._inside = inside

    def __enter__(self) -> None:
        self._token = context.attach(self._inside)

    def __exit__(self, *error: object) -> None:
        self._inside = context.get_current()
        context.detach(self._token)


def _carry(inside: _Inside, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Generator[Any, None, Any]:
    source = function(*args, **kwargs)
    try:
        while True:
            with inside:
                chunk = next(source)
            yield chunk
    except StopIteration as end:
        return end.value
    finally:
        with inside:
            source.close()


async def _carry_async(
    inside: _Inside, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> AsyncGenerator[Any, None]:
    source = function(*args, **kwargs)
    try:
        while True:
            with inside:
                chunk = await anext(source)
            yield chunk
    except StopAsyncIteration:
        return
    finally:
        with inside:
            await source.aclose()
