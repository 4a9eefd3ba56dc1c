"""Recognises a library looking around by itself, which is no business of the model's."""

import os
from types import FrameType

# Each tries a program, a socket or a system file, and has a fallback.
_PROBING_MODULES = frozenset(
    {
        "importlib._bootstrap",  # Whatever a library does while it is imported.
        "importlib._bootstrap_external",
        "ctypes.util",
        "email.utils",
        "joblib.externals.loky.backend.context",
        "linecache",
        "matplotlib.font_manager",
        "mimetypes",
        "platform",
    }
)
_OUR_SOURCE = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
_SYSTEM_FOLDERS = ("/proc", "/sys", "/etc", "/dev", "/usr", "/var", "/run")


def is_probing(library_frames: list[FrameType]) -> bool:
    return any(frame.f_globals.get("__name__") in _PROBING_MODULES for frame in library_frames)


def is_library_file(path: str, library_frames: list[FrameType], source: str) -> bool:
    """Whether a library chose this path itself, rather than being given it by the action."""
    if path.startswith(_OUR_SOURCE):  # For a traceback's lines, in an editable install.
        return True
    if "/__pycache__/" in path + "/":  # A library tries to keep a cache beside its code.
        return True
    top = "/" + path.split("/")[1]
    return is_probing(library_frames) or (top in _SYSTEM_FOLDERS and top not in source)
