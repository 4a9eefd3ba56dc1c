"""The kinds of value that a policy's keys take."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    StrictStr,
    WithJsonSchema,
    WrapSerializer,
)

from actwarden._util.text import did_you_mean
from actwarden.policy.config import units
from actwarden.policy.matching import addresses, commands
from actwarden.rules.patterns import is_pattern

V = TypeVar("V")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Table(Mapping[str, V], Generic[V]):
    """A mapping that cannot be changed, and that can be hashed and pickled."""

    def __init__(self, items: Mapping[str, V] | None = None) -> None:
        self._items = dict(items or {})

    def __getitem__(self, key: str) -> V:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


AS_TABLE = AfterValidator(Table)
FROM_TABLE = WrapSerializer(lambda table, dump: dump(dict(table)))
TEXT_OR_LIST = WithJsonSchema(
    {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}, "minItems": 1}]}
)


def one_of(*words: str) -> BeforeValidator:
    def validate(value: object) -> object:
        if value not in words:
            *most, last = (f'"{word}"' for word in words)
            advice = did_you_mean(value.lower(), map(str, words)) if isinstance(value, str) else ""
            raise ValueError(f"expected {', '.join(most)} or {last}, not {value!r}{advice}")
        return value

    return BeforeValidator(validate)


def version(current: int) -> BeforeValidator:
    def validate(value: object) -> object:
        if type(value) is not int or value != current:
            raise ValueError(f"this release reads version {current}, not {value!r}")
        return value

    return BeforeValidator(validate)


def listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def one_or_more(value: object) -> object:
    if value == []:
        raise ValueError("an empty list would match nothing")
    return listed(value)


def _module_name(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError(f'{text!r} is not a module name such as "sklearn" or "os.path"')
    return unicodedata.normalize("NFKC", text)


def _name_pattern(text: str) -> str:
    if not is_pattern(text):
        raise ValueError(f'{text!r} is not a dotted name such as "os.path" or "shutil.*"')
    return unicodedata.normalize("NFKC", text)


def _call_pattern(text: str) -> str:
    # Builtins are matched by their bare name, so the long form would silently match nothing.
    if text in ("builtins", "builtins.*"):
        raise ValueError('name each builtin by itself, such as "eval"')
    return _name_pattern(text).removeprefix("builtins.")


def _excepted_name(text: str) -> str:
    """Which of the three it must be depends on its rule, which may be in another file."""
    if not is_pattern(text):
        with contextlib.suppress(ValueError):
            return addresses.host_pattern(text)
        with contextlib.suppress(ValueError):
            return _command(text)
    return _call_pattern(text)


def _tool_pattern(text: str) -> str:
    if "." in text or not is_pattern(text):
        raise ValueError(f'{text!r} is not the name of a tool, such as "search" or "send_*"')
    return unicodedata.normalize("NFKC", text)


def _argument_pattern(text: str) -> str:
    tool, _, argument = text.partition(".")
    if not is_pattern(tool) or not all(argument.split(".")):
        raise ValueError(f'{text!r} is not a tool and its argument, such as "send_email.body"')
    return unicodedata.normalize("NFKC", text)


def _destination(text: str) -> str:
    addresses.destination(text)
    return text


def _program_name(text: str) -> str:
    if text != "*" and not commands.PROGRAM_NAME.fullmatch(text):
        advice = "; a [[rules]] entry with `program` can look at arguments" * (" " in text)
        raise ValueError(f'{text!r} is not the name of a program, such as "git", or "*"{advice}')
    return text


def _command(text: str) -> str:
    return commands.CommandPattern(text).text


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def _path(value: object) -> object:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError(f"expected a path in quotes, not {value!r}")
    return value


def _environment(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError(f'expected a table such as {{ TZ = "UTC" }}, not {value!r}')
    for name, text in value.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} is not the name of an environment variable")
        if not isinstance(text, str) or "\0" in text:
            raise ValueError(f"the value of {name} must be text in quotes, without NUL")
    return value


def _or_unlimited(show: Callable[[Any], object]) -> PlainSerializer:
    return PlainSerializer(lambda value: "unlimited" if value is None else show(value))


def _quantity_schema(*examples: str) -> WithJsonSchema:
    pattern = r"^\s*(\d+(\.\d+)?\s*[A-Za-z]{1,3}|[Uu]nlimited)\s*$"
    return WithJsonSchema({"type": "string", "pattern": pattern, "examples": list(examples)})


def _at_least(least: int) -> BeforeValidator:
    return BeforeValidator(partial(units.parse_count, least=least))


Seconds = Annotated[
    float | None,
    BeforeValidator(units.parse_duration),
    _or_unlimited(units.format_duration),
    _quantity_schema("30s", "10m", "unlimited"),
]
Size = Annotated[
    int | None,
    BeforeValidator(units.parse_size),
    _or_unlimited(units.write_size),
    _quantity_schema("64KiB", "1GB", "unlimited"),
]
_Limit = Annotated[
    int | None,
    _or_unlimited(int),
    WithJsonSchema(
        {"anyOf": [{"type": "integer", "minimum": 0}, {"enum": ["unlimited", "Unlimited"]}]}
    ),
]
Count = Annotated[_Limit, _at_least(0)]
PositiveCount = Annotated[_Limit, _at_least(1)]
# The worker's own channel, streams and imports need about a dozen.
DescriptorCount = Annotated[_Limit, _at_least(16)]

Text = Annotated[StrictStr, AfterValidator(_filled)]
ModuleName = Annotated[StrictStr, AfterValidator(_module_name)]
ModulePattern = Annotated[StrictStr, AfterValidator(_name_pattern)]
CallPattern = Annotated[StrictStr, AfterValidator(_call_pattern)]
ExceptedName = Annotated[StrictStr, AfterValidator(_excepted_name)]
ToolPattern = Annotated[StrictStr, AfterValidator(_tool_pattern)]
ArgumentPattern = Annotated[StrictStr, AfterValidator(_argument_pattern)]
Destination = Annotated[StrictStr, AfterValidator(_destination)]
ProgramName = Annotated[StrictStr, AfterValidator(_program_name)]
CommandText = Annotated[StrictStr, AfterValidator(_command)]
Alias = Annotated[StrictStr, one_of("/mnt/data", "/workspace")]
_WITH_SLASHES = PlainSerializer(lambda path: path.as_posix(), str, "json")
PathList = tuple[Annotated[Path, BeforeValidator(_path), _WITH_SLASHES], ...]
Environment = Annotated[Mapping[str, str], BeforeValidator(_environment), AS_TABLE, FROM_TABLE]
OneOrMore = Annotated[tuple[V, ...], BeforeValidator(one_or_more), TEXT_OR_LIST]
