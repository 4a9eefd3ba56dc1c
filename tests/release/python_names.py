"""Describes modules and objects by the names that users write, not by where they are defined."""

import dataclasses
import enum
import inspect
from collections.abc import Mapping

import pydantic

import actwarden

_KINDS = inspect.Parameter
# Only actwarden makes these.
_NOT_CONSTRUCTED = ("actwarden.Session", "actwarden.Code")


def of_module(module, names=None):
    exported = {name: getattr(module, name) for name in names or module.__all__}
    facts = {}
    for name, value in exported.items():
        path = f"{module.__name__}.{name}"
        if inspect.isclass(value):
            facts |= _of_class(path, value, exported)
        elif callable(value):
            facts |= _of_function(path, value, "function")
        else:
            facts[path] = "value"
    return facts


def of_instance(path, value, skip=()):
    """The attributes that an object has, and those of the records that it holds."""
    facts = {}
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        for each in value:
            facts |= of_instance(f"{path}[]", each, skip)
    elif _is_ours(type(value)) and not isinstance(value, enum.Enum):
        for name in _fields(type(value)) or getattr(value, "__dict__", ()):
            if not name.startswith("_"):
                facts[f"{path}.{name}"] = "attribute"
                if name not in skip:
                    facts |= of_instance(f"{path}.{name}", getattr(value, name), skip)
    return facts


def _of_class(path, cls, exported):
    facts = {path: "class"}
    for base in cls.__mro__[1:]:
        is_public = base in exported.values() or base.__module__ == "builtins"
        is_public |= base.__name__ in actwarden.__all__ and _is_ours(base)
        if is_public and base is not object:
            facts[f"{path} is a {base.__name__}"] = True
    if issubclass(cls, enum.Enum):
        return facts | {f"{path}.{name}": each.value for name, each in cls.__members__.items()}
    own = [base for base in cls.__mro__ if _is_ours(base)]
    # A framework's constructor, and what pydantic adds to a model, change with those libraries.
    is_made_here = any({"__init__", "__new__"} & vars(base).keys() for base in own)
    if is_made_here and path not in _NOT_CONSTRUCTED:
        constructor = cls.__new__ if issubclass(cls, tuple | str) else cls.__init__
        facts[f"{path}()"] = _spelled(constructor)[1:]
    for name in {name for base in own for name in vars(base) if _is_public(name)}:
        member = inspect.getattr_static(cls, name)
        if isinstance(member, classmethod | staticmethod):
            facts |= _of_function(f"{path}.{name}", getattr(cls, name), "function")
        elif inspect.isfunction(member):
            facts |= _of_function(f"{path}.{name}", member, "method")
        else:
            facts[f"{path}.{name}"] = "attribute"
    return facts | {f"{path}.{name}": "attribute" for name in _fields(cls) if _is_public(name)}


def _of_function(path, function, kind):
    parameters = _spelled(function)[kind == "method" :]
    kind = f"async {kind}" if inspect.iscoroutinefunction(function) else kind
    if path.endswith("__"):  # Python itself calls these.
        return {path: kind}
    return {path: kind, f"{path}()": parameters}


def _spelled(function):
    spelled = []
    parameters = inspect.signature(function).parameters.values()
    for each in parameters:
        if each.kind is _KINDS.KEYWORD_ONLY and not {"*", "*args"} & {*spelled}:
            spelled.append("*")
        name = {_KINDS.VAR_POSITIONAL: "*args", _KINDS.VAR_KEYWORD: "**kwargs"}.get(each.kind)
        default = "" if each.default is each.empty else f"={_literal(each.default)}"
        spelled.append(name or each.name + default)
    if count := sum(each.kind is _KINDS.POSITIONAL_ONLY for each in parameters):
        spelled.insert(count, "/")
    return spelled


def _literal(value):
    if isinstance(value, enum.Enum):
        return repr(value.value)
    is_plain = value is None or isinstance(value, int | float | str | bytes) or value == ()
    return repr(value) if is_plain else "..."


def _fields(cls):
    if dataclasses.is_dataclass(cls):
        return [each.name for each in dataclasses.fields(cls)]
    if issubclass(cls, pydantic.BaseModel):
        foreign = next(base for base in cls.__mro__ if not _is_ours(base))
        inherited = () if foreign is pydantic.BaseModel else getattr(foreign, "model_fields", ())
        return [name for name in cls.model_fields if name not in inherited]
    return getattr(cls, "_fields", None) or getattr(cls, "__struct_fields__", ())


def _is_public(name):
    protocols = ("enter", "exit", "aenter", "aexit", "iter", "call", "len", "getitem", "contains")
    if name in ("model_config", "model_post_init"):
        return False
    return not name.startswith("_") or name in [f"__{each}__" for each in protocols]


def _is_ours(cls):
    return cls.__module__.partition(".")[0] == "actwarden"
