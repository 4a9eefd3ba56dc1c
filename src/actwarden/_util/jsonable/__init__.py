"""Gives any value that an action returns a form in JSON.

A value can hold the host's objects, which the action only had handles for. So nothing is opened,
and no repr is called, unless its class is known to be plain data.
"""

import collections
import dataclasses
import json
import math
import time
from collections.abc import Callable
from typing import Any

from actwarden._util.jsonable import reprs
from actwarden.records import Record

_COLLECTIONS = (list, tuple, set, frozenset)
_MAX_REPR_SECONDS = 2.0


def as_json(value: object, describe: Callable[[object], str] = repr) -> object:
    """Data that JSON has no form for becomes the text that `describe` gives.

    Any other object is given by the name of its class, as is one that would take long to show.
    """
    return _Converter(describe).convert(value)


class _Converter:
    def __init__(self, describe: Callable[[object], str]) -> None:
        self._describe = describe
        self._repr_seconds = 0.0
        self._is_within_text = False

    def convert(self, value: Any) -> object:
        if isinstance(value, float):
            return value if math.isfinite(value) else repr(float(value))
        if isinstance(value, int):
            # Python will not write so many decimal digits.
            return hex(value) if value.bit_length() > reprs.MAX_INT_BITS else value
        if value is None or isinstance(value, str):
            return value
        if type(value) in _COLLECTIONS:
            return [*map(self.convert, value)]
        if reprs.is_numpy_scalar(value):
            item = value.item()
            return self._text(value) if type(item) is type(value) else self.convert(item)
        if isinstance(value, list | set | dict) and type(value).__hash__ is not None:
            return _named(value)  # As a key, it crosses as a handle.
        if isinstance(value, Record):
            return self._object(vars(value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = (each.name for each in dataclasses.fields(value) if each.name[0] != "_")
            return self._object({n: getattr(value, n) for n in names if hasattr(value, n)})
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, _COLLECTIONS) or (self._is_within_text and _is_deque(value)):
            return [*map(self.convert, value)]
        return self._text(value)

    def _object(self, items: dict[Any, Any]) -> object:
        if not self._is_within_text or all(isinstance(key, str) for key in items):
            keys = [key if isinstance(key, str) else self._text(key) for key in items]
            if len({*keys}) == len(keys):
                return dict(zip(keys, map(self.convert, items.values()), strict=True))
        # `1` and `"1"` would become one key; pairs keep both.
        return [[self.convert(key), self.convert(item)] for key, item in items.items()]

    def _text(self, value: object) -> str:
        if reprs.is_brief(value):
            return self._describe(value)
        if self._repr_seconds < _MAX_REPR_SECONDS:
            started = time.thread_time()
            try:
                if reprs.can_show(value):
                    return self._describe(value)
            except Exception:  # A library may fail to show what it agreed to build.
                return _named(value)
            finally:
                self._repr_seconds += time.thread_time() - started
        if self._is_within_text or not (
            isinstance(value, int | tuple | frozenset) or _is_deque(value)
        ):
            return _named(value)
        # Text within text would double its backslashes at each level.
        self._is_within_text = True
        text = json.dumps(self.convert(value))
        self._is_within_text = False
        return text


def _is_deque(value: object) -> bool:
    return isinstance(value, collections.deque)


def _named(value: object) -> str:
    return f"<{type(value).__name__}>"
