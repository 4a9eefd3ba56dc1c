"""Describes this machine as a worker finds it."""

import contextlib
import os
import pkgutil
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from actwarden._util import installed
from actwarden.runtime_guard.monitor import grants, support
from actwarden.runtime_guard.wire import protocol
from actwarden.runtime_guard.wire.machine import MAX_MODULES, MODULE_NAME, Machine


def describe(settings: protocol.Settings) -> Machine:
    granted = grants.Grants.of(settings)
    private = []
    if aliases := settings.features.aliases:
        with contextlib.suppress(OSError):  # Then no action could run either.
            private = support.private_paths(aliases, granted, None)
    readable = [*grants.libraries(), *granted.readable]
    # Not, say, the current folder: a client may learn no more than its actions could.
    searched = [
        each for each in sys.path if any(map(Path(os.path.realpath(each)).is_relative_to, readable))
    ]
    found = _modules_in(searched) - sys.stdlib_module_names
    chosen = found.intersection(installed.other_packages() if settings.features.notebook else ())
    return Machine(
        sys.version_info[:2],
        _names(sys.stdlib_module_names),
        _names(found),
        _names(chosen),
        tuple(private),
    )


def _modules_in(folders: list[str]) -> set[str]:
    found = {each.name for each in pkgutil.iter_modules(folders)}
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:  # It may be a zip file.
            found.update(each.name for each in entries if each.is_dir())  # Namespace packages.
    return found


def _names(modules: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(filter(re.compile(MODULE_NAME).match, modules))[:MAX_MODULES])
