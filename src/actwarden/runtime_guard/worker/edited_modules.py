"""Keeps a module that has been edited from being served as it was, here or in a child Python."""

import builtins
import contextlib
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from types import CodeType, FrameType, ModuleType
from typing import Any

from actwarden.runtime_guard.worker.compat import stale_bytecode

# A file's times move in steps of up to 10 ms, and lag by as much.
_TICK_SECONDS = 0.02


class EditedModules:
    """The modules that were loaded from the workspace, and the version of each one's file.

    Once one module from these folders has changed, the next import forgets them all.

    All, because each holds on to what it has imported from the others.
    """

    def __init__(self, folders: Iterable[bytes]) -> None:
        self._prefixes = tuple(os.path.join(os.fsdecode(each), "") for each in folders)
        self._versions: dict[str, tuple[int, ...] | None] = {}
        self._importing = threading.local()
        stale_bytecode.install()
        # Older releases of pytest trust their own cache by a source's size and second too.
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
        vars(builtins).update(__import__=self._checked(builtins.__import__))
        vars(importlib).update(
            import_module=self._checked(importlib.import_module),
            reload=_even_if_forgotten(importlib.reload),
        )

    def events(self) -> list[str]:
        return ["exec"]

    def on_event(self, _event: str, arguments: tuple[Any, ...], _: FrameType | None) -> None:
        if isinstance(code := arguments[0], CodeType):
            self._note(code.co_filename)

    def _note(self, path: str) -> None:
        if not path.startswith(self._prefixes) or "/site-packages/" in path:
            return
        with contextlib.suppress(OSError):
            # Or an edit straight after this import could leave the file's times as they are.
            if 0 <= (age := time.time() - os.stat(path).st_ctime) < _TICK_SECONDS:
                time.sleep(_TICK_SECONDS - age)
        self._versions[path] = _version(path)

    def _checked(self, original: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
        def __import__(name: str, *rest: Any, **options: Any) -> ModuleType:
            # A module's own import statements may be in a loop, and follow one that was checked.
            scope = rest[0] if rest else None
            is_statement = type(scope) is dict and scope.get("__name__") != "__main__"
            if is_statement or getattr(self._importing, "now", False):
                return original(name, *rest, **options)
            self._forget_if_edited()
            self._importing.now = True
            try:
                return original(name, *rest, **options)
            finally:
                self._importing.now = False

        # `warnings` looks past frames of this name for the line that made the import.
        __import__.__code__ = __import__.__code__.replace(
            co_filename="<frozen importlib._bootstrap>"
        )
        return __import__

    def _forget_if_edited(self) -> None:
        if all(_version(path) == known for path, known in self._versions.copy().items()):
            return
        paths, self._versions = self._versions, {}
        for name, module in sys.modules.copy().items():
            if name != "__main__" and _attributes(module).get("__file__") in paths:
                del sys.modules[name]
                # A namespace package has no file, and stays.
                package, _, member = name.rpartition(".")
                if (above := _attributes(sys.modules.get(package))).get("__file__") is None:
                    above.pop(member, None)
        importlib.invalidate_caches()


def _even_if_forgotten(reload: Callable[[ModuleType], ModuleType]) -> Callable[..., ModuleType]:
    def reload_module(module: ModuleType) -> ModuleType:
        spec = _attributes(module).get("__spec__")
        if spec is not None and sys.modules.get(spec.name) is not module:
            if spec.parent not in ("", spec.name):
                importlib.import_module(spec.parent)
            sys.modules[spec.name] = module
        return reload(module)

    return reload_module


def _attributes(module: object) -> dict[str, Any]:
    """Not by getattr, which would load a lazy module."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def _version(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
