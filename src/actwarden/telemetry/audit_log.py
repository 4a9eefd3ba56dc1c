"""Appends to an audit log, which any number of threads and processes may share."""

import contextlib
import hashlib
import logging
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from actwarden._util import files, forking
from actwarden.errors import AuditError
from actwarden.telemetry import chain
from actwarden.telemetry.entries import VERSION, Entry, PolicyEntry, TornEntry, now

_LOCK_SECONDS = 30.0
_MAX_TORN_LINES = 1000
_CHUNK = 2**16

_log = logging.getLogger("actwarden")


class AuditLog:
    """The file is opened for each record, so that it can be rotated and the host can fork."""

    def __init__(self, path: Path, key: bytes | None, policy: PolicyEntry, fsync: bool) -> None:
        self.path = path
        self._key = key
        self._policy = policy
        self._fsync = fsync
        self._lock = forking.Lock()
        self._last = chain.START
        self._size = 0
        """Of the file, once `_last` had been written."""
        with self._exclusive() as file:
            self._tail(file, os.fstat(file).st_size)

    def append(self, entry: Entry) -> str:
        """Gives the record's hash. Raises AuditError unless the whole record is in the file."""
        bodies = [chain.body_of(entry)]
        with self._exclusive() as file:
            size = os.fstat(file).st_size
            is_same_file = self._still_holds_last(file)
            last, torn, data = self._last, b"", b""
            if not is_same_file or size != self._size:
                last, torn = self._tail(file, size)
                data = b"\n" * (size > 0 and files.read_at(file, 1, size - 1) != b"\n")
            if not is_same_file:
                self._policy.time = entry.time
                bodies.insert(0, chain.body_of(self._policy))
            if torn:
                _log.warning("%s ends in a torn record, which is kept and marked.", self.path)
                mark = TornEntry(
                    time=now(), bytes=len(torn), sha256=hashlib.sha256(torn).hexdigest()
                )
                bodies.insert(0, chain.body_of(mark))
            for body in bodies:
                line, last = chain.seal(body, last, self._key)
                data += line
            size += len(data)
            while data:
                data = data[os.write(file, data) :]
            if self._fsync:
                os.fsync(file)
            self._last, self._size = last, size
            return last.hash

    def _still_holds_last(self, file: int) -> bool:
        """By content: a rotated file's successor can get its inode, and grow to its size."""
        ending = files.read_at(file, 150, max(self._size - 150, 0)) if self._size else b""
        return self._last.hash.encode() in ending

    def _tail(self, file: int, size: int) -> tuple[chain.Link, bytes]:
        """The last record, and what a failed write has left after it."""
        last, torn = chain.START, []
        for line in filter(None, _lines_backwards(file, size)):
            if envelope := chain.unseal(line):
                self._require_compatible(envelope)
                last = envelope.link
                break
            torn.append(line)
            if len(torn) > _MAX_TORN_LINES:
                break
        if len(torn) > _MAX_TORN_LINES or not all(chain.could_be_torn(line, last) for line in torn):
            raise self._failure(
                "it does not end in an audit record; verify it, or give another file"
            )
        return last, b"".join(reversed(torn))

    def _require_compatible(self, envelope: chain.Envelope) -> None:
        if envelope.version > VERSION:
            raise self._failure(f"it has version {envelope.version}, from a later release")
        if self._key is None and envelope.link.hmac:
            raise self._failure("its records are signed, and no key was given")
        if self._key is not None and not chain.is_signed(envelope.link, self._key):
            raise self._failure("its last record is not signed with this key; start a new file")

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[int]:
        try:
            with self._lock.held(), contextlib.ExitStack() as stack:
                file = os.open(self.path, files.APPENDING, 0o600)
                stack.callback(os.close, file)
                if not stat.S_ISREG(os.fstat(file).st_mode):
                    raise self._failure("it is not a regular file")
                deadline, delay = time.monotonic() + _LOCK_SECONDS, 0.00005
                while not files.try_lock(file):
                    if time.monotonic() > deadline:
                        raise self._failure(f"another process has held it for {_LOCK_SECONDS:g} s")
                    time.sleep(delay := min(delay * 2, 0.002))
                stack.callback(files.unlock, file)
                yield file
        except OSError as error:
            raise self._failure(error.strerror or str(error)) from error

    def _failure(self, cause: str) -> AuditError:
        return AuditError(f"The audit log {self.path} cannot be written: {cause}.")


def _lines_backwards(file: int, size: int) -> Iterator[bytes]:
    rest = b""
    while size > 0:
        start = max(size - max(_CHUNK, len(rest)), 0)
        rest, size = files.read_at(file, size - start, start) + rest, start
        while (cut := rest.rfind(b"\n")) >= 0:
            yield rest[cut + 1 :].removesuffix(b"\r")
            rest = rest[:cut]
    yield rest.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\r")
