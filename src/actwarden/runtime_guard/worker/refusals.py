"""Notices the files that the kernel is about to refuse, which only the worker can report.

This explains; it does not protect. It also answers a library's own attempts at a socket or a
process before the kernel sees them, so that the host does not report those either.
"""

import contextlib
import errno
import os
import sys
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from actwarden.runtime_guard.kernel import view
from actwarden.runtime_guard.wire.messages import (
    MAX_NAME,
    MAX_REFUSED_FILES,
    NO_FEATURES,
    Features,
    RefusedFile,
    WorkerSpec,
)
from actwarden.runtime_guard.worker.activity import ActivityRecorder
from actwarden.runtime_guard.worker.compat import probes
from actwarden.runtime_guard.worker.exports import sendable
from actwarden.runtime_guard.worker.host_connection import is_hosts
from actwarden.runtime_guard.worker.origins import Origins

_NO_FOLDER_DESCRIPTOR = (None, -1)
_REFUSED = (errno.EACCES, errno.EROFS)  # A private view's own folders are read-only.
_MOVED = os.fsdecode(view.MOVED)
# A private view shows next to nothing of these, so a file that is missing there may well exist.
_HIDDEN = ("/etc/", "/home/", "/opt/", "/root/", "/run/", "/srv/", "/sys/", "/usr/", "/var/")


class RefusalWatch:
    """An audit handler that compares each path with the worker's grants."""

    def __init__(
        self,
        spec: WorkerSpec,
        origins: Origins,
        activity: ActivityRecorder,
        features: Features = NO_FEATURES,
    ) -> None:
        self._activity = activity
        self._libraries_own = _prefixes(
            [spec.home, *map(os.fsencode, {sys.prefix, sys.base_prefix})]
        )
        self._origins = origins
        self._writable = _prefixes(spec.writable)
        self._readable = _prefixes(spec.readable) + self._writable
        own = view.own_folders(spec, features)
        self._own = _prefixes([*own.values()])
        self._other_names = {os.fsdecode(name): os.fsdecode(path) for name, path in own.items()}
        layout = view.layout_of(spec, features)
        self._hidden = _HIDDEN if layout else ()
        self._covered = _prefixes(layout.covered() if layout else [])
        promised = [*view.SCRATCH, *map(os.fsencode, features.aliases)] if features.aliases else []
        self._missing = _prefixes([name for name in promised if name not in own])
        """The folders that a model expects under this policy, and that this worker lacks."""
        self._refused: dict[tuple[str, bool], RefusedFile] = {}
        self._place = threading.local()
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "os.listdir": self._list,
            "os.scandir": self._list,
            "os.mkdir": self._make_folder,
            "os.remove": self._remove,
            "os.rmdir": self._remove,
            "os.rename": self._rename,
            "os.chmod": self._change_metadata,
            "os.chown": self._change_metadata,
            "os.utime": self._change_metadata,
            "os.truncate": lambda path, _length: self._change_metadata(path, None),
            "sqlite3.connect": self._open_database,
            "subprocess.Popen": self._refuse_probe,
            "socket.__new__": self._make_socket,
            "socket.bind": self._refuse_probe,
            "socket.gethostbyaddr": self._refuse_probe,
        }
        if features.aliases:
            self._handlers["os.chdir"] = self._enter
        if features.metadata:  # The host then makes these changes, and reports what it refuses.
            del self._handlers["os.chmod"], self._handlers["os.chown"], self._handlers["os.utime"]
            self._handlers["os.symlink"] = lambda _, path, folder: self._make_link(path, folder)
            self._handlers["os.link"] = lambda _, path, __, folder: self._make_link(path, folder)

    def events(self) -> list[str]:
        return [*self._handlers]

    def on_event(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        self._place.frame = frame
        try:
            self._handlers[event](*arguments)
        finally:
            self._place.frame = None

    def take(self, uncaught: Iterable[BaseException]) -> tuple[RefusedFile, ...]:
        """This action's refusals. One that ended it counts, whoever asked for the file."""
        for error in uncaught:
            if isinstance(error, OSError) and error.errno in _REFUSED and not is_hosts(error):
                path = self._real(_resolved(error.filename))
                known = any(path == refused for refused, _ in self._refused)
                if path and not known and not _within(path, self._writable):
                    writing = _within(path, self._readable) or not os.path.lexists(path)
                    self._record(path, writing, None)
        refused, self._refused = self._refused, {}
        return tuple(refused.values())[:MAX_REFUSED_FILES]

    def _open(self, path: object, _mode: object, flags: int) -> None:
        if not flags & os.O_PATH:
            writing = bool(flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT))
            self._consider(path, writing=writing, creating=bool(flags & os.O_CREAT))
            if self._activity.observed and (resolved := self._real(_resolved(path))):
                self._note_open(resolved, writing)

    def _note_open(self, path: str, writing: bool) -> None:
        name = path.removeprefix(os.path.join(self._origins.workspace, ""))
        if (library := self._library_frames()) and (
            probes.is_library_file(path if name == path else "/", library, self._origins.source)
            or (name == path and _within(path, self._libraries_own))
        ):
            return
        self._activity.note_open(name, writing)

    def _open_database(self, path: object) -> None:
        if isinstance(path, str) and path.startswith("file:/") and "mode=memory" not in path:
            path = path.removeprefix("file:").partition("?")[0]
        if isinstance(path, os.PathLike) or not str(path).startswith((":memory:", "file:")):
            exists = os.path.exists(_resolved(path) or "")
            self._consider(path, writing=not exists, creating=True)

    def _list(self, path: object) -> None:
        self._consider("." if path is None else path, writing=False)

    def _enter(self, path: object) -> None:
        if not os.path.exists(_resolved(path) or ""):
            self._consider(path, writing=False)

    def _make_link(self, given: object, folder: int | None) -> None:
        path = self._real(_resolved(given, follow=False))
        if folder in _NO_FOLDER_DESCRIPTOR and path and not _within(path, self._own):
            self._record(path, True, self._origins.current_line())

    def _make_folder(self, path: object, _mode: int, folder: int | None) -> None:
        if folder in _NO_FOLDER_DESCRIPTOR and not os.path.exists(_resolved(path) or ""):
            self._consider(path, writing=True, creating=True)

    def _remove(self, path: object, folder: int | None) -> None:
        if folder in _NO_FOLDER_DESCRIPTOR:
            self._consider(path, writing=True, follow=False)

    def _rename(self, source: object, target: object, *folders: int | None) -> None:
        if all(folder in _NO_FOLDER_DESCRIPTOR for folder in folders):
            self._consider(source, writing=True, follow=False)
            self._consider(target, writing=True, creating=True, follow=False)

    def _change_metadata(self, path: Any, *rest: Any) -> None:
        # The filter makes these do nothing. Outside the grants that would look like success.
        if rest[-1] not in _NO_FOLDER_DESCRIPTOR:
            return
        if self._consider(path, writing=True):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        if not isinstance(path, int):
            os.lstat(path)  # `Path.touch` creates a file only if setting its time fails.

    def _refuse_probe(self, *_: object) -> None:
        if probes.is_probing(self._library_frames()):
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    def _make_socket(self, *_: object) -> None:
        frames = self._library_frames()
        # Wrapping a descriptor, as socketpair does, raises the same event and is allowed.
        if probes.is_probing(frames) and frames[0].f_locals.get("fileno") is None:
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    def _consider(
        self, given: object, *, writing: bool, creating: bool = False, follow: bool = True
    ) -> bool:
        """Whether the kernel will refuse this. If the action asked for it, that is recorded."""
        found = _resolved(given, follow=follow)
        path = self._real(found) or (_absolute(given) if self._missing or self._hidden else None)
        if path is None or _within(path, self._writable if writing else self._readable):
            return False
        if not writing and _within(path, self._covered):  # As a walk of /tmp meets them.
            return False
        is_missing = found is None or not (creating or os.path.lexists(found))
        if is_missing and not _within(path, self._missing + self._hidden):
            return False
        library = self._library_frames()
        if library and probes.is_library_file(path, library, self._origins.source):
            return not is_missing
        # A library looks for its settings in many places that are not there.
        if is_missing and library and "/" + path.split("/")[1] not in self._origins.source:
            return False
        self._record(path, writing, self._origins.current_line())
        if is_missing and _within(path, self._missing):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), given)
        return not is_missing

    def _real(self, path: str | None) -> str | None:
        """The host's name for a path that the kernel has given."""
        if path is None or not self._hidden or _within(path, self._covered):
            return path
        for name, real in self._other_names.items():
            if _within(path, (name + "/",)):
                return real + path.removeprefix(name)
        return path.removeprefix(_MOVED) or path

    def _record(self, path: str, writing: bool, line: int | None) -> None:
        if len(self._refused) < MAX_REFUSED_FILES:
            refusal = RefusedFile(sendable(path)[:MAX_NAME], writing, line)
            self._refused.setdefault((path, writing), refusal)

    def _library_frames(self) -> list[FrameType]:
        """The frames between the operation and the action's own code, innermost first."""
        frames, frame = [], self._place.frame
        while frame is not None and not self._origins.is_own(frame.f_code.co_filename):
            frames.append(frame)
            frame = frame.f_back
        return frames


def _prefixes(paths: list[bytes]) -> tuple[str, ...]:
    return tuple(os.path.join(os.fsdecode(path), "") for path in paths)


def _within(path: str, prefixes: tuple[str, ...]) -> bool:
    return (path + "/").startswith(prefixes)


def _resolved(given: Any, *, follow: bool = True) -> str | None:
    """None for a descriptor, or for anything that the operation itself will reject."""
    try:
        path = os.fsdecode(given)
        if follow:
            with contextlib.suppress(FileNotFoundError):
                return _kernels_name(path)
        folder, name = os.path.split(path.rstrip("/"))
        return os.path.join(_kernels_name(folder or "."), name)
    except (TypeError, ValueError, OSError):
        return None


def _absolute(given: Any) -> str | None:
    """For a path whose folder is missing. None if it is relative."""
    with contextlib.suppress(TypeError):
        if (path := os.fsdecode(given)).startswith("/") and not os.path.lexists(path):
            return os.path.normpath(path)
    return None


def _kernels_name(path: str) -> str:
    """Three system calls, where `realpath` makes one for each folder on the way."""
    descriptor = os.open(path, os.O_PATH)
    try:
        name = os.readlink(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)
    if not name.startswith("/"):
        raise ValueError("a pipe or a socket, as /dev/stdout is")
    return name
