"""Describes a folder, so that two moments can be compared."""

import os
import stat
from collections import defaultdict
from pathlib import Path


def described(root):
    """By path: the mode, the time, the contents or the target, and a file's other names."""
    paths = [Path(root)]
    for folder, inner, files in os.walk(root):
        paths += [Path(folder, name) for name in inner + files]
    names = defaultdict(set)
    for path in paths:
        names[path.lstat().st_ino].add(os.path.relpath(path, root))
    found = {}
    for path in paths:
        status, contents = path.lstat(), None
        if stat.S_ISREG(status.st_mode):
            contents = path.read_bytes(), names[status.st_ino]
        elif stat.S_ISLNK(status.st_mode):
            contents = os.readlink(path)
        found[os.path.relpath(path, root)] = oct(status.st_mode), status.st_mtime_ns, contents
    return found
