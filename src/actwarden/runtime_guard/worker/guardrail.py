"""Asks the host about the imports and calls that show only while an action runs.

Like the static check, this refuses early and explains. An action can get around it.
"""

import builtins
import importlib
import importlib.util
import opcode
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType, ModuleType
from typing import Any

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.worker import callees
from actwarden.runtime_guard.worker.activity import ActivityRecorder
from actwarden.runtime_guard.worker.compat.kernel_objects import CountedMap
from actwarden.runtime_guard.worker.exports import sendable
from actwarden.runtime_guard.worker.host_connection import (
    CallRefused,
    HostConnection,
    ImportRefused,
)
from actwarden.runtime_guard.worker.origins import Origins

_IMPORT_NAME = opcode.opmap["IMPORT_NAME"]
# It stands in for a native function, which has no frame.
_NEW_MAP = CountedMap.__new__.__code__


class GuardrailHooks:
    """The hooks by which the worker sees an action's imports and calls."""

    def __init__(
        self,
        config: messages.Guardrail,
        host: HostConnection,
        origins: Origins,
        activity: ActivityRecorder,
    ) -> None:
        self._activity = activity
        self._watching = False
        self._config = config
        self._host = host
        self._origins = origins
        self._suspect = re.compile("(?!)" if config.calls is None else config.calls)
        self._cleared: set[tuple[str, tuple[str, ...]]] = set()
        self._cleared_at = (0, "")
        self._rechecked: set[str] = set()
        self._ever_imported: set[tuple[str, ...]] = set()
        """With the host's leave. A module of the workspace imports them again as it is loaded."""
        # What the action has given to `exec` or `eval`, by id, as code compares by value.
        self._adopted: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()
        if config.imports:
            self.watch_imports()

    def events(self) -> list[str]:
        """The audit events that `on_event` needs."""
        if self._config.calls is not None:
            return [*callees.AUDITED]
        return ["exec"] if self._config.imports else []

    def on_event(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        """`frame` is the one in which the operation takes place."""
        entry = None
        while frame is not None and not self._is_own(frame):
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                return
            if frame.f_code is not _NEW_MAP:
                entry = frame
            frame = frame.f_back
        if frame is None:
            return
        if entry is not None:
            # What counts is the function that the action called, not what that does for itself.
            name, is_standard_function = callees.public_name(entry)
            # A native library has no frame, and DuckDB looks at its caller's to find a table.
            if name == "inspect.currentframe" and not callees.called_at(frame, (name,)):
                return
            self._judge_call("call" if is_standard_function else "method", (name,))
            return
        names = callees.audited_as(event, arguments)
        if event != "exec" and not any(map(self._suspect.match, names)):
            return
        if not (names := callees.called_at(frame, names)):
            return
        if event == "exec" and len(names) > 1 and isinstance(arguments[0], CodeType):
            names = ("exec",) if callees.is_statements(arguments[0]) else ("eval",)
        self._judge_call("call", names)
        if event == "exec" and isinstance(arguments[0], CodeType):
            self.adopt(arguments[0])

    def adopt(self, code: CodeType) -> CodeType:
        self._adopted.update((id(each), each) for each in _with_nested(code))
        return code

    def has_adopted(self, code: CodeType) -> bool:
        return id(code) in self._adopted

    def note(self) -> tuple[set[str], set[tuple[str, ...]]]:
        """What is saved with the variables."""
        return self._rechecked, self._ever_imported

    def repeat(self, rechecked: set[str], imported: set[tuple[str, ...]]) -> None:
        self._rechecked |= rechecked
        self._ever_imported |= imported

    def recheck(self, action: str) -> None:
        """Ask about the import statements of the action with this file name, whenever they run."""
        self._rechecked.add(action)

    def watch_imports(self) -> None:
        if self._watching:
            return
        self._watching = True
        import_module = importlib.import_module

        def guarded(original: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
            def __import__(
                name: str,
                globals: Mapping[str, object] | None = None,
                locals: Mapping[str, object] | None = None,
                fromlist: Sequence[str] | None = (),
                level: int = 0,
            ) -> ModuleType:
                try:
                    frame = sys._getframe().f_back
                    if frame and not level and self._asks_for_import(frame, globals, fromlist):
                        self._on_import(name, fromlist, checked=self._was_checked(frame))
                    return original(name, globals, locals, fromlist, level)
                except BaseException as error:
                    _leave_out_guard(error)
                    raise

            return _as_import_machinery(__import__)

        @_as_import_machinery
        def guarded_import_module(name: str, package: str | None = None) -> ModuleType:
            try:
                frame = sys._getframe().f_back
                if frame and self._is_own(frame) and isinstance(name, str):
                    relative = name.startswith(".") and package
                    self._on_import(
                        importlib.util.resolve_name(name, package) if relative else name
                    )
                return import_module(name, package)
            except BaseException as error:
                _leave_out_guard(error)
                raise

        vars(builtins).update(__import__=guarded(builtins.__import__))
        vars(importlib).update(
            __import__=guarded(importlib.__import__), import_module=guarded_import_module
        )

    def _asks_for_import(self, frame: FrameType, scope: object, fromlist: object) -> bool:
        code = frame.f_code
        if not self._is_own(frame):
            return False
        if code.co_code[frame.f_lasti] == _IMPORT_NAME:
            return True
        # Native code has no frame of its own. It imports with just these arguments.
        native = scope is frame.f_globals and type(fromlist) is list and not fromlist
        if native and "__import__" in code.co_names:
            return bool(callees.called_at(frame, ("__import__",)))
        return not native

    def _was_checked(self, frame: FrameType) -> bool:
        code = frame.f_code
        is_statement = code.co_code[frame.f_lasti] == _IMPORT_NAME
        recheck = self._config.recheck or code.co_filename in self._rechecked
        return is_statement and not recheck and self._origins.is_action(code.co_filename)

    def _on_import(self, module: object, members: object = None, *, checked: bool = False) -> None:
        if not isinstance(module, str) or module in ("", "__main__"):
            return
        self._activity.note_import(module)
        if self._config.imports and not checked:
            listed = members if isinstance(members, list | tuple) else ()
            named = [each for each in listed if isinstance(each, str) and each != "*"]
            step = messages.MAX_NAMES - 1
            for start in range(0, len(named) or 1, step):
                self._judge("import", (module, *named[start : start + step]), ImportRefused)

    def _judge_call(self, about: messages.About, names: tuple[str, ...]) -> None:
        if any(map(self._suspect.match, filter(None, names))):
            self._judge(about, names, CallRefused)

    def _judge(self, about: messages.About, names: tuple[str, ...], error: type[Exception]) -> None:
        if self._host.is_transferring and about == "import" and names in self._ever_imported:
            return
        if self._host.is_transferring or not self._is_cleared(about, names):
            sent = [sendable(name)[: messages.MAX_NAME] for name in names[: messages.MAX_NAMES]]
            if (refusal := self._host.ask(about, tuple(sent))) is not None:
                raise error(refusal)
            self._cleared.add((about, names))
            if about == "import":
                self._ever_imported.add(names)

    def _is_cleared(self, about: str, names: tuple[str, ...]) -> bool:
        # An answer holds until the next action, or the next tool call, which `after` may await.
        if (now := (self._host.tool_calls, self._origins.current)) != self._cleared_at:
            self._cleared_at, self._cleared = now, set()
        return (about, names) in self._cleared

    def _is_own(self, frame: FrameType) -> bool:
        code = frame.f_code
        if code.co_filename.startswith("/") or not self._adopted:
            return self._origins.is_own(code.co_filename)
        return id(code) in self._adopted or self._origins.is_own(code.co_filename)


def _as_import_machinery(function: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
    """`warnings` looks past frames of this name for the line that made the import."""
    function.__code__ = function.__code__.replace(co_filename="<frozen importlib._bootstrap>")
    return function


def _leave_out_guard(error: BaseException) -> None:
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    pending = [code]
    while pending:
        yield (code := pending.pop())
        pending += [each for each in code.co_consts if isinstance(each, CodeType)]
