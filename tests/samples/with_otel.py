"""The extra has only OpenTelemetry's API, so the tracer here notes names and exports nothing."""

from opentelemetry import trace

import durable.otel

spans = []


class Tracer(trace.NoOpTracer):
    def start_span(self, name, *args, **kwargs):
        spans.append(name)
        return super().start_span(name, *args, **kwargs)


class Provider(trace.NoOpTracerProvider):
    def get_tracer(self, *args, **kwargs):
        return Tracer()


durable.otel.instrument(Provider())
with durable.Journal("sqlite:///journal.db").run("ticket"):
    assert durable.durable_step(name="draft")(lambda: 7)() == 7
assert any("draft" in name for name in spans)
