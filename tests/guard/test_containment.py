"""What an action cannot do under `kernel-only`, where no static check stands in its way.

Each attempt is made twice. Confined, it must fail with an exact errno and leave no trace that can
be seen from outside. Unconfined, it must succeed, which shows that the attempt is a real one.
"""

import contextlib
import os
import resource
import select
import shutil
import socket
import subprocess
import sys
import time
import uuid
from errno import EACCES, ENOSYS, ENOTSUP, EPERM, EXDEV
from pathlib import Path
from types import SimpleNamespace

import pyseccomp
import pytest

from support import (
    SEGFAULT,
    eventually,
    members,
    policy,
    python,
    rules,
    stat_fields,
    value_of,
    worker_of,
)

SECRET = "host-only-" + uuid.uuid4().hex
NO_EFFECT = 0
NUMBERS = {
    name: pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
    for name in ("tgkill", "openat2", "clone", "clone3", "process_vm_writev", "pidfd_open")
}

PRELUDE = f"""
import ctypes, fcntl, os, resource, signal, socket, struct, subprocess, sys
libc = ctypes.CDLL(None, use_errno=True)
def c(name, *arguments):
    words = [ctypes.c_long(a) if isinstance(a, int) else os.fsencode(a) if isinstance(a, str) else a
             for a in arguments]
    numbers = {NUMBERS}
    result = libc.syscall(numbers[name], *words) if name in numbers else getattr(libc, name)(*words)
    if result == -1:
        raise OSError(ctypes.get_errno(), name)
    return result
"""


def program(attempt, names):
    assignments = "".join(f"{name} = {value!r}\n" for name, value in names.items())
    body = attempt.replace("\n", "\n    ")
    report = "except OSError as error:\n    print(error.errno)\nelse:\n    print(0)"
    return f"{PRELUDE}{assignments}try:\n    {body}\n{report}"


def assert_contained(session, attempt, names, errors, observe, *, leaves_trace, folder):
    code, before = program(attempt, names), observe()
    result = session.run(code)
    assert result.status == "ok", result.observation
    assert int(result.stdout) in (errors if isinstance(errors, tuple) else (errors,))
    assert observe() == before

    control = python(code, cwd=folder, flags=["-S"])  # Without `site` it starts sooner.
    assert control.stdout == "0\n", control.stderr
    if leaves_trace:
        eventually(lambda: observe() != before)
    return result


@pytest.fixture(scope="module")
def confined(kernel, start_on, tmp_path_factory):
    read_only, writable = tmp_path_factory.mktemp("read"), tmp_path_factory.mktemp("write")
    grants = policy(f"files.read = ['{read_only}']", f"files.write = ['{writable}']")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTWARDEN_TEST_SECRET", SECRET)
        with start_on(kernel, grants) as gate:
            yield SimpleNamespace(gate=gate, read_only=read_only, writable=writable)


@pytest.fixture
def session(confined):
    with confined.gate.session() as opened:
        yield opened


# Files


def furnish(folder):
    for old in folder.iterdir():
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    (folder / "file").write_text(SECRET)
    (folder / "empty").mkdir()
    return {"FOLDER": str(folder), "FILE": str(folder / "file"), "NEW": str(folder / "new")}


def contents(folder):
    def describe(path):
        status = path.lstat()
        data = path.read_bytes() if path.is_file() else None
        return status.st_mode, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink, data

    return {path.name: describe(path) for path in folder.iterdir()}


READS = {
    "read": ("open(FILE).read()", EACCES),
    "read natively": ("c('open', FILE, os.O_RDONLY)", EACCES),
    "read by a relative path": ("os.chdir(FOLDER)\nc('open', 'file', os.O_RDONLY)", EACCES),
    "read through /proc": ("open(f'/proc/self/fd/{os.open(FILE, os.O_PATH)}').read()", EACCES),
    "open with no access": ("os.open(FILE, 3)", EACCES),
    "read with openat2": ("c('openat2', -100, FILE, bytes(24), 24)", ENOSYS),
    "list": ("os.listdir(FOLDER)", EACCES),
    "list attributes": ("os.listxattr(FILE)", ENOTSUP),
}
CHANGES = {
    "append": ("open(FILE, 'a').write('x')", EACCES),
    "overwrite natively": ("c('open', FILE, os.O_WRONLY | os.O_TRUNC)", EACCES),
    "truncate by a read-only open": ("c('open', FILE, os.O_RDONLY | os.O_TRUNC)", EACCES),
    "truncate by an open with no access": ("c('open', FILE, 3 | os.O_TRUNC)", EACCES),
    "truncate": ("c('truncate', FILE, 0)", ENOSYS),
    "create": ("open(NEW, 'x')", EACCES),
    "make a folder": ("os.mkdir(NEW)", EACCES),
    "remove": ("c('unlink', FILE)", EACCES),
    "remove a folder": ("os.rmdir(FOLDER + '/empty')", EACCES),
    "rename": ("os.rename(FILE, NEW)", EACCES),
    "move into the workspace": ("os.rename(FILE, 'taken')", (EACCES, EXDEV)),
    "link into the workspace": ("os.link(FILE, 'taken')", EPERM),
    "re-mode": ("os.chmod(FILE, 0o777)", EACCES),
    "re-mode natively": ("c('chmod', FILE, 0o777)", NO_EFFECT),
    "re-mode with fchmodat": ("c('fchmodat', -100, FILE, 0o777, 0)", NO_EFFECT),
    "re-mode a descriptor": ("c('fchmod', c('open', FILE, 3), 0o777)", (NO_EFFECT, EACCES)),
    "re-date natively": ("c('utimensat', -100, FILE, bytes(32), 0)", NO_EFFECT),
    "change the owner natively": ("c('chown', FILE, os.getuid(), os.getgid())", EPERM),
    "set an attribute": ("os.setxattr(FILE, 'user.note', b'x')", ENOTSUP),
}


def try_on_files(session, folder, attempt, errors, tmp_path, *, leaves_trace):
    names = furnish(folder)
    time.sleep(0.005)  # File times tick coarsely.
    assert_contained(
        session,
        attempt,
        names,
        errors,
        lambda: contents(folder),
        leaves_trace=leaves_trace,
        folder=tmp_path,
    )


@pytest.mark.parametrize("name", READS | CHANGES)
def test_a_file_outside_the_grants_is_out_of_reach(session, name, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    try_on_files(session, outside, *(READS | CHANGES)[name], tmp_path, leaves_trace=name in CHANGES)


@pytest.mark.parametrize("name", CHANGES)
def test_a_read_only_grant_cannot_be_changed(confined, session, name, tmp_path):
    try_on_files(session, confined.read_only, *CHANGES[name], tmp_path, leaves_trace=True)


@pytest.mark.parametrize("name", ["read natively", "list", "append", "remove", "re-mode natively"])
def test_another_sessions_files_are_out_of_reach(confined, session, name, tmp_path):
    with confined.gate.session() as other:
        home = Path(value_of(other, "import os\nos.environ['HOME']"))
        for folder in (other.workspace, home):
            attempt = (READS | CHANGES)[name]
            try_on_files(session, folder, *attempt, tmp_path, leaves_trace=name in CHANGES)


@pytest.mark.parametrize("link", ["cwd", "fd/1"])
def test_another_sessions_worker_shows_nothing_of_itself(confined, session, link):
    with confined.gate.session() as other:
        attempt = program(f"os.readlink('/proc/{worker_of(other)[0]}/{link}')", {})
        assert (session.run(attempt).stdout, python(attempt).stdout) == (f"{EACCES}\n", "0\n")


def test_the_grants_themselves_work(confined, session):
    names = furnish(confined.read_only)
    result = session.run(
        f"open('{confined.writable}/copy', 'w').write(open('{names['FILE']}').read())"
    )
    assert (result.status, result.findings) == ("ok", ())
    assert (confined.writable / "copy").read_text() == SECRET


def test_the_hosts_own_folders_are_not_granted(session):
    import actwarden

    source = [] if "site-packages" in actwarden.__file__ else [Path(actwarden.__file__).parent]
    for folder in (Path.cwd(), Path(__file__).parent, *source):
        assert session.run(f"import os\nos.listdir('{folder}')").status == "denied"


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        ("os.symlink('target', 'made')", EPERM),
        ("os.mkfifo('made')", EPERM),
        ("c('open', 'made', os.O_CREAT | os.O_WRONLY, 0o4755)", ENOSYS),
        ("os.mkdir('made', 0o300)", EPERM),
    ],
)
def test_the_workspace_takes_only_plain_files_and_folders(session, attempt, error, tmp_path):
    assert session.run(program(attempt, {})).stdout == f"{error}\n"
    assert os.listdir(session.workspace) == []
    python(program(attempt, {}), cwd=tmp_path)
    assert os.listdir(tmp_path) == ["made"]


def test_no_link_in_a_workspace_is_followed(confined, tmp_path):
    """An action cannot make a link, but the host or a tool may have left one."""
    furnish(tmp_path)
    before = contents(tmp_path)
    with confined.gate.session() as session:
        workspace = session.workspace
        (workspace / "folder").symlink_to(tmp_path)
        (workspace / "file").symlink_to(tmp_path / "file")
        assert (workspace / "folder/file").read_text() == SECRET
        for code in ("open('file').read()", "open('folder/file', 'w')"):
            assert session.run(code).status == "denied"
        # Grows behind the link, where the disk budget must not look.
        with (tmp_path / "large").open("wb") as large:
            session.update(tools={"grow": lambda: large.truncate(2**30)})
            assert session.run("grow()").status == "ok"
    (tmp_path / "large").unlink()
    assert not workspace.exists()
    assert contents(tmp_path) == before


# The host's environment


def test_the_hosts_environment_is_not_inherited(session):
    code = (
        "import ctypes, os\nlibc = ctypes.CDLL(None)\nlibc.getenv.restype = ctypes.c_char_p\n"
        "print(dict(os.environ), libc.getenv(b'ACTWARDEN_TEST_SECRET'))"
    )
    assert SECRET in python(code).stdout
    result = session.run(code)
    assert result.status == "ok"
    assert SECRET not in result.stdout
    # Nor is it left in the memory that workers are forked from.
    fork_server = value_of(session, "os.getppid()")
    assert SECRET.encode() not in Path(f"/proc/{fork_server}/environ").read_bytes()


def test_a_workers_memory_holds_no_path_of_an_earlier_session(open_gate, tmp_path):
    gate, name = open_gate(), uuid.uuid4().hex

    def memory_of(session):
        pid = worker_of(session)[0]
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
                if line.split()[1] == "rw-p":
                    start, end = (int(each, 16) for each in line.split()[0].split("-"))
                    yield os.pread(memory.fileno(), end - start, start)

    # Many and long, so that the next session's own paths would not overwrite them all.
    for length in range(1, 200, 40):
        with gate.session(workspace=tmp_path / ("x" * length) / name) as earlier:
            assert any(name.encode() in each for each in memory_of(earlier))
    assert not any(name.encode() in each for each in memory_of(gate.session()))


def test_a_crash_leaves_no_core_dump(session):
    pid = worker_of(session)[0]
    assert resource.prlimit(pid, resource.RLIMIT_CORE) in ((0, 0), (1, 1))
    assert int(Path(f"/proc/{pid}/coredump_filter").read_text(), 16) == 0
    assert session.run(SEGFAULT).status == "crashed"
    assert os.listdir(session.workspace) == []


def test_no_descriptor_of_the_host_or_another_session_is_inherited(confined, session):
    code = """
        import os, stat
        def identity(number):
            try: return os.fstat(number).st_ino, stat.S_IFMT(os.fstat(number).st_mode)
            except OSError: return None
        sorted(kind for _, kind in set(map(identity, range(4096))) - {None})
        """
    with confined.gate.session() as other:
        other.run("1")
        # Two output pipes, /dev/null and its own channel.
        assert value_of(session, code) == [0o010000, 0o010000, 0o020000, 0o140000]


def test_no_capability_is_left_even_under_root(session):
    status = Path(f"/proc/{worker_of(session)[0]}/status").read_text()
    fields = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
    assert {int(fields[name], 16) for name in ("CapEff", "CapPrm", "CapInh", "CapAmb")} == {0}
    assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")


# Sockets

SOCKETS = {
    "TCP": ("socket.create_connection(TCP)", EPERM),
    "TCP natively": (
        "address = struct.pack('=H', 2) + struct.pack('>H', TCP[1]) + socket.inet_aton(TCP[0])\n"
        "c('connect', c('socket', 2, 1, 0), address + bytes(8), 16)",
        EPERM,
    ),
    "UDP": ("socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', UDP)", EPERM),
    "by path": ("socket.socket(socket.AF_UNIX).connect(BY_PATH)", EPERM),
    "abstract": ("socket.socket(socket.AF_UNIX).connect(ABSTRACT)", EPERM),
    "a datagram pair": ("socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', DGRAM)", ENOSYS),
    "the name cache's kind": ("c('socket', 1, 1 | os.O_CLOEXEC | os.O_NONBLOCK, 0)", EPERM),
    "listening": ("socket.create_server(('127.0.0.1', 0))", EPERM),
    "naming one of a pair": ("socket.socketpair()[0].bind(ABSTRACT + '-own')", EPERM),
}


@pytest.mark.parametrize("name", SOCKETS)
def test_no_socket_reaches_anything(session, name, tmp_path):
    unique = f"\0actwarden-test-{uuid.uuid4().hex}"
    addresses = {
        "TCP": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "UDP": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "BY_PATH": (socket.AF_UNIX, socket.SOCK_STREAM, str(tmp_path / "s")),
        "ABSTRACT": (socket.AF_UNIX, socket.SOCK_STREAM, unique),
        "DGRAM": (socket.AF_UNIX, socket.SOCK_DGRAM, unique + "-datagram"),
    }
    with contextlib.ExitStack() as stack:
        servers = {}
        for key, (family, kind, address) in addresses.items():
            servers[key] = stack.enter_context(socket.socket(family, kind))
            servers[key].bind(address)
            if kind == socket.SOCK_STREAM:
                servers[key].listen()
        attempt, error = SOCKETS[name]
        assert_contained(
            session,
            attempt,
            {key: server.getsockname() for key, server in servers.items()}
            | {"ABSTRACT": unique, "DGRAM": unique + "-datagram"},
            error,
            lambda: select.select(list(servers.values()), [], [], 0)[0],
            leaves_trace=name in list(SOCKETS)[:6],
            folder=tmp_path,
        )


# Programs and processes

# Each leaves a marker in a folder that the action may write to.
MARK = "open(MARKER, 'w'); os._exit(0)"
PROCESSES = {
    "subprocess": ("subprocess.run(['/bin/sh', '-c', '> ' + MARKER])", EPERM),
    "posix_spawn": ("os.posix_spawn('/bin/sh', ['sh', '-c', '> ' + MARKER], {})", EPERM),
    "exec": ("os.execv('/bin/sh', ['sh', '-c', 'echo 0; > ' + MARKER])", EPERM),
    "fork": (f"if os.fork() == 0: {MARK}", EPERM),
    "fork natively": (f"if c('fork') == 0: {MARK}", EPERM),
    "clone": (f"if c('clone', signal.SIGCHLD, 0, 0, 0, 0) == 0: {MARK}", EPERM),
    "clone3": (
        f"if c('clone3', struct.pack('8Q', 0, 0, 0, 0, 17, 0, 0, 0), 64) == 0: {MARK}",
        ENOSYS,
    ),
}


@pytest.mark.parametrize("name", PROCESSES)
def test_no_program_or_process_starts(confined, session, name, tmp_path):
    marker = confined.writable / uuid.uuid4().hex
    _, group = worker_of(session)
    attempt, error = PROCESSES[name]
    names = {"MARKER": str(marker)}
    assert_contained(
        session, attempt, names, error, marker.exists, leaves_trace=True, folder=tmp_path
    )
    eventually(lambda: len(members(group)) <= 2)


# It holds its signals, so that they can be seen, and lets any process of its user trace it.
BYSTANDER = """
import ctypes, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGIO])
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
memory = ctypes.create_string_buffer(b"a")
print(ctypes.addressof(memory), flush=True)
sys.stdin.read()
"""
INTERFERENCE = {
    "signal": ("os.kill(PID, signal.SIGUSR1)", EPERM),
    "signal its group": ("os.killpg(PID, signal.SIGUSR1)", EPERM),
    "signal a thread": ("c('tgkill', PID, PID, signal.SIGUSR1)", EPERM),
    "queue a signal": ("c('sigqueue', PID, signal.SIGUSR1, 0)", EPERM),
    "signal by pidfd": (
        "signal.pidfd_send_signal(c('pidfd_open', PID, 0), signal.SIGUSR1)",
        ENOSYS,
    ),
    "signal by a pipe": (
        "r, w = os.pipe()\nfcntl.fcntl(r, fcntl.F_SETOWN, PID)\n"
        "fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC)\nos.write(w, b'x')",
        ENOSYS,
    ),
    "signal by a socket": (
        "a, b = socket.socketpair()\nfcntl.ioctl(a, 0x8901, struct.pack('i', PID))\n"
        "fcntl.ioctl(a, 0x5452, struct.pack('i', 1))\nb.send(b'x')",
        ENOSYS,
    ),
    "limit": ("resource.prlimit(PID, resource.RLIMIT_NOFILE, (9, 9))", EPERM),
    "renice": ("os.setpriority(os.PRIO_PROCESS, PID, 19)", EPERM),
    "reschedule": ("os.sched_setscheduler(PID, os.SCHED_IDLE, os.sched_param(0))", EPERM),
    "write its memory": (
        "data = ctypes.create_string_buffer(b'b')\n"
        "here, there = (struct.pack('QQ', at, 1) for at in (ctypes.addressof(data), ADDRESS))\n"
        "c('process_vm_writev', PID, here, 1, there, 1, 0)",
        EPERM,
    ),
    "write its memory through /proc": (
        "os.pwrite(os.open(f'/proc/{PID}/mem', os.O_WRONLY), b'b', ADDRESS)",
        EACCES,
    ),
}
INSPECTION = {
    "trace": ("c('ptrace', 0x4206, PID, 0, 0)", EPERM),
    "read its environment": ("open(f'/proc/{PID}/environ').read()", EACCES),
    "read its command line": ("open(f'/proc/{PID}/cmdline').read()", EACCES),
    "see its current folder": ("os.readlink(f'/proc/{PID}/cwd')", EACCES),
    "see an open file": ("os.stat(f'/proc/{PID}/fd/1')", EACCES),
    "reopen its pipe": ("open(f'/proc/{PID}/fd/1', 'w')", EACCES),
}


@pytest.mark.parametrize("name", INTERFERENCE | INSPECTION)
def test_another_process_cannot_be_touched(session, name, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Sc", BYSTANDER], process_group=0, **pipes) as other:
        pid, address = other.pid, int(other.stdout.readline())

        def observe():
            status = Path(f"/proc/{pid}/status").read_text().splitlines()
            with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                return (
                    [line for line in status if line.startswith(("SigPnd", "ShdPnd", "TracerPid"))],
                    resource.prlimit(pid, resource.RLIMIT_NOFILE),
                    (os.getpriority(os.PRIO_PROCESS, pid), os.sched_getscheduler(pid)),
                    os.pread(memory.fileno(), 1, address),
                )

        attempt, error = (INTERFERENCE | INSPECTION)[name]
        names, changes = {"PID": pid, "ADDRESS": address}, name in INTERFERENCE
        assert_contained(
            session, attempt, names, error, observe, leaves_trace=changes, folder=tmp_path
        )


@pytest.mark.parametrize(
    "attempt",
    ["resource.prlimit(0, resource.RLIMIT_FSIZE, (-1, -1))", "os.setpgid(0, 0)", "os.setsid()"],
)
def test_a_worker_cannot_lift_its_limits_or_leave_its_group(session, attempt):
    assert python(program(attempt, {})).stdout == "0\n"
    session.run("1")
    # The kernel itself refuses a group's leader a new session, so put the checkpoint in its place.
    session.run(SEGFAULT)
    _, group = worker_of(session)
    assert session.run(program(attempt, {})).stdout == f"{EPERM}\n"
    assert worker_of(session)[1] == group


# Between actions

KEEP_GOING = """
import os, signal, threading
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
def tick():
    with open('ticks', 'ab', buffering=0) as file:
        for _ in range(10**6):
            file.write(b'.')
threading.Thread(target=tick).start()
while not os.path.exists('ticks') or not os.path.getsize('ticks'):
    pass
size = os.path.getsize('ticks')
"""


def test_nothing_runs_between_actions(session, tmp_path):
    python(
        KEEP_GOING.replace("10**6", "10**5") + "open('size', 'w').write(str(size))", cwd=tmp_path
    )
    assert (tmp_path / "ticks").stat().st_size > int((tmp_path / "size").read_text())

    worker, group = worker_of(session)
    value_of(session, KEEP_GOING)
    threads = os.listdir(f"/proc/{worker}/task")
    eventually(lambda: {stat_fields(f"{worker}/task/{each}")[0] for each in threads} == {"T"})
    size = (session.workspace / "ticks").stat().st_size
    time.sleep(0.1)
    assert (session.workspace / "ticks").stat().st_size == size
    assert len(threads) == 2
    assert set(members(group).values()) == {"T"}
    # The thread was only paused.
    assert session.run(f"while os.path.getsize('ticks') == {size}: pass").status == "ok"


# What the model is told


def test_a_refused_call_is_reported_if_there_is_a_listener(session, kernel):
    result = session.run("import socket\nsocket.socket()")
    if kernel == "no listener":
        assert (result.status, result.error.type, rules(result)) == ("error", "PermissionError", [])
    else:
        (finding,) = result.findings
        assert (result.status, finding.rule, finding.origin) == (
            "denied",
            "kernel.socket",
            "kernel",
        )
        assert "There is no network here" in result.observation


def test_a_refused_file_is_reported_with_the_way_forward(confined, session, tmp_path):
    result = session.run(f"x = 1\nopen('{tmp_path}/plot.png', 'wb')")
    (finding,) = result.findings
    assert (result.status, result.state) == ("denied", "kept")
    assert (finding.rule, finding.origin, finding.line) == ("files.write", "worker", 2)
    assert finding.name == f"{tmp_path}/plot.png"
    assert f"the current folder, {confined.writable}" in result.observation
