"""Error numbers as the worker's Linux has them. Those of macOS and Windows differ above 34."""

import errno
import socket
import sys

ENOBUFS = 105
ETIMEDOUT = 110
NO_SUCH_NAME = (-2, -5)
"""EAI_NONAME and EAI_NODATA."""

_LAST_SHARED = 34
_EIO, _EAI_FAIL = 5, -4
_ON_LINUX = {
    "EAGAIN": 11, "EWOULDBLOCK": 11, "EDEADLK": 35, "ENAMETOOLONG": 36, "ENOLCK": 37, "ENOSYS": 38,
    "ENOTEMPTY": 39, "ELOOP": 40, "EOVERFLOW": 75, "EILSEQ": 84, "ENOTSOCK": 88, "EMSGSIZE": 90,
    "ENOTSUP": 95, "EOPNOTSUPP": 95, "EAFNOSUPPORT": 97, "EADDRINUSE": 98, "EADDRNOTAVAIL": 99,
    "ENETDOWN": 100, "ENETUNREACH": 101, "ENETRESET": 102, "ECONNABORTED": 103, "ECONNRESET": 104,
    "ENOBUFS": ENOBUFS, "EISCONN": 106, "ENOTCONN": 107, "ESHUTDOWN": 108, "ETIMEDOUT": ETIMEDOUT,
    "ECONNREFUSED": 111, "EHOSTDOWN": 112, "EHOSTUNREACH": 113, "EALREADY": 114,
    "EINPROGRESS": 115, "ESTALE": 116, "EDQUOT": 122, "ECANCELED": 125,
}  # fmt: skip
_LOOKUPS_ON_LINUX = {"EAI_AGAIN": -3, "EAI_NODATA": -5, "EAI_NONAME": -2}


def on_linux(error: OSError) -> int | None:
    """The error's number. One that is not known here is taken for a general failure."""
    number = error.errno
    if type(number) is not int or sys.platform == "linux":
        return number
    if isinstance(error, socket.gaierror):
        return _numbers(socket, _LOOKUPS_ON_LINUX).get(number, _EAI_FAIL)
    return _numbers(errno, _ON_LINUX).get(number, number if number <= _LAST_SHARED else _EIO)


def _numbers(module: object, by_name: dict[str, int]) -> dict[int, int]:
    return {getattr(module, name): each for name, each in by_name.items() if hasattr(module, name)}
