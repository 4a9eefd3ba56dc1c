"""Asks the person at the terminal about what a policy leaves to approval."""

import math
import os
import select
import sys
import threading
import time

from actwarden import ApprovalRequest
from actwarden._util.text import lines_of, one_line
from actwarden.cli.terminal import complain


class TerminalApprover:
    """Only a "y" or "yes" typed after the question, and within `seconds`, is a yes."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._asking = threading.Lock()
        self._withdrawn = threading.Event()

    def __call__(self, request: ApprovalRequest) -> bool:
        finding = request.finding
        question = f"Approval needed ({one_line(finding.rule)}): {one_line(finding.message, 1000)}"
        if request.url is not None:
            question += "\n" + one_line(f"The request is {request.method} {request.url}", 20_000)
        for argument, places in (request.seen_in or {}).items():
            where = f"in {', '.join(places)}" if places else "nowhere else"
            question += "\n" + one_line(f"The value of {argument} has appeared {where}.", 1000)
        if not (os.isatty(0) and os.isatty(2)):
            complain(f"{question}\nThere is no terminal to ask at, so the answer is no.")
            return False
        import termios  # Not on Windows, where other commands work.

        withdrawn, deadline = self._withdrawn, time.monotonic() + self._seconds
        with self._asking:
            if withdrawn.is_set() or time.monotonic() >= deadline:
                return False
            for number, line in enumerate(lines_of(request.code.rstrip()), 1):
                complain(f"{'>' if number == finding.line else ' '}{number:4} | {line}")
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
