"""Saves and loads the namespace.

The bytes are a pickle of plain data about the process, and then one pickle for each variable. Those
share one memo, and so what two variables shared stays shared.
"""

import contextlib
import gc
import importlib.util
import io
import os
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any, BinaryIO

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.worker import exports
from actwarden.runtime_guard.worker.compat import polars_threads
from actwarden.runtime_guard.worker.origins import Origins
from actwarden.runtime_guard.worker.saving import builders
from actwarden.runtime_guard.worker.saving.home import HomeFolder
from actwarden.runtime_guard.worker.saving.patience import Patience, TooSlow
from actwarden.runtime_guard.worker.saving.reducers import (
    CannotBeSaved,
    Reducers,
    SessionParts,
    what_cannot_be_saved,
)
from actwarden.runtime_guard.worker.saving.surroundings import ProcessChanges
from actwarden.runtime_guard.worker.saving.unpicklers import (
    CarefulUnpickler,
    OtherPython,
    QuickUnpickler,
)

_OF_ANY_MODULE = frozenset(
    f"__{name}__"
    for name in ["builtins", "name", "doc", "package", "loader", "spec", "warningregistry"]
)
_NUMPYS_STATE = "numpy's random state"
# The memo's first entry is the namespace itself, as `globals()` gives it.
_FIRST = b"c%s\nmodule_globals\n(V__main__\ntR\x94." % builders.__name__.encode()
# Of the time that is left: for the quick way, and for each variable in the careful one.
_SHARE_OF_ALL, _SHARE_OF_ONE = 0.8, 0.5
_BUFFER_BYTES = 2**16
_LONGEST_REASON = 200


class _Nowhere:
    def write(self, data: object) -> None:
        pass


class _NumpyState:
    def __reduce__(self) -> tuple[Any, ...]:
        return builders.seed_numpy, (sys.modules["numpy.random"].get_state(legacy=False),)


class SavedVariables:
    """One worker's end of `SaveVariables` and `LoadVariables`."""

    def __init__(
        self, namespace: dict[str, Any], origins: Origins, parts: SessionParts, home: HomeFolder
    ) -> None:
        self._home = home
        self._namespace = namespace
        self._origins = origins
        self._parts = parts
        self._process = ProcessChanges(origins.workspace)

    def get_ready(self) -> None:
        """In the worker, so that not each of its checkpoints has to."""
        with contextlib.suppress(Exception):
            import cloudpickle  # noqa: F401

    def transfer(self, request: messages.Transferring, pipe: int) -> messages.Transferred:
        is_saving = isinstance(request, messages.SaveVariables)
        lost: dict[str, str] = {}
        try:
            with _quietly(), open(pipe, "wb" if is_saving else "rb", _BUFFER_BYTES) as file:
                if isinstance(request, messages.SaveVariables):
                    with polars_threads.reducers() as of_polars:
                        reducers = Reducers(
                            self._origins,
                            self._parts,
                            of_polars,
                            keeps_handles=request.keeps_handles,
                        )
                        self._save(file, request, reducers, lost)
                else:
                    self._load(file, request, lost)
        except MemoryError:
            if request.careful or not is_saving:
                raise
            return messages.Transferred({}, "MemoryError")
        except BaseException as error:
            return messages.Transferred({}, _described(error))
        named = [*lost.items()][: messages.MAX_LOST - 1]
        named += [("...", f"and {len(lost) - len(named):,} more")] * (len(named) < len(lost))
        return messages.Transferred({_short(name): _short(why) for name, why in named})

    def _save(
        self,
        file: BinaryIO,
        request: messages.SaveVariables,
        reducers: Reducers,
        lost: dict[str, str],
    ) -> None:
        patience = Patience(request.seconds)
        if not request.keeps_handles:  # Within a session, the home stays.
            lost |= self._home.losses()
        variables = {
            name: value
            for name, value in self._namespace.copy().items()
            if type(name) is str and name not in _OF_ANY_MODULE
        }
        for name, value in [*variables.items()]:
            if what := what_cannot_be_saved(value, keeps_handles=request.keeps_handles):
                lost[name] = f"it is {what}"
            elif request.careful:
                try:
                    with patience.allowing(_SHARE_OF_ONE):
                        self._pickler(reducers, _Nowhere()).dump(value)
                except CannotBeSaved as error:
                    lost[name] = f"it holds {error}"
                except BaseException as error:
                    lost[name] = _described(error)
        # A class's own `__setstate__` or `__hash__` may use the imports and the functions.
        names = sorted(
            (name for name in variables if name not in lost), key=lambda n: _rank(variables[n])
        )
        if "numpy.random" in sys.modules:
            names.append(_NUMPYS_STATE)
            variables[_NUMPYS_STATE] = _NumpyState()
        header = {
            "python": "{}.{}".format(*sys.version_info),
            "bytecode": importlib.util.MAGIC_NUMBER,
            "names": names,
            "process": self._process.note(variables.values()),
            "session": self._parts.note(),
        }
        pickle.dump(header, file, 5)
        file.write(_FIRST)
        pickler = self._pickler(reducers, file)
        with patience.allowing(_SHARE_OF_ALL):
            for name in names:
                pickler.dump(variables[name])

    def _pickler(self, reducers: Reducers, file: object) -> pickle.Pickler:
        pickler = reducers.pickler(file)
        pickler.memo = {id(self._namespace): (0, self._namespace)}
        return pickler

    def _load(self, file: BinaryIO, request: messages.LoadVariables, lost: dict[str, str]) -> None:
        patience = Patience(request.seconds)
        header = pickle.load(file)
        lost |= self._process.repeat(header["process"])
        self._parts.repeat(header["session"])
        unpickler = CarefulUnpickler(file) if request.careful else QuickUnpickler(file)
        builders.parts = self._parts
        is_same = header["bytecode"] == importlib.util.MAGIC_NUMBER
        unpickler.other_python = None if is_same else header["python"]
        unpickler.load()
        share = _SHARE_OF_ONE if request.careful else _SHARE_OF_ALL
        with _unless_it_fails(self._namespace):
            for name in header["names"]:
                with patience.allowing(share, unpickler.may_be_interrupted):
                    value = unpickler.load()
                if failure := unpickler.failure_in(value):
                    lost[name] = _described(failure)
                elif name != _NUMPYS_STATE:
                    self._namespace[name] = value
        self._process.finish(header["process"])


def _rank(value: object) -> int:
    kinds = (types.ModuleType, types.FunctionType, type, object)
    return next(at for at, kind in enumerate(kinds) if issubclass(type(value), kind))


def _described(error: BaseException) -> str:
    if isinstance(error, OtherPython):
        return f"it holds a function or a class of Python {error}"
    if isinstance(error, TooSlow):
        return "it takes too long"
    if isinstance(error, MemoryError):
        return "there is too little memory left to copy it"
    return f"{type(error).__name__}: {exports.text_of(error, str)}".removesuffix(": ")


def _short(text: str) -> str:
    return exports.sendable(text)[:_LONGEST_REASON]


@contextlib.contextmanager
def _unless_it_fails(namespace: dict[str, Any]) -> Iterator[None]:
    before = namespace.copy()
    try:
        yield
    except BaseException:
        namespace.clear()
        namespace.update(before)
        raise


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What is printed meanwhile is no action's output."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():  # It would find nothing, and make a checkpoint copy each page.
            gc.disable()
            stack.callback(gc.enable)
        with contextlib.suppress(OSError), io.FileIO(os.devnull, "w") as nowhere:
            for number in (1, 2):
                stack.callback(os.close, spare := os.dup(number))
                stack.callback(os.dup2, spare, number)
                os.dup2(nowhere.fileno(), number)
        yield
