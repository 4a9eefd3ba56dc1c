"""Cancelling `arun`, Ctrl-C and closing each stop a running action."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import eventually, is_alive, value_of

START = "import os\nx = 1\nos.getpid()"


@pytest.mark.parametrize("ending", ["while x: pass", "await sleep(99)"])
def test_cancelling_stops_the_action_and_rolls_back(session, ending):
    started = threading.Event()
    session.update(tools={"started": started.set, "sleep": asyncio.sleep})
    worker = value_of(session, START)

    async def cancel():
        task = asyncio.create_task(session.arun(f"x = 2\nstarted()\n{ending}"))
        assert await asyncio.to_thread(started.wait, 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    result = session.run("x")
    assert (result.value, result.state, is_alive(worker)) == (1, "kept", False)


def test_ctrl_c_stops_the_action_and_rolls_back(session):
    keyboard = threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    session.update(tools={"press": keyboard.start})
    worker = value_of(session, START)
    with pytest.raises(KeyboardInterrupt):
        session.run("x = 2\npress()\nwhile x: pass")
    assert (value_of(session, "x"), is_alive(worker)) == (1, False)


def test_closing_stops_a_running_action(gate):
    started = threading.Event()
    session = gate.session(tools={"started": started.set})
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.run, "started()\nwhile started: pass")
        assert started.wait(60)
        session.close()
        assert "stopped by its caller" in running.result().observation


def test_closing_the_gate_stops_its_actions(open_gate):
    workers = []
    gate = open_gate(tools={"started": workers.append})
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gate.run, f"{START}\nstarted(os.getpid())\nwhile x: pass")
        eventually(lambda: workers, seconds=120)
        gate.close()
        assert "stopped by its caller" in running.result().observation
    assert not is_alive(workers[0])
