"""Keeps the sealed fields of tools' results in the host, and gives them to the tools that may."""

import collections
import enum
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from actwarden.policy.matching import contents
from actwarden.policy.matching.contents import Sealed
from actwarden.runtime_guard.broker import record_copies, tool_errors
from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.wire.codec import MAX_ITEMS, CodecHooks
from actwarden.runtime_guard.wire.kinds import records

T = TypeVar("T")

MAX_SEALED = 10_000
MASK = "[sealed]"
# A shorter text would be found by chance, and is not masked.
_SHORTEST_MASKED = 4
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)


class CannotSeal(ValueError):
    """A result is withheld. The message quotes nothing of it."""


class Sealer:
    """Serves one session. `texts` are those of the values that it has sealed so far."""

    def __init__(self, sealed: Mapping[str, object], texts: set[str]) -> None:
        self._sources = [*sealed]
        self._texts = texts

    def encode(self, tool: str, result: object, hooks: CodecHooks) -> values.Value:
        """Raises CannotSeal rather than pass on a sealed value."""
        if next(itertools.islice(contents.leaves(result), 2 * MAX_ITEMS, None), None):
            raise CannotSeal(f"the value has over {MAX_ITEMS:,} items")
        for source in self._sources_of(tool):
            result = self._sealed(result, source.split(".")[1:], source)
        shown = "\n".join(_text(leaf) for _, leaf in contents.leaves(result)).lower()
        if repeated := [each for each in self._texts if each.lower() in shown]:
            pattern = re.compile(tool_errors.any_of(repeated).pattern, re.IGNORECASE)
            result = _masked(result, pattern)
        value = values.encode(result, hooks)
        # As in a table, an array or a computed field, which are not rewritten.
        sent = bytes(value.scalars), bytes(value.bulk)
        long = (each for each in self._texts if len(each) >= tool_errors.UNMISTAKABLE)
        if any(each.encode(errors="surrogatepass") in part for each in long for part in sent):
            raise CannotSeal("it repeats a sealed value where that cannot be masked")
        return value

    def describe(
        self, tool: str, error: BaseException, given: Sequence[object], fixed: Sequence[object]
    ) -> messages.ToolFailure:
        """A source may fail with a value in its message that it has never returned."""
        if self._sources_of(tool):
            return tool_errors.describe(error, instead=f"{tool}() failed; its words are sealed")
        return tool_errors.describe(error, given, [*fixed, *self._texts])

    def _sources_of(self, tool: str) -> list[str]:
        return [each for each in self._sources if each.partition(".")[0] == tool]

    def _sealed(self, value: Any, path: Sequence[str], source: str) -> object:
        if value is None or (isinstance(value, dict) and not value):
            return value
        is_list = isinstance(value, _COLLECTIONS) and not hasattr(value, "_fields")
        if is_list or getattr(type(value), "__pydantic_root_model__", False):
            return _rebuilt(value, lambda _, each: self._sealed(each, path, source))
        if not path:
            return self._seal(value, source)
        is_record = record_copies.is_record(value) and not isinstance(value, enum.Enum)
        fields = records.fields_of(value)[0] if is_record else value
        # A misspelt field must not pass for an absent one.
        if not isinstance(fields, dict) or path[0] not in fields:
            raise CannotSeal(
                f"the policy seals {source}, and a {type(value).__name__} in it has no field "
                f"{path[0]!r}"
            )

        def seal_field(name: object, each: object) -> object:
            return self._sealed(each, path[1:], source) if name == path[0] else each

        return _rebuilt(value, seal_field)

    def _seal(self, value: object, source: str) -> Sealed:
        for path, leaf in contents.leaves(value):
            is_key = path[-1:] == (contents.ANY_KEY,) and _text(leaf).isidentifier()
            if len(text := _text(leaf)) >= _SHORTEST_MASKED and not is_key:
                if text not in self._texts and len(self._texts) >= MAX_SEALED:
                    raise CannotSeal(f"the session already holds {MAX_SEALED:,} sealed values")
                self._texts.add(text)
        return Sealed(source, value)


def opened(value: T) -> T:
    """With each sealed value in its place, for a call that has been admitted."""
    made: T = value.value if isinstance(value, Sealed) else _rebuilt(value, lambda _, v: opened(v))  # type: ignore[assignment]
    return made


def _masked(value: Any, pattern: re.Pattern[str]) -> Any:
    if pattern.search(text := _text(value)):
        text = pattern.sub(MASK, text)
        is_binary = isinstance(value, bytes | bytearray)
        return text.encode(errors="surrogateescape") if is_binary else text
    if isinstance(value, dict):
        value = {_masked(key, pattern): each for key, each in value.items()}
    return _rebuilt(value, lambda _, each: _masked(each, pattern))


def _rebuilt(value: Any, change: Callable[[object, object], object]) -> Any:
    """A container or a record with each member changed. The same one, if none has."""
    is_record = record_copies.is_record(value) and not isinstance(value, enum.Enum)
    if isinstance(value, tuple) and is_record:
        old: dict[Any, Any] = dict(zip(value._fields, value, strict=True))  # type: ignore[attr-defined]
    elif is_record or isinstance(value, dict):
        old = records.fields_of(value)[0] if is_record else value
    elif isinstance(value, _COLLECTIONS):
        old = dict(enumerate(value))
    else:
        return value
    new = {name: change(name, each) for name, each in old.items()}
    if not (changed := [name for name in old if new[name] is not old[name]]):
        return value
    if not is_record:
        kind = next((each for each in _COLLECTIONS if isinstance(value, each)), None)
        return new if kind is None else kind(new.values())
    if isinstance(value, tuple):
        made = tuple.__new__(type(value), new.values())
        attributes = getattr(value, "__dict__", {}).items()
        getattr(made, "__dict__", {}).update((name, new.get(name, v)) for name, v in attributes)
        return made
    if (made := record_copies.clone(value)) is not value:
        for name in changed:
            if name in (extra := getattr(made, "__pydantic_extra__", None) or {}):
                extra[name] = new[name]
            else:
                record_copies.store(made, name, new[name])
    if any(records.fields_of(made)[0][name] is not new[name] for name in changed):
        raise CannotSeal(f"a {type(value).__name__} cannot be copied with a field sealed")
    return made


def _text(leaf: object) -> str:
    if isinstance(leaf, bytes | bytearray):
        return leaf.decode(errors="surrogateescape")
    if isinstance(leaf, str | Sealed):
        return leaf if isinstance(leaf, str) else ""
    return contents.text_of(leaf) or ""
