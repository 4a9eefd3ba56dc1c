"""Reads JSON Lines of actions."""

import io
import json
from collections.abc import Iterator

from actwarden._util.text import did_you_mean, one_line
from actwarden.cli.inputs import RecordPosition, StoredAction, label_of, parse_json, read_text
from actwarden.cli.terminal import UsageError

_SUFFIXES = (".jsonl", ".ndjson")


def holds_lines(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def read_records(name: str, problems: list[str]) -> Iterator[list[StoredAction]]:
    file, empty = label_of(name), True
    for number, line in enumerate(io.StringIO(read_text(name), newline=None), 1):
        if empty and line.lstrip().startswith("["):
            raise UsageError(f"{file}: is a JSON array; give one record a line")
        if line.strip():
            empty = False
            try:
                yield _actions(file, number, line.removeprefix("\ufeff"))
            except (ValueError, RecursionError) as error:
                problems.append(f"{file}:{number}: {error}")
    if empty:
        problems.append(f"{file}: holds no actions")


def _actions(file: str, number: int, line: str) -> list[StoredAction]:
    if "\0" in line:
        raise ValueError("holds NUL bytes, as UTF-16 does; save the file as UTF-8")
    try:
        record = parse_json(line, once=("code", "turns"))
    except json.JSONDecodeError as error:
        raise ValueError(f"not one JSON value: {error.msg} at column {error.colno}") from None
    if isinstance(record, str):
        record = {"code": record}
    if not isinstance(record, dict) or ("code" in record) == ("turns" in record):
        keys = record if isinstance(record, dict) and "code" not in record else ()
        advice = next(filter(None, (did_you_mean(k.lower(), ["code", "turns"]) for k in keys)), "")
        raise ValueError(f'expected a string, or an object with either "code" or "turns"{advice}')
    codes = record["turns"] if "turns" in record else [record["code"]]
    if not isinstance(codes, list) or not codes or not all(isinstance(c, str) for c in codes):
        raise ValueError('"code" must be a string, and "turns" a list of one or more')
    identity = None if record.get("id") is None else one_line(str(record["id"]))
    return [
        StoredAction(
            file, code, RecordPosition(number, identity, turn if "turns" in record else None)
        )
        for turn, code in enumerate(codes, 1)
    ]
