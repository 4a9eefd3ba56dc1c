"""Runs every system call number through the compiled BPF, for both architectures."""

import errno
import functools
import itertools
import operator
import os
import struct

import pyseccomp
import pytest

from actwarden.runtime_guard.kernel import syscalls
from actwarden.runtime_guard.kernel.compiler import compile_filters
from actwarden.runtime_guard.kernel.syscalls import Answer, Bits, Fail
from actwarden.runtime_guard.wire.messages import NO_FEATURES, Features

from support import value_of

ALLOW, NOTIFY, KILL = pyseccomp.ALLOW, pyseccomp.NOTIFY, pyseccomp.KILL_PROCESS
ENOSYS, EPERM = pyseccomp.ERRNO(errno.ENOSYS), pyseccomp.ERRNO(errno.EPERM)
ARCHITECTURES = {"x86_64": pyseccomp.Arch.X86_64, "aarch64": pyseccomp.Arch.AARCH64}
NUMBERS = range(1024)
COMPARISONS = {0x15: operator.eq, 0x25: operator.gt, 0x35: operator.ge}
ZEROS, ONES = (0,) * 6, (2**64 - 1,) * 6
EVERY_FEATURE = Features(programs=True, metadata=True)

# Written apart from the policy's own table, so that a slip there shows here.
NEVER_RUN = """
    execve execveat fork vfork clone3 socket connect bind listen accept accept4 sendmsg sendmmsg
    setsockopt io_uring_setup io_uring_enter io_uring_register io_setup kill tkill tgkill
    rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open pidfd_getfd pidfd_send_signal ptrace kcmp
    process_vm_readv process_vm_writev process_madvise setrlimit setpriority sched_setaffinity
    sched_setscheduler sched_setattr setsid setpgid prctl seccomp personality timer_create mq_open
    mq_notify shmget shmat msgget semget memfd_create inotify_add_watch fanotify_init flock
    fallocate truncate creat openat2 open_by_handle_at name_to_handle_at link linkat symlink
    symlinkat mknod mknodat chmod fchmod fchmodat chown fchown lchown fchownat utime utimes
    utimensat futimesat setxattr lsetxattr fsetxattr getxattr removexattr mount umount2 fsopen
    open_tree move_mount pivot_root chroot unshare setns setuid setgid setresuid setgroups capset
    bpf perf_event_open userfaultfd keyctl add_key request_key init_module finit_module reboot
    swapon syslog settimeofday clock_settime sethostname mlock mlockall sync syncfs vmsplice iopl
    sendfile splice tee copy_file_range
""".split()  # noqa: SIM905


@pytest.fixture(params=ARCHITECTURES)
def machine(request):
    return request.param


@functools.cache
def instructions(program):
    return list(struct.iter_unpack("=HBBI", program))


def evaluate(program, architecture, number, arguments):
    """The part of classic BPF that libseccomp emits. Anything else fails the test."""
    data = struct.pack("<IIQ6Q", number, architecture, 0, *arguments)
    listing, accumulator, position = instructions(program), 0, 0
    while True:
        code, if_true, if_false, constant = listing[position]
        position += 1
        if code == 0x06:
            return constant
        if code == 0x20:
            (accumulator,) = struct.unpack_from("<I", data, constant)
        elif code == 0x54:
            accumulator &= constant
        elif code == 0x05:
            position += constant
        else:
            position += if_true if COMPARISONS[code](accumulator, constant) else if_false


def answer(machine, number, arguments, variant="notifying", features=NO_FEATURES):
    """What a sealed worker gets: of two filters' answers, the kernel takes the lower."""
    filters = compile_filters(machine, features)
    programs = getattr(filters, variant), filters.seal
    answers = [evaluate(each, ARCHITECTURES[machine], number, arguments) for each in programs]
    return min(answers, key=lambda value: (value ^ 2**31) >> 16)


def number_of(machine, name):
    return pyseccomp.resolve_syscall(ARCHITECTURES[machine], name)


def holds(condition, arguments):
    value = arguments[condition.argument]
    if isinstance(condition, Bits):
        return value & condition.mask == condition.value
    return value != condition.value


def near(rule):
    """Arguments that satisfy a rule, and all that differ from those in one bit that it reads."""
    exact = list(ZEROS)
    for condition in rule.conditions:
        exact[condition.argument] = condition.value + (not isinstance(condition, Bits))
    yield tuple(exact)
    for condition, bit in itertools.product(rule.conditions, range(64)):
        yield tuple(v ^ (i == condition.argument) << bit for i, v in enumerate(exact))


@pytest.mark.parametrize(
    ("variant", "features"),
    [("notifying", NO_FEATURES), ("silent", NO_FEATURES), ("notifying", EVERY_FEATURE)],
)
def test_every_number_gets_the_answer_that_the_table_gives(machine, variant, features):
    listening = variant == "notifying"
    actions = {
        Answer.ALLOW: ALLOW,
        Answer.REFUSE: NOTIFY if listening else EPERM,
        Answer.COUNT: NOTIFY if listening else ALLOW,
    }
    by_number = {}
    for rule in syscalls.rules(features):
        assert pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, rule.name) != -1, rule.name
        by_number.setdefault(number_of(machine, rule.name), []).append(rule)
    for number in NUMBERS:
        listed = by_number.get(number, [])
        for arguments in {ZEROS, ONES, *(each for rule in listed for each in near(rule))}:
            matching = [r for r in listed if all(holds(c, arguments) for c in r.conditions)]
            assert len(matching) <= 1, matching
            if not matching:
                expected = ENOSYS
            elif matching[0].name in syscalls.SEALED:
                expected = EPERM
            elif isinstance(matching[0].answer, Fail):
                expected = pyseccomp.ERRNO(matching[0].answer.errno)
            else:
                expected = actions[matching[0].answer]
            given = answer(machine, number, arguments, variant, features)
            assert given == expected, (number, arguments)


@pytest.mark.parametrize("variant", ["notifying", "silent"])
def test_no_dangerous_call_is_ever_allowed(machine, variant):
    for name in NEVER_RUN:
        assert pyseccomp.resolve_syscall(pyseccomp.Arch.X86_64, name) >= 0, name
        if (number := number_of(machine, name)) >= 0:
            assert ALLOW not in {answer(machine, number, a, variant) for a in (ZEROS, ONES)}, name


def test_programs_get_no_dangerous_call(machine):
    """Without a capability, the first three change nothing. A pidfd can only be waited on.

    tar needs `creat`, which is a form of `open`.
    """
    allowed = {
        name
        for name, arguments in itertools.product([*NEVER_RUN, "clone"], (ZEROS, ONES))
        if (number := number_of(machine, name)) >= 0
        and answer(machine, number, arguments, features=Features(programs=True)) == ALLOW
    }
    assert allowed - {"creat"} == {"setuid", "setgid", "setresuid", "pidfd_open"}


@pytest.mark.parametrize(
    ("name", "allowed", "refused"),
    [
        ("clone", (0x3D0F00,), (0x3D0F00 | 0x10000000,)),
        ("clone", (0x3D0F00,), (0x1200011,)),
        ("ioctl", (0, 0x5401), (0, 0x5412)),
        ("ioctl", (0, 0x5401 | 2**32), (0, 0x5412 | 2**32)),
        ("fcntl", (0, 4, os.O_NONBLOCK), (0, 4, os.O_ASYNC)),
        ("fcntl", (0, 3), (0, 10)),
        ("fcntl", (0, 3), (0, 1024)),
        ("openat", (0, 0, os.O_TRUNC | os.O_RDWR), (0, 0, os.O_TRUNC)),
        ("prlimit64", (0, 0, 0, 1), (0, 0, 2**32, 0)),
        ("prlimit64", (0, 0, 0, 1), (1, 0, 0, 1)),
        ("sendto", (0, 0, 0, 0, 0), (0, 0, 0, 0, 2**32)),
        ("socketpair", (1, 1), (1, 5)),
        ("mmap", (0, 0, 0, 0x22), (0, 0, 0, 0x40022)),
        ("mmap", (0, 0, 0, 0x01), (0, 0, 0, 0x21)),
        ("mmap", (0, 0, 0, 0x03), (0, 0, 0, 0x23)),
        ("mremap", (0, 0, 0, 1), (0, 0, 0, 5)),
        ("openat", (0, 0, os.O_RDWR), (0, 0, 3)),
        ("futex", (0, 128), (0, 128 | 6)),
        ("renameat2", (0, 0, 0, 0, 1), (0, 0, 0, 0, 4)),
    ],
)
def test_arguments_decide(machine, name, allowed, refused):
    def is_allowed(arguments):
        return answer(machine, number_of(machine, name), (arguments + ZEROS)[:6], "silent") == ALLOW

    assert (is_allowed(allowed), is_allowed(refused)) == (True, False)


def test_another_architectures_calls_kill_the_process(machine):
    program = compile_filters(machine).notifying
    foreign = {pyseccomp.Arch.X86, pyseccomp.Arch.ARM, *ARCHITECTURES.values()}
    for architecture, number in itertools.product(foreign - {ARCHITECTURES[machine]}, NUMBERS):
        assert evaluate(program, architecture, number, ZEROS) == KILL
    x32 = {answer(machine, 0x40000000 | number, ZEROS) for number in NUMBERS}
    assert x32 == {KILL if machine == "x86_64" else ENOSYS}


def test_the_kernel_agrees_with_the_sweep(shared_gate):
    """Makes every call that the program refuses, in a real worker."""
    native = os.uname().machine
    # The kernel lets x86-64's two uprobe calls past any filter; they work only from its own code.
    expected = {
        number: errno.EPERM if verdict == NOTIFY else verdict & 0xFFFF
        for number in NUMBERS
        if (verdict := answer(native, number, ZEROS)) != ALLOW and number not in (335, 336)
    }
    code = (
        "import ctypes\ncall, zero = ctypes.CDLL(None, use_errno=True).syscall, ctypes.c_long(0)\n"
        f"{{n: call(n, *[zero] * 6) and ctypes.get_errno() for n in {list(expected)}}}"
    )
    assert value_of(shared_gate(), code) == expected
