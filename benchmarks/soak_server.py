"""Runs `actwarden serve` with clients that misbehave, beside one that does not.

    python benchmarks/soak_server.py [CASE ...]

Each case has a server of its own on loopback, with the default options and 1,024 descriptors.
Exits with 1 if the healthy client is refused or kept waiting, if an abandoned request runs, if the
server logs anything, or if it takes too much memory or keeps memory or descriptors.
"""

import argparse
import contextlib
import http.client
import json
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

DESCRIPTORS = 1024
HOLD_SECONDS = 5
"""How long the clients stay, once all have come."""
MAX_CASE_SECONDS = 600
MAX_WAIT_SECONDS = 10
MAX_HELD_MIB = 100
"""Above the start, while the clients stay."""
MAX_KEPT_MIB = 40
"""Above the start, after they have left."""
# In base64, the file makes an answer of 30 MB.
LARGE_ANSWER = "import os\nopen('large', 'wb').write(os.urandom(16) + bytes(22_500_000))"
SETTINGS = re.compile("MALLOC|^GLIBC_TUNABLES$|^ACTWARDEN_|^OTEL_")
"""Variables that the server does not inherit."""
COLUMNS = (
    *("Case", "Healthy calls", "Failed", "Slowest, s", "Log lines"),
    *("MiB: start", "peak", "held", "after", "Descriptors kept"),
)


class Server:
    """The command, and the connections of the clients that misbehave."""

    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.folder = Path(f"/proc/{process.pid}")
        self.port = port
        self.clients: list[socket.socket] = []

    def ask(self, method: str, path: str, body: object = None, wait: float = 60) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=wait)
        with contextlib.closing(connection):
            connection.request(method, path, None if body is None else json.dumps(body))
            answer = connection.getresponse()
            if answer.status >= 300:
                raise http.client.HTTPException(f"status {answer.status}")
            return json.loads(answer.read() or "null")

    def run(self, session: str, code: str, wait: float = 60) -> Any:
        return self.ask("POST", f"{session}/run", {"code": code}, wait)["value"]

    def session(self) -> str:
        session = f"/sessions/{self.ask('POST', '/sessions')['id']}"
        self.run(session, "count = 0")
        return session

    def connect(self) -> socket.socket:
        self.clients.append(socket.create_connection(("127.0.0.1", self.port), MAX_WAIT_SECONDS))
        return self.clients[-1]

    def send(self, line: str, body: bytes, missing: int = 0) -> socket.socket:
        head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body) + missing}"
        client = self.connect()
        client.sendall(f"{head}\r\n\r\n".encode() + body)
        return client

    def send_action(self, session: str, code: str) -> socket.socket:
        return self.send(f"POST {session}/run", json.dumps({"code": code}).encode())

    def mib(self, field: str = "VmRSS") -> int:
        status = (self.folder / "status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) // 1024

    def descriptors(self) -> int:
        return len(os.listdir(self.folder / "fd"))


def abandoned_retries(server: Server, sessions: list[str]) -> str | None:
    server.send_action(sessions[0], f"import time\ntime.sleep({HOLD_SECONDS + 2})")
    time.sleep(0.5)
    for _ in range(39):
        with server.send_action(sessions[0], "count += 1"):
            time.sleep(0.05)
    time.sleep(HOLD_SECONDS)
    ran = server.run(sessions[0], "count")
    return f"{ran} abandoned requests ran" if ran else None


def unfinished_bodies(server: Server, sessions: list[str]) -> None:
    for number in range(40):
        # Every other one stops just short of the largest size allowed.
        size = 32 * 2**20 - 1 if number % 2 else 10
        server.send(f"PUT {sessions[0]}/files/upload", bytes(size), missing=1)


def silent_connections(server: Server, sessions: list[str]) -> None:
    for _ in range(380):
        server.connect()


def unread_answers(server: Server, sessions: list[str]) -> str | None:
    # One after another, so that the healthy client's wait is not for the work of making them.
    for number in range(60):
        client = server.send_action(sessions[number % len(sessions)], LARGE_ANSWER)
        client.settimeout(60)
        head = client.recv(1000, socket.MSG_PEEK)
        if not re.match(rb"(?s)HTTP/1.1 200 .*content-length: 30\d{6}\r", head):
            return f"the answer began with {head[:100]!r}"
    return None


Case = Callable[[Server, list[str]], str | None]
# With the sessions that each needs. With the healthy client's, 63 fill the server.
CASES: dict[str, tuple[Case, int]] = {
    "retries": (abandoned_retries, 1),
    "bodies": (unfinished_bodies, 1),
    "silent": (silent_connections, 63),
    "unread": (unread_answers, 4),
}


@contextlib.contextmanager
def served(folder: str, log: Path) -> Iterator[Server]:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))

    command = [sys.executable, "-m", "actwarden", "serve", "--port", "0", "--policy", "default"]
    environment = {name: value for name, value in os.environ.items() if not SETTINGS.search(name)}
    environment["TMPDIR"] = folder
    with log.open("wb") as errors:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stderr=errors, preexec_fn=limit
        )
    try:
        for _ in range(600):
            if found := re.search(r"Listening on http://127\.0\.0\.1:(\d+) ", log.read_text()):
                break
            time.sleep(0.1)
        else:
            sys.exit(f"The server did not start.\n{log.read_text()}")
        yield Server(process, int(found[1]))
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def healthy(server: Server, session: str, done: threading.Event) -> tuple[list[float], list[str]]:
    """How long each call took, and why some failed. Each has a new connection."""
    seconds, failures, end = [], [], time.monotonic() + MAX_CASE_SECONDS
    while not done.wait(0.1) and (start := time.monotonic()) < end:
        try:
            if server.run(session, f"{len(seconds)} + 1", MAX_WAIT_SECONDS) != len(seconds) + 1:
                failures.append("a wrong value")
        except (OSError, http.client.HTTPException) as error:
            failures.append(str(error))
        seconds.append(time.monotonic() - start)
    return seconds, failures


def measure(name: str) -> tuple[list[object], list[str]]:
    """A row of the table, and what went wrong."""
    case, needed = CASES[name]
    with tempfile.TemporaryDirectory() as folder, served(folder, log := Path(folder, "log")) as it:
        own, *sessions = [it.session() for _ in range(1 + needed)]
        time.sleep(1)
        start, descriptors, done = it.mib(), it.descriptors(), threading.Event()
        with ThreadPoolExecutor() as threads:
            calls = threads.submit(healthy, it, own, done)
            try:
                problem = case(it, sessions)
                time.sleep(HOLD_SECONDS)
            except (OSError, http.client.HTTPException) as error:
                problem = f"the case ended early: {error}"
            finally:
                done.set()
        (seconds, failures), held = calls.result(), it.mib()
        for client in it.clients:
            client.close()
        time.sleep(3)
        peak, after, kept = it.mib("VmHWM"), it.mib(), max(it.descriptors() - descriptors, 0)
        with log.open("rb") as lines:
            logged = sum(1 for _ in lines) - 1
    problems = [
        problem,
        failures and f"the healthy client met: {', '.join(sorted(set(failures)))}",
        logged and f"the server logged {logged:,} lines",
        held - start > MAX_HELD_MIB and f"the clients held {held - start:,} MiB",
        after - start > MAX_KEPT_MIB and f"{after - start:,} MiB did not come back",
        kept and f"{kept} descriptors did not come back",
    ]
    row = [name, len(seconds), len(failures), f"{max(seconds, default=0):.2f}", logged]
    return [*row, start, peak, held, after, kept], [f"{name}: {p}" for p in problems if p]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Of {', '.join(CASES)}.")
    names = parser.parse_args().cases or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}")
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    problems = []
    for name in names:
        row, found = measure(name)
        print("|", " | ".join(map(str, row)), "|", flush=True)
        problems += found
    for problem in problems:
        print(f"FAILED {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
