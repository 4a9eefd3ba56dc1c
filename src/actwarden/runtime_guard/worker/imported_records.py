"""The classes that stand, in a worker, for the host's dataclasses, named tuples and models."""

import collections
import dataclasses
import functools
import keyword
from typing import Any

from actwarden.records import Record, TupleRecord
from actwarden.runtime_guard.wire.crossing import Origin


class _Dumpable(Record):
    __slots__ = ()

    def model_dump(self, **_: object) -> dict[str, Any]:
        """The fields as a dict. Models write this for anything that looks like pydantic's."""
        return {name: _dumped(value) for name, value in vars(self).items()}


def build(name: str, fields: dict[str, Any], is_tuple: bool, origin: Origin) -> object:
    record: Any
    if not all(each.isidentifier() and not keyword.iskeyword(each) for each in (name, *fields)):
        # As `Page[User]`, or a model with extra keys.
        kind = _class("Record", (), False, origin.kind)
        record = TupleRecord(name, fields) if is_tuple else kind(**fields)
        record._type = name
    else:
        record = _class(name, tuple(fields), is_tuple, origin.kind)(**fields)
    if origin.private is not None and not is_tuple:
        record._private = origin.private
    return record


def origin_of(record: object) -> Origin:
    kind = getattr(type(record), "_host_class", None)
    return Origin(kind, getattr(record, "_private", None)) if kind is not None else Origin()


@functools.cache
def _class(name: str, fields: tuple[str, ...], is_tuple: bool, host_class: int | None) -> Any:
    if is_tuple:
        base = collections.namedtuple(name, fields)  # type: ignore[misc]
        base._host_class = host_class  # type: ignore[attr-defined]
        return base

    def __init__(self: Record, /, **values: Any) -> None:
        Record.__init__(self, name, values)

    members = {"__init__": __init__, "__annotations__": dict.fromkeys(fields, Any)}
    kind = type(
        name, (_Dumpable,), {**members, "__module__": "__main__", "_host_class": host_class}
    )
    return dataclasses.dataclass(init=False, repr=False, eq=False)(kind)


def _dumped(value: object) -> object:
    if isinstance(value, _Dumpable):
        return _Dumpable.model_dump(value)
    if type(value) is list:
        return [*map(_dumped, value)]
    return {k: _dumped(v) for k, v in value.items()} if type(value) is dict else value
