"""Reads and writes session files: a line with the version, sections of bytes, and a header.

The header comes last, so that sections of any size can be written as they arrive.
"""

import contextlib
import json
import os
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec

from actwarden._util import files
from actwarden._util.thread_call import ThreadCall
from actwarden.actions.saving.contents import FileSection, SessionHeader
from actwarden.errors import SavedSessionError

VERSION = 1
UNFINISHED = ".unfinished"

_MARK = b"actwarden session "
_TRAILER = struct.Struct(">QI")
"""The header's size and its CRC-32."""
_PIECE = 2**18
_BLOCK = 2**22
_MAX_THREADS = 8


class SessionFileWriter:
    """Fill in `header`, and add the sections."""

    def __init__(self, file: BinaryIO) -> None:
        self.header = SessionHeader()
        self._file = file

    def add(self, name: str, write: Callable[[BinaryIO], Mapping[str, str]]) -> None:
        """`write` appends the section, and says what is missing from it."""
        offset = self._file.tell()
        lost = write(self._file)
        size = self._file.seek(0, os.SEEK_END) - offset
        self._file.flush()
        # The disk need not wait for the checksum.
        syncing = ThreadCall(partial(os.fsync, self._file.fileno())) if size > _BLOCK else None
        try:
            checksum = _checksum(self._file, offset, size)
        finally:
            if syncing is not None:
                syncing.result_despite_interrupts()
        self.header.sections[name] = FileSection(offset, size, checksum, dict(lost))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[SessionFileWriter]:
    """The file is replaced whole or not at all, and only its owner can read it."""
    number, unfinished = tempfile.mkstemp(UNFINISHED, f".{path.name[:100]}.", path.parent)
    try:
        with open(number, "w+b") as file:
            file.write(b"%s%d\n" % (_MARK, VERSION))
            yield (writer := SessionFileWriter(file))
            # The standard library's JSON can spell the lone surrogates that tools' texts may have.
            header = json.dumps(msgspec.to_builtins(writer.header)).encode()
            file.write(header + _TRAILER.pack(len(header), zlib.crc32(header)))
            file.flush()
            os.fsync(number)
        os.replace(unfinished, path)
    except BaseException:
        Path(unfinished).unlink(missing_ok=True)
        raise
    files.sync_folder(path.parent)


class SessionFile:
    """An open session file. Each step raises SavedSessionError if what it reads is damaged."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file = path, file
        line = file.readline(64)
        if not line.startswith(_MARK):
            raise SavedSessionError(f"{path} is not a saved session.")
        if not (version := line.removeprefix(_MARK).strip()).isdigit():
            raise self.damage("its first line has no version")
        if int(version) != VERSION:
            raise SavedSessionError(
                f"{path} is a saved session of version {int(version)}, and this actwarden reads "
                f"version {VERSION}. Upgrade actwarden."
            )
        self.header = self._read_header(len(line))

    def section(self, name: str) -> tuple[BinaryIO, int]:
        """The file, at the section's start, and the section's size."""
        section = self.header.sections[name]
        if _checksum(self._file, section.offset, section.size) != section.checksum:
            raise self.damage(f"the checksum of its {name} is wrong")
        self._file.seek(section.offset)
        return self._file, section.size

    def damage(self, what: str) -> SavedSessionError:
        return SavedSessionError(f"The saved session {self._path} is damaged: {what}.")

    def _read_header(self, first: int) -> SessionHeader:
        end = self._file.seek(0, os.SEEK_END) - _TRAILER.size
        self._file.seek(max(end, 0))
        size, checksum = _TRAILER.unpack(self._file.read())
        if size > end - first:
            raise self.damage("its end is missing or changed")
        self._file.seek(end - size)
        if zlib.crc32(data := self._file.read(size)) != checksum:
            raise self.damage("the checksum of its header is wrong")
        try:
            return msgspec.convert(json.loads(data), SessionHeader, str_keys=True)
        except (ValueError, msgspec.ValidationError) as error:
            raise self.damage(f"its header cannot be read ({error})") from None


@contextlib.contextmanager
def reading(path: Path) -> Iterator[SessionFile]:
    with path.open("rb") as file:
        yield SessionFile(path, file)


def _checksum(file: BinaryIO, offset: int, size: int) -> int:
    """The CRC-32 of one block, or else that of the blocks' own, which are made side by side."""

    def of_block(first: int) -> int:
        checksum, end = 0, min(first + _BLOCK, offset + size)
        for start in range(first, end, _PIECE):
            piece = files.read_at(file.fileno(), min(_PIECE, end - start), start)
            checksum = zlib.crc32(piece, checksum)
        return checksum

    if size <= _BLOCK:
        return of_block(offset)
    blocks, count = range(offset, offset + size, _BLOCK), min(os.cpu_count() or 1, _MAX_THREADS)

    def of_share(share: int) -> list[int]:
        first, end = (len(blocks) * each // count for each in (share, share + 1))
        return [*map(of_block, blocks[first:end])]

    calls = [ThreadCall(partial(of_share, share)) for share in range(count)]
    found = [each for call in calls for each in call.result()]
    return zlib.crc32(struct.pack(f">{len(found)}I", *found))
