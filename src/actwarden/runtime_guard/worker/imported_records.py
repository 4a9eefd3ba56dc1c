"""The classes that stand, in a worker, for the host's dataclasses, named tuples and models."""

import collections
import dataclasses
import functools
import json
import keyword
import pathlib
from collections.abc import Mapping
from typing import Any

import msgspec

from actwarden.records import Record, TupleRecord
from actwarden.runtime_guard.wire.codec import RecordOrigin, Shape

_PYDANTICS_OWN = ("by_alias", "exclude_unset", "exclude_defaults", "round_trip", "context")
_made_by: dict[type, tuple[Any, ...]] = {}


class _Imported(Record):
    """The base of the classes that stand for the host's records."""

    __slots__ = ()
    _shape: Shape

    def __init__(self, /, *, _original: object = None, **fields: Any) -> None:
        Record.__init__(self, type(self).__name__, fields)
        self._private = _original

    @property
    def _original(self) -> object:
        return self._private


class _Dumpable(_Imported):
    """Models write these for anything that looks like pydantic's."""

    __slots__ = ()

    def model_dump(
        self,
        *,
        mode: str = "python",
        include: object = None,
        exclude: object = None,
        exclude_none: bool = False,
        **others: object,
    ) -> Any:
        refused = [name for name, given in others.items() if given or name not in _PYDANTICS_OWN]
        if refused or mode not in ("python", "json"):
            raise TypeError(
                f"model_dump() cannot take {refused[0] if refused else 'that mode'} here, as the "
                'class stays in the host; it takes mode="json", include, exclude and exclude_none'
            )
        dumped = _dumped(self, include, exclude, exclude_none, mode == "json")
        if mode == "json":
            return msgspec.to_builtins(dumped, str_keys=True, enc_hook=_as_json)
        return dumped

    def model_dump_json(self, *, indent: int | None = None, **options: Any) -> str:
        separators = (",", ":") if indent is None else None
        dumped = _Dumpable.model_dump(self, mode="json", **options)
        return json.dumps(dumped, indent=indent, separators=separators, ensure_ascii=False)


def build(name: str, fields: dict[str, Any], shape: Shape, origin: RecordOrigin) -> object:
    record: Any
    are_names = all(each.isidentifier() and not keyword.iskeyword(each) for each in (name, *fields))
    if shape is not Shape.TUPLE:
        # Not so for `Page[User]`, or a model with extra keys.
        declared = tuple(fields) if are_names else ()
        return _class(name, declared, shape, origin.kind)(_original=origin.original, **fields)
    if not are_names:
        return TupleRecord(name, fields)
    record = _tuple_class(name, tuple(fields), origin.kind)(**fields)
    record._original = origin.original
    return record


def origin_of(record: object) -> RecordOrigin:
    kind = getattr(type(record), "_host_class", None)
    return (
        RecordOrigin(kind, getattr(record, "_original", None))
        if kind is not None
        else RecordOrigin()
    )


def reduce_class(kind: type) -> tuple[Any, ...] | None:
    """For saving one of these classes, so that a tool's later records are of the same one."""
    return _made_by.get(kind)


@functools.cache
def _tuple_class(name: str, fields: tuple[str, ...], host_class: int | None) -> Any:
    base: Any = collections.namedtuple(name, fields)  # type: ignore[misc]

    def _replace(self: Any, /, **changes: object) -> object:
        changed = base._replace(self, **changes)
        vars(changed).update(vars(self))
        return changed

    members = {"_replace": _replace, "__replace__": _replace, "_host_class": host_class}
    kind = type(name, (base,), {**members, "__module__": "__main__"})
    _made_by[kind] = _tuple_class, (name, fields, host_class)
    return kind


@functools.cache
def _class(name: str, fields: tuple[str, ...], shape: Shape, host_class: int | None) -> Any:
    members = {"__module__": "__main__", "_host_class": host_class, "_shape": shape}
    if shape is Shape.ENUM:
        kind = type(name, (_Imported,), members)
    else:
        # As an `InitVar` it is no field, and yet `dataclasses.replace` passes it on.
        annotations = {**dict.fromkeys(fields, Any), "_original": dataclasses.InitVar}
        kind = type(name, (_Dumpable,), {**members, "__annotations__": annotations})
        dataclasses.dataclass(init=False, repr=False, eq=False)(kind)
    _made_by[kind] = _class, (name, fields, shape, host_class)
    return kind


def _dumped(value: Any, include: Any, exclude: Any, exclude_none: bool, as_json: bool) -> Any:
    if isinstance(value, _Imported):
        if value._shape is Shape.ENUM and not as_json:
            return value
        fields = {k: v for k, v in vars(value).items() if not (exclude_none and v is None)}
        only = {Shape.ENUM: "value", Shape.ROOT: "root"}.get(value._shape)
        plain = fields if only is None else fields.get(only)
        return _dumped(plain, include, exclude, exclude_none, as_json)
    if not isinstance(value, dict | list | tuple | set | frozenset | collections.deque):
        return value.decode() if as_json and isinstance(value, bytes) else value
    if isinstance(value, set | frozenset) and not as_json:
        return value.copy()
    members = {}
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        keys = (key,) if isinstance(value, dict) else (key, key - len(value))
        included, excluded = _chosen(include, keys), _chosen(exclude, keys)
        if (include is None or included is not None) and excluded is not True:
            within = None if included is True else included
            name = _dumped(key, None, None, False, True) if as_json else key
            members[name] = _dumped(each, within, excluded, exclude_none, as_json)
    if isinstance(value, dict):
        return members
    return (tuple if isinstance(value, tuple) and not as_json else list)(members.values())


def _chosen(choice: Any, keys: tuple[object, ...]) -> Any:
    """What `include` or `exclude` says of a member: True, a choice within it, or None."""
    if not isinstance(choice, Mapping):
        choice = dict.fromkeys(choice or (), True)
    said = next((choice[key] for key in (*keys, "__all__") if key in choice), None)
    return True if said is ... else None if said is False else said


def _as_json(value: object) -> object:
    import ipaddress

    if isinstance(value, pathlib.PurePath | ipaddress._IPAddressBase):
        return str(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form; leave it out with exclude=")
