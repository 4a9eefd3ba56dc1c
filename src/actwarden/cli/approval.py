"""Asks the person at the terminal about what a policy leaves to approval."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable

from actwarden import ApprovalRequest
from actwarden.cli.terminal import complain
from actwarden.integrations import approvals

_POLL_SECONDS = 0.05


class TerminalApprover:
    """Only a "y" or "yes" typed after the question, and within `seconds`, is a yes."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._asking = threading.Lock()
        self._withdrawn = threading.Event()

    def __call__(self, request: ApprovalRequest) -> bool:
        question = approvals.question(request)
        if not (os.isatty(0) and os.isatty(2)):
            complain(f"{question}\nThere is no terminal to ask at, so the answer is no.")
            return False
        withdrawn, deadline = self._withdrawn, time.monotonic() + self._seconds
        with self._asking:
            if withdrawn.is_set() or time.monotonic() >= deadline:
                return False
            for line in approvals.numbered_code(request):
                complain(line)
            complain(question)
            # What was typed earlier was no answer to this question.
            _discard_typed()
            print("Allow it? [y/N] ", end="", file=sys.stderr, flush=True)
            # A read that outlived its question would take the answer to the next one.
            typed = _read_line(lambda: not withdrawn.is_set() and time.monotonic() < deadline)
            if typed is None:
                complain("(no answer)")
                return False
            if not typed.endswith("\n"):
                complain("")
            return typed.strip().lower() in ("y", "yes")

    def withdraw(self) -> None:
        """End any open question, as its action is over."""
        withdrawn, self._withdrawn = self._withdrawn, threading.Event()
        withdrawn.set()
        with self._asking:
            pass


if sys.platform == "win32":
    import msvcrt

    def _discard_typed() -> None:
        while msvcrt.kbhit():
            msvcrt.getwch()

    def _read_line(is_open: Callable[[], bool]) -> str | None:
        typed = ""
        while is_open():
            if not msvcrt.kbhit():
                time.sleep(_POLL_SECONDS)
            elif (key := msvcrt.getwche()) == "\r":
                return typed
            else:
                typed = typed[:-1] if key == "\b" else typed + key
        return None

else:
    import select
    import termios

    def _discard_typed() -> None:
        termios.tcflush(0, termios.TCIFLUSH)

    def _read_line(is_open: Callable[[], bool]) -> str | None:
        while is_open():
            if select.select([0], [], [], _POLL_SECONDS)[0]:
                return os.read(0, 4096).decode(errors="replace")
        return None
