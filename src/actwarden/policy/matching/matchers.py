"""The tests that `when` and `unless` apply to a tool's arguments.

Each answers yes, no, or None for a value that it cannot judge. None satisfies `when` and fails
`unless`, so an odd argument always makes a rule apply.
"""

import fnmatch
import os
import posixpath
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import PurePath, PurePosixPath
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
from pydantic_core import SchemaError

from actwarden._util.paths import posix_text
from actwarden.policy.config.fields import (
    AS_TABLE,
    FROM_TABLE,
    OneOrMore,
    Section,
    Text,
    one_or_more,
)
from actwarden.policy.matching import addresses, interruption, numeric, regexes
from actwarden.policy.matching.folding import MAX_TEXT, folded, folded_argument
from actwarden.rules.patterns import is_pattern

Certainty = bool | None
Recall = Callable[[object], Iterable[Certainty]]
"""For one item, the answers of the matchers that depend on the session's past."""

MISSING = object()
CONTEXT = "context"
_Lists = list | tuple | set | frozenset  # type: ignore[type-arg]
_LONGEST_PATH = 4096
# A NUL ends the text early in C, and a lone surrogate is dropped or replaced on the way.
_UNCLEAR_CHARACTER = re.compile("[\0\ud800-\udfff]")
_STEP_UP = re.compile(r"\.\.(?<![^/\\]\.\.)(?![^/\\])")


def _number(value: object) -> object:
    if not numeric.is_number(value):
        raise ValueError(f"expected a number, not {value!r}")
    return value


def _scalar(value: object) -> object:
    if not isinstance(value, str | bool) and not numeric.is_number(value):
        raise ValueError(f"expected text, a number, true or false, not {value!r}")
    return value


def _root(text: str) -> str:
    if addresses.path(text) is None:
        raise ValueError(f'{text!r} is not a plain path such as "/srv/data", without ".." or "~"')
    return text


def _source(text: str) -> str:
    tool, *path = text.split(".")
    if not is_pattern(tool) or not all(path) or "*" in "".join(path) or text == CONTEXT:
        raise ValueError(
            f'{text!r} is not a source such as "context.request" or "search_contacts.email"; only '
            "the tool may have a *"
        )
    if any(each != each.strip() or {*each} & {*"[],"} for each in path):
        raise ValueError(
            f"{text!r} is not one plain dotted path. A path passes through lists without [], and "
            "each source has its own quotes"
        )
    if tool == CONTEXT and not path[0].isidentifier():
        raise ValueError(f"{text!r} matches nothing, as a key of the context is an identifier")
    return text


def _tools_field(text: str) -> str:
    if text.partition(".")[0] == CONTEXT:
        raise ValueError(
            f'expected a tool and its field, such as "get_customer.email", not {text!r}'
        )
    return _source(text)


def _sealed_field(text: str) -> str:
    if "*" in text:
        raise ValueError(f"{text!r} must name one tool, without a *")
    return _tools_field(text)


def _regex(pattern: str) -> str:
    try:
        regexes.compiled(pattern)
        regexes.compiled(_whole(pattern))
    except SchemaError as error:
        reason = str(error).rpartition("error: ")[2]
        raise ValueError(f"{pattern!r} is not a usable regex: {reason}") from None
    return pattern


def _whole(pattern: str) -> str:
    return rf"\A(?:{pattern})\z"


Number = Annotated[Any, PlainValidator(_number), WithJsonSchema({"type": "number"})]
_SCALAR_SCHEMA = {"type": ["string", "number", "boolean"]}
Scalar = Annotated[Any, PlainValidator(_scalar), WithJsonSchema(_SCALAR_SCHEMA)]
SealedField = Annotated[StrictStr, AfterValidator(_sealed_field)]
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

    def hold_argument(self, item: object) -> Certainty:
        sides = []
        if self.min is not None:
            sides.append(_agreed(a >= b for a, b in numeric.readings(item, self.min)))
        if self.max is not None:
            sides.append(_agreed(a <= b for a, b in numeric.readings(item, self.max)))
        return False if False in sides else None if None in sides else True


class Total(Section):
    max: Number = Field(description="The most that this call and the admitted ones may add up to.")
    per: Text | None = Field(None, description="An argument, each value of which has its own sum.")

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.max < 0:
            raise ValueError("max is negative")
        return self


class _Choices:
    """The values of `equals` or `one_of`, sorted so that a long list costs no more than one."""

    def __init__(self, values: Collection[object]) -> None:
        self._texts = {each for each in values if isinstance(each, str)}
        self._folded = {folded(each) for each in self._texts}
        self._paths = {folded(str(PurePosixPath(each))) for each in self._texts}
        self._truths = {each for each in values if type(each) is bool}
        self._numbers = {each for each in values if numeric.is_number(each)}
        self._are_plain = all(map(numeric.is_plain, self._numbers))
        is_mixed = sum(map(bool, (self._texts, self._truths, self._numbers))) > 1
        self._as_numbers = {*map(_as_number, values)} - {None} if is_mixed else set()

    def include(self, item: object, text: str | None) -> Certainty:
        """A value is judged by the entries of its own type, and cannot be if there are none."""
        if text is not None:
            answer = self._include_text(item, text) if self._texts else None
        elif type(item) is bool:
            answer = item in self._truths if self._truths else None
        else:
            answer = self._include_number(item) if self._numbers else None
        if answer is False and self._as_numbers and _as_number(text or item) in self._as_numbers:
            return None  # A tool may take "1.0" or True for the 1 in the list.
        return answer

    def _include_text(self, item: object, text: str) -> Certainty:
        if text in self._texts:
            return True
        # To many a tool, "Users " is "users". A Path has already dropped the dot of "./users".
        near = folded_argument(text)
        as_path = isinstance(item, PurePath) and near in self._paths
        return None if near is None or near in self._folded or as_path else False

    def _include_number(self, item: object) -> Certainty:
        if self._are_plain and numeric.is_plain(item):
            return item in self._numbers
        return _any(_agreed(a == b for a, b in numeric.readings(item, n)) for n in self._numbers)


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
    from_: OneOrMore[Annotated[StrictStr, AfterValidator(_source)]] = Field(
        (), alias="from", description='It came from one of these: "context.KEY" or "TOOL.FIELD".'
    )
    in_every: Annotated[StrictStr, AfterValidator(_tools_field)] | None = Field(
        None, description='Each result of the tool so far has it in this field: "TOOL.FIELD".'
    )
    total: Total | None = Field(None, description="With the admitted calls, it is within a bound.")
    optional: StrictBool = Field(
        False, description="Whether a missing, None or empty argument is no cause for the rule."
    )

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not self.model_fields_set - {"optional"}:
            raise ValueError("needs a matcher, such as equals, range or email_domain")
        return self

    @property
    def sources(self) -> tuple[str, ...]:
        return (*self.from_, self.in_every) if self.in_every else self.from_

    def may_match(self, value: object, past: Recall | None = None) -> bool:
        """For `when`."""
        if (self.optional and is_blank(value)) or self._counted(value) is False:
            return False
        answers = (self._answers(item, past, sure=False) for item in _items(value) or [None])
        return any(False not in each for each in answers)

    def surely_matches(self, value: object, past: Recall | None = None) -> bool:
        """For `unless`."""
        if self.optional and is_blank(value):
            return True
        answers = (self._answers(item, past, sure=True) for item in _items(value) or [None])
        return self._counted(value) is True and all(map(all, answers))

    def _counted(self, value: object) -> Certainty:
        if self.items is None:
            return True
        return self.items.hold(len(value)) if isinstance(value, _Lists | dict) else None

    @cached_property
    def _choices(self) -> list[_Choices]:
        equals = () if self.equals is None else (self.equals,)
        return [_Choices(each) for each in (equals, self.one_of) if each]

    def _answers(self, item: object, past: Recall | None, *, sure: bool) -> Iterator[Certainty]:
        interruption.check()
        if type(item).__module__ == "numpy" and getattr(item, "shape", None) == ():
            item = _from_numpy(item)
        if self.range is not None:
            yield self.range.hold_argument(item)
        if self.length is not None:
            yield self.length.hold(len(item)) if isinstance(item, str | bytes) else None
        text = _text(item)
        for choices in self._choices:
            yield choices.include(item, text)
        if self.glob:
            yield None if text is None else _globbed(text, self.glob, isinstance(item, PurePath))
        if self.regex is not None:
            pattern = _whole(self.regex) if sure else f"(?s){self.regex}"
            yield None if text is None else regexes.is_found(pattern, text)
        if self.email_domain:
            yield _at_one_of(text and addresses.email_domain(text), self.email_domain)
        if self.url_host:
            yield _served_by(text and addresses.url_host(text), self.url_host)
        if self.path_under:
            yield None if text is None else _under(text, self.path_under)
        if self.sources or self.total:
            yield from past(item) if past else [None]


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


def is_blank(value: object) -> bool:
    return (
        value is MISSING or value is None or (isinstance(value, _Lists | str | dict) and not value)
    )


def _items(value: object) -> Collection[object]:
    return value if isinstance(value, _Lists) else (value,)


def _from_numpy(scalar: Any) -> object:
    is_plain = scalar.dtype.kind in "biufU" and not numeric.is_narrow_float(scalar)
    return scalar.item() if is_plain else scalar


def _text(value: object) -> str | None:
    # A Windows path has two spellings, and is equal to itself in any case.
    text = posix_text(value) or value
    if not isinstance(text, str) or len(text) > MAX_TEXT or _UNCLEAR_CHARACTER.search(text):
        return None
    return text


def _as_number(value: Any) -> float | None:
    if isinstance(value, str):
        value = folded_argument(value)
        value = {"true": 1, "false": 0}.get(value, value)
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _any(answers: Iterable[Certainty]) -> Certainty:
    """One more answer never turns the result into a no."""
    given = set(answers)
    return True if True in given else None if None in given else False


def _agreed(answers: Iterable[bool]) -> Certainty:
    given = set(answers)
    return given.pop() if len(given) == 1 else None


def _globbed(text: str, patterns: Collection[str], is_path: bool) -> Certainty:
    # A `*` must not swallow a step out of a folder, or a second address.
    if _STEP_UP.search(text):
        return None
    usable = [each for each in patterns if "@" not in each or addresses.is_bare_address(text)]
    if _fits([text], usable):
        return True
    if len(usable) < len(patterns) or (near := folded_argument(text)) is None:
        return None
    spellings = {near, _tidied(near), _tidied(near.replace("\\", "/"))}
    loose = {_folded_pattern(each) for each in patterns}
    if is_path:  # It has lost any "./" and final "/" that it was written with.
        spellings.add(f"{near}/")
        loose |= {_tidied(each) for each in loose}
    return None if _fits(spellings, loose) else False


_folded_pattern = cache(folded)


def _fits(texts: Collection[str], patterns: Iterable[str]) -> bool:
    for pattern in patterns:
        interruption.check()
        if any(fnmatch.fnmatchcase(text, pattern) for text in texts):
            return True
    return False


def _tidied(text: str) -> str:
    return posixpath.normpath("/" + text.lstrip("/") if text.startswith("/") else text)


def _at_one_of(host: str | None, patterns: Iterable[str]) -> Certainty:
    return any(addresses.host_matches(host, each) for each in patterns) if host else None


def _served_by(host: str | None, patterns: Collection[str]) -> Certainty:
    answer = _at_one_of(host, patterns)
    if host and not answer and addresses.machine(host) in map(addresses.machine, patterns):
        return None
    return answer


def _under(text: str, roots: Iterable[str]) -> Certainty:
    path = addresses.path(text) if len(text) <= _LONGEST_PATH else None
    if path is None:
        return None
    try:
        real = PurePath(os.path.realpath(path))
        return _any(_under_root(path, real, PurePosixPath(root)) for root in roots)
    except (OSError, UnicodeError):  # Such as a link that the host may not read.
        return None


def _under_root(path: PurePath, real: PurePath, root: PurePath) -> Certainty:
    if path.is_absolute() != root.is_absolute():
        return None  # Only the tool knows where a relative path starts.
    real_root = PurePath(os.path.realpath(root))
    readings = [(path, root), (real, real_root)]
    if sys.platform != "linux":
        readings.append((_loosely(real), _loosely(real_root)))
    return _agreed(a.parts[: len(b.parts)] == b.parts for a, b in readings)


def _loosely(path: PurePath) -> PurePath:
    """Windows and macOS ignore case, macOS also Unicode's forms, and Windows a name's last dots."""
    return PurePath(*(folded(each).rstrip(". ") for each in path.parts))
