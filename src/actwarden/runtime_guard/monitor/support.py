"""Finds out whether this host can confine a worker, and says what to do if not."""

import ctypes
import errno
import os

from actwarden.errors import SandboxUnavailable
from actwarden.runtime_guard.kernel import compiler, landlock, libc, processes
from actwarden.runtime_guard.wire.messages import NO_FEATURES, Features

_SECCOMP_GET_ACTION_AVAIL, _SECCOMP_RET_USER_NOTIF = 2, 0x7FC00000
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


def require_seccomp() -> None:
    action = ctypes.c_uint32(_SECCOMP_RET_USER_NOTIF)
    try:
        libc.call("seccomp", _SECCOMP_GET_ACTION_AVAIL, 0, ctypes.byref(action))
    except OSError as error:
        raise SandboxUnavailable(
            f"The kernel does not offer seccomp filters here ({error.strerror}).",
            "Use Linux 5.13 or later, built with CONFIG_SECCOMP_FILTER; in a container, its "
            "profile must allow the seccomp system call.",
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
