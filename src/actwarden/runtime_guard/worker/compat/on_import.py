"""Patches a module when it is imported, so that a session which never uses it pays nothing."""

import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

Patch = Callable[[Any], None]

_patches: dict[str, list[Patch]] = {}


def when_imported(name: str, patch: Patch) -> None:
    if name in sys.modules:
        patch(sys.modules[name])
        return
    _patches.setdefault(name, []).append(patch)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _patches else None
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                for patch in _patches[name]:
                    patch(module)

            loader.exec_module = execute_and_patch
        return spec
