"""What a runner on loopback adds to an action and to a tool call.

python benchmarks/runner.py [--repeats N]

The three gates take turns, so a busy machine slows them alike. Round trips are counted from how
much longer the same work takes through a relay that holds every byte back.
"""

import argparse
import contextlib
import queue
import re
import socket
import statistics
import subprocess
import sys
import threading
import time

from bench.work import action, price, tool_calls

from actwarden import Gate, Session

RUNNER = [sys.executable, "-m", "actwarden", "runner"]
CALLS = 100
WORK = {"trivial": lambda: "x = 1", "warm": action, "calls": lambda: tool_calls(CALLS)}
DELAY_SECONDS = 0.01


def seconds(session: Session, code: str) -> float:
    start = time.perf_counter()
    result = session.run(code)
    elapsed = time.perf_counter() - start
    assert result.status == "ok", result.observation
    return elapsed


def medians(sessions: dict[str, Session], repeats: int) -> dict[str, dict[str, float]]:
    times = {name: {work: [] for work in WORK} for name in sessions}
    for _ in range(repeats):
        for work, code in WORK.items():
            for name, session in sessions.items():
                times[name][work].append(seconds(session, code()))
    found = {n: {w: statistics.median(t) for w, t in each.items()} for n, each in times.items()}
    for each in found.values():
        each["call"] = (each["calls"] - each["trivial"]) / CALLS
    return found


def delaying(port: int) -> str:
    """The URL of a relay to that port, for one connection."""
    listening = socket.create_server(("127.0.0.1", 0))

    def take(source: socket.socket, held: queue.SimpleQueue) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                held.put((time.monotonic() + DELAY_SECONDS, data))

    def give(target: socket.socket, held: queue.SimpleQueue) -> None:
        with contextlib.suppress(OSError):
            for due, data in iter(held.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                target.sendall(data)

    def relay() -> None:
        near, far = listening.accept()[0], socket.create_connection(("127.0.0.1", port))
        for source, target in ((near, far), (far, near)):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            held = queue.SimpleQueue()
            for work, end in ((take, source), (give, target)):
                threading.Thread(target=work, args=[end, held], daemon=True).start()

    threading.Thread(target=relay, daemon=True).start()
    return f"ws://127.0.0.1:{listening.getsockname()[1]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=200)
    repeats = parser.parse_args().repeats
    with contextlib.ExitStack() as stack:
        command = [*RUNNER, "--listen", "127.0.0.1:0"]
        listener = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(listener.terminate)
        url, port = re.search(r"(ws://\S+:(\d+))", listener.stderr.readline()).groups()

        def session_on(runner: str | list[str]) -> Session:
            session = stack.enter_context(Gate(tools=[price], runner=runner)).session()
            seconds(session, action())
            return session

        runners = {"local": "local", "stdio": RUNNER, "WebSocket": url}
        found = medians({name: session_on(each) for name, each in runners.items()}, repeats)
        print(
            "| Sandbox | `x = 1` | Warm action, three tool calls | One tool call |"
            "\n|---|---|---|---|"
        )
        for name, each in found.items():
            cells = [
                f"{each[work] * 1000:.2f} ms"
                + f" ({(each[work] - found['local'][work]) * 1000:+.2f})" * (name != "local")
                for work in ("trivial", "warm", "call")
            ]
            print(f"| {name} | {' | '.join(cells)} |")
        slow = medians({"slow": session_on(delaying(int(port)))}, 3)["slow"]
        trips = [
            (slow[work] - found["WebSocket"][work]) / (2 * DELAY_SECONDS)
            for work in ("trivial", "call")
        ]
        print(f"\nRound trips: {trips[0]:.1f} for an action, and {trips[1]:.2f} for a tool call.")


if __name__ == "__main__":
    main()
