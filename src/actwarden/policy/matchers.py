"""The tests that `when` and `unless` apply to a tool's arguments.

Each answers yes, no, or None for a value that it cannot judge. None satisfies `when` and fails
`unless`, so an odd argument always makes a rule apply.
"""

import fnmatch
import math
import os
import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cache
from pathlib import PurePath
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    StrictBool,
    StrictStr,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import SchemaError, SchemaValidator, core_schema

from actwarden.policy import addresses
from actwarden.policy.fields import AS_TABLE, FROM_TABLE, OneOrMore, Section, one_or_more

Answer = bool | None

MISSING = object()
_Lists = list | tuple | set | frozenset  # type: ignore[type-arg]
_LONGEST_PATH = 4096


def _number(value: object) -> object:
    if not _is_number(value):
        raise ValueError(f"expected a number, not {value!r}")
    return value


def _scalar(value: object) -> object:
    if not isinstance(value, str | bool) and not _is_number(value):
        raise ValueError(f"expected text, a number, true or false, not {value!r}")
    return value


def _root(text: str) -> str:
    if addresses.path(text) is None:
        raise ValueError(f'{text!r} is not a plain path such as "/srv/data", without ".." or "~"')
    return text


def _regex(pattern: str) -> str:
    try:
        _compiled(pattern)
        _compiled(_whole(pattern))
    except SchemaError as error:
        reason = str(error).rpartition("error: ")[2]
        raise ValueError(f"{pattern!r} is not a usable regex: {reason}") from None
    return pattern


@cache
def _compiled(pattern: str) -> SchemaValidator:
    # An action chooses the text, and Python's own engine can take hours on a short one.
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))


def _whole(pattern: str) -> str:
    return rf"\A(?:{pattern})\z"


Number = Annotated[Any, PlainValidator(_number), WithJsonSchema({"type": "number"})]
_SCALAR_SCHEMA = {"type": ["string", "number", "boolean"]}
Scalar = Annotated[Any, PlainValidator(_scalar), WithJsonSchema(_SCALAR_SCHEMA)]
Hosts = OneOrMore[Annotated[StrictStr, AfterValidator(addresses.host_pattern)]]


class Bounds(Section):
    min: Number = Field(None, description="The least, included.")
    max: Number = Field(None, description="The most, included.")

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self

    def hold(self, number: Any) -> bool:
        return (self.min is None or number >= self.min) and (self.max is None or number <= self.max)


class Matcher(Section):
    equals: Scalar = Field(None, description="This text, number or truth value.")
    one_of: Annotated[tuple[Scalar, ...], BeforeValidator(one_or_more)] = Field(
        (), description="Any of these."
    )
    glob: OneOrMore[StrictStr] = Field((), description="Text that matches one of these patterns.")
    regex: Annotated[StrictStr, AfterValidator(_regex)] | None = Field(
        None,
        description="In `when`, found anywhere. In `unless`, it must match the whole text.",
    )
    range: Bounds | None = Field(None, description="A finite number within these bounds.")
    length: Bounds | None = Field(None, description="Text of this length.")
    items: Bounds | None = Field(None, description="A list or a dict with this many items.")
    email_domain: Hosts = Field((), description="One address, at one of these domains.")
    url_host: Hosts = Field((), description="One web address, at one of these hosts.")
    path_under: OneOrMore[Annotated[StrictStr, AfterValidator(_root)]] = Field(
        (), description="A path in one of these folders."
    )
    optional: StrictBool = Field(
        False, description="Whether a missing, None or empty argument is no cause for the rule."
    )

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not self.model_fields_set - {"optional"}:
            raise ValueError("needs a matcher, such as equals, range or email_domain")
        return self

    def may_match(self, value: object) -> bool:
        """For `when`."""
        if (self.optional and _is_blank(value)) or self._counted(value) is False:
            return False
        answers = (self._answers(item, sure=False) for item in _items(value) or [None])
        return any(False not in each for each in answers)

    def surely_matches(self, value: object) -> bool:
        """For `unless`."""
        if self.optional and _is_blank(value):
            return True
        answers = (self._answers(item, sure=True) for item in _items(value) or [None])
        return self._counted(value) is True and all(map(all, answers))

    def _counted(self, value: object) -> Answer:
        if self.items is None:
            return True
        return self.items.hold(len(value)) if isinstance(value, _Lists | dict) else None

    def _answers(self, item: object, *, sure: bool) -> Iterator[Answer]:
        if type(item).__module__ == "numpy" and getattr(item, "shape", None) == ():
            item = _from_numpy(item)
        if self.equals is not None:
            yield _equal(item, self.equals)
        if self.one_of:
            alike = [
                each
                for each in self.one_of
                if _kind(each) is _kind(item) or _folded(str(each)) == _folded(_text(item) or "")
            ]
            yield _any(_equal(item, each) for each in alike) if alike else None
        if self.range is not None:
            yield self.range.hold(item) if _is_number(item) else None
        if self.length is not None:
            yield self.length.hold(len(item)) if isinstance(item, str | bytes) else None
        text = _text(item)
        if self.glob:
            yield None if text is None else _any(_globbed(text, each) for each in self.glob)
        if self.regex is not None:
            pattern = _whole(self.regex) if sure else f"(?s){self.regex}"
            yield None if text is None else _compiled(pattern).isinstance_python(text)
        if self.email_domain:
            yield _at_one_of(text and addresses.email_domain(text), self.email_domain)
        if self.url_host:
            yield _at_one_of(text and addresses.url_host(text), self.url_host)
        if self.path_under:
            yield None if text is None else _under(text, self.path_under)


def _short_form(value: object) -> object:
    if isinstance(value, dict):
        return value
    return {"one_of": value} if isinstance(value, list) else {"equals": value}


def _some(conditions: Mapping[str, Matcher]) -> Mapping[str, Matcher]:
    if not conditions:
        raise ValueError("needs at least one argument, such as { amount = { equals = 1 } }")
    return conditions


_SHORT_FORMS = Annotated[Any, WithJsonSchema({"type": ["string", "number", "boolean", "array"]})]
Conditions = Annotated[
    Mapping[
        str,
        Annotated[
            Matcher, BeforeValidator(_short_form, json_schema_input_type=Matcher | _SHORT_FORMS)
        ],
    ],
    AfterValidator(_some),
    AS_TABLE,
    FROM_TABLE,
]


def _is_blank(value: object) -> bool:
    return (
        value is MISSING or value is None or (isinstance(value, _Lists | str | dict) and not value)
    )


def _items(value: object) -> Collection[object]:
    return value if isinstance(value, _Lists) else (value,)


def _from_numpy(scalar: Any) -> object:
    return scalar.item() if scalar.dtype.kind in "biufU" else scalar


def _is_number(value: object) -> bool:
    if type(value) is Decimal:
        return value.is_finite()
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _kind(value: object) -> type | None:
    return float if _is_number(value) else str if _text(value) is not None else type(value)


def _text(value: object) -> str | None:
    text = str(value) if isinstance(value, PurePath) else value
    # A NUL ends the text early in C, and a lone surrogate is dropped or replaced on the way.
    return text if isinstance(text, str) and not re.search("[\0\ud800-\udfff]", text) else None


def _any(answers: Iterable[Answer]) -> Answer:
    given = set(answers)
    return True if True in given else None if None in given else False


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def _equal(item: object, expected: object) -> Answer:
    text = _text(item)
    if isinstance(expected, str):
        if text is None or text == expected:
            return None if text is None else True
        # To many a tool, "Users " is "users".
        return None if _folded(text) == _folded(expected) else False
    comparable = type(item) is bool if type(expected) is bool else _is_number(item)
    return item == expected if comparable else None


def _globbed(text: str, pattern: str) -> Answer:
    # A `*` must not swallow a step out of a folder, or a second address.
    if ".." in re.split(r"[/\\]", text):
        return None
    if "@" in pattern and (addresses.email_domain(text) is None or "<" in text):
        return None
    if fnmatch.fnmatchcase(text, pattern):
        return True
    tidied = posixpath.normpath(re.sub("^/+", "/", _folded(text)))
    near = (fnmatch.fnmatchcase(each, _folded(pattern)) for each in (_folded(text), tidied))
    return None if any(near) else False


def _at_one_of(host: str | None, patterns: Iterable[str]) -> Answer:
    return any(addresses.host_matches(host, each) for each in patterns) if host else None


def _under(text: str, roots: Iterable[str]) -> Answer:
    path = addresses.path(text) if len(text) <= _LONGEST_PATH else None
    if path is None:
        return None
    # Only the tool knows where a relative path starts.
    comparable = [root for root in roots if root.startswith("/") == path.is_absolute()]
    return _any(_under_root(path, root) for root in comparable) if comparable else None


def _under_root(path: PurePath, root: str) -> Answer:
    as_written = path.is_relative_to(root)
    through_links = PurePath(os.path.realpath(path)).is_relative_to(os.path.realpath(root))
    return as_written if as_written == through_links else None
