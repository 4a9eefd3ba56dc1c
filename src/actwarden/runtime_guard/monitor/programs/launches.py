"""Holds each process that is about to become a program, until the broker has ruled on it.

This is a guardrail. What is read here can change before the kernel reads it, and any interpreter
can run another's code. The boundary is the confinement, which every program inherits.
"""

import errno
import os
import sys
from collections.abc import Callable, Collection, Iterator

from actwarden.runtime_guard.kernel import paths, privileges, seccomp
from actwarden.runtime_guard.kernel.caller import EMPTY_PATH, Caller, failure
from actwarden.runtime_guard.wire import messages, protocol

_MAX_PENDING = 256
_MAX_ARGUMENTS, _MAX_ARGUMENT_BYTES = 64, 1024
_LIBRARY_FOLDERS = (b"/usr/lib/", b"/usr/lib64/", b"/usr/libexec/", b"/usr/local/libexec/")
_INTERPRETERS = (sys.executable, "/bin/sh", "/bin/bash")


class Launches:
    """One action's execs that wait for a ruling. One that outlasts it is made again in the next."""

    def __init__(
        self,
        listener: int,
        search_path: Collection[str],
        numbers: Iterator[int],
        ask: Callable[[protocol.Launch], object],
    ) -> None:
        self._listener = listener
        self._search_path = search_path
        self._ask = ask
        self._numbers = numbers
        self._pending: dict[int, tuple[seccomp.Notification, protocol.Launch]] = {}
        self._last_refused: object = None
        self._interrupted: object = None
        """The last exec that was permitted after a stop had cut it short."""

    def hold(self, name: str, call: seccomp.Notification) -> None:
        """Raises OSError for the call to fail, as for a program that does not exist."""
        if len(self._pending) >= _MAX_PENDING:
            raise failure(errno.EAGAIN)
        is_at = name == "execveat"
        folder, address, vector, *_ = call.arguments if is_at else (paths.AT_FDCWD, *call.arguments)
        with privileges.suspended(), Caller(call.thread) as caller:
            file = caller.find(folder, path := caller.path(address), EMPTY_PATH * is_at)
            name = self._name(caller, file, folder, path)
            is_helper = paths.location(file).startswith(_LIBRARY_FOLDERS) and not any(
                is_same(f"/proc/{call.thread}/exe", each) for each in _INTERPRETERS
            )
            arguments = [
                caller.text(each, _MAX_ARGUMENT_BYTES).decode(errors="replace")
                for each in caller.pointers(vector, 1 + _MAX_ARGUMENTS)[1:]
            ]
        launch = protocol.Launch(next(self._numbers), name, arguments, is_helper)
        # A search of PATH goes on after a refusal, and often finds the same program again.
        if (attempt := _attempt(call, launch)) == self._last_refused:
            raise failure(errno.EPERM)
        # An exec that is stopped while it waits is made again, and needs no second ruling.
        same = [each for held, each in self._pending.values() if _attempt(held, each) == attempt]
        launch = same[0] if same else launch
        self._pending[launch.call] = call, launch
        if attempt == self._interrupted:
            self._interrupted = None
            self.settle(messages.Ruling(launch.call, None))
        elif not same:
            self._ask(launch)

    def settle(self, answer: messages.Response) -> None:
        call, launch = self._pending.pop(answer.call)
        if isinstance(answer, messages.Ruling) and answer.refusal is None:
            if not seccomp.permit(self._listener, call):
                self._interrupted = _attempt(call, launch)
        else:
            self._last_refused = _attempt(call, launch)
            seccomp.fail(self._listener, call)

    def _name(self, caller: Caller, file: int, start: int, path: bytes) -> str:
        if is_same(paths.name_of(file), sys.executable):
            return "python"
        if not path or path.startswith((b"/proc/", b"/dev/fd/")):  # These name a descriptor.
            path = paths.location(file)
        folder, name = caller.split(start, path)
        if not any(is_same(paths.name_of(folder), each) for each in self._search_path):
            name = os.path.join(paths.location(folder), name)
        return name.decode(errors="replace")


def _attempt(call: seccomp.Notification, launch: protocol.Launch) -> object:
    return call.thread, launch.name, launch.arguments, launch.is_helper


def is_same(first: str | bytes, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False
