"""Makes a record that an action passes back into an object of its own class again.

Validators need not be idempotent, so an untouched record is a copy of the original, with nothing of
the worker's in it. Any other goes through its class's validation.
"""

import contextlib
import copy
import dataclasses
import enum
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from actwarden.runtime_guard.wire import kinds, values
from actwarden.runtime_guard.wire.crossing import End, Handle, Unreadable
from actwarden.runtime_guard.wire.kinds import records

Fields = Mapping[str, Any]

_SCALARS = (type(None), bool, int, str, bytes)


def from_original(original: Any, fields: Fields) -> object:
    kind = type(original)
    with _validating(kind):
        (sent, private), given = records.fields_of(original), _stored(kind, fields)
        untouched = [name for name in sent if name in given and _same(sent[name], given[name])]
        if len(untouched) == len(sent) == len(given):
            return _copied(original)
        given |= {name: _copied(sent[name]) for name in untouched}
        record = _validated(kind, given, private, untouched)
        # A field that follows from a changed one may change. A hash must not be hashed again.
        if altered := _altered(record, sent, untouched):
            again = _validated(kind, _copied(sent), private, sent)
            if spoiled := _altered(again, sent, altered):
                raise Unreadable(
                    f"a changed {kind.__name__} is validated anew, and that would alter its "
                    f"{spoiled[0]}; set that too, or pass the new values by themselves"
                )
        if records.is_model(kind):
            record.model_fields_set.difference_update({*untouched} - original.model_fields_set)
        return record


def without_original(kind: type, fields: Fields, has_private_fields: bool) -> object:
    """What the action changed is unknown, so validation must leave all of it as it is."""
    with _validating(kind):
        given = _stored(kind, fields)
        if not has_private_fields:
            record = _validated(kind, _copied(given), {}, ())
            if not _altered(record, given, given):
                return record
    raise Unreadable(f"the host no longer has this {kind.__name__}'s original; get it again")


def made_anew(kind: type, fields: Fields) -> object:
    with _validating(kind):
        return _validated(kind, _stored(kind, fields), {}, ())


def clone(value: Any) -> Any:
    """Shallow, and by no constructor. A twin's finalizer would release what the two share."""
    if not (isinstance(value, tuple | enum.Enum) or hasattr(type(value), "__del__")):
        with contextlib.suppress(Exception):
            return copy.copy(value)
    return value


@contextlib.contextmanager
def _validating(kind: type) -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(f"it is not a valid {kind.__name__}: {_reason(error)}") from None


def _stored(kind: type, fields: Fields) -> dict[str, Any]:
    computed = records.computed_fields(kind)
    return {name: each for name, each in fields.items() if name not in computed}


def _altered(record: object, before: Fields, names: Collection[str]) -> list[str]:
    after = records.fields_of(record)[0]
    return [name for name in names if name not in after or not _same(before[name], after[name])]


def _same(ours: Any, theirs: Any) -> bool:
    """Whether the two look alike to an action. An `IntEnum`, say, comes back as an `int`."""
    kind: type = type(ours)
    if ours is theirs or (kind in _SCALARS and type(theirs) is kind):
        return ours is theirs or bool(ours == theirs)
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return _same([*ours], [*theirs]) and _same([*ours.values()], [*theirs.values()])
    for base in (list, tuple):
        if isinstance(ours, base) and type(theirs) in (kind, base):
            return len(ours) == len(theirs) and all(map(_same, ours, theirs))
    if kinds.reducer_for(kind) is records.reduce:
        if type(theirs) is not kind:
            return False
        (public, private), (their_public, their_private) = map(records.fields_of, (ours, theirs))
        identities = [{k: id(v) for k, v in each.items()} for each in (private, their_private)]
        return identities[0] == identities[1] and _same(public, their_public)
    if isinstance(ours, set | frozenset) and isinstance(theirs, set | frozenset):
        # Their order differs from one process to another.
        return len(ours) == len(theirs) and {*map(_on_wire, ours)} == {*map(_on_wire, theirs)}
    return _on_wire(ours) == _on_wire(theirs)


class _ByIdentity(End):
    def stand_in(self, value: object) -> object:
        return records.url_text(value) or Handle(id(value), "")


def _on_wire(value: object) -> tuple[bytes, bytes, bytes]:
    encoded = values.encode([value], _ByIdentity())  # A lone scalar has a form of its own.
    return encoded.tags, bytes(encoded.scalars), bytes(encoded.bulk)


def _copied(value: Any) -> Any:
    """A tool may change what it is given. What did not cross, as behind a handle, is shared."""
    kind: Any = type(value)
    if kind in _SCALARS or isinstance(value, enum.Enum):
        return value
    if kind in (list, tuple):
        return kind(map(_copied, value))
    if kind is dict:
        return {key: _copied(each) for key, each in value.items()}
    if (reducer := kinds.reducer_for(kind)) is not records.reduce:
        crosses = reducer is not None or isinstance(value, list | dict | set | bytearray)
        return clone(value) if crosses and kind.__hash__ is None else value
    if isinstance(value, tuple):
        made = tuple.__new__(kind, map(_copied, value))
        getattr(made, "__dict__", {}).update(getattr(value, "__dict__", {}))
        return made
    if (made := clone(value)) is not value:
        for name, each in records.fields_of(value)[0].items():
            # Around any `__setattr__` or property, which may validate.
            if isinstance(slot := getattr(kind, name, None), types.MemberDescriptorType):
                slot.__set__(made, _copied(each))
            elif name in getattr(made, "__dict__", ()):
                vars(made)[name] = _copied(each)
    return made


def _validated(kind: Any, public: Fields, private: Fields, untouched: Collection[str]) -> Any:
    if issubclass(kind, enum.Enum):
        return kind[public["name"]]
    fields = {**public, **private}
    if issubclass(kind, tuple):
        return kind(*(fields[name] for name in kind._fields))
    if issubclass(kind, types.SimpleNamespace):
        return kind(**fields)
    if records.is_model(kind):
        return _model(kind, public, private)
    declared = dataclasses.fields(kind)
    record = kind(**{each.name: fields[each.name] for each in declared if each.init})
    for name in (each.name for each in declared if not each.init and each.name in fields):
        if name in private or name in untouched:
            object.__setattr__(record, name, fields[name])
        elif not _same(getattr(record, name, record), fields[name]):
            setattr(record, name, fields[name])  # A frozen one refuses.
    return record


def _model(kind: Any, public: Fields, private: Fields) -> object:
    withheld = {name for name, field in kind.model_fields.items() if field.exclude}
    given = {name: each for name, each in public.items() if name not in withheld}
    given |= {name: private[name] for name in withheld & private.keys()}
    data = given["root"] if kind.__pydantic_root_model__ else given
    model = kind.model_validate(data, by_alias=False, by_name=True)
    for name in private.keys() - withheld:
        setattr(model, name, private[name])
    return model


def _reason(error: Any) -> str:
    """Without the values, which may be private or stand behind a handle."""
    if type(error).__name__ != "ValidationError" or not hasattr(error, "errors"):
        return type(error).__name__
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5]
    )
