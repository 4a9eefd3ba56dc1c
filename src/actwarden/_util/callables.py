"""What can be told of a callable without calling it."""

import inspect
from collections.abc import Callable
from typing import Any

_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


def is_coroutine_function(function: object) -> bool:
    """Also true of an object whose `__call__` is one."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # Some builtins have none.
        return _ANYTHING
