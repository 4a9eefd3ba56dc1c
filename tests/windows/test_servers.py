"""`actwarden serve` and `actwarden mcp`, whose actions go on to the runner."""

import http.client
import json
import re
import subprocess
import sys
from subprocess import PIPE

import pytest

from support import eventually

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "actwarden"]


def test_serve_takes_a_file_and_runs_an_action(tmp_path):
    command, log = [*COMMAND, "serve", "--port", "0"], tmp_path / "log"
    with log.open("w") as said, subprocess.Popen(command, stderr=said, cwd=tmp_path) as server:
        try:
            port = eventually(lambda: re.search(r"0\.1:(\d+) with", log.read_text()), 120)[1]
            client = http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)
            for method, path, body in (
                ("POST", "/sessions", '{"id": "a"}'),
                ("PUT", "/sessions/a/files/in/data", b"\r\n\x1a"),
                ("POST", "/sessions/a/run", """{"code": "[*open('in/data', 'rb').read()]"}"""),
            ):
                client.request(method, path, body)
                answer = client.getresponse().read()
            assert json.loads(answer)["value"] == [13, 10, 26]
        finally:
            server.kill()
            print(log.read_text())


def test_mcp_runs_an_action_and_ends_with_its_input(tmp_path):
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    call = {"name": "run_python", "arguments": {"code": "'\u2603' * 2"}}
    with subprocess.Popen([*COMMAND, "mcp"], stdin=PIPE, stdout=PIPE, cwd=tmp_path) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ):
            line = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False)
            server.stdin.write(f"{line}\n".encode())
            server.stdin.flush()
            answer = json.loads(server.stdout.readline()) if "id" in message else None
    assert (server.returncode, answer["result"]["content"][0]["text"]) == (0, "'\u2603\u2603'")
