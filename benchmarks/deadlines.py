"""Measures how long a runaway action outlives its deadline, and what a print flood costs.

    python benchmarks/deadlines.py [--repeats 10] [--seconds 0.5]

The deadline is counted from just before `run` is called, which overstates the delay. A separate
process notes when the worker has exited. Exits with 1 if any is over 100 ms late.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time

from actwarden import Gate, Policy

TARGET_MS = 100
RUNAWAYS = {
    "9**9**9": "9**9**9",
    "backtracking regex": "re.match('(a+)+$', 'a' * 64 + 'b')",
    "except BaseException": "while 1:\n try:\n  while 1: pass\n except BaseException: pass",
    "background thread": "threading.Thread(target=lambda: 9**9**9).start()\ntime.sleep(99)",
    "print flood": "while True: print('x' * 9999)",
    "holding 512 MiB": "block = b'x' * 2**29\nwhile True: pass",
}
WITNESS = """
import os, select, sys, time
pidfd = os.pidfd_open(int(sys.argv[1]))
print(flush=True)
select.select([pidfd], [], [])
print(time.monotonic())
"""


def lateness_ms(gate: Gate, code: str, budget: str, seconds: float) -> tuple[float, float]:
    """How long after the deadline the worker had exited, and `run` had returned."""
    with gate.session() as session:
        pid = session.run("import os, re, threading, time\nos.getpid()").value
        if pid is None:
            raise SystemExit("This host is too busy for even a short action; raise --seconds.")
        command = [sys.executable, "-I", "-c", WITNESS, str(pid)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as witness:
            witness.stdout.readline()
            deadline = time.monotonic() + seconds
            result = session.run(code)
            returned = time.monotonic()
            exited = float(witness.stdout.read())
    if result.findings[0].rule != f"budgets.action.{budget}" or result.state != "rolled_back":
        raise SystemExit(result.observation)
    if budget == "cpu_time":
        # That deadline falls when the CPU time is spent, so its overshoot is in CPU time too.
        over = result.usage.cpu_seconds - seconds
        deadline += result.usage.wall_seconds - over - seconds
    return (exited - deadline) * 1000, (returned - deadline) * 1000


def flood() -> None:
    with Gate("default") as gate, gate.session() as session:
        for mebibytes in (1, 100, 2000):
            session.run(f"line = 'x' * 2**20\nfor _ in range({mebibytes}): print(line)")
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"after printing {mebibytes:4} MiB, the host's peak memory is {peak:.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=0.5, help="the budget")
    options = parser.parse_args()
    flood()
    worst = 0.0
    print(f"{'ms after the deadline':34}{'exited: median':>16}{'worst':>7}{'returned: median':>18}")
    for budget in ("wall_time", "cpu_time"):
        policy = f"extends = 'kernel-only'\nbudgets.action.{budget} = '{options.seconds}s'"
        with Gate(Policy.loads(policy)) as gate:
            for name, code in RUNAWAYS.items():
                runs = [
                    lateness_ms(gate, code, budget, options.seconds) for _ in range(options.repeats)
                ]
                exited, returned = zip(*runs, strict=True)
                worst = max(worst, *exited)
                print(
                    f"{budget:11}{name:23}{statistics.median(exited):16.1f}{max(exited):7.1f}"
                    f"{statistics.median(returned):18.1f}",
                    flush=True,
                )
    sys.exit(0 if worst <= TARGET_MS else 1)


if __name__ == "__main__":
    main()
