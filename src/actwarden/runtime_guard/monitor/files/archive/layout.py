"""What an archive is: a PAX tar file, and then its CRC-32.

Each member has a `MemberDetails`, as JSON in one header. A folder comes just before its contents.
"""

import stat
from typing import Annotated

import msgspec

from actwarden.runtime_guard.monitor.files.entries import FileEntry
from actwarden.runtime_guard.monitor.files.restore import MAX_NAMED_PATHS

DETAILS_HEADER = "ACTWARDEN.details"
CHECKSUM_BYTES = 4
CHUNK_BYTES = 2**20
"""Also the most that a member's headers may take."""
# Every member holds its whole path, so a deep tree would cost the square of its depth.
MAX_PATH_LENGTH = 4096
KEPT_MODE = 0o1777
"""No set-id bit, as a file comes back with the host's user as its owner."""

_Bytes = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class DamagedArchive(ValueError):
    """Bytes that are not a whole archive."""

    def __str__(self) -> str:
        return f"The saved workspace is damaged: {self.args[0]}."


class MemberDetails(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What tar's own fields do not say."""

    modified_ns: int = 0
    size: _Bytes = 0
    """With the holes."""
    extents: list[tuple[_Bytes, _Bytes]] = []
    """The start and the end of each part of a file that is not a hole."""
    has_other_names: bool = False
    left: str | None = None
    """In a reversal, the `summary` of what the action left here. Anything else is left alone."""
    is_removal: bool = False


def summary(entry: FileEntry | None) -> str:
    """What shows that a path has changed, and is the same after packing and unpacking."""
    if entry is None:
        return "nothing"
    return summary_of(entry.version.mode, entry.version.size, entry.version.modified_ns)


def summary_of(mode: int, size: int, modified_ns: int) -> str:
    kind = f"{stat.S_IFMT(mode) | mode & KEPT_MODE:o}"
    return kind if stat.S_ISDIR(mode) else f"{kind} {size} {modified_ns}"


def note(losses: dict[str, str], path: str, why: str) -> None:
    """Name a path that was left out, unless very many have been."""
    if len(losses) < MAX_NAMED_PATHS:
        losses.setdefault(path, why)
    else:
        losses["..."] = "more paths were left out than can be named"
