"""What a worker does so that its actions can have child processes, under `[programs]`."""

import os
import signal
import sys
from typing import Any, NoReturn

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.worker.children import proxied, sharing, users
from actwarden.runtime_guard.worker.compat.on_import import when_imported

# A pool has a process for each CPU, and the budget should hold a few pools.
_PROCESSES_PER_CPU = 4
_CPU_VARIABLE = "PYTHON_CPU_COUNT"
_CPU_COUNTS = {name: vars(os)[name] for name in {"cpu_count", "process_cpu_count"} & {*vars(os)}}
_IS_CPU_COUNT_GIVEN = _CPU_VARIABLE in os.environ


def prepare_interpreter() -> None:
    """In the fork server, before anything is preloaded, or else in a new worker."""
    sharing.install(when_imported)
    when_imported("subprocess", _pass_on_no_flags)


def limit_cpus(max_processes: int | None) -> None:
    """Show only as many as the budget has room for. It replaces any earlier limit."""
    vars(os).update(_CPU_COUNTS)
    if not _IS_CPU_COUNT_GIVEN:
        os.environ.pop(_CPU_VARIABLE, None)
    if max_processes is not None and (os.cpu_count() or 1) * _PROCESSES_PER_CPU > max_processes:
        cpus = max(min(len(os.sched_getaffinity(0)), max_processes // _PROCESSES_PER_CPU), 1)
        os.environ.setdefault(_CPU_VARIABLE, str(cpus))
        vars(os).update(dict.fromkeys(_CPU_COUNTS, lambda: cpus))


def _pass_on_no_flags(subprocess: Any) -> None:
    """The fork server's `-I` would keep a pool's new Pythons from loading `sharing`."""
    subprocess._args_from_interpreter_flags = list


def prepare_worker() -> None:
    """In a new worker, before it is confined."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.environ.setdefault("JOBLIB_TEMP_FOLDER", os.environ["TMPDIR"])
    users.install()
    if authority := proxied.authority():
        proxied.direct_programs(authority, when_imported)
        os.environ["ACTWARDEN_PACKAGES"] = prefix = os.path.join(os.environ["HOME"], ".local")
        os.environ["PATH"] = os.pathsep.join([os.path.join(prefix, "bin"), os.environ["PATH"]])
        for folder in proxied.use_own_packages(prefix):
            os.makedirs(folder, exist_ok=True)  # Python never looks again for a missing one.


def exit_as_a_script(done: messages.Done) -> NoReturn:
    """For a process that an action has forked, and that has reached the action's end."""
    if done.failure is None:
        os._exit(0)
    if done.failure.type == "SystemExit" and done.failure.message.isdecimal():
        os._exit(int(done.failure.message) % 256)
    print(done.failure.traceback, file=sys.stderr, flush=True)
    os._exit(1)
