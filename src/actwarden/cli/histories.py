"""What the commands that read a log have in common."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from actwarden._util.progress import progress_bar
from actwarden._util.text import one_line
from actwarden.cli.recording import KEY_VARIABLE, audit_key
from actwarden.cli.terminal import as_usage_error, complain

if TYPE_CHECKING:
    from actwarden.audit import History, Integrity, Selection

LogArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="LOG...",
        help="An audit log or a trace file, or all those of a rotated one; - is standard input.",
    ),
]
StatusOption = Annotated[list[str] | None, typer.Option(help="Only actions with this status.")]
RuleOption = Annotated[
    list[str] | None, typer.Option(help="Only those with a finding of this rule.")
]
ToolOption = Annotated[list[str] | None, typer.Option(help="Only those that called this tool.")]
SessionOption = Annotated[
    list[str] | None,
    typer.Option(help="Only this session. It may have a *; of a random id, a prefix will do."),
]
ArgumentOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Only those that called a tool with this argument."),
]
SinceOption = Annotated[
    str | None, typer.Option(help="An ISO date or time, in UTC unless it says; or an age, as 2h.")
]
UntilOption = Annotated[str | None, typer.Option(help="The same. A date includes its day.")]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@contextlib.contextmanager
def reading(log: list[str], doing: str) -> Iterator["History"]:
    from actwarden.audit import History  # It brings the analyzer, which is slow to load.

    with contextlib.ExitStack() as stack:
        bars: list[Callable[[int], None]] = []

        def advance(done: int, total: int | None) -> None:
            if not bars:
                bars.append(stack.enter_context(progress_bar(doing, total or 0, in_bytes=True)))
            bars[0](done)

        on_progress = advance if sys.stderr.isatty() else None
        yield (history := History(*log, key=audit_key(), on_progress=on_progress))
    for path in log if history.integrities else ():
        if path not in history.integrities:
            complain(f"{one_line(path, 1000)} is empty, and was passed over.")


def is_sound(history: "History") -> bool:
    """Says so if it is not."""
    if (integrity := history.integrity) is None:
        return True
    for path, each in history.integrities.items():
        if each.torn:
            complain(f"{one_line(path, 1000)}: " * (len(history.paths) > 1) + torn_lines(each))
    if integrity.signed and not integrity.signatures_checked:
        complain(f"The log's signatures were not checked, as {KEY_VARIABLE} is not set.")
    for path, each in history.integrities.items():
        if each.fault:
            complain(f"{one_line(path, 1000)} cannot be trusted: {each.fault}.")
    return integrity.fault is None


def torn_lines(integrity: "Integrity") -> str:
    count, first = integrity.torn, integrity.first_torn_line
    return f"Torn lines, from writes that were cut short: {count:,}. The first is line {first:,}."


def selection(
    statuses: list[str] | None,
    rules: list[str] | None,
    tools: list[str] | None,
    sessions: list[str] | None,
    since: str | None,
    until: str | None,
    arguments: list[str] | None,
) -> "Selection":
    from actwarden.audit import Selection

    with as_usage_error(ValueError):
        return Selection(
            statuses=_split(statuses),
            rules=_split(rules),
            tools=_split(tools),
            sessions=[part for each in sessions or () for part in _ids(each)],
            arguments=_by_name(arguments or []),
            since=_time(since, timedelta()),
            until=_time(until, timedelta(days=1)),
        )


def _split(given: list[str] | None) -> list[str]:
    return [part.strip() for each in given or () for part in each.split(",")]


def _ids(text: str) -> list[str]:
    """A comma separates random ids, and is a part of any other."""
    return [text, *_split([text])] if re.fullmatch("[0-9a-f, ]+", text) else [text]


def _by_name(arguments: list[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for each in arguments:
        name, equals, value = each.partition("=")
        if not (equals and all(name.strip().split("."))):
            raise ValueError(
                f"--argument takes a name and a value, as in customer_id=7, not {each!r}"
            )
        values.setdefault(name.strip(), []).append(value)
    return values


def _time(text: str | None, added_to_a_date: timedelta) -> datetime | None:
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"(\d+) ?([smhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        time = datetime.fromisoformat(text)
        if len(text) <= len("2030-06-30"):
            time += added_to_a_date
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a time such as 2030-06-30, 2030-06-30T14:00 or 2h"
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
