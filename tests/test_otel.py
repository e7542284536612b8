"""Spans, as the real OpenTelemetry SDK exports them."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import StaticSampler
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai

import durable
from durable import approval_gate, durable_step, otel, side_effect, workflow


class Traces:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("app").start_as_current_span

    def mark(self, name):
        with self.span(name):
            pass

    def all(self, name=None):
        return [span for span in self._exporter.get_finished_spans() if name in (None, span.name)]

    def paths(self):
        by_id = {span.context.span_id: span for span in self.all()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])}/{span.name}" if span.parent else span.name

        return sorted(map(path, self.all()))


@pytest.fixture
def traces(caplog):
    made = Traces()
    otel.instrument(made.provider)
    yield made
    otel.uninstrument()
    assert not trace.get_current_span().get_span_context().is_valid
    assert not [record for record in caplog.get_records("call") if record.name.startswith("opentelemetry")]


def test_a_resume_links_to_the_attempt_before_and_has_spans_only_for_live_steps(journal, traces):
    ask = durable_step(name="ask")(lambda: 1)
    pay = approval_gate(side_effect(name="pay")(lambda: 2))

    @workflow(id="r", name="handle", journal=journal)
    def handle():
        return ask() + pay()

    with pytest.raises(durable.ApprovalPending) as pending:
        handle()
    journal.approve(pending.value.approval_id)
    assert handle() == 3
    assert [(span.name, span.attributes["durable.outcome"]) for span in traces.all()] == [
        *(("ask", "succeeded"), ("execute_tool pay", "suspended"), ("invoke_workflow handle", "suspended")),
        *(("execute_tool pay", "succeeded"), ("invoke_workflow handle", "succeeded")),
    ]
    assert all(span.status.is_ok for span in traces.all())
    first, second = traces.all("invoke_workflow handle")
    assert [link.context.span_id for link in second.links] == [first.context.span_id] and not first.links
    assert (second.attributes["durable.attempt.number"], second.attributes["durable.attempt.replayed"]) == (2, 1)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_an_attempt_links_to_one_whose_process_was_killed(world):
    world.write("""
        import durable.otel
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

        provider = TracerProvider()
        exporter = ConsoleSpanExporter(out=open("did.log", "a"), formatter=lambda span: span.to_json(None) + "\\n")
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        durable.otel.instrument(provider)

        @workflow(id="r", journal=journal)
        def handle():
            durable_step(name="ask")(lambda: 1)()
            die_once()
    """)
    assert world.call("handle()").killed
    world.call("handle()")
    step, resumed = map(json.loads, world.did)
    (link,) = resumed["links"]
    assert (link["context"]["trace_id"], link["context"]["span_id"]) == (step["context"]["trace_id"], step["parent_id"])


def test_spans_nest_in_sync_steps_generators_threads_and_child_runs(journal, traces):
    inner = durable_step(name="inner")(lambda: traces.mark("http"))
    child = workflow(id="c", name="child", journal=journal)(lambda: inner())

    @durable_step(name="stream")
    def stream():
        with traces.span("held"):
            yield 1
            inner()
        yield 2
        return "end"

    def consume():
        assert (yield from stream()) == "end"

    with traces.span("request"), journal.run("r"), ThreadPoolExecutor(1) as pool:
        for _ in consume():
            traces.mark("between")
        pool.submit(durable.bind(inner)).result()
        child()
    assert [path.removeprefix("request/invoke_workflow/") for path in traces.paths()[2:]] == [
        *("between", "between", "child", "child/invoke_workflow child", "child/invoke_workflow child/inner"),
        "child/invoke_workflow child/inner/http",
        *("inner", "inner/http", "stream", "stream/held", "stream/held/inner", "stream/held/inner/http"),
    ]


def test_spans_nest_in_parallel_async_steps_and_a_stream_that_is_left_early(journal, traces):
    def branch(name):
        @durable_step(name=name)
        async def step():
            await asyncio.sleep(0.01)
            traces.mark(f"in {name}")

        return step()

    @durable_step(name="stream")
    async def stream():
        try:
            yield 1
            yield 2
        finally:
            traces.mark("closing")

    async def main():
        async with journal.run("r"):
            await asyncio.gather(branch("a"), branch("b"))
            chunks = stream()
            await anext(chunks)
            traces.mark("between")
            await chunks.aclose()

    asyncio.run(main())
    assert [path.removeprefix("invoke_workflow/") for path in traces.paths()[1:]] == [
        *("a", "a/in a", "b", "b/in b", "between", "stream", "stream/closing")
    ]
    assert all(span.status.is_ok for span in traces.all())


def test_model_and_tool_steps_carry_the_genai_attributes(journal, traces):
    reply = {"model": "m-1", "usage": {"prompt_tokens": 12, "completion_tokens": 5}}
    with journal.run("r"):
        durable_step(name="ask", kind="model")(lambda: reply)()
        list(durable_step(name="ask", kind="model")(lambda _: (yield reply))(1))
        durable_step(name="search", kind="tool")(lambda: 1)()
    model = {
        gen_ai.GEN_AI_OPERATION_NAME: "chat",
        gen_ai.GEN_AI_RESPONSE_MODEL: "m-1",
        gen_ai.GEN_AI_USAGE_INPUT_TOKENS: 12,
        gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS: 5,
    }
    tool = {gen_ai.GEN_AI_OPERATION_NAME: "execute_tool", gen_ai.GEN_AI_TOOL_NAME: "search"}
    found = [{name: value for name, value in span.attributes.items() if "gen_ai" in name} for span in traces.all()]
    assert found == [model, model, tool, {gen_ai.GEN_AI_OPERATION_NAME: "invoke_workflow"}]


@pytest.mark.parametrize(("arguments", "chat"), [(False, "chat m-1-0613"), (True, "chat m-1")])
def test_a_span_is_named_by_its_operation_and_its_model_tool_or_agent(journal, traces, arguments, chat):
    otel.instrument(traces.provider, arguments=arguments)
    reply = {"model": "m-1-0613", "usage": {"prompt_tokens": 12, "completion_tokens": 5}}
    with journal.run("r", agent="support"):
        durable_step(name="ask", kind="model")(lambda model: reply)("m-1")
        durable_step(name="guess", kind="model")(lambda: "text")()
        durable_step(name="search", kind="tool")(lambda: 1)()
        durable_step(name="parse")(lambda: 1)()
    assert [(span.name, span.attributes.get("durable.step.name")) for span in traces.all()] == [
        *((chat, "ask"), ("chat", "guess"), ("execute_tool search", "search"), ("parse", "parse")),
        ("invoke_agent support", None),
    ]
    assert "gen_ai.usage.input_tokens" not in traces.all("chat")[0].attributes


@pytest.mark.parametrize("arguments", [False, True])
def test_arguments_appear_only_if_asked_for_and_ignored_ones_never(journal, traces, arguments):
    otel.instrument(traces.provider, arguments=arguments)

    @durable_step(name="ask", kind="model", ignore="api_key")
    def ask(prompt, api_key, model="the-model"):
        raise PermissionError(f"{api_key} is revoked")

    with pytest.raises(PermissionError), journal.run("r"):
        ask("the-prompt", "the-secret")
    exported = "".join(span.to_json() for span in traces.all())
    assert [word in exported for word in ("the-prompt", "the-model", "the-secret")] == [arguments, arguments, False]
    assert [(span.status.is_ok, span.attributes["error.type"]) for span in traces.all()] == [
        (False, "PermissionError")
    ] * 2


def test_a_failing_sampler_does_not_touch_the_run(journal, traces):
    class Failing(StaticSampler):
        def should_sample(self, *_, **__):
            raise RuntimeError

    otel.instrument(TracerProvider(Failing(None), shutdown_on_exit=False))
    with journal.run("r"):
        assert side_effect(name="pay")(lambda: "paid")() == "paid"
    assert journal.info("r").status == "succeeded"


def test_after_uninstrument_there_are_no_spans(journal, traces):
    otel.uninstrument()
    with journal.run("r"):
        durable_step(name="ask")(lambda: 1)()
    assert traces.all() == []


def test_nothing_is_imported_when_off_and_a_missing_extra_names_the_install_command():
    code = """if True:
        import sys, durable
        with durable.Journal("memory://").run("r"):
            durable.now()
        print([name for name in sys.modules if name.startswith(("opentelemetry", "starlette"))])
        sys.modules["opentelemetry"] = None
        import durable.otel
    """
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert ended.stdout == "[]\n" and "pip install" in ended.stderr and "[otel]" in ended.stderr
