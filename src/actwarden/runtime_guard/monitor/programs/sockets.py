"""Holds each program that asks for a socket, until the broker has given it a line to the proxy.

Only the call's registers are read. The filter makes `connect` succeed and do nothing, so whatever
address the program names, its bytes go to the proxy.
"""

import errno
import os
import socket
from collections.abc import Callable, Iterator

from actwarden.runtime_guard.kernel import seccomp
from actwarden.runtime_guard.kernel.caller import failure
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.wire import messages, protocol

_MAX_PENDING = 256
_FLAGS = socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC


class ProgramSockets:
    """One action's calls of `socket`. One that outlasts it is made again in the next."""

    def __init__(
        self, listener: int, numbers: Iterator[int], ask: Callable[[protocol.WantLine], object]
    ) -> None:
        self.pending: dict[int, seccomp.Notification] = {}
        self._listener = listener
        self._numbers = numbers
        self._ask = ask

    def hold(self, call: seccomp.Notification) -> bool:
        """False to refuse it. Raises OSError for it to fail."""
        family, kind = call.arguments[:2]
        if family in (socket.AF_INET6, socket.AF_NETLINK):  # curl and libc only probe these.
            raise failure(errno.EAFNOSUPPORT)
        if family != socket.AF_INET or kind & ~_FLAGS != socket.SOCK_STREAM:
            return False
        if len(self.pending) >= _MAX_PENDING:
            raise failure(errno.ENOBUFS)
        self.pending[number := next(self._numbers)] = call
        self._ask(protocol.WantLine(number))
        return True

    def settle(self, answer: messages.Response, line: Descriptor | None) -> None:
        call = self.pending.pop(answer.call)
        try:
            if line is None or not isinstance(answer, messages.Connected):
                raise failure(errno.ENOBUFS)
            flags = call.arguments[1]
            os.set_blocking(line.number, not flags & socket.SOCK_NONBLOCK)
            seccomp.give(self._listener, call, line.number, flags & socket.SOCK_CLOEXEC)
        except OSError as error:
            seccomp.fail(self._listener, call, error.errno or errno.ENOBUFS)
