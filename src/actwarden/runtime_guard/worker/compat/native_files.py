"""Brings to light the files that native code is refused, as it raises no audit event for them."""

import errno
import functools
import linecache
import opcode
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from actwarden.runtime_guard.worker.compat.on_import import when_imported
from actwarden.runtime_guard.worker.exports import text_of
from actwarden.runtime_guard.worker.origins import Origins

# In a private view, a path outside the grants is missing or read-only.
_ERRORS = {os.strerror(each): each for each in (errno.EACCES, errno.EROFS, errno.ENOENT)}
_PATH = re.compile(r"""(?<![^\s'"])(?:\.\.)?/[^\s'":][^'":\n]*""")
_RAISE = opcode.opmap["RAISE_VARARGS"]
_LONGEST_MESSAGE = 4096


def install() -> None:
    when_imported("cv2", _announce_pictures)


def errors_behind(error: BaseException, origins: Origins) -> Iterator[OSError]:
    """What `open` would have raised, for a library's error that tells of a file only in words."""
    if isinstance(error, OSError) and error.filename is not None:
        return
    message = text_of(error, str)[:_LONGEST_MESSAGE]
    words = next((words for words in _ERRORS if words in message), None)
    if words is None:
        return
    line, raised_it, step = "", False, error.__traceback__
    while step is not None:
        code = step.tb_frame.f_code
        if origins.is_own(code.co_filename):
            line = linecache.getline(code.co_filename, step.tb_lineno)
            raised_it = step.tb_next is None and code.co_code[step.tb_lasti] == _RAISE
        step = step.tb_next
    if not raised_it:
        # Some do not even name the file.
        for path in _PATH.findall(message) or _PATH.findall(line):
            yield OSError(_ERRORS[words], words, path.rstrip())


def _announce_pictures(cv2: Any) -> None:
    """OpenCV raises nothing at all: it returns None or False."""

    def announcing(native: Callable[..., Any], mode: str, flags: int) -> Callable[..., Any]:
        @functools.wraps(native)
        def call(filename: Any, *others: Any, **options: Any) -> Any:
            sys.audit("open", filename, mode, flags)
            return native(filename, *others, **options)

        call.__module__ = "cv2"
        return call

    cv2.imread = announcing(cv2.imread, "r", os.O_RDONLY)
    cv2.imwrite = announcing(cv2.imwrite, "w", os.O_WRONLY | os.O_CREAT)
