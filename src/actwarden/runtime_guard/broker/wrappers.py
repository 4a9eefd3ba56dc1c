"""Reads from a decorator's code whether it hands its arguments on as they came.

Code that is not recognised counts as code that changes them.
"""

import contextlib
import dis
import functools
import inspect
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

_Kinds = inspect.Parameter
_CACHE = type(functools.cache(len))
_DISPATCH = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
# These only pack the arguments of a call, and differ between Python's versions.
_PACKING = re.compile(
    "PUSH_NULL|PRECALL|EXTENDED_ARG|NOP|BUILD_(LIST|MAP)|LIST_(EXTEND|APPEND|TO_TUPLE)|DICT_MERGE"
    "|CALL_INTRINSIC_1"
)
_CHANGES_A_DICT = (
    r"(\.(pop|popitem|update|setdefault|clear)|\S+( \.\S+| CALL)* (STORE|DELETE)_SUBSCR)"
)


class Wrapper(NamedTuple):
    """One that may change the arguments."""

    own: inspect.Signature | None
    """What its own code takes."""
    touches: frozenset[str]
    """The parameters that it may set or move, even if they are given by name."""
    may_fill: bool = True
    """Whether it may set one that is left out. If not, it can only shift positions."""


def changing_wrapper(wrapper: Any, inner: inspect.Signature) -> Wrapper | None:
    """None if `wrapper.__wrapped__`, whose signature is `inner`, gets just what `wrapper` does."""
    if isinstance(wrapper, _CACHE | staticmethod):
        return None
    # pydantic's `validate_call` moves no value, unless `**kwargs` lets an alias in.
    is_validated = getattr(wrapper, "__dict__", {}).get("raw_function") is wrapper.__wrapped__
    if is_validated and all(p.kind is not p.VAR_KEYWORD for p in inner.parameters.values()):
        return None
    function = wrapper if type(wrapper) is types.FunctionType else type(wrapper).__call__
    if not isinstance(function, types.FunctionType):
        return Wrapper(None, frozenset())
    if function.__code__ is _DISPATCH:
        return None
    parameters = [*own_signature(function).parameters.values()]
    held = dict(_enclosed(function))
    if function is not wrapper and parameters:
        attributes = getattr(wrapper, "__dict__", {})
        held |= {f"{parameters[0].name} .{name}": each for name, each in attributes.items()}
        parameters = parameters[parameters[0].kind is not _Kinds.VAR_POSITIONAL :]
    steps = _steps(function.__code__)
    callees = [re.escape(name) for name, each in held.items() if each is wrapper.__wrapped__]
    # An attribute of the wrapped function, such as its name, is no call of it.
    use = rf" (?:{'|'.join(callees) or '(?!)'}) (?!\.)(?=(.*?) ?\bCALL|)"
    uses = [each.split() for each in re.findall(use, steps)]
    calls = [[word for word in each if not word.isdigit()] for each in uses]
    changed = {
        p.name
        for p in parameters
        if f" ={p.name} " in steps or re.search(f" {p.name} {_CHANGES_A_DICT} ", steps)
    }
    names = [each.name for each in parameters]
    moved = {p.name for p in parameters if not _keeps_place(p, calls, inner)} | changed
    if calls and not moved and all(call == names for call in calls):
        # Other code that gets the arguments, as in `run(function, *args)`, may add one in front.
        is_starred = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)
        is_direct = steps.count(" CALL_FUNCTION_EX ") == len(calls) * is_starred and all(
            int(word) == place for each in uses for place, word in enumerate(each) if word.isdigit()
        )
        return None if is_direct else Wrapper(inspect.Signature(parameters), frozenset(), False)
    mentioned = _texts([*_constants(function.__code__), *held.values()])
    named = {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    return Wrapper(inspect.Signature(parameters), frozenset({*mentioned, *(moved & named)}))


def own_signature(function: types.FunctionType) -> inspect.Signature:
    """That of its code, whatever `__wrapped__` or `__signature__` claim."""
    bare = types.FunctionType(
        function.__code__, {}, None, function.__defaults__, function.__closure__
    )
    bare.__kwdefaults__ = function.__kwdefaults__
    return inspect.signature(bare)


def _keeps_place(own: inspect.Parameter, calls: list[list[str]], inner: inspect.Signature) -> bool:
    if own.kind in (own.VAR_POSITIONAL, own.VAR_KEYWORD):
        return True
    if own.name not in inner.parameters:
        return own.default is own.empty and own.kind is not own.KEYWORD_ONLY
    place = [*inner.parameters].index(own.name)
    same_default = own.default is own.empty or own.default is inner.parameters[own.name].default
    return same_default and {(*call[place : place + 1],) for call in calls} == {(own.name,)}


@functools.lru_cache(256)
def _steps(code: types.CodeType) -> str:
    """Its instructions as words: `x` reads a variable, `=x` sets one, and `.x` is an attribute.

    A number says how many arguments a call has just put before its `*args`.
    """
    words = []
    for step in dis.get_instructions(code):
        operation = step.opname
        names = [*step.argval] if isinstance(step.argval, tuple) else [step.argval]
        if operation.startswith("LOAD_FAST"):
            # A cell is loaded like this only for an inner function, whose code is read below.
            words += [name for name in names if name not in code.co_freevars + code.co_cellvars]
        elif operation in ("LOAD_DEREF", "LOAD_GLOBAL"):
            words += names
        elif operation == "STORE_FAST_LOAD_FAST":
            words += [f"={names[0]}", names[1]]
        elif operation.startswith(("STORE_FAST", "STORE_DEREF")):
            words += [f"={name}" for name in names]
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            words.append(f".{step.argval}")
        elif operation == "BUILD_LIST" and step.arg:
            words.append(str(step.arg))
        elif not _PACKING.fullmatch(operation):
            words.append(operation)
    inner = (_steps(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return f" {' '.join(words)} {''.join(inner)}"


def _enclosed(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    code, scope = function.__code__, function.__globals__
    yield from ((name, scope[name]) for name in code.co_names if name in scope)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield name, cell.cell_contents


def _constants(code: types.CodeType) -> Iterator[object]:
    for each in code.co_consts:
        yield from _constants(each) if isinstance(each, types.CodeType) else [each]


def _texts(values: list[object]) -> Iterator[str]:
    for value in values:
        items: Any = [value]
        if isinstance(value, tuple | list | set | frozenset):
            items = [*value]
        elif type(value) is dict:
            items = [*value, *value.values()]
        yield from (each for each in items if isinstance(each, str))
