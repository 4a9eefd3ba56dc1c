"""Lets a framework choose the name and the signature of the call that ends a task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn


@dataclass(frozen=True, slots=True)
class FinalAnswer:
    """Given among the tools, it ends an action as `final_answer` does, and may take that name.

    The action sees the signature and the docstring of `like`, which the gate never calls. The
    result is `finished`, and its `value` is a dict of the arguments by parameter name.
    """

    like: Callable[..., Any]

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A FinalAnswer is called only by an action.")
