"""Annotations, and the objects of `typing` that pickle would look for by name."""

import importlib
import sys
import typing
from collections.abc import Callable
from typing import Any


def of(owner: Any) -> dict[str, Any]:
    """From Python 3.14 they are worked out late, and may name what is not there."""
    try:
        return dict(owner.__annotations__)
    except Exception:
        library = importlib.import_module("annotationlib")
        return dict(library.get_annotations(owner, format=library.Format.STRING))


def reducers() -> dict[Any, Callable[[Any], Any]]:
    found: dict[Any, Callable[[Any], Any]] = {typing.NewType: _new_type}
    if hasattr(typing, "TypeAliasType"):
        found[typing.TypeAliasType] = _alias
    if "annotationlib" in sys.modules:
        found[sys.modules["annotationlib"].ForwardRef] = _forward_reference
    return found


def _new_type(kind: Any) -> Any:
    if kind.__module__ != "__main__":
        return NotImplemented
    return typing.NewType, (kind.__qualname__, kind.__supertype__), {"__module__": "__main__"}


def _alias(alias: Any) -> Any:
    if alias.__module__ != "__main__":
        return NotImplemented
    return make_alias, (alias.__name__, alias.__value__, alias.__type_params__)


def make_alias(*parts: Any) -> object:
    """It takes its module from its caller's globals."""
    scope = {"__name__": "__main__", "typing": typing, "parts": parts}
    return eval("typing.TypeAliasType(parts[0], parts[1], type_params=parts[2])", scope)


def _forward_reference(reference: Any) -> Any:
    return type(reference), (reference.__forward_arg__,)
