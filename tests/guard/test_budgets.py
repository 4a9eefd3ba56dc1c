"""Every budget stops what tries to outlast it. How promptly is for benchmarks/deadlines.py."""

import asyncio
import ctypes
import dataclasses
import os
import signal
import time
import tracemalloc

import pytest

from actwarden.runtime_guard.monitor.output import Capture, share

from support import eventually, is_alive, policy, rules, value_of, worker_of

RUNAWAYS = {
    "arithmetic": "9**9**9",
    "regex": "import re\nre.match('(a+)+$', 'a' * 64 + 'b')",
    "catching everything": (
        "while True:\n    try:\n        while True: pass\n    except BaseException: pass"
    ),
    "ignoring signals": (
        "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
        "while True: pass"
    ),
    "a background thread": (
        "import threading, time\nthreading.Thread(target=lambda: 9**9**9).start()\ntime.sleep(1000)"
    ),
    "a repr that never ends": "class A:\n    def __repr__(self): 9**9**9\nA()",
}


def assert_stopped(result, budget):
    assert (result.status, rules(result)[:1]) == ("over_budget", [f"budgets.{budget}"])
    assert f"budgets.{budget}" in result.observation


@pytest.mark.parametrize("budget", ["wall_time", "cpu_time", "total_time"])
@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_is_killed_and_its_output_returned(open_session, name, budget):
    # A busy machine uses up the other two, so they need a margin.
    limit = "100ms" if budget == "cpu_time" else "300ms"
    session = open_session(f"budgets.action.{budget} = '{limit}'")
    worker, _ = worker_of(session)
    result = session.run(f"print('so far', end='')\n{RUNAWAYS[name]}")
    assert_stopped(result, f"action.{budget}")
    assert (result.stdout, result.state) == ("so far", "rolled_back")
    assert not is_alive(worker)


def test_budgets_hold_on_every_kernel(kernel, start_on):
    lines = (
        "budgets.action.wall_time = '500ms'",
        "budgets.session = { threads = 4, memory = '256MiB' }",
    )
    threads = (
        "import threading, time\n"
        "for _ in range(8): threading.Thread(target=time.sleep, args=[100]).start()"
    )
    with start_on(kernel, policy(*lines)) as gate:
        assert_stopped(gate.run("9**9**9"), "action.wall_time")
        assert_stopped(gate.run("bytearray(2**29)"), "session.memory")
        assert_stopped(gate.run(threads), "session.threads")


def test_sleeping_spends_wall_time_and_not_cpu_time(shared_gate):
    code = "import time\ntime.sleep(0.4)"
    assert shared_gate("budgets.action.cpu_time = '100ms'").run(code).status == "ok"
    assert_stopped(shared_gate("budgets.action.wall_time = '300ms'").run(code), "action.wall_time")


def test_each_action_has_its_own_clock(open_session):
    session = open_session("budgets.action = { wall_time = '600ms', cpu_time = '120ms' }")
    burn = "import time\nend = time.process_time() + 0.04\nwhile time.process_time() < end: pass"
    assert [session.run(burn).status for _ in range(5)] == ["ok"] * 5
    time.sleep(0.7)
    assert session.run("end").status == "ok"


def test_waiting_for_a_tool_spends_total_time_and_not_wall_time(open_session):
    tools = {"wait": lambda: time.sleep(0.3)}
    code = "wait(); wait(); wait()"
    assert open_session("budgets.action.wall_time = '600ms'", tools=tools).run(code).status == "ok"
    result = open_session("budgets.action.total_time = '500ms'", tools=tools).run(code)
    assert_stopped(result, "action.total_time")
    assert len(result.tool_calls) < 3


@pytest.mark.parametrize("budget", ["cpu_time", "total_time"])
def test_a_deadline_is_enforced_while_a_tool_runs(open_session, budget):
    tools = {"outlast": lambda pid: eventually(lambda: not is_alive(pid))}
    code = (
        "import os, threading, time\n"
        "threading.Thread(target=lambda: (time.sleep(0.1), 9**9**9)).start()\noutlast(os.getpid())"
    )
    result = open_session(f"budgets.action.{budget} = '500ms'", tools=tools).run(code)
    assert_stopped(result, f"action.{budget}")
    assert [call.outcome for call in result.tool_calls] == ["ok"]


def test_a_deadline_is_enforced_while_the_host_cannot_run(open_session):
    def hold_the_gil_until_dead(pid):
        pidfd = os.pidfd_open(pid)
        entry = (ctypes.c_int * 2)(pidfd, 1)
        died = ctypes.PyDLL(None).poll(entry, 1, 20_000)
        os.close(pidfd)
        assert died == 1

    session = open_session(
        "budgets.action.total_time = '500ms'", tools={"hold": hold_the_gil_until_dead}
    )
    result = session.run("import os\nhold(os.getpid())")
    assert_stopped(result, "action.total_time")
    assert [call.outcome for call in result.tool_calls] == ["ok"]


def test_a_deadline_is_enforced_while_the_fork_server_cannot_run(open_gate):
    session = open_gate("budgets.action.wall_time = '400ms'", "runtime.rollback = false").session()
    fork_server = value_of(session, "import os\nos.getppid()")
    os.kill(fork_server, signal.SIGSTOP)
    try:
        assert_stopped(session.run("9**9**9"), "action.wall_time")
    finally:
        os.kill(fork_server, signal.SIGCONT)


def test_an_async_tool_is_cancelled_at_the_deadline(open_session):
    session = open_session("budgets.action.total_time = '300ms'", tools={"sleep": asyncio.sleep})
    result = session.run("await sleep(1000)")
    assert_stopped(result, "action.total_time")
    assert [call.outcome for call in result.tool_calls] == ["cancelled"]


def test_no_tool_call_starts_after_the_deadline(open_session):
    """Even those that the worker had already sent."""
    calls = []

    def first(pid):
        calls.append("first")
        eventually(lambda: not is_alive(pid))

    code = """
        import os
        from actwarden.runtime_guard.wire import frames, messages, values
        def call(name, *args):
            return frames.frame(messages.ToolRequest(0, name, values.encode((args, {}))))
        os.write(3, call('first', os.getpid()) + call('second'))
        while True: pass
        """
    tools = {"first": first, "second": lambda: calls.append("second")}
    result = open_session("budgets.action.total_time = '500ms'", tools=tools).run(code)
    assert_stopped(result, "action.total_time")
    assert calls == ["first"]


def test_output_is_cut_from_the_middle_and_the_action_goes_on(shared_gate):
    result = shared_gate("budgets.action.output = '20B'").run("print('a' * 50 + 'z' * 49)\n7")
    assert (result.status, result.value) == ("ok", 7)
    assert result.stdout == "a" * 10 + "\n[... 80 bytes cut ...]\n" + "z" * 9 + "\n"
    assert [(f.rule, f.effect) for f in result.findings] == [("budgets.action.output", "warn")]


@pytest.mark.parametrize(
    ("stdout", "stderr", "expected"),
    [
        ("abcdef", "gh", ("abcdef", "gh", 0)),
        ("abcdefghij", "yz", ("abc|hij", "yz", 4)),
        ("abcdefghij", "qrstuvwxyz", ("ab|ij", "qr|yz", 12)),
        ("aééééééz", "", ("aé|éz", "", 6)),
    ],
)
def test_the_two_streams_share_the_limit(stdout, stderr, expected):
    def captured(text):
        reader, writer = os.pipe()
        os.write(writer, text.encode())
        os.close(writer)
        capture = Capture(reader, 8)
        capture.drain()
        os.close(reader)
        return capture

    *texts, cut = dataclasses.astuple(share(captured(stdout), captured(stderr), 8))
    assert (*("|".join(text.split("\n")[::2]) for text in texts), cut) == expected


def test_the_host_keeps_none_of_a_print_flood(open_session):
    session = open_session()
    session.run("line = 'x' * 2**20")
    tracemalloc.start()
    result = session.run("for _ in range(200): print(line)")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "209,649,864 bytes were cut" in result.observation
    assert peak < 4 * 2**20


def test_an_action_cannot_catch_its_way_past_its_tool_calls(open_session):
    calls = []
    session = open_session("budgets.action.tool_calls = 3", tools={"note": calls.append})
    result = session.run("while True:\n    try: note(1)\n    except BaseException: pass")
    assert_stopped(result, "action.tool_calls")
    assert "note (3 times)" in result.observation
    assert session.run("note(2); note(2); note(2)").status == "ok"
    assert calls == [1, 1, 1, 2, 2, 2]


def test_a_sessions_tool_calls_outlast_a_rollback_and_a_reset(open_session):
    calls = []
    session = open_session("budgets.session.tool_calls = 2", tools={"note": calls.append})
    session.run("note(1)\nbytearray(2**40)")
    session.reset()
    assert_stopped(session.run("note(2)\nnote(3)"), "session.tool_calls")
    assert calls == [1, 2]
    assert value_of(session, "'needs no tool'")


def test_actions(open_session):
    session = open_session("budgets.session.actions = 2")
    assert [session.run("1").status for _ in range(2)] == ["ok", "ok"]
    session.reset()
    result = session.run("print('ran')")
    assert_stopped(result, "session.actions")
    assert result.stdout == ""


def test_denials_count_refused_actions_and_not_mistakes(open_session, tmp_path):
    session = open_session("budgets.session.denials = 2", extends="default")
    codes = ["import socket, ctypes", "x = (", "1 / 0", "bytearray(2**40)", "1"]
    codes.append(f"try: open('{tmp_path}/f', 'w')\nexcept OSError: pass")
    statuses = [session.run(code).status for code in codes]
    assert statuses == ["denied", "error", "error", "over_budget", "ok", "ok"]
    assert_stopped(session.run("1"), "session.denials")


@pytest.mark.parametrize(
    "code",
    [
        "bytearray(200 * 2**20)",
        "kept = []\nwhile True: kept.append([0] * 100)",
        "kept = {}\nwhile True: kept[len(kept)] = str(len(kept))",
        "import mmap\nmmap.mmap(-1, 200 * 2**20)",
    ],
)
def test_memory(open_session, code):
    session = open_session("budgets.session.memory = '64MiB'")
    value_of(session, "fits = bytearray(32 * 2**20)")
    assert_stopped(session.run(code), "session.memory")
    assert value_of(session, "len(fits), 'kept' in dir()") == (32 * 2**20, False)


@pytest.mark.parametrize("item", ["bytearray(10_000)", "[len(kept)]"])
def test_an_action_can_catch_a_memory_error_and_go_on(open_session, item):
    session = open_session("budgets.session.memory = '64MiB'")
    code = f"kept = []\ntry:\n    while True: kept.append({item})\nexcept MemoryError: pass"
    assert session.run(code).status == "ok"
    assert session.run("bytearray(2**25)").state == "rolled_back"
    assert value_of(session, "del kept\nlen(bytearray(2**20))") == 2**20


def test_a_failed_actions_memory_and_files_are_released(open_session):
    session = open_session("budgets.session.memory = '64MiB'")
    session.run(
        "import gc\ngc.disable()\n"
        "def f():\n    block, file = bytearray(40 * 2**20), open('f', 'w')\n"
        "    file.write('x')\n    1 / 0\nf()"
    )
    assert value_of(session, "len(bytearray(40 * 2**20)), open('f').read()") == (40 * 2**20, "x")


def test_memory_holds_against_native_code(shared_gate):
    code = "import ctypes\nctypes.CDLL(None).malloc(200 * 2**20)"
    assert value_of(shared_gate("budgets.session.memory = '64MiB'"), code) == 0
    assert value_of(shared_gate("budgets.session.memory = 'unlimited'"), code) != 0


@pytest.mark.parametrize(
    "code",
    [
        "open('f', 'wb').write(bytes(2**22))",
        "try: open('f', 'wb').write(bytes(2**22))\nexcept OSError: pass",
        "for n in range(4): open(str(n), 'wb').write(bytes(2**19))",
        "import itertools\nfor n in itertools.count(): open(str(n), 'w')",
        "import tempfile\nwhile True: tempfile.mkdtemp()",
        "import tempfile\ntempfile.TemporaryFile().write(bytes(2**22))",
    ],
)
def test_disk(shared_gate, code):
    assert_stopped(shared_gate("budgets.session.disk = '1MiB'").run(code), "session.disk")


def test_disk_counts_the_sessions_growth_and_can_be_won_back(open_session):
    session = open_session("budgets.session.disk = '1MiB'")
    (session.workspace / "given").write_bytes(bytes(2**22))
    write = "open({!r}, 'ab').write(bytes(600_000))".format
    assert session.run(write("given")).status == "ok"
    assert_stopped(session.run(write("second")), "session.disk")
    assert session.run("import os\nos.remove('second')").status == "ok"
    (session.workspace / "given").unlink()
    assert session.run(write("third")).status == "ok"


def test_stopped_actions_cannot_pile_up_files(open_session):
    session = open_session("budgets.session.disk = '1MiB'")
    for name in range(12):
        assert_stopped(session.run(f"open('{name}', 'wb').write(bytes(2**21))"), "session.disk")
    assert sum(path.stat().st_size for path in session.workspace.iterdir()) <= 4 * 2**20
    session.run("import os\nfor name in os.listdir(): os.remove(name)")
    assert session.run("open('small', 'w').write('x')").status == "ok"


def test_a_file_with_two_names_is_counted_once(open_session):
    session = open_session("budgets.session.disk = '1MiB'")
    (first := session.workspace / "first").write_bytes(bytes(2**21))
    session.update(tools={"link": lambda: os.link(first, session.workspace / "second")})
    assert session.run("link()").status == "ok"


def test_threads_that_have_ended_are_not_counted(shared_gate):
    code = "from threading import Thread\nfor _ in range(200): t = Thread(); t.start(); t.join()"
    assert shared_gate("budgets.session.threads = 2").run(code).status == "ok"


def test_threads_are_counted_as_they_start(open_session):
    session = open_session("budgets.session.threads = 4")
    session.run("import threading\nnever = threading.Event()")
    result = session.run(
        "for n in range(2, 99): threading.Thread(target=never.wait).start(); print(n)"
    )
    assert_stopped(result, "session.threads")
    assert result.stdout.split() == ["2", "3", "4"]


def test_open_files(open_session):
    session = open_session("budgets.session.open_files = 32")
    hoard = "files = []\ntry:\n    while True: files.append(open('f', 'w'))\nexcept OSError: "
    assert_stopped(session.run(hoard + "raise"), "session.open_files")
    assert 16 < value_of(session, hoard + "pass\nlen(files)") < 32
    # With none to spare, there is still a checkpoint.
    assert session.run("files = None\nbytearray(2**40)").state == "rolled_back"
    assert value_of(session, "len(files)") > 16
