"""The syscall policy, as data.

A call that no rule matches fails with ENOSYS, which makes libc fall back to an older one. Rules
for the same call never overlap, so their order means nothing.
"""

import errno
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from actwarden.runtime_guard.wire.messages import Features


class Answer(Enum):
    """What the filter does with a call that it does not fail by itself."""

    ALLOW = auto()
    REFUSE = auto()
    """The host is told, and answers EPERM. Without a listener, just EPERM."""
    COUNT = auto()
    """The host decides by its budget. Without a listener, allowed."""


class Fail(NamedTuple):
    """Return this errno, and tell nobody. With 0 the call succeeds and does nothing."""

    errno: int


class Bits(NamedTuple):
    """Holds when `argument & mask == value`."""

    argument: int
    mask: int
    value: int


class Differs(NamedTuple):
    """Holds when `argument != value`."""

    argument: int
    value: int = 0


@dataclass(frozen=True, slots=True)
class SyscallRule:
    """The answer to a call whose arguments meet all of these conditions."""

    name: str
    answer: Answer | Fail
    conditions: tuple[Bits | Differs, ...] = ()


# Arguments are compared as 64 bits, of which the kernel reads only the low half for an `int`.
_INT, _POINTER = 2**32 - 1, 2**64 - 1

THREAD_FLAGS = 0x3D0F00
FORK_FLAGS = 0x1200011
_CLONE_THREAD = 0x10000

_O_ACCMODE, _O_WRONLY, _O_RDWR, _O_TRUNC = 0o3, 0o1, 0o2, 0o1000
_O_NONBLOCK, _O_ASYNC, _O_CLOEXEC = 0o4000, 0o20000, 0o2000000
_SETUID_AND_SETGID = 0o6000
_AF_UNIX, _SOCK_STREAM, _SOL_SOCKET = 1, 1, 1
_SOCK_SEQPACKET = 5
_F_SETFL = 4
_FILE_TYPE, _FIFO = 0o170000, 0o010000
_SIGCHLD = 17
_FICLONE = 0x40049409
_EPOLL_ADD, _EPOLL_REMOVE, _EPOLL_CHANGE = 1, 2, 3
_MAP_SHARED, _MAP_ANONYMOUS = 0x1, 0x20
# SHARED, PRIVATE, FIXED, ANONYMOUS, DENYWRITE, NORESERVE, POPULATE, STACK, FIXED_NOREPLACE
_MAP_FLAGS = 0x1 | 0x2 | 0x10 | 0x20 | 0x800 | 0x4000 | 0x8000 | 0x120000

_ALLOWED = {
    "input and output": """read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2
        lseek close dup dup2 dup3 fsync fdatasync ftruncate fadvise64""",
    # Landlock decides these, except that it lets any file's existence, size and times be seen.
    "paths": """stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2
        readlink readlinkat getdents64 getcwd chdir fchdir rmdir unlink unlinkat rename renameat""",
    "memory": "brk munmap mprotect msync",
    "threads": "set_robust_list set_tid_address rseq sched_yield sched_getaffinity getcpu",
    # No timer_create: its signal could be SIGCONT, and wake a stopped worker.
    "own signals": """rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend
        rt_sigtimedwait sigaltstack restart_syscall setitimer getitimer alarm pause""",
    "time": """clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times
        getrusage""",
    "identity": """getpid getppid gettid getuid geteuid getgid getegid getgroups uname sysinfo
        getrandom""",
    "waiting": "poll ppoll select pselect6 epoll_create1 epoll_wait epoll_pwait eventfd2",
    # None of these can give a socket another peer.
    "sockets that it already has": "recvfrom recvmsg getsockname getpeername shutdown",
    "leaving": "exit exit_group",
}

# Allowed only until the listener is handed over; a second filter then removes them.
SEALED = ("sendmsg", "seccomp")


class RefusalKind(Enum):
    """Calls that are worth telling the model about."""

    NETWORK = "socket connect bind listen accept accept4 sendmmsg"
    PROCESSES = "fork vfork execve execveat"
    OTHER_PROCESSES = """kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal
        pidfd_getfd ptrace process_vm_readv process_vm_writev"""
    LIMITS = "setrlimit setpriority sched_setscheduler sched_setparam sched_setattr ioprio_set"
    SPECIAL_FILES = "link linkat symlink symlinkat mknod mknodat"
    SYSTEM = """setsid setpgid setuid setgid setreuid setregid setresuid setresgid setgroups capset
        mount umount2 pivot_root chroot unshare setns bpf perf_event_open add_key request_key keyctl
        userfaultfd io_uring_setup init_module finit_module delete_module kexec_load reboot"""


REFUSALS = {name: kind for kind in RefusalKind for name in kind.value.split()} | {
    "clone": RefusalKind.PROCESSES,
    "prlimit64": RefusalKind.LIMITS,
    "sendto": RefusalKind.NETWORK,
    "epoll_ctl": RefusalKind.LIMITS,
}

# Landlock does not govern these. Ordinary copying makes them, so they fail as it expects.
_METADATA = {
    "chmod fchmod fchmodat utime utimes futimesat utimensat": Fail(0),
    "chown fchown lchown fchownat": Fail(errno.EPERM),
    """getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr
        removexattr lremovexattr fremovexattr""": Fail(errno.ENOTSUP),
}


# What programs need beyond Python. With no capability, a process can take no id that it lacks.
_FOR_PROGRAMS = """wait4 waitid pidfd_open arch_prctl pipe eventfd epoll_create signalfd4
    timerfd_create timerfd_settime timerfd_gettime getrlimit getpriority sched_getparam
    sched_getscheduler getresuid getresgid setuid setgid setreuid setregid setresuid setresgid"""

# Under `files.metadata`, the host answers these.
_ON_METADATA = """chmod fchmod fchmodat utime utimes futimesat utimensat chown fchown lchown
    fchownat link linkat flock truncate mkdir mkdirat"""
ON_METADATA = _ON_METADATA.split()


def rules(features: Features) -> list[SyscallRule]:
    """A feature's rules for a call take the place of all the usual ones for it."""
    added = [*(_program_rules() if features.programs else ())]
    if features.programs and features.http:
        # A program's socket is a line to the proxy from the start, and can lead nowhere else.
        added += (SyscallRule(name, Fail(0)) for name in ("connect", "setsockopt"))
    if features.metadata:
        added += (folders := [*_folder_rules(Answer.REFUSE)])
        by_mode = {rule.name for rule in folders}
        added += (SyscallRule(name, Answer.REFUSE) for name in ON_METADATA if name not in by_mode)
        added += (_allow(name) for name in ("symlink", "symlinkat"))  # Landlock decides where.
    replaced = {rule.name for rule in added}
    return [*(rule for rule in _usual_rules() if rule.name not in replaced), *added]


def _usual_rules() -> Iterator[SyscallRule]:
    for names in (*_ALLOWED.values(), " ".join(SEALED)):
        yield from (SyscallRule(name, Answer.ALLOW) for name in names.split())
    for kind in RefusalKind:
        yield from (SyscallRule(name, Answer.REFUSE) for name in kind.value.split())
    for names, answer in _METADATA.items():
        yield from (SyscallRule(name, answer) for name in names.split())
    yield from _file_rules()
    yield from _descriptor_rules()
    yield from _process_rules()
    yield from _memory_rules()


def _file_rules() -> Iterator[SyscallRule]:
    for name, flags in (("open", 1), ("openat", 2)):
        plain_mode = Bits(flags + 1, _SETUID_AND_SETGID, 0)
        for access in (_O_WRONLY, _O_RDWR):
            yield _allow(name, Bits(flags, _O_ACCMODE, access), plain_mode)
        yield _allow(name, Bits(flags, _O_TRUNC | _O_ACCMODE, 0), plain_mode)
        # Before ABI 3, Landlock lets an open that does not write truncate all the same.
        yield SyscallRule(name, Fail(errno.EACCES), (Bits(flags, _O_TRUNC | _O_ACCMODE, _O_TRUNC),))
        # Landlock does not look at an open that neither reads nor writes.
        yield SyscallRule(name, Fail(errno.EACCES), (Bits(flags, _O_ACCMODE, _O_ACCMODE),))
    yield from _folder_rules(Fail(errno.EPERM))
    yield from _by_owners_bits("umask", 0, 0, Fail(errno.EPERM))
    yield _allow("renameat2", _only(4, 0b11))  # NOREPLACE, EXCHANGE
    # Each fails with the one errno on which `shutil` and `pathlib` copy by reading and writing.
    # sendfile would let a byte in a socket's buffer keep megabytes of a deleted file in memory.
    yield SyscallRule("ioctl", Fail(errno.ENOTSUP), (Bits(1, _INT, _FICLONE),))
    yield SyscallRule("copy_file_range", Fail(errno.EXDEV))
    yield SyscallRule("sendfile", Fail(errno.ENOTSOCK))


def _folder_rules(otherwise: Answer | Fail) -> Iterator[SyscallRule]:
    # A folder that its owner cannot enter would hide files from the disk budget and the clean-up.
    yield from _by_owners_bits("mkdir", 1, 0o700, otherwise)
    yield from _by_owners_bits("mkdirat", 2, 0o700, otherwise)


def _by_owners_bits(
    name: str, mode: int, allowed: int, otherwise: Answer | Fail
) -> Iterator[SyscallRule]:
    for bits in range(0, 0o1000, 0o100):
        answer = Answer.ALLOW if bits == allowed else otherwise
        yield SyscallRule(name, answer, (Bits(mode, 0o700, bits),))


def _descriptor_rules() -> Iterator[SyscallRule]:
    # TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
    yield from _allow_values("ioctl", 1, (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451))
    # DUPFD, GETFD, SETFD, GETFL, GETLK, SETLK, SETLKW, DUPFD_CLOEXEC. SQLite needs the locks.
    yield from _allow_values("fcntl", 1, (0, 1, 2, 3, 5, 6, 7, 1030))
    # With O_ASYNC a descriptor sends signals.
    yield _allow("fcntl", Bits(1, _INT, _F_SETFL), Bits(2, _O_ASYNC, 0))
    # CLOEXEC, and not UNSHARE: the host would not see what a thread holds in a table of its own.
    yield _allow("close_range", _only(2, 0b100))
    yield _allow("pipe2", _only(1, _O_CLOEXEC | _O_NONBLOCK))
    # asyncio needs a pair. A datagram pair could address other sockets.
    yield _pair_of(_SOCK_STREAM)
    for option in (3, 4):  # SO_TYPE and SO_ERROR, which `ssl` and asyncio ask for.
        yield _allow("getsockopt", Bits(1, _INT, _SOL_SOCKET), Bits(2, _INT, option))
    yield _allow("sendto", Bits(4, _POINTER, 0))
    yield SyscallRule("sendto", Answer.REFUSE, (Differs(4),))


def _process_rules() -> Iterator[SyscallRule]:
    # clone3 keeps its flags behind a pointer, so it gets the default and libc falls back to this.
    yield SyscallRule("clone", Answer.COUNT, (Bits(0, _POINTER, THREAD_FLAGS),))
    yield SyscallRule("clone", Answer.REFUSE, (Bits(0, _CLONE_THREAD, 0),))
    yield _allow("prlimit64", Bits(0, _INT, 0), Bits(2, _POINTER, 0))
    yield SyscallRule("prlimit64", Answer.REFUSE, (Differs(2),))
    # Waits, wakes and requeues, private or not and on either clock; no priority inheritance.
    for operation in (0, 1, 3, 4, 5, 9, 10):
        yield _allow("futex", Bits(1, _INT & ~0x180, operation))


def _memory_rules() -> Iterator[SyscallRule]:
    # Not shared and anonymous: that keeps all of its pages while any one of them is mapped.
    yield _allow("mmap", _only(3, _MAP_FLAGS & ~_MAP_SHARED))
    of_a_file = _INT & ~_MAP_FLAGS | _MAP_SHARED | _MAP_ANONYMOUS
    yield _allow("mmap", Bits(3, of_a_file, _MAP_SHARED))
    yield _allow("mremap", _only(3, 0b11))  # MAYMOVE, FIXED
    # Access hints, DONTNEED, FREE, HUGEPAGE, NOHUGEPAGE
    yield from _allow_values("madvise", 2, (0, 1, 2, 3, 4, 8, 14, 15))
    # A few hundred descriptors can be combined into millions of watches, in the kernel's memory.
    yield SyscallRule("epoll_ctl", Answer.COUNT, (Bits(1, _INT, _EPOLL_ADD),))
    yield from _allow_values("epoll_ctl", 1, (_EPOLL_REMOVE, _EPOLL_CHANGE))


def _program_rules() -> Iterator[SyscallRule]:
    """Forks, execs and signals reach the host in any case, which then has more answers."""
    yield from (SyscallRule(name, Answer.ALLOW) for name in _FOR_PROGRAMS.split())
    for name in ("clone", "getpgid", "getpgrp", "getsid"):
        yield SyscallRule(name, Answer.COUNT)
    yield _allow("rt_sigaction", Differs(0, _SIGCHLD))
    yield SyscallRule("rt_sigaction", Answer.COUNT, (Bits(0, _POINTER, _SIGCHLD),))
    yield from _allow_values("prctl", 0, (15, 16))  # SET_NAME, GET_NAME
    yield from (rule for rule in _descriptor_rules() if rule.name == "fcntl")
    # GETPIPE_SZ, and SETPIPE_SZ to no more than a pipe starts with.
    yield _allow("fcntl", Bits(1, _INT, 1032))
    yield _allow("fcntl", Bits(1, _INT, 1031), _only(2, 0xFFFF))
    # Each fails with the one errno on which Go, grep and libc do without it.
    yield SyscallRule("pidfd_send_signal", Fail(errno.ENOSYS))
    yield SyscallRule("splice", Fail(errno.EINVAL))
    yield SyscallRule("fallocate", Fail(errno.ENOTSUP))
    yield _allow("creat", Bits(1, _SETUID_AND_SETGID, 0))  # tar
    for name, mode in (("mknod", 1), ("mknodat", 2)):
        yield _allow(name, Bits(mode, _FILE_TYPE | _SETUID_AND_SETGID, _FIFO))
    for kind in (_SOCK_STREAM, _SOCK_SEQPACKET):  # Rust starts programs with the second.
        yield _pair_of(kind)


def _pair_of(kind: int) -> SyscallRule:
    whatever_flags = _INT & ~(_O_CLOEXEC | _O_NONBLOCK)
    return _allow("socketpair", Bits(0, _INT, _AF_UNIX), Bits(1, whatever_flags, kind))


def _allow(name: str, *conditions: Bits | Differs) -> SyscallRule:
    return SyscallRule(name, Answer.ALLOW, conditions)


def _allow_values(name: str, argument: int, values: tuple[int, ...]) -> Iterator[SyscallRule]:
    return (_allow(name, Bits(argument, _INT, value)) for value in values)


def _only(argument: int, flags: int) -> Bits:
    return Bits(argument, _INT & ~flags, 0)
