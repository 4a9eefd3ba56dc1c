"""Names what actions have left in the worker's home, which is not saved."""

import os
import sys
from collections.abc import Collection

from actwarden.runtime_guard.kernel import view

_PACKAGES = ".local/lib/python{}.{}/site-packages".format(*sys.version_info)
_MAX_NAMED = 8


class HomeFolder:
    """It holds the temporary files too. Hidden entries are libraries' caches and settings."""

    def __init__(self, path: bytes, covered: Collection[bytes]) -> None:
        """`covered` are the entries of /tmp that only lead to grants."""
        self._path = os.fsdecode(path)
        self._covered = {os.fsdecode(os.path.basename(each)) for each in covered}

    def losses(self) -> dict[str, str]:
        entries = self._names("")
        files = [name for name in entries if not name.startswith(".")]
        if (scratch := os.fsdecode(view.SCRATCH[b"/tmp"])) in entries:
            files += (f"/tmp/{n}" for n in self._names(scratch) if n not in self._covered)
        installed = self._names(_PACKAGES) if ".local" in entries else []
        packages = [name.partition("-")[0] for name in installed if name.endswith(".dist-info")]
        found = {"temporary files": files, "installed packages": packages}
        return {
            what: f"they are outside the workspace: {_listed(names)}"
            for what, names in found.items()
            if names
        }

    def _names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(os.path.join(self._path, folder)))
        except OSError:
            return []


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NAMED]) + " and more" * (len(names) > _MAX_NAMED)
