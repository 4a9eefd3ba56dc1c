"""Matches a program's command line against a pattern such as "git push"."""

import re
import shlex
from collections.abc import Sequence

PROGRAM_NAME = re.compile(r"[\w.+\[-]+")
_PYTHON = re.compile(r"python(3(\.\d+)?)?")


def canonical(name: str) -> str:
    """The name under which a policy knows a program: `python3` is `python`."""
    return "python" if _PYTHON.fullmatch(name) else name


def file_name(name: str) -> str:
    """A program's name without its folder."""
    return canonical(name.rpartition("/")[2])


class CommandPattern:
    """A program's name, or "*", and the words with which its arguments begin. Raises ValueError."""

    def __init__(self, text: str) -> None:
        try:
            name, *self.words = shlex.split(text)
        except ValueError:
            name = ""
        if name != "*" and not PROGRAM_NAME.fullmatch(name):
            raise ValueError(
                f"{text!r} is not a program's name, without a folder, and its first arguments, "
                'such as "git push"'
            )
        if any("*" in word for word in self.words):
            raise ValueError(f"{text!r}: arguments take no *, and any may follow those given")
        self.text = text
        self.name = canonical(name)

    def covers(self, name: str, arguments: Sequence[str], is_whole: bool) -> bool | None:
        """Options may come before each word. None if it depends on arguments that are not known.

        Nothing says which options take a value, so each is tried with and without one.
        """
        if self.name not in ("*", file_name(name)):
            return False
        # How many words have been found, and whether the next argument may be an option's value.
        states = {(0, False)}
        for argument in arguments:
            if not states or any(found == len(self.words) for found, _ in states):
                break
            is_option = argument.startswith("-")
            states = {
                (found + 1, False) for found, _ in states if argument == self.words[found]
            } | {(found, is_option) for found, may_be_value in states if is_option or may_be_value}
        if any(found == len(self.words) for found, _ in states):
            return True
        return None if states and not is_whole else False

    def begins(self, name: str, arguments: Sequence[str], is_whole: bool) -> bool | None:
        """Like `covers`, but to the letter, as befits an exception."""
        given = [*arguments[: len(self.words)]]
        if self.name not in ("*", canonical(name)) or given != self.words[: len(given)]:
            return False
        return given == self.words or (False if is_whole else None)
