"""A tool's signature as text, from which either end makes one that can be shown."""

import ast
import builtins
import inspect
from typing import Any

import msgspec

_KINDS: Any = type(inspect.Parameter.POSITIONAL_ONLY)


class Parameter(msgspec.Struct, array_like=True):
    name: str
    kind: int
    annotation: str | None
    default: str | None
    """A literal, or `...` for one that is withheld."""


class Signature(msgspec.Struct, array_like=True):
    parameters: list[Parameter]
    returns: str | None

    def build(self) -> inspect.Signature:
        parameters = [
            inspect.Parameter(
                each.name,
                _KINDS(each.kind),
                annotation=_annotation(each.annotation),
                default=_default(each.default),
            )
            for each in self.parameters
        ]
        return inspect.Signature(parameters, return_annotation=_annotation(self.returns))


class _Shown(str):
    def __repr__(self) -> str:
        return str(self)


def _annotation(text: str | None) -> object:
    if text is None:
        return inspect.Parameter.empty
    return kind if isinstance(kind := getattr(builtins, text, None), type) else _Shown(text)


def _default(text: str | None) -> object:
    if text is None:
        return inspect.Parameter.empty
    return _Shown(text) if text == "..." else ast.literal_eval(text)
