"""Changes modes and times, and makes hard links, for a session under `files.metadata`.

Landlock cannot confine chmod or utime, and a path that has been checked can change before the
kernel reads it. So the monitor copies the path once, opens the file, and acts on that descriptor.
"""

import errno
import os
import stat
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_char_p, c_int, c_uint
from functools import cached_property, partial
from typing import NamedTuple

from actwarden.runtime_guard.kernel import landlock, libc, paths, privileges, seccomp, view
from actwarden.runtime_guard.kernel.caller import EMPTY_PATH, NO_FOLLOW, Caller, failure
from actwarden.runtime_guard.kernel.paths import AT_FDCWD, is_within
from actwarden.runtime_guard.monitor.files.entries import FileEntry, changes, identity_of
from actwarden.runtime_guard.wire.messages import Configure, WorkerSpec

# The disk budget charges a file once, however many names it has.
MAX_NAMES = 32

_FOLLOW = 0x400
_PLAIN_MODE = 0o1777
_UNCHANGED = 2**32 - 1
_TIMES = struct.Struct("=4q")

_utimensat = libc.function("utimensat", c_int, c_char_p, c_char_p, c_int)

_TakeBack = Callable[[], None]
_Change = Callable[[], _TakeBack | None]


class Reach(NamedTuple):
    """Where one worker may write, by the names that it has for those places."""

    own: Mapping[bytes, bytes]
    """The host's path for each name of the workspace and the home."""
    granted: Sequence[bytes]
    """Where else it may write."""
    landlock_abi: int

    @classmethod
    def of(cls, spec: WorkerSpec, config: Configure) -> "Reach":
        layout = view.layout_of(spec, config.features)
        shared = (path for path in spec.writable if path not in (spec.workspace, spec.home))
        granted = [layout.place_of(path) if layout else path for path in shared]
        return cls(view.own_folders(spec, config.features), granted, config.landlock_abi)


class _Forbidden(OSError):
    """A refusal of ours, and not a failure that the kernel would have given too."""


class MetadataHandler:
    """The monitor's answers to one action's calls on modes, times, hard links and locks."""

    def __init__(self, reach: Reach, tree: FileEntry | None) -> None:
        """`tree` is the workspace as it was when the action began."""
        self._reach = reach
        self._tree = tree
        self._linked: dict[int, int] = {}
        """How many names each file had when this action last gave it one. All were its own."""

    @cached_property
    def _linked_before(self) -> dict[int, int]:
        """How many names each file had when the action began, if all were in the workspace."""
        found = (each.new.version for each in changes(None, self._tree) if each.new)
        counts = Counter(version for version in found if version.links > 1)
        return {each.identity: count for each, count in counts.items() if count == each.links}

    def answer(self, listener: int, name: str, call: seccomp.Notification) -> bool:
        """Answers a call of `syscalls.ON_METADATA`. False for a refusal worth reporting."""
        try:
            # As root, the host could otherwise search any folder and change anyone's file.
            with privileges.suspended(), Caller(call.thread) as caller:
                if (act := self._read(caller, name, call.arguments)) is None:
                    seccomp.permit(listener, call)
                # If not, what was read may be a stranger's who has got the same thread id.
                elif seccomp.is_pending(listener, call):
                    take_back = act()
                    # A call that was interrupted meanwhile is made again, and would find its name.
                    if not seccomp.succeed(listener, call) and take_back:
                        take_back()
        except OSError as error:
            seccomp.fail(listener, call, error.errno or errno.EPERM)
            return not isinstance(error, _Forbidden)
        return True

    def _read(self, caller: Caller, name: str, arguments: tuple[int, ...]) -> _Change | None:
        """Takes all that is needed from the caller. None leaves the call to the kernel."""
        match name, arguments:
            case "chmod", (path, mode, *_):
                return partial(self._set_mode, caller.at(AT_FDCWD, path), mode)
            case "fchmod", (file, mode, *_):
                return partial(self._set_mode, caller.file(file), mode)
            case "fchmodat", (folder, path, mode, *_):
                return partial(self._set_mode, caller.at(folder, path), mode)
            case "utime" | "utimes", (path, times, *_):
                file = caller.at(AT_FDCWD, path)
                return partial(self._set_times, file, _read_times(caller, name, times))
            case "futimesat" | "utimensat", (folder, path, times, flags, *_):
                flags = flags if name == "utimensat" else 0
                file = caller.at(folder, path, flags) if path else caller.file(folder)
                return partial(self._set_times, file, _read_times(caller, name, times))
            case "chown" | "lchown", (path, user, group, *_):
                flags = NO_FOLLOW if name == "lchown" else 0
                return partial(_keep_owner, caller.at(AT_FDCWD, path, flags), user, group)
            case "fchown", (file, user, group, *_):
                return partial(_keep_owner, caller.file(file), user, group)
            case "fchownat", (folder, path, user, group, flags, *_):
                return partial(_keep_owner, caller.at(folder, path, flags), user, group)
            case "link", (path, new_path, *_):
                file = caller.at(AT_FDCWD, path, NO_FOLLOW)
                return partial(self._link, file, *caller.split(AT_FDCWD, caller.path(new_path)))
            case "linkat", (folder, path, new_folder, new_path, flags, *_):
                flags = flags & EMPTY_PATH | (0 if flags & _FOLLOW else NO_FOLLOW)
                file = caller.at(folder, path, flags)
                return partial(self._link, file, *caller.split(new_folder, caller.path(new_path)))
            case "mkdir", (path, mode, *_):
                return self._read(caller, "mkdirat", (AT_FDCWD, path, mode))
            case "mkdirat", (folder, path, mode, *_):
                place = caller.split(folder, caller.path(path).rstrip(b"/"))
                return partial(self._make_folder, *place, mode & ~caller.umask())
            # Only the caller can take its lock, so another of its threads can swap the descriptor.
            case "flock", (file, *_) if self._is_inside(caller.file(file)):
                return None
            case "truncate", _ if self._reach.landlock_abi >= landlock.TRUNCATE_SINCE:
                return None
        raise failure(errno.ENOSYS)  # As without the key. HDF5 then reads a file without a lock.

    def _set_mode(self, file: int, mode: int) -> None:
        if self._may_change(file):
            # A folder that its owner cannot use would hide files from the disk budget.
            least = stat.S_IRWXU if stat.S_ISDIR(os.fstat(file).st_mode) else 0
            os.chmod(paths.name_of(file), mode & _PLAIN_MODE | least)

    def _set_times(self, file: int, times: bytes | None) -> None:
        if self._may_change(file):
            _utimensat(AT_FDCWD, paths.name_of(file), times, 0)

    def _make_folder(self, folder: int, name: bytes, mode: int) -> _TakeBack:
        """Only a mode that would keep the owner out comes here."""
        if not self._is_inside(folder):
            raise failure(errno.EPERM, _Forbidden)
        os.mkdir(name, mode & _PLAIN_MODE | stat.S_IRWXU, dir_fd=folder)
        return partial(os.rmdir, name, dir_fd=folder)

    def _link(self, file: int, folder: int, name: bytes) -> _TakeBack:
        # As between file systems, so that programs copy the file instead.
        if not (self._is_inside(file) and self._is_inside(folder)):
            raise failure(errno.EXDEV)
        if (status := os.fstat(file)).st_nlink >= MAX_NAMES:
            raise failure(errno.EMLINK)
        if not (self._may_change(file) and self._may_change(folder)):
            raise failure(errno.EXDEV)
        os.link(paths.name_of(file), name, dst_dir_fd=folder, follow_symlinks=True)
        self._linked[identity_of(status)] = status.st_nlink + 1
        return partial(os.unlink, name, dir_fd=folder)

    def _may_change(self, file: int) -> bool:
        """False under `files.write`, where a change is pretended so that copying works."""
        # Counted before a name is seen inside, or removing that name would hide one outside.
        status = os.fstat(file)
        if not self._is_inside(file):
            if any(is_within(paths.location(file), each) for each in self._reach.granted):
                return False
            raise failure(errno.EACCES, _Forbidden)
        if status.st_uid != os.geteuid() or self._may_have_a_name_outside(status):
            raise failure(errno.EPERM, _Forbidden)
        return True

    def _may_have_a_name_outside(self, status: os.stat_result) -> bool:
        file, names = identity_of(status), status.st_nlink
        if stat.S_ISDIR(status.st_mode) or names <= self._linked.get(file, 1):
            return False
        return names > self._linked_before.get(file, 1)

    def _is_inside(self, file: int) -> bool:
        """Whether the host finds this very file beneath the workspace or the home, by no link."""
        status, location = os.fstat(file), paths.location(file)
        name = next((each for each in self._reach.own if is_within(location, each)), None)
        if name is None:
            return False
        if status.st_nlink == 0:
            return True
        try:
            found = paths.open_exact(self._reach.own[name] + location[len(name) :], os.O_NOFOLLOW)
        except OSError:
            return False
        try:
            return os.path.samestat(os.fstat(found), status)
        finally:
            os.close(found)


def _keep_owner(file: int, user: int, group: int) -> None:
    """No owner ever changes. tar and SQLite, as root, ask for the one that a file has."""
    status = os.fstat(file)
    for wanted, present in ((user, status.st_uid), (group, status.st_gid)):
        if c_uint(wanted).value not in (present, _UNCHANGED):
            raise failure(errno.EPERM)


def _read_times(caller: Caller, call: str, address: int) -> bytes | None:
    """As utimensat takes them. None is now."""
    if not address:
        return None
    if call == "utime":
        accessed, modified = struct.unpack("=2q", caller.read(address, 16))
        return _TIMES.pack(accessed, 0, modified, 0)
    times = [*_TIMES.unpack(caller.read(address, _TIMES.size))]
    if call != "utimensat":
        if not all(0 <= microseconds < 10**6 for microseconds in times[1::2]):
            raise failure(errno.EINVAL)
        times[1::2] = [microseconds * 1000 for microseconds in times[1::2]]
    return _TIMES.pack(*times)
