"""What translated magics call while they run. An action knows it as `__notebook__`."""

import contextlib
import os
import shlex
from collections.abc import Callable, MutableMapping
from typing import Any, TextIO

from actwarden.runtime_guard.worker.magics import commands, packages, timing


class Magics:
    """The functions behind the magics, and what they keep from one action to the next."""

    ended = staticmethod(commands.ended)
    lines = staticmethod(commands.lines)
    script_ended = staticmethod(commands.script_ended)
    install = staticmethod(packages.install)
    list_packages = staticmethod(packages.list_packages)
    clock = staticmethod(timing.clock)
    timed = staticmethod(timing.timed)
    timed_once = staticmethod(timing.timed_once)
    timer = timing.RepeatTimer

    def __init__(self, workspace: str) -> None:
        self._workspace = self._previous_folder = workspace
        self._cell_began: timing.Times | None = None

    def time_the_rest(self) -> None:
        self._cell_began = timing.clock()

    def end_action(self) -> None:
        began, self._cell_began = self._cell_began, None
        if began is not None:
            with contextlib.suppress(Exception):  # The action may have closed its output.
                timing.timed(began, None)

    @staticmethod
    def variable(read: Callable[[], object], written: str) -> object:
        """The value of `$name`. If Python has no such variable, it is the shell's."""
        try:
            return read()
        except NameError:
            return written

    @staticmethod
    def path(text: str) -> str:
        """It may have quotes or a comment, and spaces need no quotes."""
        with contextlib.suppress(ValueError):  # As for `Bob's data`.
            text = " ".join(shlex.split(text.partition(" #")[0]))
        return os.path.expanduser(os.path.expandvars(text))

    def cd(self, change_folder: Callable[[str], None], text: str) -> None:
        path = self.path(text.removeprefix("-q ")) or self._workspace
        try:
            current = os.getcwd()
        except OSError:  # It has been removed.
            current = self._workspace
        change_folder(self._previous_folder if path == "-" else path)
        self._previous_folder = current
        if not text.startswith("-q "):
            print(os.getcwd())

    @staticmethod
    def env(environment: MutableMapping[str, str], text: str) -> Any:
        if not text:
            return dict(environment)
        name, separator, value = text.partition("=")
        if not separator or len(name.split()) > 1:
            name, separator, value = text.partition(" ")
        if not separator:
            return environment[name]
        environment[name.strip()] = value.strip()
        print(f"env: {name.strip()}={value.strip()}")
        return None

    @staticmethod
    def write(file: TextIO, text: str) -> None:
        with file:
            file.write(text)
        print(f"{'Appending to' if file.mode == 'a' else 'Writing'} {file.name}")
