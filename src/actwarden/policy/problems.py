"""Words the schema's complaints for the person who wrote the policy."""

import difflib
from collections.abc import Iterable, Iterator

from pydantic import ValidationError

from actwarden.policy.schema import Document, Section
from actwarden.text import one_line

_EXPECTED = {
    "tuple_type": "a list in square brackets",
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "model_type": "a table",
}


def describe(error: ValidationError) -> Iterator[str]:
    """One line for each mistake, led by its key."""
    for detail in error.errors():
        keys = [part for part in detail["loc"] if isinstance(part, str)]
        if detail["type"] == "extra_forbidden":
            reason = _unknown_key(keys)
        elif detail["type"] in _EXPECTED:
            reason = f"expected {_EXPECTED[detail['type']]}, not {detail['input']!r}"
        else:
            reason = detail["msg"].removeprefix("Value error, ")
        yield one_line(f"{'.'.join(keys)}: {reason}", 400)


def suggestion(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word, list(known), n=1, cutoff=0.75)), None)


def _unknown_key(keys: list[str]) -> str:
    *table, word = keys
    everywhere = list(_key_paths(Document))
    siblings = [path[-1] for path in everywhere if path[:-1] == table]
    if close := suggestion(word, siblings):
        return f"unknown key; did you mean {close!r}?"
    if elsewhere := [".".join(path) for path in everywhere if path[-1] == word]:
        return f"unknown key; did you mean {' or '.join(map(repr, elsewhere))}?"
    return f"unknown key; this release has {', '.join(siblings)}"


def _key_paths(section: type[Section]) -> Iterator[list[str]]:
    for name, field in section.model_fields.items():
        yield [name]
        if isinstance(field.default, Section):
            yield from ([name, *rest] for rest in _key_paths(type(field.default)))
