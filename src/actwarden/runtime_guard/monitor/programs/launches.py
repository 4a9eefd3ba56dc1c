"""Holds each process that is about to become a program, until the broker has ruled on it.

This is a guardrail. What is read here can change before the kernel reads it, and any interpreter
can run another's code. The boundary is the confinement, which every program inherits.
"""

import errno
import itertools
import os
import sys
from collections.abc import Callable, Collection
from ctypes import c_int

from actwarden.runtime_guard.kernel import seccomp
from actwarden.runtime_guard.kernel.caller import CallerMemory
from actwarden.runtime_guard.wire import messages, protocol

_MAX_PENDING = 256
_MAX_ARGUMENTS, _MAX_ARGUMENT_BYTES = 64, 1024
_CURRENT_FOLDER = -100
_LIBRARY_FOLDERS = ("/usr/lib/", "/usr/lib64/", "/usr/libexec/", "/usr/local/libexec/")
_INTERPRETERS = (sys.executable, "/bin/sh", "/bin/bash")


class Launches:
    """Serves one action. A call that is still held at its end is made again in the next."""

    def __init__(
        self, listener: int, search_path: Collection[str], ask: Callable[[protocol.Launch], object]
    ) -> None:
        self._listener = listener
        self._search_path = search_path
        self._ask = ask
        self._numbers = itertools.count(-1, -1)
        self._pending: dict[int, tuple[seccomp.Notification, protocol.Launch]] = {}
        self._last_refused: object = None

    def hold(self, name: str, call: seccomp.Notification) -> None:
        """Raises OSError for the call to fail, as for a program that does not exist."""
        if len(self._pending) >= _MAX_PENDING:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        given = call.arguments if name == "execveat" else (_CURRENT_FOLDER, *call.arguments)
        with CallerMemory(call.thread) as memory:
            path = _as_seen_by(call.thread, c_int(given[0]).value, memory.path(given[1]))
            os.stat(path)
            arguments = [
                memory.text(each, _MAX_ARGUMENT_BYTES).decode(errors="replace")
                for each in memory.pointers(given[2], 1 + _MAX_ARGUMENTS)[1:]
            ]
        is_helper = os.path.realpath(path).startswith(_LIBRARY_FOLDERS) and not any(
            is_same(f"/proc/{call.thread}/exe", each) for each in _INTERPRETERS
        )
        launch = protocol.Launch(next(self._numbers), self._name(path), arguments, is_helper)
        # A search of PATH goes on after a refusal, and often finds the same program again.
        if (call.thread, launch.name, arguments) == self._last_refused:
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        self._pending[launch.call] = call, launch
        self._ask(launch)

    def settle(self, answer: messages.Response) -> None:
        call, launch = self._pending.pop(answer.call)
        if isinstance(answer, messages.Ruling) and answer.refusal is None:
            seccomp.permit(self._listener, call)
        else:
            self._last_refused = call.thread, launch.name, launch.arguments
            seccomp.fail(self._listener, call)

    def _name(self, path: str) -> str:
        folder, name = os.path.split(path)
        if is_same(path, sys.executable):
            return "python"
        if not any(is_same(folder, each) for each in self._search_path):
            name = os.path.join(os.path.realpath(folder), name)
        return os.fsencode(name).decode(errors="replace")


def is_same(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False


def _as_seen_by(thread: int, folder: int, given: bytes) -> str:
    """A path by which the host reaches what the thread means, which may have its own mounts."""
    own, path = f"/proc/{thread}", os.fsdecode(given)
    if path.startswith("/proc/self/"):
        return own + path.removeprefix("/proc/self")
    if path.startswith("/"):
        return f"{own}/root{path}"
    start = f"{own}/cwd" if folder == _CURRENT_FOLDER else f"{own}/fd/{folder}"
    return f"{start}/{path}" if path else start
