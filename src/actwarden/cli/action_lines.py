"""Reads JSON Lines of actions."""

import io
import json
import re
from collections.abc import Iterator

from actwarden.cli.inputs import Action, Record, label_of, opened, read_actions
from actwarden.cli.terminal import UsageError
from actwarden.text import did_you_mean, marked_encoding, one_line

_SUFFIXES = (".jsonl", ".ndjson")
_MOST_PROBLEMS = 20
_RECORD = re.compile(r'\s*(?:\[\s*)?\{(?:\s*"|[^\n]*, ?")(?:code|turns)"\s*:')


def read_conversations(names: list[str], all_are_lines: bool) -> list[list[Action]]:
    """The actions of each session. All are read first, so that no report is left half made."""
    conversations: list[list[Action]] = []
    problems: list[str] = []
    for name in names:
        try:
            if all_are_lines or holds_lines(name):
                conversations += _records(name, problems)
            else:
                conversations.append(read_actions([name]))
                # JSON is also valid Python, and would pass with its actions unread.
                if name.lower().endswith(".json") or _RECORD.match(conversations[-1][0].code):
                    problems.append(
                        f"{label_of(name)}: is JSON; give one record a line, and --jsonl"
                    )
        except UsageError as error:
            problems.append(str(error))
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"and {len(problems) - _MOST_PROBLEMS:,} more"]
    if problems:
        raise UsageError("\n".join(problems))
    return conversations


def holds_lines(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _records(name: str, problems: list[str]) -> Iterator[list[Action]]:
    file, empty = label_of(name), True
    for number, line in enumerate(_lines(name), 1):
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


def _lines(name: str) -> Iterator[str]:
    try:
        with opened(name) as file:
            data = file.read()
        yield from io.StringIO(data.decode(marked_encoding(data) or "utf-8"), newline=None)
    except OSError as error:
        raise UsageError(f"{label_of(name)}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{label_of(name)}:{line}: is not UTF-8; save it as UTF-8") from None


def _actions(file: str, number: int, line: str) -> list[Action]:
    if "\0" in line:
        raise ValueError("holds NUL bytes, as UTF-16 does; save the file as UTF-8")
    try:
        record = json.loads(line, object_pairs_hook=_without_repeats)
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
        Action(file, code, Record(number, identity, turn if "turns" in record else None))
        for turn, code in enumerate(codes, 1)
    ]


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    keys = [key for key, _ in pairs]
    if keys.count("code") > 1 or keys.count("turns") > 1:
        raise ValueError("gives its code twice")
    return dict(pairs)
