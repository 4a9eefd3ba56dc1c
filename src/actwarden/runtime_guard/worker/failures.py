"""Describes the exception that ended an action."""

import errno
import os
import socket
import traceback
from collections.abc import Iterator

from actwarden.runtime_guard.wire.messages import MAX_NAME, Cause, Failure
from actwarden.runtime_guard.worker.compat import native_files
from actwarden.runtime_guard.worker.exports import sendable, text_of
from actwarden.runtime_guard.worker.host_connection import Refusal, is_hosts
from actwarden.runtime_guard.worker.origins import Origins

OUT_OF_MEMORY = Failure("MemoryError", "", "", "memory")

_CAUSE_BY_ERRNO: dict[int | None, Cause] = {
    errno.EPERM: "refusal",
    errno.EACCES: "refusal",
    errno.EROFS: "refusal",
    errno.ENOMEM: "memory",
    errno.EFBIG: "disk",
    errno.EMFILE: "open_files",
}
# With their words, as `ssl` gives the same numbers other meanings.
_FILTERS_ERRORS = [(each, os.strerror(each)) for each in (errno.EPERM, errno.ENOSYS)]
# What a thread's stack and a native library say when the address space is used up.
_NO_ROOM = (
    "can't start new thread",
    "failed to map segment from shared object",
    "Failed to launch worker thread",
)
_LONGEST_CHAIN = 100


def describe(error: BaseException, origins: Origins) -> Failure:
    causes = (_cause(each) for each in underlying(error, origins))
    return Failure(
        type=sendable(type(error).__name__)[:MAX_NAME],
        message=text_of(error, str),
        traceback=sendable(_own_traceback(error, origins)),
        cause=next((cause for cause in causes if cause != "raised"), "raised"),
    )


def underlying(error: BaseException | None, origins: Origins) -> Iterator[BaseException]:
    """The error and those that it only wraps, as URLError wraps an OSError."""
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            return
        yield error
        if not is_hosts(error):
            yield from native_files.errors_behind(error, origins)
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif frames and origins.is_own(frames[-1].f_code.co_filename):
            # The action had caught whatever came before, so this failure is its own.
            return
        else:
            error = error.__cause__ or error.__context__


def _cause(error: BaseException) -> Cause:
    if is_hosts(error):
        return "raised"
    if isinstance(error, MemoryError):
        return "memory"
    if isinstance(error, Refusal | socket.gaierror):
        return "refusal"
    if isinstance(error, OSError) and isinstance(error.errno, int):
        if (error.errno, error.strerror) in _FILTERS_ERRORS:
            return "system_call"
        return _CAUSE_BY_ERRNO.get(error.errno, "raised")
    message = text_of(error, str)
    return "memory" if any(words in message for words in _NO_ROOM) else "raised"


def _own_traceback(error: BaseException, origins: Origins) -> str:
    report = traceback.TracebackException.from_exception(error, lookup_lines=False, compact=True)
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if origins.is_own(frame.filename)]
        linked = [part.__cause__, part.__context__, *(part.exceptions or ())]
        pending.extend(each for each in linked if each is not None)
    return "".join(report.format())
