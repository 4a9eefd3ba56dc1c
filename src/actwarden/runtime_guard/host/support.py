"""Finds out whether this host can confine a worker, and says what to do if not."""

import errno
import os

from actwarden.errors import SandboxUnavailable
from actwarden.runtime_guard.kernel import compiler, landlock, libc, processes

_LANDLOCK_REMEDIES = {
    errno.EOPNOTSUPP: "Add landlock to the lsm= list on the kernel's command line, and reboot.",
    errno.EPERM: "Allow the three landlock_* system calls in the container's seccomp profile.",
}
_ANY_LANDLOCK_REMEDY = (
    "Use Linux 5.13 or later, built with Landlock; in a container, its seccomp profile must allow "
    "the landlock_* system calls."
)


def require_machine() -> None:
    if not libc.SUPPORTED:
        raise SandboxUnavailable(
            f"This Python, on {libc.MACHINE}, is not a supported architecture.",
            "Use a 64-bit Python on x86-64 or aarch64.",
        )
    try:
        os.close(processes.open_pidfd(os.getpid()))
        processes.snapshot(os.getpid())
    except OSError as error:
        raise SandboxUnavailable(
            f"Processes cannot be supervised here ({error}).",
            "Use Linux 5.13 or later, with /proc mounted and pidfd_open allowed.",
        ) from None


def require_landlock() -> int:
    """Returns the ABI version."""
    try:
        return landlock.abi_version()
    except OSError as error:
        remedy = _LANDLOCK_REMEDIES.get(error.errno or 0, _ANY_LANDLOCK_REMEDY)
        raise SandboxUnavailable(f"Landlock is not available ({error.strerror}).", remedy) from None


def require_filters() -> compiler.Compiled:
    try:
        return compiler.compile_filters(libc.MACHINE)
    except (ImportError, RuntimeError, OSError, AttributeError) as error:
        raise SandboxUnavailable(
            f"libseccomp cannot be used ({error}).",
            "Install libseccomp 2.5 or later: `apt-get install libseccomp2`, or "
            "`dnf install libseccomp`.",
        ) from None
