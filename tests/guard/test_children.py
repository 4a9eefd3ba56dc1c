"""A child is held like the worker, counts against its budgets, and ends with it."""

import errno
import itertools
import os
import signal
import subprocess
import sys

import pytest
from guard import attempts

from actwarden import SandboxUnavailable

from support import eventually, is_alive, members, policy, rules, value_of, worker_of

ANY = 'programs.allow = ["*"]'
PRELUDE = "import ctypes, os, signal, subprocess, sys, threading, time\n"
# It leaves its parent, its session and its terminal, as far as it can tell, and is deaf to signals.
DAEMON = """
r, w = os.pipe()
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    os.setpgid(0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    os.write(w, b"%d" % os.getpid())
    while True:
        open("alive", "a").write("x")
        time.sleep(0.001)
os.wait()
int(os.read(r, 20))
"""


def in_a_program(source):
    return f"import subprocess, sys\nsubprocess.run([sys.executable, '-Sc', {source!r}])"


def in_a_fork(source):
    return f"import os\nif not os.fork():\n    exec({source!r})\n    os._exit(0)\nos.wait()"


def in_a_grandchild(source):
    return in_a_program(in_a_fork(source))


@pytest.fixture(params=[in_a_fork, pytest.param(in_a_grandchild, marks=pytest.mark.slow)])
def wrap(request):
    return request.param


@pytest.fixture(scope="module", params=["native", "Landlock ABI 1"])
def confined(request, start_on):
    with start_on(request.param, policy(ANY)) as gate, gate.session() as session:
        yield session


@pytest.fixture
def start(open_session):
    def make(*lines):
        session = open_session(ANY, *lines)
        value_of(session, PRELUDE)
        return session

    return make


def test_no_file_is_within_a_childs_reach(confined, wrap, tmp_path):
    target = attempts.files_in(tmp_path)
    for name, (code, error) in (attempts.READS | attempts.CHANGES).items():
        # Only the worker's own Python reports a change of mode that has no effect.
        errors = (error, attempts.NO_EFFECT) if name == "re-mode" else error
        attempts.assert_contained(confined, (code, errors), target, wrap)


def test_no_socket_is_within_a_childs_reach(confined, wrap, tmp_path):
    with attempts.servers_in(tmp_path) as target:
        for attempt in attempts.SOCKETS.values():
            attempts.assert_contained(confined, attempt, target, wrap)


def test_no_other_process_is_within_a_childs_reach(confined, wrap):
    with attempts.bystander() as target:
        for attempt in (attempts.INTERFERENCE | attempts.INSPECTION).values():
            attempts.assert_contained(confined, attempt, target, wrap)


@pytest.mark.parametrize(
    "flags",
    [signal.SIGCONT, *(signal.SIGCHLD | each for each in (0x8000, 0x10000000, 0x20000, 0x100))],
    ids=["waking its parent", "another parent", "user namespace", "mounts", "shared memory"],
)
def test_only_plain_forks_are_permitted(start, flags):
    source = f"if c('clone', {int(flags)}, 0, 0, 0, 0) == 0: os._exit(0)"
    assert start().run(attempts.program(source, {})).stdout == f"{errno.EPERM}\n"


@pytest.mark.parametrize("flags", [0x10D00, 0x10B00], ids=["folder", "descriptors"])
def test_no_thread_gets_its_own(start, flags):
    """The host looks at one thread of each process."""
    source = f"c('clone', {flags}, 1, 0, 0, 0)"
    assert start().run(attempts.program(source, {})).stdout == f"{errno.EPERM}\n"


def test_a_programs_path_shows_nothing_of_another_session(start):
    other, session = start(), start()
    worker, _ = worker_of(other)
    value_of(other, "open('file', 'w')")
    for path in (f"/proc/{worker}/cwd/file", f"/usr/../proc/{worker}/cwd/file"):
        result = session.run(f"subprocess.run([{path!r}])")
        assert result.error is not None
        assert str(other.workspace) not in repr(result.programs) + result.observation


def test_a_child_cannot_signal_the_worker_or_a_checkpoint(start):
    session = start()
    worker, group = worker_of(session)
    for target in (worker, "checkpoint", -1):
        if target == "checkpoint":
            (target,) = members(group).keys() - {worker}
        source = attempts.program(f"os.kill({target}, signal.SIGCONT)", {})
        result = session.run(in_a_fork(source))
        assert (result.stdout, rules(result)) == (f"{errno.EPERM}\n", ["kernel.kill"])
    value_of(session, "x = 1; os.system('kill -9 0')")
    assert session.run("os._exit(1)").state == "rolled_back"
    assert value_of(session, "x") == 1


def test_an_action_cannot_signal_another_sessions_child(start):
    pid = value_of(start(), "subprocess.Popen(['sleep', '99']).pid")
    assert rules(start().run(f"os.kill({pid}, 9)")) == ["kernel.kill"]
    assert is_alive(pid)


def test_the_worker_cannot_become_a_program(start):
    result = start().run("os.execv('/bin/true', ['true'])")
    assert (result.state, rules(result)) == ("kept", ["kernel.execve"])


def test_a_daemon_is_stopped_between_actions(start):
    session = start()
    daemon, (_, group) = value_of(session, DAEMON), worker_of(session)
    assert members(group)[daemon] == "T"
    assert set(members(group).values()) == {"T"}
    value_of(session, "open('alive', 'w')\nwhile not os.path.getsize('alive'): time.sleep(0.001)")


@pytest.mark.parametrize("ending", ["rollback", "a killed worker", "reset", "close"])
def test_a_daemon_ends_with(start, ending):
    session = start()
    daemon, (worker, _) = value_of(session, DAEMON), worker_of(session)
    if ending == "rollback":
        assert session.run("os._exit(1)").state == "rolled_back"
    elif ending == "a killed worker":
        os.kill(worker, signal.SIGKILL)
        eventually(lambda: not is_alive(worker))
        value_of(session, "os.getpid()")
    else:
        getattr(session, ending)()
    assert not is_alive(daemon)


def test_a_daemon_ends_with_the_host():
    text = f"extends = 'kernel-only'\n{ANY}"
    code = (
        "import sys\nfrom actwarden import Gate, Policy\n"
        f"session = Gate(Policy.loads({text!r})).session()\n"
        f"print(session.run({PRELUDE + DAEMON!r}).value, flush=True)\n"
        "session.run('time.sleep(99)')"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as host:
        daemon = int(host.stdout.readline())
        assert is_alive(daemon)
        host.kill()
    eventually(lambda: not is_alive(daemon))


IN_EACH_OF_FOUR = """
for _ in range(4):
    if not os.fork():
        {}
        break
time.sleep(99)
"""
RUNAWAYS = {
    "a fork bomb": ("session.processes", "8", "os.system('b() { b | b & }; b; sleep 99')"),
    "unwaited children": ("session.processes", "8", "while os.fork(): pass\nos._exit(0)"),
    "a busy child": ("action.cpu_time", "'200ms'", "os.system('while :; do :; done')"),
    "short-lived busy children": (
        "action.cpu_time",
        "'200ms'",
        "while True: os.system('i=0; while [ $i -lt 2000 ]; do i=$((i+1)); done')",
    ),
    "a child that waits": ("action.wall_time", "'200ms'", "os.system('trap \"\" TERM; sleep 99')"),
    "memory": ("session.memory", "'64MiB'", IN_EACH_OF_FOUR.format("x = b'x' * 2**25")),
    "socket buffers": (
        "session.memory",
        "'64MiB'",
        "import socket\n"
        + IN_EACH_OF_FOUR.format("kept = [socket.socketpair() for _ in range(100)]"),
    ),
    "threads": (
        "session.threads",
        "8",
        IN_EACH_OF_FOUR.format("[threading.Timer(99, id).start() for _ in range(3)]"),
    ),
    "disk": (
        "session.disk",
        "'4MiB'",
        "os.system('while :; do i=$((i+1)); head -c 1000000 /dev/zero > $i; done')",
    ),
    "deleted files": (
        "session.disk",
        "'4MiB'",
        IN_EACH_OF_FOUR.format("f = os.open('.', os.O_TMPFILE | 2); os.write(f, bytes(2**21))"),
    ),
    "deleted files that are only mapped": (
        "session.disk",
        "'64MiB'",
        """
if not os.fork():
    for _ in range(200):
        os.write(f := os.open('.', os.O_TMPFILE | 2), bytes(2**20))
        ctypes.CDLL(None).mmap(None, 4096, 1, 1, f, ctypes.c_long(0))
        os.close(f)
time.sleep(99)
""",
    ),
    "deleted programs": (
        "session.disk",
        "'4MiB'",
        """
for _ in range(4):
    with open(os.open('big', os.O_CREAT | os.O_WRONLY, 0o700), 'wb') as file:
        file.write(open('/bin/sleep', 'rb').read()), file.truncate(2**21)
    subprocess.Popen(['sleep', '99'], executable='./big')
    os.remove('big')
""",
    ),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_children_count_against_the_budgets(start, name):
    budget, limit, code = RUNAWAYS[name]
    session = start(f"budgets.{budget} = {limit}")
    _, group = worker_of(session)
    result = session.run(code)
    assert (result.status, result.state) == ("over_budget", "rolled_back"), result.observation
    assert f"budgets.{budget}" in rules(result)
    assert len(members(group)) == 2


@pytest.mark.parametrize("purpose", ["a pause", "a count of the disk"])
def test_a_child_that_has_missed_a_stop_is_stopped_again(start, monkeypatch, purpose):
    """The kernel does that to a fork whose parent has a stop pending already."""
    session = start("budgets.session.disk = '4MiB'", "budgets.action.total_time = '20s'")
    _, group = worker_of(session)
    signal_group, stops = os.killpg, itertools.count()
    monkeypatch.setattr(os, "killpg", lambda *given: next(stops) and signal_group(*given))
    code = RUNAWAYS["deleted files"][2] if "disk" in purpose else "os.fork() or time.sleep(99)"
    assert rules(session.run(code)) == ["budgets.session.disk"] * ("disk" in purpose)
    assert {*members(group).values()} == {"T"}


def test_what_children_share_counts_once(start):
    session = start("budgets.session.memory = '64MiB'", "budgets.session.processes = 4")
    code = "x = b'x' * 40 * 2**20\nfor _ in range(4):\n    if not os.fork(): time.sleep(99)\n"
    value_of(session, code + "time.sleep(0.05)")
    assert session.run("os._exit(1)").state == "rolled_back"


def test_a_child_is_stopped_with_the_action_while_a_tool_holds_the_caller(open_session):
    def wait_until_stopped(pid: int):
        eventually(lambda: "R" not in (state := members(os.getpgid(group))).values() and state)

    session = open_session(ANY, "budgets.action.cpu_time = '200ms'", tools=[wait_until_stopped])
    _, group = worker_of(session)
    code = "wait_until_stopped(subprocess.Popen('while :; do :; done', shell=True).pid)"
    assert rules(session.run(PRELUDE + code)) == ["budgets.action.cpu_time"]


def test_a_program_that_cannot_be_read_gains_nothing_by_it(start):
    """Run by an ordinary user, it hides its open files from the host."""
    session = start("budgets.session.disk = '4MiB'")
    code = """
os.write(file := os.open("sh", os.O_CREAT | os.O_WRONLY, 0o100), open("/bin/bash", "rb").read())
os.close(file)
files = [os.open(".", os.O_TMPFILE | os.O_RDWR) for _ in range(4)]
script = "read x; for n; do printf %2000000s >&$n; done; read x"
child = subprocess.Popen(["./sh", "-c", script, "sh", *map(str, files)], stdin=-1, pass_fds=files)
[*map(os.close, files)], ctypes.CDLL(None).write(child.stdin.fileno(), b"\\n", 1)
child.wait()
"""
    result = session.run(code)
    assert result.value == -signal.SIGKILL or rules(result) == ["budgets.session.disk"]


def test_without_a_listener_there_are_no_programs(start_on):
    with (
        pytest.raises(SandboxUnavailable, match=r"`\[programs\]` needs a seccomp listener"),
        start_on("no listener", policy(ANY)),
    ):
        pass
