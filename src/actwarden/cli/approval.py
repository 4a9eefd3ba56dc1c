"""Asks the person at the terminal about what a policy leaves to approval."""

import math
import os
import select
import sys
import threading
import time

from actwarden import ApprovalRequest
from actwarden.cli.terminal import complain
from actwarden.integrations import approvals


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
        import termios  # Not on Windows, where other commands work.

        withdrawn, deadline = self._withdrawn, time.monotonic() + self._seconds
        with self._asking:
            if withdrawn.is_set() or time.monotonic() >= deadline:
                return False
            for line in approvals.numbered_code(request):
                complain(line)
            complain(question)
            # What was typed earlier was no answer to this question.
            termios.tcflush(0, termios.TCIFLUSH)
            print("Allow it? [y/N] ", end="", file=sys.stderr, flush=True)
            # A read that outlived its question would take the answer to the next one.
            while not withdrawn.is_set() and time.monotonic() < deadline:
                if select.select([0], [], [], 0.05)[0]:
                    typed = os.read(0, 4096)
                    if not typed.endswith(b"\n"):
                        complain("")
                    return typed.strip().lower() in (b"y", b"yes")
            complain("(no answer)")
            return False

    def withdraw(self) -> None:
        """End any open question, as its action is over."""
        withdrawn, self._withdrawn = self._withdrawn, threading.Event()
        withdrawn.set()
        with self._asking:
            pass
