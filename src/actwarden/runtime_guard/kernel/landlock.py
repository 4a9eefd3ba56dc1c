"""Confines the calling thread's file access with Landlock."""

import errno
import os
import stat
import struct
from collections.abc import Collection, Iterable

from actwarden.runtime_guard.kernel import libc, paths

_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_DIR = 1 << 3
_REMOVE_DIR = 1 << 4
_REMOVE_FILE = 1 << 5
_MAKE_DIR = 1 << 7
_MAKE_REG = 1 << 8
_MAKE_FIFO = 1 << 10
_MAKE_BLOCK = 1 << 11
_MAKE_SYM = 1 << 12
_REFER = 1 << 13
_TRUNCATE = 1 << 14

_READ = _READ_FILE | _READ_DIR
_WRITE = (
    _READ | _WRITE_FILE | _TRUNCATE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_REG | _REFER
)
_FOR_A_FILE = _EXECUTE | _READ_FILE | _WRITE_FILE | _TRUNCATE

# The number of file rights, from each ABI on. Seccomp closes the gaps of the older ones.
_FILE_RIGHTS_SINCE = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}
TRUNCATE_SINCE = 3
_TCP_SINCE, _TCP_BIND_AND_CONNECT = 4, 0b11
_SCOPES_SINCE, _SIGNALS_AND_ABSTRACT_SOCKETS = 6, 0b11

_OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP)
_ASK_VERSION = 1
_RULE_PATH_BENEATH = 1


def abi_version() -> int:
    """Raises OSError where Landlock is missing, disabled or filtered out."""
    return libc.call("landlock_create_ruleset", None, 0, _ASK_VERSION)


def restrict(
    abi: int,
    readable: Iterable[bytes],
    writable: Iterable[bytes],
    *,
    programs: bool = False,
    links_in: Collection[bytes] = (),
) -> None:
    """Deny everything that `abi` can, except beneath these paths. Needs no_new_privs.

    With `programs`, what can be read can be run, and FIFOs can be made. Symbolic links can be
    made only in those writable folders that are also in `links_in`.
    """
    read = _READ | (_EXECUTE if programs else 0)
    write = read | _WRITE | (_MAKE_FIFO if programs else 0)
    # Landlock moves no folder to where it would gain a right. So a right that is useless without
    # a capability keeps a folder of links from being moved to where none may be made.
    without_links = _MAKE_BLOCK if links_in else 0
    handled = (1 << max(count for since, count in _FILE_RIGHTS_SINCE.items() if since <= abi)) - 1
    attributes = struct.pack(
        "=QQQ",
        handled,
        _TCP_BIND_AND_CONNECT if abi >= _TCP_SINCE else 0,
        _SIGNALS_AND_ABSTRACT_SOCKETS if abi >= _SCOPES_SINCE else 0,
    )
    ruleset = libc.call("landlock_create_ruleset", attributes, len(attributes), 0)
    try:
        for path in readable:
            _grant(ruleset, path, read & handled)
        for path in writable:
            links = _MAKE_SYM if path in links_in else without_links
            _grant(ruleset, path, (write | links) & handled)
        libc.call("landlock_restrict_self", ruleset, 0)
    finally:
        os.close(ruleset)


def _grant(ruleset: int, path: bytes, rights: int) -> None:
    try:
        # The path was a real one when it was vetted. An action may have put a link there since.
        target = paths.open_exact(path)
    except OSError as error:
        if error.errno in _OUT_OF_REACH:
            return
        raise
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _FOR_A_FILE
        rule = struct.pack("=Qi", rights, target)
        libc.call("landlock_add_rule", ruleset, _RULE_PATH_BENEATH, rule, 0)
    finally:
        os.close(target)
