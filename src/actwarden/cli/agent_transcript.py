"""Keeps the conversation of `actwarden agent`, however the run ends."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path

from actwarden._util import files
from actwarden.agent import Agent
from actwarden.cli.terminal import writing


class Signalled(KeyboardInterrupt):
    """Ends a run as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextlib.contextmanager
def signals_as_interrupts() -> Iterator[None]:
    def interrupt(number: int, _: object) -> None:
        raise Signalled(number)

    # One that is ignored, as under nohup, stays so.
    ending = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    taken = [each for each in ending if signal.getsignal(each) is signal.SIG_DFL]
    for each in taken:
        signal.signal(each, interrupt)
    try:
        yield
    finally:
        for each in taken:
            signal.signal(each, signal.SIG_DFL)


@contextlib.contextmanager
def saving(agent: Agent, path: Path | None) -> Iterator[None]:
    """Opens the file first, so that a bad path costs no tokens, and adds one line at the end."""
    if path is None:
        yield
        return
    with writing("--save", path):
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        yield
    finally:
        with writing("--save", path), open(descriptor, "wb") as file:
            size = os.fstat(descriptor).st_size
            unended = size > 0 and files.read_at(descriptor, 1, size - 1) != b"\n"
            file.write(b"\n" * unended + agent.json_line().encode())
