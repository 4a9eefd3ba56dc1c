"""What the proxy of `network.http` adds to a request and to a download, on loopback with TLS."""

import http.server
import multiprocessing
import os
import resource
import ssl
import statistics
import tempfile
from pathlib import Path

import trustme

from actwarden import Gate, Policy

RUNS = 3
MIB = 2**20
# No line break and no run of one byte, so that masking has to look at all of it.
BLOCK = os.urandom(MIB // 2).hex().encode()
BASE = """
extends = "kernel-only"
budgets.action = {{ wall_time = "5m", cpu_time = "5m", total_time = "10m" }}
"""
HTTP = "[[network.http]]\nurl = 'https://localhost:{port}'\nmethods = ['GET']\n"
POLICIES = {
    "Direct, by `network.allow`": "network.allow = ['localhost:{port}', '127.0.0.1:{port}']",
    "Proxy": HTTP,
    "Proxy, with a secret": HTTP + "headers = {{ Authorization = 'Bearer ${{API_TOKEN}}' }}",
}
CLIENT = """
import http.client, ssl, statistics, time

context = ssl.create_default_context(cadata=authority)

def connection():
    return http.client.HTTPSConnection("localhost", port, context=context)

def seconds(client, size):
    began = time.perf_counter()
    client.request("GET", f"/{size}")
    response = client.getresponse()
    assert sum(map(len, iter(lambda: response.read(2**20), b""))) == size
    return time.perf_counter() - began

kept = connection()
"""
KEPT = "statistics.median(seconds(kept, 100) for _ in range(500))"
NEW = "statistics.median(seconds(connection(), 100) for _ in range(100))"
DOWNLOAD = "seconds(kept, 2**30)"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        size = int(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", size)
        self.end_headers()
        for start in range(0, size, MIB):
            self.wfile.write(BLOCK[: size - start])

    def log_message(self, *_):
        pass


def start_server(authority):
    """In a process of its own, so that it does not share the host's GIL."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.handle_error = lambda *_: None
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    return server.server_port


def median(session, code):
    results = [session.run(code) for _ in range(RUNS)]
    assert all(each.status == "ok" for each in results), [each.observation for each in results]
    return statistics.median(each.value for each in results)


def memory_kib(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])


def measure(policy, variables):
    with Gate(policy) as gate, gate.session(variables=variables) as session:
        assert session.run(CLIENT).status == "ok"
        kept, new = median(session, KEPT), median(session, NEW)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        resident, cpu = memory_kib("VmRSS"), cpu_seconds()
        download = median(session, DOWNLOAD)
        cpu, growth = (cpu_seconds() - cpu) / RUNS, (memory_kib("VmHWM") - resident) / 1024
    return f"{kept * 1000:.2f} | {new * 1000:.1f} | {download:.1f} | {cpu:.1f} | {growth:.1f}"


def main():
    authority = trustme.CA()
    port = start_server(authority)
    variables = {"port": port, "authority": authority.cert_pem.bytes().decode()}
    print(
        "| Connection | A request, ms | With a new connection, ms | 1 GiB, s "
        "| The host's CPU for that, s | The host's added memory, MiB |\n|---|---|---|---|---|---|"
    )
    with tempfile.NamedTemporaryFile() as bundle:
        authority.cert_pem.write_to_path(bundle.name)
        os.environ.update(SSL_CERT_FILE=bundle.name, API_TOKEN=os.urandom(20).hex())
        for name, lines in POLICIES.items():
            policy = Policy.loads((BASE + lines).format(port=port))
            print(f"| {name} | {measure(policy, variables)} |", flush=True)


if __name__ == "__main__":
    main()
