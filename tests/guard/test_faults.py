"""Workers that lie, and processes that die."""

import json
import os
import select
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from actwarden.runtime_guard.monitor import sandbox

from support import (
    SEGFAULT,
    checkpoint_of,
    eventually,
    is_alive,
    members,
    value_of,
    worker_of,
)

ONE_SECOND = "budgets.action.wall_time = '1s'"
# For an action that spins. Unlike the wall clock, this cannot run out on a busy machine by itself.
BRIEF_SPIN = "budgets.action.cpu_time = '250ms'"
SHORT_WAIT = "budgets.action.wall_time = '400ms'"
FORGER = """
import ctypes, os, socket, sys, threading, time
import msgspec
from actwarden.runtime_guard.wire import frames, messages, values
def send(*parts):
    data = memoryview(b''.join(p if isinstance(p, bytes) else frames.frame(p) for p in parts))
    while data:
        data = data[os.write(3, data):]
def spin():
    while True: pass
def await_checkpoint_request():
    return socket.recv_fds(socket.socket(1, 1, 0, os.dup(3)), 99, 1)[1][0]
x = 'good'
"""
# The action after FORGER is the session's second.
LIES = {
    "garbage": ("send(b'\\0\\0\\0\\4junk')", "crashed"),
    "a huge length": ("send(b'\\xff\\xff\\xff\\xff')", "crashed"),
    "half a frame": ("send(bytes(frames.frame(messages.Done(2))[:7])); spin()", "over_budget"),
    "half a frame, then death": ("send(b'\\0\\0\\1'); os._exit(0)", "crashed"),
    "a closed channel": ("ctypes.CDLL(None).shutdown(3, 2); spin()", "crashed"),
    "a message of the host's": ("send(messages.Spawned(1))", "crashed"),
    "an answer out of turn": ("send(messages.Forked(1))", "crashed"),
    "done for another action": ("send(messages.Done(7))", "crashed"),
    "done twice": ("send(messages.Done(2))", "crashed"),
    "done, then carrying on": ("send(messages.Done(2)); spin()", "over_budget"),
    "done, then a tool call": ("send(messages.Done(2)); tool()", "crashed"),
    "a checkpoint that hides": (
        "send(messages.Done(2)); await_checkpoint_request(); os.fork(); spin()",
        "over_budget",
    ),
    "a malformed value": (
        "send(messages.ToolRequest(0, 'tool', values.Value(b'l', b'\\x91\\x7f')))",
        "crashed",
    ),
    "malformed arguments": ("send(messages.ToolRequest(0, 'tool', values.encode(1)))", "crashed"),
    "keys that collide": (
        "n = 200_000\nkeys = [(k * (2**61 - 1)).to_bytes(12) for k in range(n)]\n"
        "value = values.Value(b'S' + b'I' * n, msgspec.msgpack.encode([n, *keys]))\n"
        "send(messages.ToolRequest(0, 'tool', value)); spin()",
        "over_budget",
    ),
    "never reading": (
        "while True: send(messages.ToolRequest(0, 'large', values.encode(((), {}))))",
        "over_budget",
    ),
    "a main thread that leaves": (
        "threading.Thread(target=lambda: (time.sleep(0.1), send(messages.Done(2), "
        "messages.Forked(None)), spin())).start()\n"
        "ctypes.CDLL(None).syscall({'x86_64': 60, 'aarch64': 93}[os.uname().machine], 0)",
        "over_budget",
    ),
}


@pytest.mark.parametrize("name", LIES)
def test_a_lying_worker_harms_only_its_own_action(open_session, name):
    calls = []
    tools = {"tool": lambda: calls.append(1), "large": lambda: bytes(2**20)}
    lie, status = LIES[name]
    # Making the keys takes part of the second.
    budget = SHORT_WAIT if status == "over_budget" and name != "keys that collide" else ONE_SECOND
    session, bystander = open_session(budget, tools=tools), open_session(budget)
    bystander.run("y = 'untouched'")
    worker = value_of(session, FORGER + "os.getpid()")
    result = session.run(f"x = 'bad'\n{lie}")
    assert (result.status, result.state, calls) == (status, "rolled_back", [])
    assert len(result.tool_calls) <= 1
    assert not is_alive(worker)
    assert sorted(members(worker).values()) == ["T", "T"]
    assert (value_of(session, "x"), value_of(bystander, "y")) == ("good", "untouched")


@pytest.mark.parametrize(
    "claimed", ["None", "1", "os.getppid()", "os.getpid()", "{earlier}", "{other}"]
)
def test_a_forged_done_buys_no_time_and_no_process(open_session, monkeypatch, claimed):
    monkeypatch.setitem(sandbox._RECOVERY, "cpu_time", 0.3)
    session, bystander = open_session(ONE_SECOND), open_session(ONE_SECOND)
    other = value_of(bystander, "import os\nos.getpid()")
    worker = value_of(session, FORGER + "os.getpid()")
    claimed = claimed.format(earlier=checkpoint_of(worker, worker), other=other)
    result = session.run(
        "send(messages.Done(2)); await_checkpoint_request()\n"
        f"if os.fork(): send(messages.Forked({claimed}))\nspin()"
    )
    assert result.status == "ok"
    eventually(lambda: members(worker) == {worker: "T"})
    after = session.run("1")
    assert after.state == "lost"
    assert members(worker) == {}
    assert value_of(bystander, "os.getpid()") == other


def test_the_checkpoints_turn_gives_one_fork_and_only_to_the_main_thread(open_session):
    session = open_session(ONE_SECOND)
    value_of(session, FORGER)
    result = session.run(
        """
        def attempt(who):
            try:
                if os.fork() == 0: spin()
                print(who, 'forked')
            except OSError:
                print(who, 'refused')
        send(messages.Done(2)); await_checkpoint_request()
        thread = threading.Thread(target=attempt, args=['thread']); thread.start(); thread.join()
        attempt('main'); attempt('main'); spin()
        """
    )
    assert result.stdout.splitlines() == ["thread refused", "main forked", "main refused"]


def kill(pid):
    pidfd = os.pidfd_open(pid)
    signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    assert select.select([pidfd], [], [], 20)[0]
    os.close(pidfd)


@pytest.fixture
def running(open_gate, tmp_path, monkeypatch):
    """A session with state, and its processes. Afterwards, nothing may be left of either."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    gate = open_gate(BRIEF_SPIN, tools=[kill])
    session = gate.session()
    fork_server = value_of(session, "import os\nx = 1\nos.getppid()")
    worker, group = worker_of(session)
    pids = {"worker": worker, "checkpoint": checkpoint_of(worker, group), "server": fork_server}
    yield gate, session, pids
    gate.close()
    assert (members(group), is_alive(fork_server), os.listdir(tmp_path)) == ({}, False, [])


@pytest.mark.parametrize("victim", ["worker", "checkpoint", "server"])
def test_one_death_between_actions_loses_nothing(running, victim):
    gate, session, pids = running
    kill(pids[victim])
    assert session.run("x = 2\n9**9**9").state == "rolled_back"
    result = session.run("x")
    assert (result.value, result.state) == (1, "kept")
    assert value_of(gate, "2") == 2


@pytest.mark.parametrize(
    ("victim", "status", "x"),
    [("worker", "crashed", 1), ("checkpoint", "ok", 2), ("server", "ok", 2)],
)
def test_one_death_during_an_action(running, victim, status, x):
    gate, session, pids = running
    result = session.run(f"x = 2\nkill({pids[victim]})")
    assert result.status == status
    assert ("killed by SIGKILL" in result.observation) == (victim == "worker")
    assert session.run(SEGFAULT).state == "rolled_back"
    assert (value_of(session, "x"), value_of(gate, "2")) == (x, 2)


def test_a_dead_checkpoint_cannot_be_gone_back_to(running):
    _, session, pids = running
    result = session.run(f"kill({pids['checkpoint']})\n{SEGFAULT}")
    assert (result.status, result.state) == ("crashed", "lost")
    assert value_of(session, "'x' in dir()") is False


def test_the_death_of_both_is_never_a_silent_reset(running):
    _, session, pids = running
    kill(pids["checkpoint"])
    kill(pids["worker"])
    result = session.run("'x' in dir()")
    assert (result.status, result.value, result.state) == ("ok", False, "lost")
    assert "from earlier actions are lost" in result.observation
    assert session.run("1").state == "kept"


HOST = """
import json, os, pathlib, sys
from actwarden import Gate
gate = Gate("kernel-only")
idle, busy = gate.session(), gate.session()
code = "import os\\nopen('f', 'w')\\nos.getpid(), os.getppid()"
pids = [os.getpid(), *idle.run(code).value, *busy.run(code).value]
busy.update(tools={"started": lambda: pathlib.Path(sys.argv[2]).write_text(json.dumps(pids))})
busy.run("started()\\n9**9**9" if sys.argv[1] == "killed" else "started()")
"""


@pytest.mark.parametrize("ending", ["killed", "killed after its fork server", "never closing"])
def test_nothing_outlives_the_host(host, tmp_path, ending):
    (temporary := tmp_path / "temporary").mkdir()
    note, environment = tmp_path / "pids", {**os.environ, "TMPDIR": str(temporary)}
    with ThreadPoolExecutor(1) as thread:
        thread.submit(host, HOST, ending.split()[0], note, env=environment)
        pids = json.loads(eventually(lambda: note.exists() and note.read_text()))
        host_pid, idle, fork_server, busy, _ = pids
        if ending == "killed after its fork server":
            kill(fork_server)
        if ending != "never closing":
            assert len(members(idle)) == 2
            kill(host_pid)
    eventually(lambda: not (members(idle) or members(busy) or is_alive(fork_server)))
    # With both gone there is nobody to remove the folder.
    assert len(os.listdir(temporary)) == (ending == "killed after its fork server")


FORKING_HOST = """
    import asyncio, multiprocessing, os, sys
    from actwarden import Gate

    async def double(n):
        return n * 2

    def in_child(n):
        inherited = session.run("'x' in dir()")
        return gate.run(f"await double({n})").value, inherited.value, inherited.state.value

    with Gate(tools=[double]) as gate, gate.session() as session:
        session.run("x = await double(1)\\nopen('f', 'w').close()")
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            print(pool.map(in_child, [1, 2, 3], chunksize=1), flush=True)
        if (pid := os.fork()) == 0:
            print(gate.run("7").value, flush=True)
            sys.exit()  # Closes the gate and the session, in the child.
        os.waitpid(pid, 0)
        print(session.run("import os\\nx, os.listdir()").value)
"""


def test_a_forked_host_gets_a_working_gate_and_the_parent_keeps_its_own(host, tmp_path):
    ran = host(FORKING_HOST, env={**os.environ, "TMPDIR": str(tmp_path)})
    assert ran.stdout.splitlines() == [
        "[(2, False, 'lost'), (4, False, 'lost'), (6, False, 'lost')]",
        "7",
        "(2, ['f'])",
    ], ran.stderr
    eventually(lambda: os.listdir(tmp_path) == [])


def test_a_forked_host_is_told_that_the_workspace_stayed_behind(host):
    ran = host(
        """
        import os
        from actwarden import Gate
        with Gate() as gate, gate.session() as session:
            (session.workspace / "given").touch()
            if os.fork():
                os.wait()
            else:
                result = session.run("open('given')")
                print(result.state, "without the earlier files" in result.observation)
        """
    )
    assert ran.stdout == "lost True\n", ran.stderr


def test_no_descriptor_is_left_open(open_gate):
    def open_now():
        return len(list(Path("/proc/self/fd").iterdir()))

    gate = open_gate()
    gate.start()
    before = open_now()
    with gate.session() as session:
        for code in ("1", SEGFAULT, "2", "bytearray(2**40)"):
            session.run(code)
            gate.run(code)
        eventually(lambda: open_now() <= before + 10)
    eventually(lambda: open_now() <= before)


def test_running_out_of_descriptors_is_a_clear_error_and_passes(host):
    ran = host(
        """
        import resource
        from actwarden import Gate, SandboxUnavailable
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with Gate() as gate:
            first = gate.session()
            first.run("x = 1")
            for limit in range(30, 42):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                sessions = []
                try:
                    while True:
                        sessions.append(gate.session())
                        result = sessions[-1].run("2")
                        if result.value != 2:
                            assert "Too many open files" in result.observation, result
                            break
                except SandboxUnavailable as error:
                    assert "ulimit -n" in str(error), error
                for session in sessions:
                    session.close()
            print(first.run("x").value, gate.run("2").value)
        """
    )
    assert ran.stdout == "1 2\n", ran.stderr
