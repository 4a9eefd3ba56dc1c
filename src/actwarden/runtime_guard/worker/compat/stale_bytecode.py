"""Passes over a cached .pyc whose source has changed since. Child Pythons get a copy of this file.

Python itself trusts the cache while the source has the same size and the same second.
"""

import os
from importlib.machinery import SourceFileLoader


def install() -> None:
    read, standard = SourceFileLoader.get_data, os.path.dirname(os.__file__) + "/"

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        name, source = str(path), str(self.path)
        # Copying or linking an installation makes all of its sources look newer.
        is_library = name.startswith(standard) or "-packages/" in name
        is_cache = name.endswith(".pyc") and source.endswith(".py") and not is_library
        if is_cache and os.stat(source).st_ctime_ns > os.stat(name).st_mtime_ns:
            raise FileNotFoundError(name)
        return read(self, path)

    SourceFileLoader.get_data = get_data  # type: ignore[assignment]
