"""Describes the spans and metrics of a session that does one of everything."""

import os
import socket
from unittest import mock

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actwarden import Gate, Policy

_POLICY = """
extends = "default"
imports.allow = ["ctypes"]
network.allow = ["127.0.0.1:{port}"]
rules = [{{ id = "asks", effect = "ask", tool = "half" }}]
"""
_ACTIONS = (
    "import pickle, socket\nopen('a', 'w').close()\npickle.loads(pickle.dumps(half(4)))",
    "socket.create_connection(('127.0.0.1', {port})).close()\nhalf('a')",
    "import subprocess",
    "import ctypes\nctypes.string_at(0)",
)
_CONTENT = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}
_CONSTANT = ("openinference.span.kind", "gen_ai.operation.name", "gen_ai.tool.type")


def of_telemetry(folder):
    spans, metrics, tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    with socket.create_server(("127.0.0.1", 0)) as server, mock.patch.dict(os.environ, _CONTENT):
        port = server.getsockname()[1]
        gate = Gate(
            Policy.loads(_POLICY.format(port=port)),
            tools={"half": lambda n: n / 2},
            approver=lambda _: True,
            audit_log=folder / "log",
            tracer_provider=tracers,
            meter_provider=MeterProvider([metrics]),
        )
        with gate, gate.session() as session:
            for code in _ACTIONS:
                session.run(code.format(port=port))
    facts = {}
    for span in spans.get_finished_spans():
        facts |= _attributes(f"span {span.name}", span.attributes)
        for event in span.events:
            facts |= _attributes(f"span {span.name}, event {event.name}", event.attributes)
    for scope in metrics.get_metrics_data().resource_metrics[0].scope_metrics:
        for metric in scope.metrics if scope.scope.name == "actwarden" else ():
            for point in metric.data.data_points:
                facts |= _attributes(f"metric {metric.name}", point.attributes)
            facts[f"metric {metric.name}"] = f"{type(metric.data).__name__} in {metric.unit}"
    return facts


def _attributes(path, attributes):
    return {path: True} | {
        f"{path}: {key}": value if key in _CONSTANT else type(value).__name__
        for key, value in attributes.items()
    }
