"""Spells paths for the action's Linux, and its names for the client's system."""

import re
import sys
from pathlib import Path, PurePosixPath

# Characters that Windows refuses or gives a meaning, and those that it drops from a name's end.
_SPECIAL = re.compile(r'[\x00-\x1f\\:*?"<>|]|[. ](?=/|\Z)')
_DEVICE = re.compile(
    r"(?i)(?<![^/])(?:con(?:in\$|out\$)?|prn|aux|nul|(?:com|lpt)[\d¹²³]) *(?![^./])"
)


def posix_text(value: object) -> str | None:
    """None for what is no path, and for one that only Windows has: with a drive, or a pure one."""
    if isinstance(value, PurePosixPath | Path) and not value.drive:
        return value.as_posix()
    return None


def local_name(name: str) -> str:
    """A relative path of Linux's, such that here too it names a plain file below a folder."""
    if sys.platform != "win32":
        return name
    return _DEVICE.sub(_escaped, _SPECIAL.sub(_escaped, name))


def _escaped(match: re.Match[str]) -> str:
    return f"%{ord(match[0][0]):02X}{match[0][1:]}"
