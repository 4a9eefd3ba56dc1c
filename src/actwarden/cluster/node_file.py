"""What a sandbox saves or loads, held on its node while it crosses in pieces."""

import os
import tempfile

from actwarden.runtime_guard import CancelToken

PIECE_BYTES = 8 * 2**20


class NodeFile:
    """A file with no name, and the token of the work on it."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.cancel_token = CancelToken()

    def read(self, offset: int) -> bytes:
        self.file.flush()
        return os.pread(self.file.fileno(), PIECE_BYTES, offset)
