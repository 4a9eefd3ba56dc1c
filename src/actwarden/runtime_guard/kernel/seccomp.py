"""Loads compiled filters, and answers their notifications."""

import contextlib
import ctypes
import errno
import fcntl
import struct
from typing import NamedTuple

from actwarden.runtime_guard.kernel import libc

_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3
_INSTRUCTION_BYTES = 8

_RECEIVE, _NOTIFICATION = 0xC0502100, struct.Struct("=QIIiIQ6Q")
_SEND, _RESPONSE = 0xC0182101, struct.Struct("=QqiI")
_IS_VALID = 0x40082102
_CONTINUE = 1
_ADD_DESCRIPTOR, _ADDITION = 0x40182103, struct.Struct("=QIIII")
_AS_RESULT = 2


class Notification(NamedTuple):
    """A system call that waits for the host's answer."""

    id: int
    thread: int
    number: int
    arguments: tuple[int, ...]
    """Register values. What they point to can change, so no decision may rest on it."""


def load(program: bytes) -> None:
    """Filter the calling thread. Needs no_new_privs."""
    _load(program, 0)


def load_with_listener(program: bytes) -> int | None:
    """Returns the listener, or None, with nothing loaded, where the kernel gives none."""
    try:
        return _load(program, _NEW_LISTENER)
    except OSError:
        return None


def _load(program: bytes, flags: int) -> int:
    instructions = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // _INSTRUCTION_BYTES, ctypes.addressof(instructions))
    return libc.call("seccomp", _SET_MODE_FILTER, flags, header)


def receive(listener: int) -> Notification | None:
    """Call when the listener is readable. None if the caller has been interrupted since."""
    buffer = bytearray(_NOTIFICATION.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, buffer)
    except (FileNotFoundError, InterruptedError):
        return None
    identifier, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
    return Notification(identifier, thread, number, tuple(arguments))


def is_pending(listener: int, notification: Notification) -> bool:
    """Whether the caller still waits. If so, its thread's id has not passed to another."""
    try:
        fcntl.ioctl(listener, _IS_VALID, struct.pack("=Q", notification.id))
    except (FileNotFoundError, InterruptedError):
        return False
    return True


def fail(listener: int, notification: Notification, error: int = errno.EPERM) -> None:
    _respond(listener, _RESPONSE.pack(notification.id, 0, -error, 0))


def succeed(listener: int, notification: Notification, value: int = 0) -> bool:
    """Give the caller this result, with no call made. False if it was interrupted first."""
    return _respond(listener, _RESPONSE.pack(notification.id, value, 0, 0))


def permit(listener: int, notification: Notification) -> bool:
    """False if the call was interrupted first, and so did not happen."""
    return _respond(listener, _RESPONSE.pack(notification.id, 0, 0, _CONTINUE))


def give(listener: int, notification: Notification, descriptor: int, flags: int) -> None:
    """Make a copy of `descriptor` the call's result. Needs Linux 5.14. Raises OSError."""
    addition = _ADDITION.pack(notification.id, _AS_RESULT, descriptor, 0, flags)
    fcntl.ioctl(listener, _ADD_DESCRIPTOR, addition)


def _respond(listener: int, response: bytes) -> bool:
    while True:
        with contextlib.suppress(InterruptedError):
            try:
                fcntl.ioctl(listener, _SEND, response)
            except FileNotFoundError:
                return False
            return True
