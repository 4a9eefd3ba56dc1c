"""How the objects that only a session has are taken apart. cloudpickle does the rest."""

import functools
import io
import linecache
import marshal
import operator
import pickle
import socket
import sys
import threading
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.codec import Handle
from actwarden.runtime_guard.worker import imported_records, tool_errors, tools
from actwarden.runtime_guard.worker.origins import Origins
from actwarden.runtime_guard.worker.saving import annotations, builders, classes

Reduce = Callable[[Any], Any]

_NEVER: tuple[tuple[type | tuple[type, ...], str], ...] = (
    (Handle, "a handle to an object of the host's"),
    ((types.GeneratorType, types.AsyncGeneratorType), "a generator"),
    (types.CoroutineType, "a coroutine"),
    ((type(threading.Lock()), type(threading.RLock())), "a lock"),
    (threading.Thread, "a thread"),
    (socket.socket, "a connection"),
    (io.IOBase.__mro__[1], "a file object"),  # The abstract class would ask each of its subclasses.
)
# Each is one of its kind, and a copy would not do.
_SINGLE = {
    "builtins": ("__import__", "input"),
    "importlib": ("__import__", "import_module"),
    "dataclasses": ("MISSING", "KW_ONLY"),
    "numpy.random.mtrand": ("_rand",),
    "os": ("environ",),
    "random": ("_inst",),
    "sys": ("stdin", "stdout", "stderr"),
}
_OF_A_FUNCTION = "name qualname module doc defaults kwdefaults type_params dict"
_CACHED = type(functools.cache(len))
_DISPATCHING = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


class SessionParts(NamedTuple):
    """What saving and loading need of the interpreter."""

    final_answer: object
    has_adopted: Callable[[types.CodeType], bool]
    adopt: Callable[[types.CodeType], types.CodeType]
    stub: Callable[[messages.ToolSpec], object]
    note: Callable[[], dict[str, Any]]
    """Gives the interpreter's own state, as plain data."""
    repeat: Callable[[dict[str, Any]], None]


class CannotBeSaved(Exception):
    """Its text says what the object is."""


def what_cannot_be_saved(value: object, *, keeps_handles: bool) -> str | None:
    """By its class alone."""
    kind = type(value)
    if issubclass(kind, io.BytesIO | io.StringIO):
        return None
    # The host saves what is behind a sealed value.
    if kind is Handle and (keeps_handles or repr(value).startswith("<sealed ")):
        return None
    if value is sys.stdout or value is sys.stderr or value is sys.stdin:
        return None
    return next((what for kinds, what in _NEVER if issubclass(kind, kinds)), None)


class Reducers:
    """Makes picklers for one saving."""

    def __init__(
        self,
        origins: Origins,
        parts: SessionParts,
        of_libraries: dict[type, Reduce],
        *,
        keeps_handles: bool,
    ) -> None:
        self._origins = origins
        self._parts = parts
        self._keeps_handles = keeps_handles
        self._plain: set[type] = set()
        self._single = {
            id(getattr(sys.modules[module], name, self)): (module, name)
            for module, names in _SINGLE.items()
            if module in sys.modules
            for name in names
        }
        self._kinds_of_single = {type(builders.member(*each)) for each in self._single.values()}
        self._by_type: dict[type, Reduce] = {
            types.FunctionType: self._function,
            types.CodeType: self._code,
            types.CellType: _cell,
            _CACHED: _cached,
            functools.cached_property: _cached_property,
            **annotations.reducers(),
            **of_libraries,
        }
        if "numpy" in sys.modules:
            self._by_type[sys.modules["numpy"].ndarray] = _array

    def pickler(self, file: Any) -> pickle.Pickler:
        import cloudpickle

        made: Any = cloudpickle.Pickler(file, 5)
        theirs, plain = made.reducer_override, self._plain

        def reducer_override(value: object) -> Any:
            if type(value) in plain:
                return NotImplemented
            parts = self._reduce(value)
            if parts is not NotImplemented:
                return parts
            parts = theirs(value)
            is_own_class = issubclass(type(value), type) and value.__module__ == "__main__"
            return classes.reduce(value, parts) if is_own_class else parts

        made.reducer_override = reducer_override
        # Theirs is a chain, which is slow to miss in.
        vars(pickle.Pickler)["dispatch_table"].__set__(made, dict(made.dispatch_table))
        return typing.cast(pickle.Pickler, made)

    def _reduce(self, value: Any) -> Any:
        kind: Any = type(value)
        if id(value) in self._single:
            return builders.member, self._single[id(value)]
        if reduce := self._by_type.get(kind):
            return reduce(value)
        if issubclass(kind, type):
            return self._class(value)
        if what := what_cannot_be_saved(value, keeps_handles=self._keeps_handles):
            raise CannotBeSaved(what)
        if self._has_its_own_way(kind):
            parts = value.__reduce_ex__(5)
            if isinstance(parts, str) or getattr(parts[0], "__module__", None) == "copyreg":
                return parts
            return builders.as_an_action, (parts[0], *parts[1]), *parts[2:]
        if kind.__module__ == "__main__" and kind.__reduce__ is BaseException.__reduce__:
            return builders.exception, (kind, value.args), vars(value) or None
        if kind not in self._kinds_of_single and kind is not Handle:
            self._plain.add(kind)
        return NotImplemented

    def _has_its_own_way(self, kind: type) -> bool:
        bodies = (getattr(each, "__code__", None) for each in (kind.__reduce__, kind.__reduce_ex__))
        return any(each and self._origins.is_own(each.co_filename) for each in bodies)

    def _class(self, kind: type) -> Any:
        if builders.OWN_CLASSES.get(kind.__name__) is kind:
            return builders.own_class, (kind.__name__,)
        if kind.__module__ != "__main__":
            return NotImplemented
        parts = imported_records.reduce_class(kind)
        return parts or tool_errors.reduce_class(kind) or NotImplemented

    def _code(self, code: types.CodeType) -> Any:
        is_action = self._origins.is_action(code.co_filename)
        source = linecache.cache.get(code.co_filename) if is_action else None
        build = builders.adopted_code if self._parts.has_adopted(code) else builders.code
        return build, (marshal.dumps(code), source)

    def _function(self, function: types.FunctionType) -> Any:
        """cloudpickle would give it a copy of its globals, and cells of its own."""
        if function in tools.specs:
            return builders.tool, (msgspec.msgpack.encode(tools.specs[function]),)
        if function is self._parts.final_answer:
            return builders.final_answer, ()
        if _is_importable(function):
            return function.__qualname__
        if function.__code__ is _DISPATCHING:
            return builders.single_dispatch, (dict(vars(function)["registry"]),)
        module = function.__globals__.get("__name__", "")
        if getattr(sys.modules.get(module), "__dict__", None) is not function.__globals__:
            return NotImplemented
        names = (f"__{name}__" for name in _OF_A_FUNCTION.split())
        state = {name: getattr(function, name) for name in names if hasattr(function, name)}
        state["__annotations__"] = annotations.of(function)
        arguments = function.__code__, module, function.__closure__
        return builders.function, arguments, state, None, None, builders.set_attributes


def _is_importable(value: Any) -> bool:
    found = None if value.__module__ == "__main__" else sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _array(array: Any) -> Any:
    """numpy would copy one of times, where it passes the memory of any other."""
    if array.dtype.kind in "mM" and array.ndim:
        return operator.methodcaller("view", array.dtype), (array.view("i8"),)
    return NotImplemented


def _cell(cell: types.CellType) -> Any:
    try:
        state = {"cell_contents": cell.cell_contents}
    except ValueError:
        state = {}
    return builders.cell, (), state, None, None, builders.set_attributes


def _cached(function: Any) -> Any:
    if _is_importable(function):
        return NotImplemented
    return builders.cached, (function.__wrapped__, function.cache_parameters())


def _cached_property(member: "functools.cached_property[Any]") -> Any:
    return functools.cached_property, (member.func,), {"attrname": member.attrname}
