"""Exports a run to Phoenix, reads the spans back, and fails unless they are as sent.

`make phoenix` runs this in a network namespace with only loopback, as Phoenix listens on every
interface whatever it is told.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

PHOENIX = "http://127.0.0.1:6006"
PROJECT = "actwarden-demo"
AGENT = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from actwarden import Gate

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
turn = {"openinference.span.kind": "AGENT"}
with Gate(tools={"price": lambda city: 180}, tracer_provider=provider) as gate:
    with provider.get_tracer("demo").start_as_current_span("agent", attributes=turn):
        gate.run("import subprocess")
        gate.run("price('Oslo') * 2")
provider.shutdown()
"""
EXPECTED = [
    ("agent", "AGENT", None),
    *[("execute_tool python", "TOOL", "agent")] * 2,
    *[("actwarden.check", "GUARDRAIL", "execute_tool python")] * 2,
    ("actwarden.run", "CHAIN", "execute_tool python"),
    ("execute_tool price", "TOOL", "execute_tool python"),
]


def fetch(path: str, is_ready, server: subprocess.Popen) -> bytes:
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline and server.poll() is None:
        try:
            with urllib.request.urlopen(PHOENIX + path, timeout=10) as response:
                if is_ready(body := response.read()):
                    return body
        except OSError:
            pass
        time.sleep(0.5)
    sys.exit(f"Phoenix did not answer {path}.")


def export_and_read(server: subprocess.Popen) -> list[dict]:
    fetch("/healthz", bool, server)
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": PHOENIX,
        "OTEL_RESOURCE_ATTRIBUTES": f"openinference.project.name={PROJECT}",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
    }
    subprocess.run([sys.executable, "-c", AGENT], env=variables, check=True)
    body = fetch(
        f"/v1/projects/{PROJECT}/spans",
        lambda body: len(json.loads(body)["data"]) >= len(EXPECTED),
        server,
    )
    return sorted(json.loads(body)["data"], key=lambda span: span["start_time"])


def main(program: str) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This runs only where loopback is the one interface: use `make phoenix`.")
    os.environ["no_proxy"] = "*"
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        variables = {
            "HOME": folder,
            "PHOENIX_WORKING_DIR": folder,
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        }
        server = subprocess.Popen([program, "serve"], env=variables, stdout=log, stderr=log)
        try:
            spans = export_and_read(server)
        except SystemExit:
            print(Path(log.name).read_text()[-4000:], file=sys.stderr)
            raise
        finally:
            server.kill()
            server.wait()
    names = {span["context"]["span_id"]: span["name"] for span in spans}
    found = [(span["name"], span["span_kind"], names.get(span["parent_id"])) for span in spans]
    for span in spans:
        given, events = span["attributes"].get("input.value", ""), span.get("events", ())
        shown = [span["name"], span["span_kind"], span["status_code"], given]
        print("{:22} {:10} {:6} {:20}".format(*shown), *(event["name"] for event in events))
    assert sorted(found, key=str) == sorted(EXPECTED, key=str), found
    refused = next(span for span in spans if span["status_code"] == "ERROR")
    assert refused["attributes"]["input.value"] == "import subprocess"
    assert refused["events"][0]["attributes"]["actwarden.rule"] == "imports.allow"


if __name__ == "__main__":
    main(sys.argv[1])
