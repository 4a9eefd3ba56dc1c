"""Gives any value that an action returns a form in JSON."""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping

from actwarden.records import Record

_COLLECTIONS = (list, tuple, set, frozenset)


def as_json(value: object, describe: Callable[[object], str] = repr) -> object:
    """What JSON has no form for becomes the text that `describe` gives."""
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, Record):
        value = vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        value = {name: getattr(value, name) for name in names if not name.startswith("_")}
    if isinstance(value, Mapping):
        keyed = {k if isinstance(k, str) else _text(k, describe): v for k, v in value.items()}
        if len(keyed) < len(value):  # `1` and `"1"` would become one key; pairs keep both.
            return as_json(list(value.items()), describe)
        return {key: as_json(item, describe) for key, item in keyed.items()}
    if isinstance(value, _COLLECTIONS):
        return [as_json(item, describe) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if isinstance(value, int) and value.bit_length() > 10_000:
        return hex(value)  # Python will not write so many decimal digits.
    return value if isinstance(value, str | int | float | None) else _text(value, describe)


def _text(value: object, describe: Callable[[object], str]) -> str:
    try:
        return describe(value)
    except Exception:  # Such as for an int with too many digits, somewhere inside.
        if isinstance(value, (int, *_COLLECTIONS)):
            return json.dumps(as_json(value, describe))
        return f"<{type(value).__name__}>"
