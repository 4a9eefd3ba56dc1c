"""Gives `pwd` and `grp` a few made-up entries, as the machine's own cannot be read.

Every child Python loads a copy of this file, so it imports only the standard library.
"""

import grp
import os
import pwd
from collections.abc import Callable, Sequence
from typing import Any

_NAME = "agent"  # As in `USER`.
_NOBODY = 65534  # In a private view, the owner of every file that is another user's.

_home = "/"


def install() -> None:
    """Once `HOME` is the session's."""
    global _home
    _home = os.environ.get("HOME", _home)
    vars(pwd).update(
        getpwall=_users,
        getpwnam=_lookup("getpwnam", _users, 0),
        getpwuid=_lookup("getpwuid", _users, 2),
    )
    vars(grp).update(
        getgrall=_groups,
        getgrnam=_lookup("getgrnam", _groups, 0),
        getgrgid=_lookup("getgrgid", _groups, 2),
    )


def _users() -> list[pwd.struct_passwd]:
    known = [
        (_NAME, os.getuid(), os.getgid(), _home),
        ("root", 0, 0, "/root"),
        ("nobody", _NOBODY, _NOBODY, "/nonexistent"),
    ]
    return [
        pwd.struct_passwd((name, "x", user, group, "", home, "/bin/sh"))
        for name, user, group, home in known
    ]


def _groups() -> list[grp.struct_group]:
    known = {_NAME: os.getgid(), "root": 0, "nogroup": _NOBODY}
    return [grp.struct_group((name, "x", number, [])) for name, number in known.items()]


def _lookup(name: str, entries: Callable[[], Sequence[Any]], field: int) -> Callable[[Any], Any]:
    def find(key: Any) -> Any:
        for entry in entries():
            if entry[field] == key:
                return entry
        raise KeyError(f"{name}(): not found: {key!r}")

    return find
