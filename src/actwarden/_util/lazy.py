"""Lets a package import what it exports only when that is first used."""

from collections.abc import Callable, Mapping
from importlib import import_module


def on_demand(package: str, homes: Mapping[str, str]) -> Callable[[str], object]:
    """A package's `__getattr__`. `homes` gives each module's names, with spaces between them."""

    def find(name: str) -> object:
        for home, names in homes.items():
            if name in names.split():
                module = import_module(f"{package}.{home}")
                return getattr(module, name, None) or import_module(f"{module.__name__}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
