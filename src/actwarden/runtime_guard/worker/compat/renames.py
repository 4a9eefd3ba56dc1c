"""Renames files between a private view's folders, which the kernel takes for separate disks."""

import errno
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any


def install(folders: Mapping[bytes, bytes]) -> None:
    """`folders` has the real path for each name of the workspace, the home or a part."""
    names = {os.path.join(name, b""): os.path.join(path, b"") for name, path in folders.items()}
    os.rename, os.replace = (_across(each, names) for each in (os.rename, os.replace))


def _across(native: Callable[..., None], names: Mapping[bytes, bytes]) -> Callable[..., None]:
    def real(given: Any) -> bytes | None:
        folder, name = os.path.split(os.fsencode(given).rstrip(b"/"))
        path = os.path.join(os.path.realpath(folder), name)
        return next((names[n] + path[len(n) :] for n in names if path.startswith(n)), None)

    @functools.wraps(native)
    def rename(src: Any, dst: Any, **folders: int | None) -> None:
        try:
            return native(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or any(folders.values()):
                raise
            source, target = real(src), real(dst)
            if source is None or target is None or not _moved(native, source, target):
                raise

    rename.__module__ = "os"  # So that it can be pickled.
    if native in os.supports_dir_fd:
        os.supports_dir_fd.add(rename)
    return rename


def _moved(native: Callable[..., None], source: bytes, target: bytes) -> bool:
    try:
        native(source, target)  # Enough between two names of the workspace.
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        if os.path.islink(source) or not os.path.isfile(source):
            return False
        # Beside the target first, so that it is never seen half written.
        draft = os.path.join(os.path.dirname(target), b".moving-" + os.urandom(8).hex().encode())
        try:
            _copy(source, draft)
            native(draft, target)
        finally:
            if os.path.lexists(draft):
                os.unlink(draft)
        os.unlink(source)
    return True


def _copy(source: bytes, target: bytes) -> None:
    status = os.stat(source)
    with open(source, "rb") as old, open(target, "xb") as new:
        while chunk := old.read(2**20):
            new.write(chunk)
    os.chmod(target, status.st_mode)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
