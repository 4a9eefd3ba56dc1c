"""Makes a class of an action's again, still empty. cloudpickle's state then fills it.

cloudpickle's own way loses slots and the attributes of an enum's members, and runs hooks again.
"""

import contextlib
import enum
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from actwarden.runtime_guard.worker.saving import annotations

_GIVEN_AT_FIRST = ("__module__", "__slots__")


def reduce(kind: Any, theirs: tuple[Any, ...]) -> tuple[Any, ...]:
    """`theirs` is what cloudpickle has made of it."""
    _, _, state, _, _, fill = theirs
    given = {name: vars(kind)[name] for name in _GIVEN_AT_FIRST if name in vars(kind)}
    given["__qualname__"] = kind.__qualname__
    bases = vars(kind).get("__orig_bases__", kind.__bases__)
    if NamedTuple in bases:  # It gives itself slots.
        del given["__slots__"]
    if vars(kind).get("__annotate_func__"):  # cloudpickle leaves it out.
        state[0]["__annotations_cache__"] = annotations.of(kind)
    if issubclass(kind, enum.Enum):
        given |= {each.name: each.value for each in kind}
        members = {name: {**vars(each)} for name, each in kind.__members__.items()}
        state, fill = (fill, state, members), fill_enum
    return empty_class, (type(kind), kind.__name__, bases, given), state, None, None, fill


def empty_class(meta: type, name: str, bases: tuple[Any, ...], given: dict[str, Any]) -> type:
    ancestors = {each for base in types.resolve_bases(bases) for each in base.__mro__}
    with _without(ancestors, "__init_subclass__"), _without({*meta.__mro__}, "__new__", "__init__"):
        return types.new_class(name, bases, {"metaclass": meta}, lambda body: body.update(given))


def fill_enum(kind: Any, parts: tuple[Callable[[Any, Any], object], Any, dict[str, Any]]) -> None:
    fill, state, members = parts
    fill(kind, state)
    for name, attributes in members.items():
        member = kind._member_map_.setdefault(name, kind(attributes["_value_"]))
        vars(member).update(attributes)


@contextlib.contextmanager
def _without(kinds: set[type], *hooks: str) -> Iterator[None]:
    """The actions' own hooks have run once, and what they did is in the variables."""
    own = (each for each in kinds if each.__module__ == "__main__")
    held = [(each, name, vars(each)[name]) for each in own for name in hooks if name in vars(each)]
    try:
        for each, name, _ in held:
            type.__delattr__(each, name)
        yield
    finally:
        for each, name, hook in held:
            type.__setattr__(each, name, hook)
