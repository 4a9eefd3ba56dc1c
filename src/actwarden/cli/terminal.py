"""What the commands print, and how they exit."""

import contextlib
import itertools
import json
import os
import sys
from collections.abc import Callable, Iterator
from enum import IntEnum, StrEnum
from typing import Annotated

import typer

from actwarden.jsonable import as_json
from actwarden.text import one_line, printable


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


def say(text: str) -> None:
    _print(printable(text))


def complain(text: str) -> None:
    print(printable(text), file=sys.stderr)


@contextlib.contextmanager
def progress(doing: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar on the terminal, if there is one. Gives the function that advances it."""
    done = itertools.count(1)
    with progress_bar(doing, total) as move_to:
        yield lambda: move_to(next(done))


@contextlib.contextmanager
def progress_bar(
    doing: str, total: int, *, in_bytes: bool = False
) -> Iterator[Callable[[int], None]]:
    if total < 2 or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, MofNCompleteColumn, Progress

    columns = (
        *Progress.get_default_columns(),
        DownloadColumn() if in_bytes else MofNCompleteColumn(),
    )
    console = Console(stderr=True, soft_wrap=True, highlight=False, markup=False, emoji=False)
    # What is printed meanwhile goes above the bar, unless it is bound for a file.
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda done: bar.update(task, completed=done)


def shown_origin(origin: str) -> str:
    """A policy file by its path from the current folder, if it is under it."""
    return one_line(origin.removeprefix(os.path.join(os.getcwd(), "")), 1000)


def say_json(record: object) -> None:
    _print(json.dumps(as_json(record), allow_nan=False))


def _print(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # The reader has seen enough. Go on, so that the exit status is still the verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
