"""Measures what a tenant's policy costs on a shared `data-science` gate, and as a gate of its own.

python benchmarks/tenants.py [--tenants N]

Memory is the proportional set size of this process and all that it has started. Each policy is a
different one, with its own rule, budget, folder and HTTP entry.
"""

import argparse
import contextlib
import gc
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from actwarden import Gate, Policy

POLICY = """
extends = "data-science"
files.read = ['{folder}']
budgets.session.actions = {actions}
imports.deny = ["private_{number}"]
calls.deny = ["pandas.read_{number}"]

[[network.http]]
url = "https://api.example.com/tenants/{number}/*"

[[rules]]
id = "cap-{number}"
effect = "deny"
tool = "refund"
unless = {{ amount = {{ range = {{ max = {number} }} }} }}
"""
ACTION = "import pandas as pd\nrefund(0), int(pd.Series([1, 2]).sum())"
GATES = 3


def refund(amount: int) -> int:
    return amount


def total_mib() -> float:
    gc.collect()
    total, unvisited = 0, [str(os.getpid())]
    while unvisited:
        process = Path("/proc", unvisited.pop())
        with contextlib.suppress(OSError, IndexError):  # It has just ended.
            total += int((process / "smaps_rollup").read_text().split("\nPss:")[1].split()[0])
            for task in (process / "task").iterdir():
                unvisited += (task / "children").read_text().split()
    return total / 1024


def use(gate: Gate, policy: Policy | None) -> None:
    with gate.session(policy=policy) as session:
        result = session.run(ACTION)
    assert result.value == (0, 3), result.observation


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tenants", type=int, default=100)
    count = parser.parse_args().tenants
    with tempfile.TemporaryDirectory() as root, contextlib.ExitStack() as stack:

        def policy_of(number: int) -> Policy:
            (folder := Path(root, str(number))).mkdir()
            return Policy.loads(POLICY.format(folder=folder, number=number, actions=100 + number))

        def report(what: str, before: float, each: int = count) -> None:
            print(f"{what:<58}{(total_mib() - before) / each:8.2f} MiB each", flush=True)

        options = {"tools": [refund], "audit_log": Path(root, "audit.jsonl")}
        gate = stack.enter_context(Gate("data-science", **options))
        use(gate, policy_of(count))  # What only the first one loads is no tenant's cost.
        before = total_mib()
        policies = [*map(policy_of, range(count))]
        sessions = [gate.session(policy=each) for each in policies]
        report(f"{count} policies, each with a session that has not run", before)
        for session in sessions:
            assert session.run(ACTION).value == (0, 3)
        report("With each session's worker and checkpoint", before)
        while sessions:
            sessions.pop().close()
        report("After each has run an action and closed its session", before)

        for name, used in (("own", policies), ("the gate's", [None] * count)):
            times = [milliseconds(lambda each=each: use(gate, each)) for each in used]
            what = f"Open, run and close, under {name} policy (median)"
            print(f"{what:<58}{statistics.median(times):8.1f} ms", flush=True)

        before = total_mib()
        for each in policies[:GATES]:
            use(stack.enter_context(Gate(each, **options)), None)
        report("A gate for each policy instead", before, min(GATES, count))


if __name__ == "__main__":
    main()
