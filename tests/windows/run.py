"""Runs pytest in a Windows Python under Wine, against runners on this Linux.

Usage, under scripts/loopback-only and with PYTHONPATH=tests: run.py FOLDER [PYTEST'S ARGUMENTS]
"""

import os
import socketserver
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from runners import STDIO, listening

from support import ROOT, policy

CEILING = """
extends = "coding"
files = {{ read = ["{data}"], write = ["{shared}"] }}
runtime = {{ env = {{ GIVEN = "by the gate" }}, preload = ["colorsys"] }}
"""


class StdioRunner(socketserver.BaseRequestHandler):
    """Does for relay.py what sshd does for ssh."""

    def handle(self):
        subprocess.run(STDIO, stdin=self.request, stdout=self.request)


def main(folder, *arguments):
    with (
        tempfile.TemporaryDirectory() as temporary,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), StdioRunner) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (data := Path(temporary, "data")).mkdir()
        (data / "note.txt").write_text("from Linux")
        ceiling = Path(temporary, "ceiling.toml")
        (shared := Path(temporary, "shared")).mkdir()
        ceiling.write_text(CEILING.format(data=data, shared=shared))
        wide = "--policy", ceiling, "--max-clients", "100", "--max-sessions", "200"
        with listening(Path(temporary), *wide) as runner:
            told = {
                "ACTWARDEN_RUNNER": runner.url,
                "RELAY_PORT": str(server.server_address[1]),
                "RUNNER_DATA": str(data),
                "RUNNER_SHARED": str(shared),
                "POLICY_DIGEST": policy("files.read = ['/srv/data']").digest(),
            }
            # Windows has no SIGALRM.
            pytest = "-m", "pytest", "--timeout-method=thread", "-p", "windows.contract"
            options = "--backend", runner.url, *arguments
            command = "bash", ROOT / "scripts/in-wine", folder, *pytest, *options
            status = subprocess.run(command, env=os.environ | told).returncode
        server.shutdown()
        return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
