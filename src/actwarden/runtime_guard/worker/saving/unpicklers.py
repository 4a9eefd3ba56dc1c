"""The two readers of saved variables: a quick one, and one that goes on after a failure."""

import pickle
from collections import defaultdict
from collections.abc import Callable
from typing import Any, BinaryIO

# They make or hold bytecode, which another Python would crash on.
_OF_ONE_PYTHON = (
    "code",
    "adopted_code",
    "empty_class",
    "_make_skeleton_class",
    "_make_skeleton_enum",
)
# How many objects each takes from the stack. None is all since the last mark.
_MAKING = {
    **dict.fromkeys((pickle.REDUCE, pickle.NEWOBJ, pickle.STACK_GLOBAL, pickle.TUPLE2), 2),
    **dict.fromkeys((pickle.NEWOBJ_EX, pickle.TUPLE3), 3),
    **dict.fromkeys((pickle.TUPLE, pickle.FROZENSET)),
    pickle.TUPLE1: 1,
}
# These change the object beneath those.
_CHANGING = {
    **dict.fromkeys((pickle.APPEND, pickle.BUILD), 1),
    **dict.fromkeys((pickle.APPENDS, pickle.SETITEMS, pickle.ADDITEMS)),
    pickle.SETITEM: 2,
}
_WITHOUT_PARTS = frozenset((str, bytes, int, float, bool, type(None)))
_SETTERS = ("set_attributes", "_class_setstate", "_function_setstate", "fill_enum")


class OtherPython(Exception):
    """Its text names the Python that saved the variables."""


class _Finding:
    """What both unpicklers do with a name."""

    other_python: str | None

    def find_class(self, module: str, name: str) -> Any:
        is_ours = module.startswith((__package__, "cloudpickle"))
        if self.other_python and is_ours and name in _OF_ONE_PYTHON:
            raise OtherPython(self.other_python)
        return super().find_class(module, name)  # type: ignore[misc]


class QuickUnpickler(_Finding, pickle.Unpickler):
    """It is of no use after an error, as later variables refer to earlier objects by number."""

    def failure_in(self, value: object) -> BaseException | None:
        return None

    def may_be_interrupted(self) -> bool:
        return True


class _Absent:
    """Takes the place of an object that could not be made."""


class CarefulUnpickler(_Finding, pickle._Unpickler):  # noqa: SLF001
    """Notes which objects could not be made, and which others hold those."""

    stack: list[Any]
    metastack: list[list[Any]]

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._failures: dict[int, BaseException] = {}
        self._holders: dict[int, list[int]] = defaultdict(list)
        self._is_operating = False
        self._kept: list[object] = []
        """So that no id is used twice."""
        self.dispatch = {**self.dispatch}  # type: ignore[misc]
        for operations in (_MAKING, _CHANGING):
            for (code,), count in operations.items():
                self.dispatch[code] = self._watched(
                    self.dispatch[code], count, is_making=operations is _MAKING
                )

    def failure_in(self, value: object) -> BaseException | None:
        return self._failures.get(id(value))

    def may_be_interrupted(self) -> bool:
        """Only in a step whose failure it can make good."""
        return self._is_operating

    def _watched(
        self, operate: Callable[[Any], None], count: int | None, *, is_making: bool
    ) -> Callable[[Any], None]:
        def watched(_: object) -> None:
            below = self.metastack[-1] if count is None else self.stack
            marks, height = len(self.metastack) - (count is None), len(below) - (count or 0)
            parts = self.stack[-count:] if count else self.stack[:]
            failure = next(filter(None, map(self.failure_in, parts)), None)
            if failure is None and not is_making:
                failure = self.failure_in(below[height - 1])
            # A class or a function that exists already is filled in by a call.
            is_setter = is_making and count == 2 and _is_setter(parts[0])
            if failure is None or operate is pickle._Unpickler.dispatch[pickle.TUPLE2[0]]:  # noqa: SLF001
                try:
                    self._operate(operate)
                except MemoryError:
                    raise
                except BaseException as error:
                    failure = error.with_traceback(None)
                else:
                    self._note(parts[1][0] if is_setter else self.stack[-1], parts, failure)
                    return
            del self.metastack[marks:], below[height:]
            self.stack, self.append = below, below.append
            if is_making:
                below.append(_Absent())
            if is_setter:
                self._note(parts[1][0], [], failure)
            self._note(below[-1], [], failure)

        return watched

    def _operate(self, operate: Callable[[Any], None]) -> None:
        try:
            self._is_operating = True
            operate(self)
        finally:
            self._is_operating = False

    def _note(self, holder: object, parts: list[object], failure: BaseException | None) -> None:
        if type(holder) in _WITHOUT_PARTS:
            return
        self._kept += holder, parts
        for part in parts:
            if type(part) not in _WITHOUT_PARTS:
                self._holders[id(part)].append(id(holder))
        pending = [id(holder)]
        while pending and failure is not None:
            if (each := pending.pop()) not in self._failures:
                self._failures[each] = failure
                pending += self._holders[each]


def _is_setter(value: object) -> bool:
    return type(value) is type(_is_setter) and getattr(value, "__name__", None) in _SETTERS
