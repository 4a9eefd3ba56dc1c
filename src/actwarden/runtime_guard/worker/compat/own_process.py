"""Answers libraries that ask /proc or /sys about their own process and its limits.

Landlock lets such a file be seen but not opened, and a library that has seen it expects to open it.
Every child Python loads a copy of this file, so it imports only the standard library, and late.
"""

import io
import os
import time
from collections.abc import Callable
from typing import Any

_LOKY = ("joblib.externals.loky", "loky")
_MEMORY = "ACTWARDEN_MEMORY"
_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_STARTED = time.clock_gettime(time.CLOCK_BOOTTIME)


def install(when_imported: Callable[[str, Callable[[Any], None]], None]) -> None:
    # scikit-learn asks it for the loaded libraries, and it has a second way to list them.
    when_imported("threadpoolctl", lambda module: vars(module).update(_HAS_PROCFS=False))
    when_imported("psutil._common", _answer_reads)
    when_imported("psutil._pslinux", _count_cores_without_sysfs)
    for loky in _LOKY:
        when_imported(f"{loky}.backend.context", _answer_reads)
        when_imported(f"{loky}.backend.context", _count_cores_without_programs)
        when_imported(f"{loky}.backend.utils", _kill_without_listing_processes)


def announce_memory(budget: int | None) -> None:
    """In a new worker. Children inherit this with the environment."""
    memory = budget or os.sysconf("SC_PHYS_PAGES") * _PAGE
    os.environ[_MEMORY] = str(memory)
    # Native code cannot be patched, but DuckDB takes a Slurm job's word before it reads a cgroup.
    # It is told of half, as the budget also counts its code and what its allocator reserves.
    os.environ.setdefault("SLURM_MEM_PER_NODE", str(max(memory // 2 // 10**6, 1)))


def make_up_a_hardware_address(uuid: Any) -> None:
    """To find the real one, libuuid opens sockets and `getnode` starts programs."""
    vars(uuid).update(_generate_time_safe=None, _GETTERS=[])


def _answer_reads(module: Any) -> None:
    def open_or_answer(path: Any, mode: str = "r", *others: Any, **options: Any) -> Any:
        answer = _ANSWERS.get(str(path).replace(f"/proc/{os.getpid()}/", "/proc/self/"))
        if answer is None:
            return open(path, mode, *others, **options)
        contents = io.BytesIO(answer().encode())
        return contents if "b" in mode else io.TextIOWrapper(contents)

    module.open = open_or_answer


def _count_cores_without_sysfs(psutil_linux: Any) -> None:
    psutil_linux.cpu_count_cores = _cpus


def _count_cores_without_programs(context: Any) -> None:
    context._count_physical_cores_linux = _cpus


def _kill_without_listing_processes(utils: Any) -> None:
    def kill_process_tree(process: Any, use_psutil: bool = True) -> None:
        import contextlib
        import signal

        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
        process.join()

    utils.kill_process_tree = kill_process_tree


def _cpus() -> int:
    return os.cpu_count() or 1


def _resident_bytes() -> int:
    """The most so far: only /proc has the present figure."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _threads() -> int:
    return os.stat("/proc/self/task").st_nlink - 2


def _process_stat() -> str:
    times = [round(seconds * _TICKS) for seconds in os.times()[:4]]
    # By their numbers in proc(5).
    fields = {1: os.getpid(), 2: "(python)", 3: "R", 4: os.getppid(), 20: _threads()}
    fields |= dict(enumerate(times, 14)) | {22: int(_STARTED * _TICKS)}
    return " ".join(str(fields.get(number, 0)) for number in range(1, 53))


def _process_memory() -> str:
    pages = _resident_bytes() // _PAGE
    return f"{pages} {pages} 0 0 0 {pages} 0"


def _process_status() -> str:
    users, groups = f"\t{os.getuid()}" * 4, f"\t{os.getgid()}" * 4
    return f"Tgid:\t{os.getpid()}\nUid:{users}\nGid:{groups}\nThreads:\t{_threads()}\n"


def _machine_memory() -> str:
    """As if the machine had the session's memory, and held only this process."""
    total = int(os.environ.get(_MEMORY) or os.sysconf("SC_PHYS_PAGES") * _PAGE)
    used = min(_resident_bytes(), total - _PAGE)
    sizes = dict.fromkeys(["Buffers", "Cached", "Shmem", "Inactive", "SwapTotal", "SwapFree"], 0)
    sizes |= {"MemTotal": total, "MemFree": total - used, "MemAvailable": total - used}
    return "".join(
        f"{name}: {size // 1024} kB\n" for name, size in {**sizes, "Active": used}.items()
    )


def _machine_times() -> str:
    """As if the machine ran only this process, spread evenly over its CPUs."""
    uptime, (user, system, *_) = time.clock_gettime(time.CLOCK_BOOTTIME), os.times()
    seconds = user, 0, system, uptime * _cpus() - user - system, *[0] * 6

    def line(name: str, share: int) -> str:
        return " ".join([name, *(str(int(each * _TICKS / share)) for each in seconds)])

    cpus = [line(f"cpu{number}", _cpus()) for number in range(_cpus())]
    return "\n".join([line("cpu", 1), *cpus, f"btime {round(time.time() - uptime)}"])


_ANSWERS: dict[str, Callable[[], str]] = {
    "/proc/self/stat": _process_stat,
    "/proc/self/statm": _process_memory,
    "/proc/self/status": _process_status,
    "/proc/meminfo": _machine_memory,
    "/proc/stat": _machine_times,
    "/proc/vmstat": lambda: "pswpin 0\npswpout 0\n",
    # No quota, in each version of cgroups.
    "/sys/fs/cgroup/cpu.max": lambda: "max 100000",
    "/sys/fs/cgroup/cpu/cpu.cfs_quota_us": lambda: "-1",
    "/sys/fs/cgroup/cpu/cpu.cfs_period_us": lambda: "100000",
}
