"""Parts a checkpoint from the worker's children, which never outlive a rollback."""

import contextlib
import fcntl
import gc
import os
import stat
import sys
from collections import defaultdict
from collections.abc import Iterable

_ENDED = "Its processes ended when an action was rolled back; make a new one."


def let_go_of_pipes(descriptors: Iterable[int]) -> None:
    """A child would see no end of its input while the checkpoint held a copy of the pipe.

    Each pipe whose other end is elsewhere becomes one whose other end is closed.
    """
    pipes: dict[int, dict[int, int]] = defaultdict(dict)
    for each in descriptors:
        with contextlib.suppress(OSError):
            if each > 2 and stat.S_ISFIFO((status := os.fstat(each)).st_mode):
                pipes[status.st_ino][each] = fcntl.fcntl(each, fcntl.F_GETFL) & os.O_ACCMODE
    for output in (1, 2):
        with contextlib.suppress(OSError):
            pipes.pop(os.fstat(output).st_ino, None)
    for ends in (ends for ends in pipes.values() if len({*ends.values()}) == 1):
        reader, writer = os.pipe()
        for each, mode in ends.items():
            os.dup2(reader if mode == os.O_RDONLY else writer, each, os.get_inheritable(each))
        os.close(reader)
        os.close(writer)


def forget_children() -> None:
    """In a checkpoint that takes over. A pool that waited for its processes would never answer."""
    if "multiprocessing" not in sys.modules and "subprocess" not in sys.modules:
        return
    if loky := sys.modules.get("joblib.externals.loky.reusable_executor"):
        vars(loky).update(_executor=None)
    if process := sys.modules.get("multiprocessing.process"):
        vars(process).update(_children=set())
    ended = {
        ("subprocess", "Popen"): {"returncode": -9},
        ("multiprocessing.popen_fork", "Popen"): {"returncode": -9},
        ("multiprocessing.process", "BaseProcess"): {"_parent_pid": os.getpid()},
        ("multiprocessing.pool", "Pool"): {"_state": "TERMINATE"},
        ("concurrent.futures.process", "ProcessPoolExecutor"): {"_broken": _ENDED},
    }
    changes = {
        getattr(sys.modules[module], name): change
        for (module, name), change in ended.items()
        if module in sys.modules
    }
    classes = tuple(changes)
    for found in [each for each in gc.get_objects() if issubclass(type(each), classes)]:
        if vars(found).get("returncode") is None:
            vars(found).update(next(changes[each] for each in classes if isinstance(found, each)))
