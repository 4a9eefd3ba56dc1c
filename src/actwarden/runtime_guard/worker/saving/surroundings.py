"""What actions have changed in their process, besides the variables."""

import contextlib
import importlib
import itertools
import os
import random
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any


class ProcessChanges:
    """Compares the process with what it was before its first action."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._environment = self._variables()
        self._search_path = [*sys.path]
        self._module_count = len(sys.modules)

    def note(self, values: Iterable[object]) -> dict[str, Any]:
        """As plain data. `values` are those of the variables."""
        packages = tuple(f"{each.__name__}." for each in values if type(each) is ModuleType)
        newer = max(len(sys.modules) - self._module_count, 0) if packages else 0
        imported = [*itertools.islice(reversed(sys.modules), newer)]
        now = self._variables()
        changed = {} if now == self._environment else dict.fromkeys(self._environment) | now
        return {
            "workspace": self._workspace,
            "folder": _current_folder(),
            "environment": {k: v for k, v in changed.items() if self._environment.get(k) != v},
            "search_path": [
                (at, each)
                for at, each in enumerate(sys.path)
                if type(each) is str and each not in self._search_path
            ],
            "submodules": [name for name in reversed(imported) if name.startswith(packages)],
            "random": random.getstate(),
        }

    def repeat(self, noted: dict[str, Any]) -> dict[str, str]:
        """Before the variables, which may need it. Gives what could not be put back, and why."""

        def here(path: str) -> str:
            is_inside = f"{path}/".startswith(f"{noted['workspace']}/")
            return self._workspace + path.removeprefix(noted["workspace"]) if is_inside else path

        for name, value in noted["environment"].items():
            if value is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = os.fsencode(here(os.fsdecode(value)))
        for at, each in noted["search_path"]:
            if here(each) not in sys.path:
                sys.path.insert(at, here(each))
        importlib.invalidate_caches()
        try:
            os.chdir(here(noted["folder"] or self._workspace))
        except OSError:
            return {"the current folder": "it is gone, so the workspace is the current one"}
        return {}

    def finish(self, noted: dict[str, Any]) -> None:
        """After the variables."""
        for name in noted["submodules"]:
            # Some are private, and come only with the module that uses them.
            if name.partition(".")[0] in sys.modules and "._" not in name:
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
        random.setstate(noted["random"])

    @staticmethod
    def _variables() -> dict[bytes, bytes]:
        return dict(vars(os.environ)["_data"])  # Far quicker than through the mapping.


def _current_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None
