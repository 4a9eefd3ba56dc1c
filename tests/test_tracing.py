import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actwarden import Gate


@pytest.fixture
def traced():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("application")

    def lookup(key):
        with tracer.start_as_current_span("database"):
            return {"a": 1}[key]

    with Gate(tools=[lookup], tracer_provider=provider) as gate:
        yield gate, tracer, exporter.get_finished_spans


def tree(spans):
    names = {span.context.span_id: span.name for span in spans}
    return sorted((span.name, span.parent and names[span.parent.span_id]) for span in spans)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_action_has_one_span_with_its_steps_beneath(traced, is_async):
    gate, tracer, spans = traced
    with tracer.start_as_current_span("agent"):
        asyncio.run(gate.arun("lookup('a')")) if is_async else gate.run("lookup('a')")
    assert tree(spans()) == [
        ("actwarden.check", "execute_tool python"),
        ("actwarden.run", "execute_tool python"),
        ("agent", None),
        ("database", "execute_tool lookup"),
        ("execute_tool lookup", "execute_tool python"),
        ("execute_tool python", "agent"),
    ]
    action = next(span for span in spans() if span.name == "execute_tool python")
    assert action.attributes["gen_ai.operation.name"] == "execute_tool"
    assert action.attributes["actwarden.status"] == "ok"
    assert action.status.is_ok


def test_a_refused_action_has_no_run(traced):
    gate, _, spans = traced
    gate.run("import socket")
    check, action = spans()
    assert (check.name, check.attributes["actwarden.verdict"]) == ("actwarden.check", "deny")
    assert action.attributes["actwarden.rules"] == ("imports.allow",)
    assert action.attributes["error.type"] == "denied"
    assert not action.status.is_ok


def test_spans_hold_no_code_arguments_or_output(traced):
    gate, _, spans = traced
    gate.run("print('private')\nlookup('private')")
    ours = [span for span in spans() if span.name != "database"]
    tool = next(span for span in ours if span.name == "execute_tool lookup")
    assert tool.attributes["error.type"] == "KeyError"
    assert not any("private" in span.to_json() for span in ours)
