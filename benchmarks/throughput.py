"""Actions per second of a batch, on this machine and on a two-node Ray cluster within it.

make throughput
"""

import os
import statistics
import subprocess
import sys
import time

import work
from two_nodes import two_nodes

from actwarden import Gate

REPEATS = 3
CONCURRENCY = 8


def rate(gate: Gate, sessions: int, turns: int) -> float:
    programs = [[work.action() for _ in range(turns)] for _ in range(sessions)]
    started = time.perf_counter()
    for results in gate.run_many(programs, concurrency=CONCURRENCY):
        assert all(each.value == work.ANSWER for each in results), results[-1].observation
    return sessions * turns / (time.perf_counter() - started)


def measure(name: str, kind: type[Gate]) -> None:
    with kind(tools=[work.price]) as gate:
        gate.start()
        rate(gate, 16, 2)
        rates = [
            statistics.median(rate(gate, *shape) for _ in range(REPEATS))
            for shape in ((160, 1), (16, 20))
        ]
    print(
        f"| {name} | {len(os.sched_getaffinity(0))} | {rates[0]:.0f} | {rates[1]:.0f} |", flush=True
    )


def main() -> None:
    if len(sys.argv) == 1:
        print("| Gate | Cores | One action a session | Twenty |\n|---|---|---|---|", flush=True)
        for cores in ("1", "2"):
            subprocess.run([sys.executable, __file__, cores], check=True)
        return
    # Everything that starts from here on inherits it, Ray's own processes too.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
    measure("`Gate`", Gate)
    with two_nodes():
        from actwarden.cluster import RayGate

        measure("`RayGate`, two nodes", RayGate)


if __name__ == "__main__":
    main()
