"""Gives the outcomes of `Session.files` their form in HTTP."""

import contextlib
import errno
from collections.abc import Iterator, Mapping
from typing import BinaryIO

from fastapi import HTTPException
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from actwarden._util.text import one_line

_CONFLICTS = errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM
_STATUSES = {errno.ENOENT: 404, errno.EFBIG: 413, **dict.fromkeys(_CONFLICTS, 409)}


class Download(StreamingResponse):
    """Sends a file, and closes it even if the client leaves."""

    def __init__(self, file: BinaryIO, headers: Mapping[str, str]) -> None:
        super().__init__(iter(lambda: file.read(2**20), b""), headers=headers)
        self._file = file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            await super().__call__(scope, receive, send)


@contextlib.contextmanager
def as_refusal(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    except OSError as error:
        status, cause = _STATUSES.get(error.errno or 0, 503), error.strerror
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            status, cause = 507, "the server's disk is full"
        raise HTTPException(status, f"{one_line(path)}: {cause}.") from None
