import asyncio
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import metrics, trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actwarden import Gate
from actwarden.audit import History

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
COMMAND = "from actwarden.cli import main; main()"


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


@pytest.fixture
def open_traced(open_gate):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return lambda *lines, **options: (
        open_gate(*lines, tracer_provider=provider, **options),
        exporter.get_finished_spans,
    )


def events(span):
    return [(each.name.removeprefix("actwarden."), each.attributes) for each in span.events]


def test_calls_side_by_side_nest_under_their_own_action(open_traced):
    async def fetch(n):
        trace.get_current_span().set_attribute("n", n)

    def load(n):
        trace.get_current_span().set_attribute("n", n)

    gate, spans = open_traced('tools.timeout.load = "9s"', tools=[fetch, load])
    code = (
        "import asyncio\nawait asyncio.gather(fetch({0}), asyncio.to_thread(load, {0}), fetch({0}))"
    )

    async def main():
        await asyncio.gather(*(gate.arun(code.format(n)) for n in range(3)))

    asyncio.run(main())
    actions = {span.context.span_id for span in spans() if span.name == "execute_tool python"}
    calls = [
        (span.parent.span_id, span.attributes["n"]) for span in spans() if "n" in span.attributes
    ]
    assert (len(calls), len(set(calls)), {parent for parent, _ in calls}) == (9, 3, actions)


def test_spans_carry_kinds_hashes_and_the_logs_last_hash(open_traced, tmp_path):
    gate, spans = open_traced(tools=[round], audit_log=tmp_path / "log")
    gate.run("round(1)")
    kinds = [span.attributes["openinference.span.kind"] for span in spans()]
    assert kinds == ["GUARDRAIL", "TOOL", "CHAIN", "TOOL"]
    action, history = spans()[-1], History(tmp_path / "log")
    (logged,) = history
    assert action.attributes["actwarden.policy.sha256"] == gate.policy.digest()
    assert action.attributes["actwarden.code.sha256"] == logged.start.code_sha256
    assert action.attributes["actwarden.audit.hash"] == history.integrity.last_hash
    assert action.attributes["actwarden.verdict"] == "allow"
    assert int(logged.start.span_id, 16) == action.context.span_id
    assert not isinstance(trace.get_tracer_provider(), TracerProvider)
    assert not isinstance(metrics.get_meter_provider(), MeterProvider)


def test_there_is_an_event_for_each_thing_that_happened(open_traced):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        lines = f'network.allow = ["127.0.0.1:{port}"]', 'tools.deny = ["abs"]'
        ask = '[[rules]]\nid = "r"\neffect = "ask"\ntool = "round"'
        gate, spans = open_traced(*lines, ask, tools=[abs, round], approver=lambda _: True)
        connect = f"socket.create_connection(('127.0.0.1', {port}))"
        gate.run(f"import socket\nopen('f', 'w')\n{connect}\nround(1)\nabs(1)")
    found = dict(events(spans()[-1]))
    assert [*found] == ["import", "file_open", "connection", "approval", "refusal"]
    assert dict(found["import"]) == {"actwarden.name": "socket", "actwarden.origin": "worker"}
    assert found["file_open"]["file.path"] == "f"
    assert found["connection"]["server.port"] == port
    assert found["approval"]["actwarden.approved"] is True
    assert (found["refusal"]["actwarden.rule"], found["refusal"]["code.line.number"]) == (
        "tools.deny",
        5,
    )


def test_a_flood_of_events_crowds_out_no_refusal_or_rollback(open_traced):
    with socket.create_server(("127.0.0.1", 0), backlog=256) as server:
        port = server.getsockname()[1]
        lines = f'network.allow = ["127.0.0.1:{port}"]', "budgets.action.connections = 150"
        gate, spans = open_traced(*lines)
        gate.run(
            f"import socket\nwhile True: socket.create_connection(('127.0.0.1', {port})).close()"
        )
    assert spans()[-1].dropped_events
    assert [name for name, _ in events(spans()[-1])][-2:] == ["refusal", "rollback"]


@pytest.mark.parametrize("setting", ["SPAN_ONLY", "span_and_event", "EVENT_ONLY", "true"])
def test_content_is_opt_in_and_still_masked_and_redacted(open_traced, monkeypatch, setting):
    monkeypatch.setenv(CONTENT, setting)
    gate, spans = open_traced('telemetry.mask = ["send.body"]', tools={"send": lambda to, body: 0})
    token = "sk-" + "x" * 30
    gate.run(f"send('ann', 'hid' + 'den')\nprint('shown {token}')")
    _, call, _, action = (span.attributes for span in spans())
    assert not any(secret in span.to_json() for span in spans() for secret in (token, "hidden"))
    if "SPAN" not in setting.upper():
        assert not any(text in span.to_json() for span in spans() for text in ("ann", "shown"))
        return
    assert json.loads(call["gen_ai.tool.call.arguments"]) == {"to": "ann", "body": {"$": "masked"}}
    assert json.loads(action["gen_ai.tool.call.arguments"]) == {"code": action["input.value"]}
    assert action["output.value"] == action["gen_ai.tool.call.result"] == "shown [redacted]\n"


def test_metrics_count_actions_and_refusals_and_time_each_step(open_gate):
    reader = InMemoryMetricReader()
    gate = open_gate(extends="default", tools=[round], meter_provider=MeterProvider([reader]))
    for code in ("round(1)", "import socket", "import socket\neval('1')", "round('a')"):
        gate.run(code)
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    found = {
        metric.name: {
            tuple(point.attributes.values()): getattr(point, "value", None) or point.count
            for point in metric.data.data_points
        }
        for metric in scope.metrics
    }
    by_status = {("ok",): 1, ("denied",): 2, ("error",): 1}
    assert found == {
        "actwarden.actions": by_status,
        "actwarden.action.duration": by_status,
        "actwarden.refusals": {("imports.allow", "static"): 2, ("dynamic-code", "static"): 1},
        "actwarden.check.duration": {("allow",): 2, ("deny",): 2},
        "gen_ai.execute_tool.duration": {("round",): 1, ("round", "TypeError"): 1},
    }


def test_a_trace_file_can_be_replayed_if_it_has_content(actwarden, monkeypatch):
    actwarden("run", "-", "--trace-file", "bare", code="import csv")
    bare = actwarden("audit", "replay", "bare", "--policy", "strict", "--fail-on-change")
    assert (bare.returncode, CONTENT in bare.stderr) == (2, True)
    monkeypatch.setenv(CONTENT, "SPAN_ONLY")
    actwarden("run", "-", "--trace-file", "full", code="import csv")
    full = actwarden("audit", "replay", "full", "--policy", "strict", "--fail-on-change")
    assert (full.returncode, "importing csv" in full.stdout) == (1, True)


def test_the_command_line_exports_as_the_variables_say(host, monkeypatch, tmp_path):
    received = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("OTEL_SERVICE_NAME", "nightly")
        monkeypatch.setenv("TRACEPARENT", f"00-{'ab' * 16}-{'cd' * 8}-01")
        assert host(COMMAND, "run", "-", input="6 * 7", cwd=tmp_path).stdout == "42\n"
        server.shutdown()
    (resource,) = ExportTraceServiceRequest.FromString(received["/v1/traces"]).resource_spans
    assert "nightly" in str(resource.resource)
    assert {span.trace_id.hex() for span in resource.scope_spans[0].spans} == {"ab" * 16}
    assert b"actwarden.actions" in received["/v1/metrics"]


@pytest.mark.slow
def test_a_collector_that_never_answers_holds_nothing_up(host, monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(
            "OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}"
        )
        # Longer than the test waits for the command.
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
        ran = host(COMMAND, "run", "-", input="6 * 7", cwd=tmp_path)
    assert (ran.returncode, ran.stdout) == (0, "42\n")
    assert "did not answer" in ran.stderr
