"""Finds out whether this host can confine a worker, and says what to do if not."""

import ctypes
import errno
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from actwarden._util.hosts import kernel_remedy
from actwarden.errors import SandboxUnavailable
from actwarden.runtime_guard.kernel import compiler, landlock, libc, processes, view
from actwarden.runtime_guard.monitor import grants
from actwarden.runtime_guard.wire.messages import NO_FEATURES, Features, WorkerSpec

_SECCOMP_GET_ACTION_AVAIL, _SECCOMP_RET_USER_NOTIF = 2, 0x7FC00000
_LANDLOCK_REMEDIES = {
    errno.EOPNOTSUPP: "Add landlock to the lsm= list on the kernel's command line, and reboot.",
    errno.EPERM: "Allow the three landlock_* system calls in the container's seccomp profile.",
}
_ANY_LANDLOCK_REMEDY = (
    "Use Linux 5.13 or later, built with Landlock; in a container, its seccomp profile must allow "
    "the landlock_* system calls."
)
_TRIAL_SECONDS = 60
_TRY_VIEW = """\
import os, sys
sys.path += sys.argv[2:]
from actwarden.runtime_guard.kernel import view
home = os.fsencode(sys.argv[1])
view.enter(view.Layout(view.WorkerSpec(home, home, [], [], None, None), ["/workspace"]))
"""


def require_machine() -> None:
    if not libc.SUPPORTED:
        raise SandboxUnavailable(
            f"This Python, on {libc.MACHINE}, is not a supported architecture.",
            kernel_remedy("Use a 64-bit Python on x86-64 or aarch64."),
        )
    try:
        os.close(processes.open_pidfd(os.getpid()))
        processes.snapshot(os.getpid())
    except OSError as error:
        raise SandboxUnavailable(
            f"Processes cannot be supervised here ({error}).",
            kernel_remedy("Use Linux 5.13 or later, with /proc mounted and pidfd_open allowed."),
        ) from None


def require_landlock() -> int:
    """Returns the ABI version."""
    try:
        return landlock.abi_version()
    except OSError as error:
        remedy = kernel_remedy(_LANDLOCK_REMEDIES.get(error.errno or 0, _ANY_LANDLOCK_REMEDY))
        raise SandboxUnavailable(f"Landlock is not available ({error.strerror}).", remedy) from None


def require_seccomp() -> None:
    action = ctypes.c_uint32(_SECCOMP_RET_USER_NOTIF)
    try:
        libc.call("seccomp", _SECCOMP_GET_ACTION_AVAIL, 0, ctypes.byref(action))
    except OSError as error:
        raise SandboxUnavailable(
            f"The kernel does not offer seccomp filters here ({error.strerror}).",
            kernel_remedy(
                "Use Linux 5.13 or later, built with CONFIG_SECCOMP_FILTER; in a container, its "
                "profile must allow the seccomp system call."
            ),
        ) from None


def require_filters(features: Features = NO_FEATURES) -> compiler.Compiled:
    require_seccomp()  # Or libseccomp would fail for it, and take the blame.
    try:
        return compiler.compile_filters(libc.MACHINE, features)
    except ImportError as error:
        raise SandboxUnavailable(
            f"The Python package pyseccomp cannot be imported ({error}).",
            "Install actwarden with its dependencies, or `pip install pyseccomp`.",
        ) from None
    except compiler.LibraryError as error:
        raise SandboxUnavailable(
            f"libseccomp cannot be used ({error}).",
            "Install libseccomp 2.5 or later: `apt-get install libseccomp2`, or "
            "`dnf install libseccomp`.",
        ) from None


@functools.cache
def view_obstacle() -> str | None:
    """Why a worker cannot have a private view here, or None if it can.

    A process that fails halfway is of no further use, so one is started just to try it.
    """
    try:
        with tempfile.TemporaryDirectory(prefix="actwarden-") as folder:
            (home := Path(folder, "home").resolve()).mkdir()
            trial = subprocess.run(
                [sys.executable, "-I", "-S", "-c", _TRY_VIEW, home, *grants.package_locations()],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TRIAL_SECONDS,
            )
    except subprocess.TimeoutExpired:
        return f"no answer in {_TRIAL_SECONDS} s"
    last_words = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (last_words or f"exit code {trial.returncode}") if trial.returncode else None


def private_paths(
    aliases: Sequence[str], granted: grants.Grants, workspace: Path | None
) -> list[str]:
    """Which of /tmp, /dev/shm and the aliases a worker on this machine has for its own.

    `workspace` is None for a temporary one.
    """
    if view_obstacle():
        return []
    home = os.fsencode(Path(tempfile.gettempdir(), "session").resolve())
    own = os.fsencode(workspace or home)
    seen = [*map(os.fsencode, (*grants.libraries(), *granted.readable, *granted.writable))]
    layout = view.Layout(WorkerSpec(own, home, seen, [], None, None), aliases)
    return [*map(os.fsdecode, (*layout.scratch, *layout.aliases))]
