"""The list of the programs that one action has tried to start."""

from collections import Counter
from collections.abc import Iterator

from actwarden.analyzers import CommandLine
from actwarden.results import Program

# A shell's loop can start thousands.
_MAX_OF_A_KIND = 1000
_MAX_CHARACTERS = 4096


class ProgramList:
    """Bounded. Refused programs have room of their own, so that no others can hide them."""

    def __init__(self) -> None:
        self.programs: list[Program] = []
        self._counts: Counter[bool] = Counter()

    def add(self, command: CommandLine, allowed: bool) -> None:
        self._counts[allowed] += 1
        if self._counts[allowed] <= _MAX_OF_A_KIND:
            self.programs.append(Program(command.name, (*_shortened(command.arguments),), allowed))


def _shortened(arguments: tuple[str, ...]) -> Iterator[str]:
    room = _MAX_CHARACTERS
    for argument in arguments:
        if len(argument) > room:
            yield argument[: max(room, 0)] + "..."
            return
        yield argument
        room -= len(argument) + 1
