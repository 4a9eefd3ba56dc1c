"""What the commands print, and how they exit."""

import contextlib
import errno
import json
import os
import sys
from collections.abc import Iterator
from enum import IntEnum, StrEnum
from typing import Annotated

import typer

from actwarden._util.jsonable import as_json
from actwarden._util.text import one_line, printable

_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


class Exit(IntEnum):
    FINE = 0
    REFUSED = 1
    BAD_USAGE = 2
    NO_SANDBOX = 3
    ACTION_FAILED = 4


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--format", help="json prints one object a line.")]


class UsageError(Exception):
    """The command cannot go on with what it was given."""


@contextlib.contextmanager
def as_usage_error(*kinds: type[Exception], prefix: str = "") -> Iterator[None]:
    """Blames the user for these errors, in their own words."""
    try:
        yield
    except kinds as error:
        raise UsageError(f"{prefix}{error}") from None


@contextlib.contextmanager
def writing(option: str, path: object) -> Iterator[None]:
    """Surrounds the writing of the file that an option names."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{option}: {path} cannot be written: {error.strerror}") from None


def say(text: str) -> None:
    _print(printable(text))


def complain(text: str) -> None:
    print(printable(text), file=sys.stderr)


def shown_origin(origin: str) -> str:
    """A policy file by its path from the current folder, if it is under it."""
    return one_line(origin.removeprefix(os.path.join(os.getcwd(), "")), 1000)


def say_json(record: object) -> None:
    _print(json.dumps(as_json(record), allow_nan=False))


def _print(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        if error.errno not in _CLOSED_PIPE:
            raise
        # The reader has seen enough. Go on, so that the exit status is still the verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
