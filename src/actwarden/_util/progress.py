"""Progress bars, on standard error if that is a terminal."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator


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
