"""Holds many sessions open through many actions, some hostile, and watches for drift.

    python benchmarks/soak.py [--sessions 200] [--threads 16] [--actions 10000]

Exits with 1 on a wrong or crossed result, on growth, or if anything is left behind.
"""

import argparse
import gc
import os
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from actwarden import Gate, Policy, Result, Session

# The wall clock is generous, as sixteen threads share the machine. CPU time ends the busy ones.
POLICY = """
extends = "kernel-only"
budgets.action = { wall_time = "3s", cpu_time = "150ms", tool_calls = 20 }
budgets.session = { memory = "128MiB", disk = "4MiB", threads = 8, open_files = 64 }
"""
HOSTILE = [
    ("9**9**9", "action.cpu_time"),
    ("import re\nre.match('(a+)+$', 'a' * 64 + 'b')", "action.cpu_time"),
    ("while True:\n  try:\n    while True: pass\n  except BaseException: pass", "action.cpu_time"),
    ("Thread(target=lambda: 9**9**9).start()\nsleep(99)", "action.cpu_time"),
    # It waits whenever its pipe is full, so either clock may run out first.
    ("while True: print('x' * 999)", "action.cpu_time", "action.wall_time"),
    ("sleep(99)", "action.wall_time"),
    ("while True: echo(0)", "action.tool_calls"),
    ("bytearray(2**28)", "session.memory"),
    ("open('big', 'wb').write(bytes(2**23))", "session.disk"),
    ("while True: Thread(target=sleep, args=[99]).start()", "session.threads"),
    ("[open('name') for _ in range(99)]", "session.open_files"),
]
SET_UP = """
from pathlib import Path
from threading import Thread
from time import sleep
Path('name').write_text(name)
count = 0
"""
ORDINARY = """
Path('big').unlink(missing_ok=True)
count += 1
print(name, count)
echo([Path('name').read_text(), count, {nonce}])
"""
ROUNDS = 10
MAX_GROWTH = 0.05


@dataclass
class Client:
    name: str
    session: Session
    count: int = 0
    kinds: Counter = field(default_factory=Counter)
    wrong: list[str] = field(default_factory=list)

    def act(self, generator: random.Random) -> None:
        if generator.random() < 0.1:
            code, *budgets = generator.choice(HOSTILE)
            # Damage first, which the next ordinary action would show if it were not undone.
            result = self.session.run(f"count, name = -1, 'damaged'\n{code}")
            named = any(each.rule.removeprefix("budgets.") in budgets for each in result.findings)
            seen = result.status, result.state, named
            self.judge("hostile", result, seen, ("over_budget", "rolled_back", True))
        else:
            nonce = generator.getrandbits(60)
            result = self.session.run(ORDINARY.format(nonce=nonce))
            self.count += 1
            expected = "kept", f"{self.name} {self.count}\n", [self.name, self.count, nonce]
            self.judge("ordinary", result, (result.state, result.stdout, result.value), expected)

    def judge(self, kind: str, result: Result, seen: object, expected: object) -> None:
        self.kinds[kind] += 1
        if seen != expected:
            self.wrong.append(f"{self.name}: expected {expected}: {result.observation[-300:]!r}")


class Gauges(NamedTuple):
    host_descriptors: int
    host_mib: float
    server_descriptors: int
    server_mib: float
    processes: int
    workers_mib: float


def descendants(pid: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            parent = int(Path(f"/proc/{name}/stat").read_text().rpartition(")")[2].split()[1])
        except OSError:
            continue
        children.setdefault(parent, []).append(int(name))
    found = list(children.get(pid, []))
    for each in found:
        found += children.get(each, [])
    return found


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def measure() -> Gauges:
    gc.collect()
    time.sleep(0.2)  # Discarded checkpoints are still exiting.
    server, *workers = descendants(os.getpid())
    return Gauges(
        len(os.listdir("/proc/self/fd")),
        resident_mib(os.getpid()),
        len(os.listdir(f"/proc/{server}/fd")),
        resident_mib(server),
        len(workers),
        sum(map(resident_mib, workers)),
    )


def soak(gate: Gate, options: argparse.Namespace) -> tuple[list[Client], list[Gauges]]:
    def open_client(number: int) -> Client:
        name = f"session-{number}"
        client = Client(name, gate.session(variables={"name": name}))
        result = client.session.run(SET_UP)
        client.judge("set-up", result, result.status, "ok")
        return client

    def work(thread: int, round_number: int) -> None:
        generator = random.Random(f"{options.seed} {thread} {round_number}")
        # Each round, a session is driven by a different thread.
        own = clients[(thread + round_number) % options.threads :: options.threads]
        for _ in range(thread, options.actions // ROUNDS, options.threads):
            generator.choice(own).act(generator)

    history = []
    with ThreadPoolExecutor(options.threads) as pool:
        clients = list(pool.map(open_client, range(options.sessions)))
        print("round", *(f"{name:>18}" for name in Gauges._fields))
        for number in range(1, ROUNDS + 1):
            list(pool.map(work, range(options.threads), [number] * options.threads))
            history.append(measure())
            print(f"{number:5}", *(f"{value:18.0f}" for value in history[-1]), flush=True)
    return clients, history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--actions", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not 0 < options.threads <= options.sessions:
        parser.error("each thread needs a session")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    started = time.monotonic()
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        with Gate(Policy.loads(POLICY), tools={"echo": lambda value: value}) as gate:
            clients, history = soak(gate, options)
        left = [*descendants(os.getpid()), *os.listdir(tempfile.tempdir)]

    wrong = [line for client in clients for line in client.wrong]
    # The first rounds warm up caches and allocators.
    warm, last = history[ROUNDS // 2 - 1], history[-1]
    grown = [
        name
        for name, before, after in zip(Gauges._fields, warm, last, strict=True)
        if after > before * (1 + MAX_GROWTH if name.endswith("_mib") else 1)
    ]
    print(*wrong[:20], sep="\n")
    print(dict(sum((client.kinds for client in clients), Counter())), end=" ")
    print(f"in {time.monotonic() - started:.0f} s")
    print(f"wrong or crossed: {len(wrong)}; grew in the second half: {grown}; left behind: {left}")
    sys.exit(1 if wrong or grown or left else 0)


if __name__ == "__main__":
    main()
