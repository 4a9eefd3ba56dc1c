"""Describes a folder, so that two moments can be compared, and changes it at random."""

import contextlib
import os
import shutil
import stat
from collections import defaultdict
from pathlib import Path

NAMES = "abcd"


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


def change_something(root, chance, *, links):
    def path():
        return root.joinpath(*chance.choices(NAMES, k=chance.choice([1, 1, 2, 2, 3])))

    def append():
        with open(path(), "ab") as file:
            file.write(b"x" * 5000)

    steps = [
        *[lambda: path().write_bytes(chance.randbytes(chance.choice([0, 3, 9000])))] * 3,
        *[lambda: path().mkdir(parents=True), lambda: path().rename(path())] * 3,
        append,
        lambda: path().unlink(),
        lambda: shutil.rmtree(path()),
        lambda: path().chmod(chance.choice([0o700, 0o755, 0o750])),
        lambda: os.utime(path(), ns=(5, chance.randrange(10**12)), follow_symlinks=False),
    ]
    if links:
        steps += [
            lambda: os.link(path(), path(), follow_symlinks=False),
            lambda: path().symlink_to(chance.choice(NAMES)),
        ] * 2
    with contextlib.suppress(OSError):
        chance.choice(steps)()
