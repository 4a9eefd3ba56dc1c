"""Where the time of a warm action and of a tool call goes."""

import statistics
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from unittest import mock

import work
from rows import PAUSE_SECONDS

from actwarden import Gate, Policy, Session
from actwarden.actions.checking import Checker
from actwarden.runtime_guard import Dispatcher
from actwarden.runtime_guard.monitor.action_monitor import ActionMonitor

STEPS = {
    "the check": (Checker, "check"),
    "the run, with the checkpoint": (Dispatcher, "run"),
    "the checkpoint": (ActionMonitor, "_take_checkpoint"),
    "in all": (Session, "run"),
}


def profile(rounds: int) -> None:
    print(
        "\n| Median milliseconds | " + " | ".join(STEPS) + " |\n" + "|---" * (len(STEPS) + 1) + "|"
    )
    for rollback in ("true", "false"):
        medians = _warm_action(
            Policy.loads(f'extends = "default"\nruntime.rollback = {rollback}'), rounds
        )
        print(
            f"| `rollback = {rollback}` | " + " | ".join(f"{each:.1f}" for each in medians) + " |"
        )
    with Gate(tools=[work.price]) as gate, gate.session() as session:
        session.run(work.tool_calls(1000))
        started, worker = time.process_time(), 0.0
        for _ in range(10):
            worker += session.run(work.tool_calls(1000)).usage.cpu_seconds
        host = time.process_time() - started
    print(
        f"\nCPU for one tool call: {host / 10:.3f} ms in the host, {worker / 10:.3f} in the worker."
    )


def _warm_action(policy: Policy, rounds: int) -> list[float]:
    spent, samples = Counter(), defaultdict(list)

    def timed(name, method):
        def call(*args, **kwargs):
            started = time.perf_counter()
            try:
                return method(*args, **kwargs)
            finally:
                spent[name] += time.perf_counter() - started

        return call

    with Gate(policy, tools=[work.price]) as gate, gate.session() as session, ExitStack() as stack:
        for name, (owner, method) in STEPS.items():
            stack.enter_context(
                mock.patch.object(owner, method, timed(name, getattr(owner, method)))
            )
        for _ in range(rounds):
            time.sleep(PAUSE_SECONDS)
            spent.clear()
            assert session.run(work.action()).value == work.ANSWER
            for name in STEPS:
                samples[name].append(spent[name] * 1000)
    return [statistics.median(samples[name]) for name in STEPS]
