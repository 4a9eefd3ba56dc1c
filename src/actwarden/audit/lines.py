"""Streams the lines of a log or a trace, as it may have been copied or compressed."""

import codecs
import contextlib
import gzip
import io
import os
import stat
import zlib
from collections.abc import Callable, Generator
from typing import NamedTuple, cast

from actwarden._util.text import marked_encoding
from actwarden.errors import AuditError

_LONGEST_LINE = 256 * 2**20
_LINES_BETWEEN_REPORTS = 256

OnProgress = Callable[[int, int | None], object]
"""Told how many bytes have been read, and of how many."""


class FileLine(NamedTuple):
    number: int
    data: bytes
    """Without its ending."""
    ended: bool


def read_lines(path: str, on_progress: OnProgress | None) -> Generator[FileLine, None, None]:
    """Leaves out blank lines. `-` is standard input."""
    try:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(open(0 if path == "-" else path, "rb", closefd=path != "-"))
            status = os.fstat(file.fileno())
            size = status.st_size if stat.S_ISREG(status.st_mode) else None
            stream = file
            if file.peek(2).startswith(b"\x1f\x8b"):
                stream = cast(io.BufferedReader, stack.enter_context(gzip.GzipFile(fileobj=file)))
            head = stream.peek(4)[:4]
            if marked_encoding(head) in ("utf-16", "utf-32") or head[1:4:2] == b"\0\0" != head[:2]:
                raise AuditError(f"{path} has been saved as UTF-16 or UTF-32; save it as UTF-8.")
            for number, data in enumerate(iter(lambda: stream.readline(_LONGEST_LINE), b""), 1):
                if on_progress and size and not number % _LINES_BETWEEN_REPORTS:
                    on_progress(file.tell(), size)
                if not data.isspace():
                    text = data.removesuffix(b"\n").removesuffix(b"\r")
                    yield FileLine(number, text.removeprefix(codecs.BOM_UTF8), data.endswith(b"\n"))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise AuditError(f"{path} cannot be read: {cause}.") from None
