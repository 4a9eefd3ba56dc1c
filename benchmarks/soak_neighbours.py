"""Runs, at full size, the cases in which one session or request could hurt another.

Exits with 1 if any of them does.
"""

import asyncio
import resource
import sys
import threading
import time

from actwarden import Gate, Policy, SandboxUnavailable


def policy(*lines: str) -> Policy:
    return Policy.loads("\n".join(['extends = "default"', *lines]))


def pending_approval() -> tuple[bool, str]:
    effects = []

    async def late() -> None:
        await asyncio.sleep(0.8)
        effects.append("late")

    async def pay() -> None:
        effects.append("pay")

    rules = 'tools.timeout.late = "200ms"', 'rules = [{ id = "r", effect = "ask", tool = "pay" }]'
    with Gate(policy(*rules), tools=[late, pay], approver=lambda _: not time.sleep(1.5)) as gate:
        result = gate.run("import asyncio\nawait asyncio.gather(late(), pay())")
    return effects == ["pay"], f"`late` was cancelled after {result.tool_calls[0].seconds:.2f} s"


def busy_threads() -> tuple[bool, str]:
    stop = threading.Event()

    def spin() -> None:
        while not stop.is_set():
            sum(range(100))

    with Gate(policy('budgets.action.wall_time = "5s"'), tools={"tool": int}) as gate:
        session = gate.session()
        session.run("1")
        for _ in range(4):
            threading.Thread(target=spin).start()
        began = time.monotonic()
        result = session.run("sum(tool(1) for _ in range(100))")
        stop.set()
    took, charged = time.monotonic() - began, result.usage.wall_seconds
    return result.value == 100, f"100 calls took {took:.1f} s, of which {charged:.2f} s was charged"


def descriptors() -> tuple[bool, str]:
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, before[1]))
    sessions, remedy = [], ""
    with Gate() as gate:
        try:
            while (session := gate.session()).run("x = 1").status == "ok":
                sessions.append(session)
        except SandboxUnavailable as error:
            remedy = error.remedy
        working = sum(each.run("x").value == 1 for each in sessions)
    resource.setrlimit(resource.RLIMIT_NOFILE, before)
    holds = working == len(sessions) and "ulimit -n" in remedy
    return holds, f"session {len(sessions) + 1} was refused, and {working} went on working"


def cancelled_calls() -> tuple[bool, str]:
    async def flood(gate: Gate) -> float:
        session = gate.session()
        await session.arun("1")
        tasks = [asyncio.create_task(gate.arun("1")) for _ in range(500)]
        began = time.monotonic()
        await asyncio.sleep(0.01)
        for task in tasks:
            task.cancel()
        assert (await session.arun("2")).value == 2
        return time.monotonic() - began

    with Gate() as gate:
        seconds = asyncio.run(flood(gate))
    return seconds < 1, f"a healthy session answered after {seconds:.2f} s"


CASES = {
    "A timeout while another call waits for approval": pending_approval,
    "Four busy threads in the application": busy_threads,
    "1,024 descriptors": descriptors,
    "500 cancelled calls of `arun`": cancelled_calls,
}


def main() -> None:
    print("| Case | Outcome |\n|---|---|")
    failed = False
    for name, case in CASES.items():
        holds, outcome = case()
        failed |= not holds
        print(f"| {name} | {'' if holds else 'FAILED: '}{outcome} |", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
