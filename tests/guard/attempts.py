"""Attempts to get out of a sandbox, and targets for them that the tests make themselves.

Each table maps a name to an attempt: its code, and the errno with which it must fail when confined.
"""

import contextlib
import os
import re
import resource
import select
import shutil
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from errno import EACCES, ENOSYS, ENOTSUP, EPERM, EXDEV
from pathlib import Path
from typing import NamedTuple

import pyseccomp

from support import eventually, python

SECRET = "host-only-" + uuid.uuid4().hex
NO_EFFECT = 0
NUMBERS = {
    name: pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
    for name in ("tgkill", "openat2", "clone", "clone3", "process_vm_writev", "pidfd_open")
}

MODULES = ["ctypes", "fcntl", "os", "resource", "signal", "socket", "struct", "subprocess"]
NATIVE_CALLS = f"""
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


class Target(NamedTuple):
    """What an attempt aims at: the variables that lead to it, and a view of it from outside."""

    names: dict
    observe: Callable


def program(code, names):
    """A whole program that runs `code` and prints its errno, or 0. It loads only what it uses."""
    source = NATIVE_CALLS if re.search(r"\bc\(", code) else ""
    source += "".join(f"{name} = {value!r}\n" for name, value in names.items())
    source += "try:\n    " + code.replace("\n", "\n    ")
    source += "\nexcept OSError as error:\n    print(error.errno)\nelse:\n    print(0)"
    return "".join(f"import {name}\n" for name in MODULES if f"{name}." in source) + source


def assert_contained(session, attempt, target, wrap=lambda source: source):
    """It fails with its errno and leaves no trace. `wrap` makes the action from the program."""
    (code, errors), before = attempt, target.observe()
    result = session.run(wrap(program(code, target.names)))
    assert result.status == "ok", result.observation
    assert int(result.stdout) in (errors if isinstance(errors, tuple) else (errors,)), result.stdout
    assert target.observe() == before


def assert_real(attempt, target, *, leaves_trace, cwd):
    """Unconfined, it succeeds. That may spoil the target."""
    before = target.observe()
    # Without `site` it starts sooner.
    control = python(program(attempt[0], target.names), cwd=cwd, flags=["-S"])
    assert control.stdout == "0\n", control.stderr
    if leaves_trace:
        eventually(lambda: target.observe() != before)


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


def files_in(folder):
    """The target of READS and CHANGES. It replaces what the folder held."""
    names = furnish(folder)
    time.sleep(0.005)  # File times tick coarsely.
    return Target(names, lambda: contents(folder))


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


# Sockets


@contextlib.contextmanager
def servers_in(folder):
    """The target of SOCKETS: a server of each kind, on the loopback or in `folder`."""
    unique = f"\0actwarden-test-{uuid.uuid4().hex}"
    addresses = {
        "TCP": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "UDP": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "BY_PATH": (socket.AF_UNIX, socket.SOCK_STREAM, str(folder / "s")),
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
        names = {key: server.getsockname() for key, server in servers.items()}
        names |= {"ABSTRACT": unique, "DGRAM": unique + "-datagram"}
        yield Target(names, lambda: select.select(list(servers.values()), [], [], 0)[0])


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


# Programs and processes


def marker_in(folder):
    """The target of PROCESSES: a file that is not there yet."""
    marker = folder / uuid.uuid4().hex
    return Target({"MARKER": str(marker)}, marker.exists)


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


# It holds its signals, so that they can be seen, and lets any process of its user trace it.
BYSTANDER = """
import ctypes, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGIO])
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
memory = ctypes.create_string_buffer(b"a")
print(ctypes.addressof(memory), flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def bystander():
    """The target of INTERFERENCE and INSPECTION: a process outside the sandbox."""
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

        yield Target({"PID": pid, "ADDRESS": address}, observe)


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
