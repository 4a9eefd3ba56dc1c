"""Makes a record that an action passes back into an object of its own class again.

Validators need not be idempotent, so an untouched record is a copy of the original, with nothing of
the worker's in it. Any other goes through its class's validation.
"""

import contextlib
import dataclasses
import enum
import types
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from actwarden._util.text import clip
from actwarden.runtime_guard.broker.record_copies import (
    SCALARS,
    copied,
    is_record,
    keeps_back,
    private_key,
    same,
    store,
    within,
)
from actwarden.runtime_guard.broker.validation_inputs import Trial
from actwarden.runtime_guard.wire.codec import CodecContext, Unreadable
from actwarden.runtime_guard.wire.kinds import records

Fields = Mapping[str, Any]

_MAX_ERRORS_READ = 1000
_MAX_ERRORS_SHOWN = 5
_LONGEST_REASON = 400


def from_original(original: Any, fields: Fields, context: CodecContext) -> object:
    kind, check_in = type(original), context.check_in
    (sent, private), given = records.fields_of(original), _stored(kind, fields)
    # Validation also sees the original, whose handles the action may have left out.
    with _validating(kind, [dict(given), sent], private, context):
        untouched = {
            name for name in sent if name in given and same(sent[name], given[name], check_in)
        }
        if len(untouched) == len(sent) == len(given):
            return copied(original, check_in)
        if private and records.is_model(kind) and kind.model_config.get("extra") != "allow":
            # A validator could take any other name for an excluded field's.
            given = {name: each for name, each in given.items() if name in kind.model_fields}
        given |= {name: copied(sent[name], check_in) for name in untouched}
        record = _validated(kind, given, private, untouched, context)
        # A field that follows from a changed one may change. A hash must not be hashed again.
        if altered := _altered(record, sent, [name for name in sent if name in untouched], context):
            again = _constructed(kind, copied(sent, check_in), private, sent, context)
            if spoiled := _altered(again, sent, altered, context):
                raise Unreadable(
                    f"a changed {kind.__name__} is validated anew, and that would alter its "
                    f"{spoiled[0]}; set that too, or pass the new values by themselves"
                )
        _keep_private_state(record, original, context)
        if records.is_model(kind):
            record.model_fields_set.difference_update(untouched - original.model_fields_set)
        return record


def without_original(kind: type, fields: Fields, is_private: bool, context: CodecContext) -> object:
    """What the action changed is unknown, so validation must leave all of it as it is."""
    given = _stored(kind, fields)
    with _validating(kind, given, {}, context):
        if not is_private:
            before = copied(given, context.check_in)
            record = _validated(kind, given, {}, (), context)
            if not _altered(record, before, before, context):
                return record
    raise Unreadable(f"the host no longer has this {kind.__name__}'s original; get it again")


def made_anew(kind: type, fields: Fields, is_private: bool, context: CodecContext) -> object:
    if is_private:
        raise _not_anew(kind)
    given = _stored(kind, fields)
    with _validating(kind, given, {}, context):
        return _validated(kind, given, {}, (), context)


def _not_anew(kind: type) -> Unreadable:
    return Unreadable(
        f"a {kind.__name__} has private fields that stay in the host, so an action cannot make a "
        "new one; change one that you were given, or a copy.copy() of it"
    )


def _stored(kind: type, fields: Fields) -> dict[str, Any]:
    computed = records.computed_fields(kind)
    return {name: each for name, each in fields.items() if name not in computed}


def _altered(
    record: object, before: Fields, names: Collection[str], context: CodecContext
) -> list[str]:
    after = records.fields_of(record)[0]
    return [
        name
        for name in names
        if name not in after or not same(before[name], after[name], context.check_in)
    ]


def _keep_private_state(record: object, original: object, context: CodecContext) -> None:
    """Puts back what validation has reset, unless the class works it out from the other fields."""
    state, check_in = records.private_state(original), context.check_in

    def lost_from(made: object, names: Collection[str]) -> list[str]:
        now = records.private_state(made)
        return [n for n in names if n not in now or not same(state[n], now[n], check_in)]

    if lost := lost_from(record, state):
        sent, private = records.fields_of(original)
        with contextlib.suppress(Exception):
            again = _constructed(type(original), copied(sent, check_in), private, sent, context)
            lost = lost_from(again, lost)
        for name in lost:
            store(record, name, state[name])


def _validated(
    kind: Any, public: Fields, private: Fields, untouched: Collection[str], context: CodecContext
) -> Any:
    """Constructs it, unless that would open a handle, or make or take apart a private record."""
    changed = {name: each for name, each in public.items() if name not in untouched}
    if (trial := Trial(kind, changed, context)).is_needed:
        others = copied({name: public[name] for name in untouched}, context.check_in)
        trial.run(lambda fields: _constructed(kind, others | fields, private, untouched, context))
    before = _concealed(changed, context)
    record = _constructed(kind, public, private, untouched, context)
    if isinstance(record, enum.Enum):
        return record
    fields = records.fields_of(record)[0]
    after = _concealed([fields[name] for name in changed if name in fields], context)
    for key in after.keys() - before.keys():
        if is_record(after[key]):  # pydantic makes one of a dict.
            raise _not_anew(type(after[key]))
    if before.keys() - after.keys():
        trial.refuse()
    return record


def _concealed(value: object, context: CodecContext) -> dict[object, object]:
    """The objects behind handles and the records with private state, by what identifies each."""
    found: dict[object, object] = {}
    for each in within(value, context.check_in):
        if id(each) in context.behind_handles:
            found[id(each)] = each
        elif is_record(each) and (key := private_key(each)):
            found[type(each), key] = each
    return found


def _constructed(
    kind: Any, public: Fields, private: Fields, untouched: Collection[str], context: CodecContext
) -> Any:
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
        elif not same(getattr(record, name, record), fields[name], context.check_in):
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


@contextlib.contextmanager
def _validating(
    kind: Any, public: object, private: Fields, context: CodecContext
) -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:
        context.check_in()
        # A model's private attributes are set once it is valid, and its excluded fields before.
        has_secrets = bool(
            private.keys() - getattr(kind, "__private_attributes__", {}).keys()
        ) or any(
            id(each) in context.concealing or keeps_back(each)
            for each in within(public, context.check_in)
        )
        reason = _reason(kind, error, has_secrets)
        raise Unreadable(f"it is not a valid {kind.__name__}: {reason}") from None


def _reason(kind: Any, error: Any, has_secrets: bool) -> str:
    """Without the values. A location or a message can quote them too."""
    if type(error).__name__ != "ValidationError" or not hasattr(error, "error_count"):
        return type(error).__name__
    if error.error_count() > _MAX_ERRORS_READ:
        return f"it has over {_MAX_ERRORS_READ:,} errors"
    errors = error.errors()
    if has_secrets:
        declared = getattr(kind, "__pydantic_fields__", {})
        shown = {k for k, field in declared.items() if not (field.exclude or k.startswith("_"))}
        reasons = [*dict.fromkeys(_discreet(each, shown) for each in errors)]
    else:
        reasons = [
            f"{'.'.join(map(str, each['loc']))}: {each['msg']}"
            for each in errors[:_MAX_ERRORS_SHOWN]
        ]
    return "; ".join(clip(each, _LONGEST_REASON) for each in reasons[:_MAX_ERRORS_SHOWN])


def _discreet(error: Mapping[str, Any], shown: Collection[str]) -> str:
    """Names only a public field, and keeps only pydantic's own words about a plain value."""
    field, *_ = error["loc"] or [None]
    if field not in shown:
        return "its validation refused it"
    # Only pydantic's own kinds of error have a page.
    is_pydantics = "url" in error and "error" not in error.get("ctx", {})
    is_direct = len(error["loc"]) == 1 and type(error["input"]) in (*SCALARS, float)
    return f"{field}: {error['msg'] if is_pydantics and is_direct else 'its value was refused'}"
