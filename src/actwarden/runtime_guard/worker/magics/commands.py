"""Gives the end of a shell command the meaning that it has in a notebook."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from subprocess import CompletedProcess


class OutputLines(list[str]):
    """The value of `x = !command`, with the short attributes that IPython's has."""

    @property
    def s(self) -> str:
        return " ".join(self)

    @property
    def n(self) -> str:
        return "\n".join(self)


def ended(process: "CompletedProcess[bytes]") -> None:
    """A `!command` that fails does not end the action."""
    if process.returncode:
        print(f"The command ended with status {process.returncode}.", file=sys.stderr)


def lines(process: "CompletedProcess[bytes]") -> OutputLines:
    return OutputLines(line.decode(errors="replace") for line in process.stdout.splitlines())


def script_ended(process: "CompletedProcess[bytes]") -> None:
    process.args = process.args[0]  # The error need not repeat the whole script.
    process.check_returncode()
