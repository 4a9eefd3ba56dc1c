"""A tool call's arguments as JSON, exact enough for a rule to judge them again.

A value that JSON cannot hold, or that is held back, becomes an object with the key "$".
"""

import contextlib
import dataclasses
import datetime
import inspect
import math
import uuid
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import islice
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from actwarden._util.paths import posix_text
from actwarden.policy.decide.call_arguments import WITHHELD, origins
from actwarden.policy.matching import numeric
from actwarden.policy.matching.contents import Sealed
from actwarden.records import Record, TupleRecord, class_name
from actwarden.rules.patterns import NamePatterns
from actwarden.telemetry.entries import MASKED
from actwarden.telemetry.redaction import names_a_secret, redact, shortened

# For each argument, so that a long one cannot crowd out another.
_ROOM = 16_384
_MAX_KEYWORDS = 64
_DEEPEST = 16
_ITEM = 8
_CUT = {"$": "cut"}
_Kinds = inspect.Parameter
_STARS: dict[object, str] = {_Kinds.VAR_POSITIONAL: "*", _Kinds.VAR_KEYWORD: "**"}


class ArgumentEncoder:
    """Records arguments, without those that a policy's `telemetry.mask` names."""

    def __init__(self, mask: Iterable[str]) -> None:
        self._mask = NamePatterns(mask)
        self._masked = [
            (NamePatterns([tool]), rest.partition(".")[0])
            for tool, _, rest in (each.partition(".") for each in self._mask.patterns)
        ]

    def encode(self, tool: str, bound: inspect.BoundArguments) -> dict[str, Any]:
        """By parameter, with defaults. The variadic ones keep their stars."""
        encoded: dict[str, Any] = {}
        unsure = {key.partition(".")[0] for key in origins(bound).unsure}
        for name, parameter in bound.signature.parameters.items():
            value = bound.arguments.get(name, parameter.default)
            if value is parameter.empty:
                continue
            try:
                kept = self._argument(tool, bound, parameter, value)
            except Exception:  # An odd value must not cost the call its record.
                kept = _CUT
            stars = _STARS.get(parameter.kind, "")
            is_unsure = name in unsure and kept is not MASKED and not stars
            encoded[stars + name] = {"$": "unsure", "given": kept} if is_unsure else kept
        return encoded

    def _argument(
        self, tool: str, bound: inspect.BoundArguments, parameter: inspect.Parameter, value: Any
    ) -> Any:
        name, fixed = parameter.name, origins(bound).fixed
        masked = [argument for tools, argument in self._masked if tools.match(tool)]
        names = bound.signature.parameters
        if origins(bound).may_shift and (masked or any(map(names_a_secret, names))):
            return MASKED  # Any of them could be the masked one.
        if parameter.kind is _Kinds.VAR_KEYWORD:
            return self._keywords(tool, name, value, fixed)
        if parameter.kind is not _Kinds.VAR_POSITIONAL:
            return MASKED if name in fixed else _Walk(self._mask).named(tool, name, value)
        if any(each not in names for each in masked):
            return MASKED
        first: Any = fixed.get(name, ())
        own = (*[WITHHELD] * len(first), *value[len(first) :]) if first else value
        return _Walk(self._mask).named(tool, name, own)

    def _keywords(
        self, tool: str, name: str, given: dict[str, Any], fixed: Mapping[str, object]
    ) -> Any:
        if self._mask.match(f"{tool}.{name}"):
            return MASKED
        if len(given) > _MAX_KEYWORDS or not all(map(_is_plain_key, given)):
            return _CUT
        # As in a rule, `tool.key` and `tool.kwargs.key` are the same argument.
        mask = NamePatterns(
            [*self._mask.patterns, *(p.replace(f".{name}.", ".", 1) for p in self._mask.patterns)]
        )
        return {
            key: MASKED if key in fixed else _Walk(mask).named(tool, key, each)
            for key, each in given.items()
        }


class _Walk:
    def __init__(self, mask: NamePatterns) -> None:
        self._mask = mask
        self._room = _ROOM

    def named(self, owner: str, name: str, value: object, depth: int = 0) -> Any:
        path = f"{owner}.{name}".replace("\n", " ")  # A mask's `*` stops at a line break.
        if self._mask.match(path) or (names_a_secret(name) and not isinstance(value, bool | None)):
            return MASKED
        self._room -= len(name)
        return self._value(path, value, depth)

    def _value(self, path: str, value: Any, depth: int) -> Any:
        self._room -= _ITEM
        if value is WITHHELD:
            return MASKED
        if type(value) is Sealed:
            return {"$": "sealed", "source": value.source}
        # Written as a float or as text, these would be judged otherwise in a replay.
        is_only_for_windows = isinstance(value, PureWindowsPath) and posix_text(value) is None
        if numeric.is_narrow_float(value) or is_only_for_windows:
            return (
                {**_CUT, "text": text} if isinstance(text := self._text(str(value)), str) else text
            )
        if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
            value = value.item() if value.dtype.kind in "biufU" else value
        kind = type(value)
        if value is None or kind is bool or (kind is int and value.bit_length() <= 53):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"$": "float", "text": repr(value)}
        if isinstance(value, str):
            return self._text(str.__str__(value))
        if kind is int and value.bit_length() > 1000:
            return _CUT
        if kind in (int, Decimal) or isinstance(value, PurePath):
            text = self._text(posix_text(value) or str(value))
            tag = {int: "int", Decimal: "decimal"}.get(kind, "path")
            return {"$": tag, "text": text} if isinstance(text, str) else text
        if isinstance(value, bytes):
            return {**_CUT, "type": "bytes", "length": len(value)}
        if depth >= _DEEPEST:
            return _CUT
        if (fields := _fields(value)) is not None:
            tag = "named_tuple" if isinstance(value, tuple) else "record"
            entries = self._mapping(path, fields, depth)
            return {"$": tag, "type": shortened(class_name(value), 200), "fields": entries}
        if isinstance(value, dict):
            return self._mapping(path, value, depth)
        if isinstance(value, list | tuple | set | frozenset):
            if isinstance(value, list | tuple) and len(value) == 2 and _is_secrets_name(value[0]):
                return [self._value(path, value[0], depth + 1), MASKED]  # A header.
            items = [self._value(path, each, depth + 1) for each in self._while_room(value)]
            return items if len(items) == len(value) else _partly(items, value)
        # Never a repr: behind a handle is an object of the host's, which may hold anything.
        shown = kind in (datetime.date, datetime.datetime, datetime.time, uuid.UUID)
        return {"$": "object", "type": kind.__name__} | ({"text": str(value)} if shown else {})

    def _text(self, text: str) -> Any:
        room = max(self._room, 0)
        self._room -= len(text)
        if len(text) > room:
            return {**_CUT, "text": shortened(text, room)}
        return text if (kept := redact(text)) == text else {"$": "redacted", "text": kept}

    def _mapping(self, path: str, given: Mapping[Any, Any], depth: int) -> Any:
        pairs: list[Any] = []
        for key, value in self._while_room(given.items()):
            if isinstance(key, str) and len(key) <= 200:
                encoded = self.named(path, key, value, depth + 1)
            else:
                encoded = MASKED if _is_secrets_name(key) else self._value(path, value, depth + 1)
            pairs.append([self._value(path, key, depth + 1), encoded])
        if len(pairs) < len(given):
            return _partly(pairs, given)
        if all(isinstance(key, str) and key != "$" for key, _ in pairs):
            return dict(pairs)
        return {"$": "dict", "items": pairs}

    def _while_room(self, items: Iterable[Any]) -> Iterable[Any]:
        for item in islice(items, _ROOM):
            if self._room <= 0:
                return
            yield item


def _partly(items: list[Any], whole: Any) -> dict[str, Any]:
    return {**_CUT, "items": items, "length": len(whole)}


def _is_secrets_name(key: object) -> bool:
    text = key[:200].decode("latin-1") if isinstance(key, bytes) else key
    return isinstance(text, str) and len(text) < 40 and " " not in text and names_a_secret(text)


def _is_plain_key(key: str) -> bool:
    return key != "$" and len(key) <= 200 and redact(key) == key


def _fields(value: Any) -> dict[str, Any] | None:
    """With the private ones held back, as they are from the action."""
    kind = type(value)
    if isinstance(value, Record):
        return vars(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        public = dict.fromkeys(value._fields, True)
    elif dataclasses.is_dataclass(kind):
        public = dict.fromkeys((field.name for field in dataclasses.fields(kind)), True)
    elif hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_fields"):
        public = {name: not field.exclude for name, field in kind.model_fields.items()}
    else:
        return None
    return {
        name: getattr(value, name, None) if shown and not name.startswith("_") else WITHHELD
        for name, shown in public.items()
    }


def decode(encoded: Mapping[str, Any]) -> inspect.BoundArguments | None:
    """What a rule would see, with WITHHELD for what was not kept. None if nothing is certain."""
    kinds = (_Kinds.KEYWORD_ONLY, _Kinds.VAR_POSITIONAL, _Kinds.VAR_KEYWORD)
    try:
        parameters = [_Kinds(key.lstrip("*"), kinds[key.count("*")]) for key in encoded]
        signature = inspect.Signature(sorted(parameters, key=lambda each: each.kind))
        values = {key.lstrip("*"): _decoded(value) for key, value in encoded.items()}
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
        return None
    if any(key[:2] == "**" and not isinstance(values[key[2:]], dict) for key in encoded):
        return None
    return inspect.BoundArguments(signature, values)


def _decoded(value: Any) -> object:
    if isinstance(value, list):
        return [_decoded(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "$" not in value:
        return {key: _decoded(each) for key, each in value.items()}
    tag = value["$"]
    if build := {"int": int, "float": float, "decimal": Decimal, "path": PurePosixPath}.get(tag):
        return build(value["text"])
    if tag == "dict":
        with contextlib.suppress(TypeError):  # A key that was a tuple.
            pairs = {_decoded(key): _decoded(each) for key, each in value["items"]}
            return WITHHELD if WITHHELD in pairs else pairs
    if tag in ("record", "named_tuple") and isinstance(fields := _decoded(value["fields"]), dict):
        return (Record if tag == "record" else TupleRecord)(value["type"], fields)
    if tag == "sealed":
        return Sealed(value["source"], WITHHELD)
    return object() if tag == "object" else WITHHELD
