"""The functions that saved variables call, as they are loaded. Saved files hold their names."""

import functools
import importlib
import linecache
import marshal
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any, cast

import msgspec

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.codec import Handle
from actwarden.runtime_guard.worker.host_connection import CallRefused, ImportRefused, Refusal

if TYPE_CHECKING:
    from actwarden.runtime_guard.worker.saving.reducers import SessionParts

parts = cast("SessionParts", None)
"""Those of this worker, once it loads."""

OWN_CLASSES: dict[str, type] = {
    each.__name__: each for each in (Handle, Refusal, CallRefused, ImportRefused)
}
"""Actions see them as `actwarden`'s, where pickle would not find them."""


def module_globals(name: str) -> dict[str, Any]:
    return vars(importlib.import_module(name))


def member(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def own_class(name: str) -> type:
    return OWN_CLASSES[name]


def code(data: bytes, source: Any) -> CodeType:
    """`source` is linecache's entry, if it is from an action."""
    made: CodeType = marshal.loads(data)
    if source is not None:
        linecache.cache[made.co_filename] = source
    return made


def adopted_code(data: bytes, source: Any) -> CodeType:
    """What an action gave to `exec`, which the guardrail must go on watching."""
    return parts.adopt(code(data, source))


def tool(spec: bytes) -> object:
    return parts.stub(msgspec.msgpack.decode(spec, type=messages.ToolSpec))


def final_answer() -> object:
    return parts.final_answer


def function(body: CodeType, module: str, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(body, module_globals(module), closure=closure)


def cell() -> CellType:
    return CellType()


def set_attributes(target: object, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def cached(wrapped: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(wrapped)


def single_dispatch(registry: dict[type, Callable[..., Any]]) -> object:
    made = functools.singledispatch(registry[object])
    for kind, each in registry.items():
        made.register(kind, each)
    return made


def exception(kind: type[BaseException], arguments: tuple[object, ...]) -> BaseException:
    """Its `__init__` need not take what it passes on as `args`."""
    made = kind.__new__(kind)
    made.args = arguments
    return made


def seed_numpy(state: Any) -> None:
    importlib.import_module("numpy.random")
    sys.modules["numpy.random"].set_state(state)


def as_an_action(build: Callable[..., object], *arguments: object) -> object:
    """Makes the call that an action's `__reduce__` asks for, where the guardrail sees it."""
    return build(*arguments)


as_an_action.__code__ = as_an_action.__code__.replace(co_filename="<action 0>")
