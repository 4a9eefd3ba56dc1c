"""System calls that the `os` module lacks."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

# PyDLL keeps the GIL, so that a kill does not have to queue for it again on a busy host.
_libc = ctypes.PyDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

# Each architecture's numbers for the calls that were added before numbering was unified.
_BY_MACHINE = {
    "x86_64": {"prctl": 157, "capget": 125, "capset": 126, "seccomp": 317}
    | {"timerfd_create": 283, "ppoll": 271, "clone": 56, "vfork": 58},
    "aarch64": {"prctl": 167, "capget": 90, "capset": 91, "seccomp": 277}
    | {"timerfd_create": 85, "ppoll": 73, "clone": 220},
}
_EVERYWHERE = {
    "pidfd_send_signal": 424,
    "pidfd_open": 434,
    "openat2": 437,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}

MACHINE = os.uname().machine
SUPPORTED = MACHINE in _BY_MACHINE and ctypes.sizeof(ctypes.c_void_p) == 8

NUMBERS = _EVERYWHERE | _BY_MACHINE.get(MACHINE, {})


def call(name: str, *arguments: object) -> int:
    """Make a call that cannot block. Raises OSError, naming it, on failure."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = _libc.syscall(ctypes.c_long(NUMBERS[name]), *words)
    if result == -1:
        raise _failure(name)
    return result


def function(name: str, *argument_types: Any) -> Callable[..., int]:
    """Quicker than `call`, for one that libc wraps and that is made all the time."""

    def raise_on_failure(result: Any, *_: object) -> Any:
        if result == -1:
            raise _failure(name)
        return result

    wrapped = _libc[name]
    wrapped.argtypes, wrapped.errcheck = argument_types, raise_on_failure
    return wrapped


def blocking(name: str, *argument_types: Any) -> Callable[..., int]:
    """A call that lets other threads run. It returns -1 and sets errno on failure."""
    wrapped = ctypes.CDLL(None, use_errno=True).syscall
    wrapped.argtypes = ctypes.c_long, *argument_types
    return functools.partial(wrapped, NUMBERS[name])


def _failure(name: str) -> OSError:
    number = ctypes.get_errno()
    return OSError(number, f"{name}: {os.strerror(number)}")


def prctl(option: int, argument: int = 0) -> int:
    return call("prctl", option, argument, 0, 0, 0)
