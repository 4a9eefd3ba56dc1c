"""No session pays for another, or for a host that is busy."""

import asyncio
import ctypes

import pytest

from actwarden.runtime_guard.monitor.worker_connection import WorkerConnection
from actwarden.runtime_guard.monitor.worker_factory import WorkerFactory

from support import rules, value_of


@pytest.fixture
def held_up(monkeypatch):
    """Before each read from a worker, the host waits as it does for a busy thread's GIL."""
    transfer, sleep = WorkerConnection.transfer, ctypes.PyDLL(None).usleep
    monkeypatch.setattr(WorkerConnection, "transfer", lambda own: sleep(30_000) or transfer(own))


def test_waiting_for_the_host_is_not_on_the_wall_clock(open_gate, held_up):
    session = open_gate("budgets.action.wall_time = '600ms'", tools={"tool": int}).session()
    assert value_of(session, "sum(tool(1) for _ in range(30))") == 30
    result = session.run("import time\nfor _ in range(30): tool(1), time.sleep(0.2)")
    assert rules(result) == ["budgets.action.wall_time"]


def test_what_the_host_computes_for_an_action_is_on_it(open_gate):
    code = """
        import os
        from actwarden.runtime_guard.wire import frames, messages, values
        arguments = values.encode((([0] * 200_000,), {}))
        request = frames.frame(messages.ToolRequest(0, 'tool', arguments))
        with open(3, 'wb', closefd=False) as channel:
            while True: channel.write(request), channel.flush(), os.read(3, 99)
        """
    result = open_gate("budgets.action.wall_time = '700ms'", tools={"tool": len}).run(code)
    assert rules(result) == ["budgets.action.wall_time"]
    assert len(result.tool_calls) < 100


def test_waiting_for_room_for_a_thread_is_on_it(open_gate):
    code = """
        import ctypes
        libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
        for n in range(60):
            libc.pthread_create(ctypes.byref(thread), None, libc.usleep, 30_000)
            libc.pthread_detach(thread)
        """
    gate = open_gate("budgets.action.wall_time = '500ms'", "budgets.session.threads = 2")
    assert gate.run(code).status == "over_budget"


def test_only_a_new_session_is_refused_when_descriptors_run_out(host):
    ran = host(
        """
        import resource
        from actwarden import Gate, SandboxUnavailable
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        with Gate() as gate:
            sessions = []
            try:
                while True:
                    assert (session := gate.session()).run("x = 1").status == "ok"
                    sessions.append(session)
            except SandboxUnavailable as error:
                print("ulimit -n" in error.remedy, len(sessions) > 4)
            print({each.run("x = 2\\nbytes(2**40)").state.value for each in sessions})
            print({each.run("x").value for each in sessions})
            sessions.pop().close(), sessions.pop().close()
            print(gate.run("2").value)
        """
    )
    assert ran.stdout.splitlines() == ["True True", "{'rolled_back'}", "{1}", "2"], ran.stderr


def test_actions_that_are_cancelled_at_once_start_no_workers(open_gate, monkeypatch):
    gate, spawned, spawn = open_gate(), [], WorkerFactory.spawn
    monkeypatch.setattr(WorkerFactory, "spawn", lambda *a: spawned.append(1) or spawn(*a))

    async def main():
        tasks = [asyncio.create_task(gate.arun("1")) for _ in range(200)]
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return await asyncio.gather(*(gate.arun(f"{n}") for n in range(3)))

    assert [each.value for each in asyncio.run(main())] == [0, 1, 2]
    gate.close()
    assert 2 <= len(spawned) <= 8
