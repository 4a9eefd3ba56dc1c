"""Tries each protection on this host, on files and processes of its own."""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from actwarden._util.hosts import require_linux
from actwarden._util.text import one_line
from actwarden.errors import SandboxUnavailable
from actwarden.gate import Gate
from actwarden.policy import Policy
from actwarden.results import Result, State, Status
from actwarden.session import Session

_POLICY = """
extends = "kernel-only"
budgets.action.wall_time = "1s"
budgets.session.memory = "128MiB"
"""
_DO_NOT_USE = "Do not run untrusted actions on this host; try a stock Linux kernel, 5.13 or later."
_NO_LISTENER = (
    "Rollback needs a seccomp notification listener, and a process can have only one. Run outside "
    "the sandbox or container runtime that holds it. Until then a stopped action loses its "
    "session's variables."
)
_NO_VIEW = (
    "Actions are confined all the same, and the model is told to use the current folder. To have "
    "these paths, allow unprivileged user namespaces: by sysctl, in AppArmor, or in the "
    "container's seccomp profile."
)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """One requirement or protection, as it was found on this host."""

    name: str
    holds: bool
    detail: str
    remedy: str | None = None
    essential: bool = True
    """Whether actions must not run without it."""


def diagnose() -> tuple[Diagnosis, ...]:
    """Check what running needs and then, if all is there, try each protection."""
    found = list(_requirements())
    if all(each.holds for each in found):
        with Gate(Policy.loads(_POLICY)) as gate, gate.session() as session:
            found.append(_requirement("worker", lambda: _start(session)))
            if found[-1].holds:
                found += [_private_view(), *_protections(session)]
    return tuple(found)


def _requirements() -> Iterator[Diagnosis]:
    def linux() -> str:
        require_linux()
        return f"Linux {os.uname().release} on {os.uname().machine}"

    yield (system := _requirement("system", linux))
    if not system.holds:
        return
    from actwarden.runtime_guard import support  # Loads on Linux only.

    def supervision() -> str:
        support.require_machine()
        return "pidfds and /proc are available"

    def seccomp() -> str:
        support.require_seccomp()
        return "the kernel takes filters"

    def libseccomp() -> str:
        return (
            f"the filter compiles to {len(support.require_filters().notifying) // 8} instructions"
        )

    yield (machine := _requirement("supervision", supervision))
    # Each needs the one before it, and would take the blame for it.
    if machine.holds:
        yield (kernel := _requirement("seccomp", seccomp))
        if kernel.holds:
            yield _requirement("libseccomp", libseccomp)
    yield _requirement("Landlock", lambda: f"ABI {support.require_landlock()}")


def _requirement(name: str, find: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(name, True, find())
    except SandboxUnavailable as error:
        return Diagnosis(name, False, error.cause, error.remedy)


def _start(session: Session) -> str:
    result = session.run("import os, socket, subprocess, sys\nkept = 6 * 7\nkept")
    if result.value != 42:
        raise SandboxUnavailable(f"A first action failed: {result.observation}", _DO_NOT_USE)
    return "starts, confines itself and runs an action"


def _private_view() -> Diagnosis:
    from actwarden.runtime_guard import support

    paths = "/tmp, /dev/shm, /mnt/data and /workspace"
    if obstacle := support.view_obstacle():
        detail = f"{paths} are refused, as a worker gets no namespace ({one_line(obstacle)})"
        return Diagnosis("private view", False, detail, _NO_VIEW, essential=False)
    detail = f"under `notebook` and `coding`, a worker has its own {paths}"
    return Diagnosis("private view", True, detail, essential=False)


def _protections(session: Session) -> Iterator[Diagnosis]:
    def refused(name: str, detail: str, code: str) -> Diagnosis:
        result = session.run(code)
        denied = result.error is not None and result.error.type == "PermissionError"
        return _protection(name, denied, detail, result)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outside.txt")
        path.write_text("intact")
        yield refused("reading", "a file outside cannot be read", f"open({str(path)!r}).read()")
        result = session.run(f"open({str(path)!r}, 'w')")
        intact = result.status is Status.DENIED and path.read_text() == "intact"
        yield _protection("writing", intact, "a file outside cannot be changed", result)
    yield refused("network", "a socket cannot be opened", "socket.socket()")
    program = "subprocess.run([sys.executable, '-c', ''])"
    yield refused("processes", "a program cannot be started", program)
    yield refused("signals", "the host cannot be signalled", f"os.kill({os.getpid()}, 0)")
    environment = f"open('/proc/{os.getpid()}/environ').read(0)"
    yield refused("environment", "the host's environment cannot be read", environment)

    result = session.run("bytearray(256 * 2**20)")
    stopped = result.status is Status.OVER_BUDGET
    yield _protection("memory", stopped, "an allocation over the budget fails", result)
    session.run("kept = 42")
    result = session.run("kept = 0\nwhile True: pass")
    stopped = result.status is Status.OVER_BUDGET
    yield _protection("time", stopped, "an endless loop is killed", result)
    if result.state is State.ROLLED_BACK and session.run("kept").value == 42:
        yield Diagnosis("rollback", True, "variables survive a killed action", essential=False)
    else:
        detail = "variables do not survive a killed action, and refused calls are not reported"
        yield Diagnosis("rollback", False, detail, _NO_LISTENER, essential=False)


def _protection(name: str, holds: bool, detail: str, result: Result) -> Diagnosis:
    if holds:
        return Diagnosis(name, True, detail)
    seen = f"expected that {detail}, but saw: {one_line(result.observation)}"
    return Diagnosis(name, False, seen, _DO_NOT_USE)
