"""The private view: a mount namespace that holds a worker's grants, a /tmp, and little else.

It is for comfort. Landlock is loaded afterwards, and decides what may be done with what is seen.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from ctypes import c_char_p, c_int, c_ulong
from pathlib import Path

from actwarden.runtime_guard.kernel import libc, paths, privileges
from actwarden.runtime_guard.kernel.paths import is_within
from actwarden.runtime_guard.wire.messages import Features, WorkerSpec

SCRATCH = {b"/tmp": b".tmp", b"/dev/shm": b".shm"}
"""The worker's own folders, and their names in its home."""
MOVED = b"/.granted"
"""A grant below a scratch folder is mounted here, and linked to from its name.

Mounted in its place, it would have the scratch folder's Landlock rights, and so be writable.
"""

# Links lead through these, so they are seen. Landlock keeps them from being read.
_PASSED_THROUGH = (b"/proc", b"/etc/alternatives")
_DESCRIPTOR_LINKS = {
    b"/dev/fd": b"/proc/self/fd",
    b"/dev/stdin": b"/proc/self/fd/0",
    b"/dev/stdout": b"/proc/self/fd/1",
    b"/dev/stderr": b"/proc/self/fd/2",
}
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
_DETACH = 2

_mount = libc.function("mount", c_char_p, c_char_p, c_char_p, c_ulong, c_char_p)
_unmount = libc.function("umount2", c_char_p, c_int)
_pivot_root = libc.function("pivot_root", c_char_p, c_char_p)
_unshare = libc.function("unshare", c_int)


class Layout:
    """What is where in one worker's view. All paths given to it are real ones.

    A grant or a link keeps its name, so a scratch folder or an alias over it is left out.
    """

    def __init__(self, spec: WorkerSpec, aliases: Iterable[str]) -> None:
        self.workspace, self.home = workspace, home = spec.workspace, spec.home
        seen = {workspace, home, *spec.readable, *spec.writable, *_PASSED_THROUGH}
        self.roots: list[bytes] = []
        """What is mounted, each with all that lies beneath it."""
        for path in sorted(seen, key=lambda each: each + b"/"):
            if not (self.roots and is_within(path, self.roots[-1])):
                self.roots.append(path)
        self.links = {
            path: target
            for path, target in {**(spec.links or {}), **_DESCRIPTOR_LINKS}.items()
            if not _is_within_any(path, self.roots)
        }
        taken = [*self.roots, *self.links]
        self.scratch = {
            name: os.path.join(home, folder)
            for name, folder in SCRATCH.items()
            if not _is_within_any(name, taken)
        }
        self.aliases = [
            alias
            for alias in map(os.fsencode, aliases)
            if not any(is_within(alias, path) or is_within(path, alias) for path in taken)
        ]
        self._moved = [
            root
            for root in self.roots
            if root not in (workspace, home) and _is_within_any(root, self.scratch)
        ]

    def covered(self) -> list[bytes]:
        """The entries of the scratch folders that lead to grants, and are not the worker's own."""
        return [
            os.path.join(name, path[len(name) + 1 :].partition(b"/")[0])
            for name in self.scratch
            for path in (*self.roots, *self.links)
            if is_within(path, name)
        ]

    def place_of(self, path: bytes) -> bytes:
        """Where a granted path lies in the view, by a name with no link in it."""
        return MOVED + path if _is_within_any(path, self._moved) else path


def layout_of(spec: WorkerSpec, features: Features) -> Layout | None:
    """None for a worker with no private view."""
    return None if spec.links is None else Layout(spec, features.aliases)


def own_folders(spec: WorkerSpec, features: Features) -> dict[bytes, bytes]:
    """The host's path for each name that a worker has for its workspace, its home or a part."""
    own = [path for path in (spec.workspace, spec.home) if path in spec.writable]
    if (layout := layout_of(spec, features)) is None:
        return {path: path for path in own}
    aliases = dict.fromkeys(layout.aliases, spec.workspace)
    # The workspace and the home come first, as they may lie below a scratch folder's name.
    return {layout.place_of(path): path for path in own} | aliases | layout.scratch


def enter(layout: Layout) -> None:
    """Move this process, which has one thread, into a new view. It cannot recover from failure."""
    _enter_namespaces()
    for folder in layout.scratch.values():
        os.makedirs(folder, 0o700, exist_ok=True)
        # As a mount, it cannot be replaced, and nothing can be moved out from under its other name.
        with _held(folder) as itself:
            _bind(itself, itself)
    with contextlib.ExitStack() as stack:
        sources = {}
        for path in (*layout.roots, *layout.scratch.values(), layout.workspace):
            with contextlib.suppress(OSError):  # What cannot be reached is not granted either.
                sources[path] = stack.enter_context(_held(path))
        # No grant holds the folder above the home, so the view can be built there.
        _mount(b"view", site := os.path.dirname(layout.home), b"tmpfs", 0, b"mode=755")
        os.chdir(site)
        # Folders that cannot be listed keep `rm -r /tmp/*` from finding the workspace.
        stack.callback(os.umask, os.umask(0o466))
        _build(layout, sources)
    # All of this file system, as parts of it now lie where Landlock allows writing.
    _mount(None, b".", None, _REMOUNT | _READ_ONLY, None)
    _pivot_root(b".", b".")
    _unmount(b".", _DETACH)
    os.chdir(layout.workspace)


def _enter_namespaces() -> None:
    try:
        _unshare(_NEW_MOUNTS)  # Enough for root, who then still sees who owns each file.
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        privileges.leave_groups()  # It is not possible afterwards.
        _unshare(_NEW_USERS | _NEW_MOUNTS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    # From here on, no mount reaches the host.
    _mount(None, b"/", None, _RECURSIVE | _SLAVE, None)


def _build(layout: Layout, sources: Mapping[bytes, bytes]) -> None:
    """In the current folder. `sources` leads to each real path, which may be covered by now."""
    for root in filter(sources.__contains__, layout.roots):
        _add(sources[root], place := layout.place_of(root))
        if place != root:
            _add_link(root, place)
    for alias in layout.aliases:
        _add(sources[layout.workspace], alias)
    for path, target in layout.links.items():
        _add_link(path, target)
    for name, folder in layout.scratch.items():
        os.makedirs(b"." + name, exist_ok=True)
        with _held(b"." + name) as covered:
            _bind(sources[folder], b"." + name)
            for entry in os.listdir(covered):
                _uncover(os.path.join(covered, entry), os.path.join(b"." + name, entry))


def _add(source: bytes, path: bytes) -> None:
    (os.mkdir if os.path.isdir(source) else os.mknod)(_prepared(path))
    _bind(source, b"." + path)


def _add_link(path: bytes, target: bytes) -> None:
    # Relative, so that it also holds for the host, which looks in through /proc.
    os.symlink(os.path.relpath(target, os.path.dirname(path)), _prepared(path))


def _uncover(covered: bytes, path: bytes) -> None:
    """`path` is in a scratch folder, where an earlier worker may have left anything."""
    if os.path.islink(covered):
        with contextlib.suppress(FileExistsError):
            os.symlink(os.readlink(covered), path)
    else:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
        with _held(path) as target:
            _bind(covered, target)


def _prepared(path: bytes) -> bytes:
    os.makedirs(b"." + os.path.dirname(path), exist_ok=True)
    return b"." + path


def _bind(source: bytes, target: bytes) -> None:
    _mount(source, target, None, _BIND | _RECURSIVE, None)


@contextlib.contextmanager
def _held(path: bytes) -> Iterator[bytes]:
    descriptor = paths.open_exact(path)
    try:
        yield paths.name_of(descriptor)
    finally:
        os.close(descriptor)


def _is_within_any(path: bytes, folders: Iterable[bytes]) -> bool:
    return any(is_within(path, folder) for folder in folders)
