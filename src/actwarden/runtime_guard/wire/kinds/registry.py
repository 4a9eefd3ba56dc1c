"""Where reducers and builders are declared."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from actwarden.runtime_guard.wire.codec import CodecContext

Parts = tuple[Any, ...] | None
"""The kind's name and its parts; or None for a value that must cross in some other way."""
Reducer = Callable[[Any, CodecContext], Parts]
F = TypeVar("F", bound=Callable[..., Any])

REDUCERS: dict[str, Reducer] = {}
BUILDERS: dict[str, Callable[..., object]] = {}


def reduces(*classes: str) -> Callable[[F], F]:
    """Each class is named by its top-level package and its own name."""

    def register(reducer: F) -> F:
        REDUCERS.update(dict.fromkeys(classes, reducer))
        return reducer

    return register


def builds(kind: str, *types: Any) -> Callable[[F], F]:
    """A part may be a host object behind a handle, which a constructor must not get to open."""

    def register(builder: F) -> F:
        def checked(context: CodecContext, *parts: object) -> object:
            for part, expected in zip(parts, types, strict=True):
                require(_is_a(part, expected, context))
            return builder(context, *parts)

        BUILDERS[kind] = checked
        return builder

    return register


def simple(
    kind: str,
    name: str,
    types: tuple[Any, ...],
    parts: Callable[[Any], Iterable[object]],
    build: Callable[..., object],
) -> None:
    """Declares a kind of the class `name` that needs no library, check or charge of its own."""
    reduces(name)(lambda value, _: (kind, *parts(value)))
    builds(kind, *types)(lambda _, *given: build(*given))


def require(condition: object) -> None:
    if not condition:
        raise ValueError("a part is not what its kind needs")


def _is_a(part: object, expected: Any, context: CodecContext) -> bool:
    if context.behind_handles and id(part) in context.behind_handles:
        return expected is object
    if expected is dict or expected is list:
        return type(part) is expected  # A record's class could derive from either.
    if isinstance(expected, list):
        return type(part) is list and all(_is_a(each, expected[0], context) for each in part)
    if isinstance(expected, str):
        library, _, name = expected.rpartition(".")
        expected = getattr(context.library(library), name)
    return isinstance(part, expected)
