"""Dataclasses, named tuples, pydantic models and the like."""

import dataclasses
import enum
import functools
import types
from operator import attrgetter
from typing import Any

from actwarden.records import Record, TupleRecord, class_name
from actwarden.results import ObjectRepr
from actwarden.runtime_guard.wire.codec import (
    OBJECT_BYTES,
    CodecContext,
    Handle,
    RecordOrigin,
    Shape,
)
from actwarden.runtime_guard.wire.kinds.registry import Parts, builds, reduces, require, simple


def is_record_class(kind: type) -> bool:
    if issubclass(kind, tuple):
        return hasattr(kind, "_fields") or issubclass(kind, TupleRecord)
    if issubclass(kind, enum.Enum):
        return not issubclass(kind, int | float | str)
    is_dataclass = dataclasses.is_dataclass(kind) and kind is not ObjectRepr
    return is_dataclass or is_model(kind) or issubclass(kind, Record | types.SimpleNamespace)


def is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_validate")


def reduce(value: Any, context: CodecContext) -> Parts:
    public, private = fields_of(value)
    if isinstance(value, tuple) and private:
        return None
    public |= {name: getattr(value, name) for name in computed_fields(type(value))}
    context.charge(4 * OBJECT_BYTES)
    origin = context.hooks.origin(value, context)
    return "record", class_name(value), public, _shape(value), *origin


@builds("record", str, dict, int, int | None, int | None)
def _build(
    context: CodecContext, name: str, fields: dict[str, Any], shape: int, *origin: Any
) -> object:
    require(all(map(_is_public, fields)))
    context.charge(4 * OBJECT_BYTES)
    return context.hooks.record(name, fields, Shape(shape), RecordOrigin(*origin), context)


def fields_of(value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that cross, and those that stay: any that start with `_`, or that a model excludes."""
    fields, excluded = _fields(value)
    public = {k: v for k, v in fields.items() if _is_public(k) and k not in excluded}
    return public, {name: each for name, each in fields.items() if name not in public}


def private_state(value: Any) -> dict[str, Any]:
    """All of a record that stays in the host: private fields, and attributes that are no field."""
    if isinstance(value, enum.Enum | Record | TupleRecord):
        return {}
    public, private = fields_of(value)
    if isinstance(value, tuple) and private:
        return {}  # It crosses whole, as a plain tuple.
    state: Any = object.__getstate__(value)
    for attributes in state if isinstance(state, tuple) else [state]:
        for name, each in (attributes or {}).items():
            if name in public or str(name).endswith("__"):
                continue
            if not isinstance(getattr(type(value), str(name), None), functools.cached_property):
                private.setdefault(name, each)
    return private


def declares_private_fields(kind: Any) -> bool:
    if is_model(kind):
        fields = kind.model_fields.values()
        return bool(kind.__private_attributes__) or any(field.exclude for field in fields)
    declared = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return not all(_is_public(field.name) for field in declared)


def computed_fields(kind: Any) -> list[str]:
    return [*filter(_is_public, kind.model_computed_fields)] if is_model(kind) else []


def url_text(value: Any) -> str | None:
    """Of one of pydantic's URLs, unless it holds a credential."""
    names = {
        (str(each.__module__).partition(".")[0], each.__name__) for each in type(value).__mro__
    }
    if not names & {("pydantic", "_BaseUrl"), ("pydantic_core", "Url")}:
        return None
    return None if value.username or value.password else str(value)


def _shape(value: object) -> Shape:
    if isinstance(value, tuple):
        return Shape.TUPLE
    if isinstance(value, enum.Enum):
        return Shape.ENUM
    return Shape.ROOT if getattr(type(value), "__pydantic_root_model__", False) else Shape.FIELDS


def _fields(value: Any) -> tuple[dict[str, Any], set[str]]:
    kind: Any = type(value)
    if isinstance(value, tuple):
        return dict(zip(value._fields, value, strict=True)), set()  # type: ignore[attr-defined]
    if isinstance(value, enum.Enum):
        return {"name": value.name, "value": value.value}, set()
    if is_model(kind):
        stored = {name: each for name, each in value if name not in kind.model_computed_fields}
        excluded = {name for name, field in kind.model_fields.items() if field.exclude}
        return {**stored, **(value.__pydantic_private__ or {})}, excluded
    if isinstance(value, Record | types.SimpleNamespace):
        return vars(value), set()
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if hasattr(value, name)}, set()


def _is_public(name: object) -> bool:
    return type(name) is str and not name.startswith("_")


@reduces("actwarden.Handle")
def _reduce_handle(value: Handle, _: CodecContext) -> Parts:
    return "handle", *value.__getnewargs__()


@builds("handle", int, str)
def _build_handle(context: CodecContext, number: int, type_name: str) -> object:
    held = context.hooks.behind(number, type_name)
    context.behind_handles[id(held)] = held
    context.concealed += 1
    return held


simple("repr", "actwarden.ObjectRepr", (str, str), attrgetter("type", "text"), ObjectRepr)
