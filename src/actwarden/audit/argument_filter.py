"""Finds a value among a tool call's recorded arguments."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

from actwarden.telemetry.entries import ToolEntry

_HELD_BACK = object()


def has_arguments(call: ToolEntry, wanted: Mapping[str, Collection[str]]) -> bool | None:
    """Whether it has one of the values under each name. None if the record cannot tell."""
    if call.arguments is None:
        return None if wanted else True
    answers = []
    for key, texts in wanted.items():
        found = [*_argument(call.arguments, key.split("."))]
        is_there = any(_is_written(value, text) for value in found for text in texts)
        answers.append(is_there or (None if _HELD_BACK in found else False))
    return False if False in answers else None if None in answers else True


def _argument(arguments: Mapping[str, Any], path: Sequence[str]) -> Iterator[object]:
    for name, value in arguments.items():
        if name.lstrip("*") == path[0]:
            yield from _within(value, path[1:])
        elif name.startswith("**"):
            yield from _within(value, path)


def _within(value: Any, path: Sequence[str]) -> Iterator[object]:
    """The scalars at a dotted path, which passes through lists."""
    if isinstance(value, list):
        for each in value:
            yield from _within(each, path)
    elif not isinstance(value, dict):
        yield from () if path else [value]
    elif "$" not in value:
        yield from _within(value[path[0]], path[1:]) if path and path[0] in value else ()
    elif value["$"] in ("masked", "redacted", "cut", "sealed"):
        yield _HELD_BACK
    elif value["$"] == "dict":
        yield from _within({str(key): each for key, each in value.get("items", ())}, path)
    else:
        yield from _within(
            [value[key] for key in ("text", "fields", "given") if key in value], path
        )


def _is_written(value: object, text: str) -> bool:
    """On a command line, `7` stands for the number as well as for the text."""
    if isinstance(value, bool | None):
        return text in (str(value), json.dumps(value))
    if not isinstance(value, int | float):
        return value == text
    try:
        return Decimal(text) == Decimal(str(value))
    except InvalidOperation:  # Not a number, or "sNaN".
        return False
