"""Gives an action `IPython.display`. Where IPython is not installed, a stand-in only displays."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from actwarden.runtime_guard.worker.compat.on_import import when_imported
from actwarden.runtime_guard.worker.display import objects
from actwarden.runtime_guard.worker.display.representations import display, publish

_FUNCTIONS: dict[str, Any] = {
    "display": display,
    "publish_display_data": publish,
    "update_display": lambda each, *, display_id, **options: display(each, **options),
    "clear_output": lambda wait=False: None,
}
_DISPLAY = {**_FUNCTIONS, **objects.PUBLIC}
# Libraries that find IPython ask these whether they are in a notebook, and hear that they are not.
_NO_SHELL: dict[str, Any] = {"get_ipython": lambda: None}
_MODULES: dict[str, dict[str, Any]] = {
    "IPython": {**_NO_SHELL, "__version__": "9.0.0", "version_info": (9, 0, 0, "")},
    "IPython.display": _DISPLAY,
    "IPython.core": {},
    "IPython.core.display": _DISPLAY,
    "IPython.core.getipython": _NO_SHELL,
}


def install() -> None:
    when_imported("IPython.core.display_functions", _patch)
    sys.meta_path.append(_StandIn())  # Last, so that the real one is found first.


def _patch(real: Any) -> None:
    vars(real).update(_FUNCTIONS)


class _StandIn:
    """The finder and the loader of the stand-in's modules."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name in _MODULES else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_MODULES[module.__name__])
        if module.__name__ == "IPython":
            __import__("IPython.display")  # `import IPython` is enough for the real one too.
