"""Spells a path as the action's Linux does, on any system."""

from pathlib import Path, PurePosixPath


def posix_text(value: object) -> str | None:
    """None for what is no path, and for one that only Windows has: with a drive, or a pure one."""
    if isinstance(value, PurePosixPath | Path) and not value.drive:
        return value.as_posix()
    return None
