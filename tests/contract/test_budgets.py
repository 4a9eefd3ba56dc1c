"""Each kind of budget stops the action, and the session goes on."""

import asyncio
import time

import pytest

from support import eventually, is_alive, rules, value_of


@pytest.fixture(scope="module")
def gate(open_gate):
    return open_gate(
        "[budgets.action]\nwall_time = '1s'\ntool_calls = 9\noutput = '20B'",
        "[budgets.session]\nactions = 4\ntool_calls = 12",
        "memory = '128MiB'\ndisk = '1MiB'\nthreads = 4",
    )


def assert_stopped(result, budget):
    assert (result.status, rules(result)) == ("over_budget", [f"budgets.{budget}"])


@pytest.mark.parametrize(
    ("budget", "code"),
    [
        ("action.wall_time", "import time\ntime.sleep(99)"),
        ("action.tool_calls", "while True: tool()"),
        ("session.memory", "bytearray(2**28)"),
    ],
    ids=["wall_time", "tool_calls", "memory"],
)
def test_an_overrun_is_stopped_and_rolled_back(gate, budget, code):
    with gate.session(tools={"tool": int}) as session:
        value_of(session, "x = 1")
        result = session.run(f"x = 2\nprint('so far')\n{code}")
        assert_stopped(result, budget)
        assert (result.state, result.stdout) == ("rolled_back", "so far\n")
        assert value_of(session, "x") == 1


def test_disk_and_threads(session):
    assert_stopped(session.run("open('f', 'wb').write(bytes(2**22))"), "session.disk")
    value_of(session, "import os, threading\nos.remove('f')\nnever = threading.Event()")
    result = session.run("for _ in range(8): threading.Thread(target=never.wait).start()")
    assert_stopped(result, "session.threads")


def test_output_is_cut_and_the_action_goes_on(gate):
    result = gate.run("print('a' * 50 + 'z' * 49)\n7")
    assert (result.status, result.value, rules(result)) == ("ok", 7, ["budgets.action.output"])
    assert result.stdout == "a" * 10 + "\n[... 80 bytes cut ...]\n" + "z" * 9 + "\n"


def test_counts_outlast_a_rollback_and_a_reset(gate):
    calls = []
    with gate.session(tools={"note": calls.append}) as session:
        first = session.run("while True: note(1)")
        assert_stopped(first, "action.tool_calls")
        session.reset()
        assert_stopped(session.run("while True: note(2)"), "session.tool_calls")
        assert (len(first.tool_calls), calls) == (9, [1] * 9 + [2] * 3)
        assert [value_of(session, "1") for _ in range(2)] == [1, 1]
        assert_stopped(session.run("1"), "session.actions")


def test_waiting_for_a_tool_is_not_on_the_wall_clock(gate):
    with gate.session(tools={"wait": lambda: time.sleep(1.1)}) as session:
        result = session.run("wait()")
    assert (result.status, result.usage.wall_seconds < 1) == ("ok", True)


@pytest.fixture(scope="module")
def hurried(open_gate):
    return open_gate("budgets.action = { cpu_time = '200ms', total_time = '2s' }")


def test_cpu_time_is_enforced_while_a_tool_runs(hurried):
    tools = {"outlast": lambda pid: eventually(lambda: not is_alive(pid))}
    code = (
        "import os, threading, time\n"
        "threading.Thread(target=lambda: (time.sleep(0.1), 9**9**9)).start()\noutlast(os.getpid())"
    )
    with hurried.session(tools=tools) as session:
        result = session.run(code)
    assert_stopped(result, "action.cpu_time")
    assert [call.outcome for call in result.tool_calls] == ["ok"]


def test_total_time_cancels_an_async_tool(hurried):
    with hurried.session(tools={"sleep": asyncio.sleep}) as session:
        result = session.run("await sleep(99)")
    assert_stopped(result, "action.total_time")
    assert [call.outcome for call in result.tool_calls] == ["cancelled"]


def test_usage_is_measured(open_gate):
    usage = (
        open_gate()
        .run(
            "import time\nblock = b'x' * (50 * 2**20)\nstart = time.process_time()\n"
            "while time.process_time() < start + 0.05: pass\ntime.sleep(0.05)"
        )
        .usage
    )
    assert usage.cpu_seconds >= 0.05
    assert usage.wall_seconds >= usage.cpu_seconds + 0.04
    assert usage.peak_memory_bytes > 50 * 2**20
