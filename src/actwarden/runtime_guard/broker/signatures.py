"""What an action and a model are shown of a tool's signature."""

import inspect
import re
from typing import Any

from actwarden._util.text import printable
from actwarden.runtime_guard.wire.signatures import Parameter, Signature

_SECRET_NAME = re.compile(r"token|key|secret|passw|pwd|credential|auth|cookie|dsn", re.IGNORECASE)
_HARMLESS_WORD = re.compile(
    r"author(?!i[sz])|tokeni[sz]er|key(?:word|board)|(?:mon|tur|hoc)key"
    r"|(?:sort|group|order|primary|foreign|index|lookup|join|merge|partition|id|cache)_?key"
    r"|key_?(?:col|field|name|attr)",
    re.IGNORECASE,
)
_FIELD_NAME = re.compile(r"[a-z_]{1,20}")
_SECRET_TEXT = re.compile(r"://.*[@?]|[\w+/=-]{24}")
_MODULE_PATH = re.compile(r"\b(?:__main__|typing|collections\.abc)\.|[\w.]*\.<locals>\.")
_LONGEST = 80


def describe(signature: inspect.Signature) -> Signature:
    parameters = [
        Parameter(
            each.name,
            each.kind.value,
            _annotation(each.annotation),
            None if each.default is each.empty else _default(each),
        )
        for each in signature.parameters.values()
    ]
    return Signature(parameters, _annotation(signature.return_annotation))


def _annotation(annotation: Any) -> str | None:
    if annotation is inspect.Parameter.empty:
        return None
    # The metadata of `Annotated` can be any object at all.
    plain = annotation.__origin__ if hasattr(annotation, "__metadata__") else annotation
    text = plain if isinstance(plain, str) else inspect.formatannotation(plain)
    return printable(_MODULE_PATH.sub("", text))


def _default(parameter: inspect.Parameter) -> str:
    """Only a short literal that does not look like a credential."""
    default = parameter.default
    items = default if type(default) in (tuple, list) else [default]
    if not (all(map(_is_literal, items)) or (type(default) is dict and not default)):
        return "..."
    texts = [item for item in items if isinstance(item, str) and item]
    if texts and (_names_a_secret(parameter.name, texts) or any(map(_SECRET_TEXT.search, texts))):
        return "..."
    return text if len(text := repr(default)) <= _LONGEST else "..."


def _names_a_secret(name: str, texts: list[str]) -> bool:
    if name in ("key", "keys"):  # As often what to sort by.
        return not all(map(_FIELD_NAME.fullmatch, texts))
    return bool(_SECRET_NAME.search(_HARMLESS_WORD.sub("", name)))


def _is_literal(value: object) -> bool:
    if type(value) is int or type(value) is float:
        return abs(value) < 1e300  # Not so NaN.
    return value is None or type(value) in (bool, str)
