"""Compiles the syscall policy to BPF with libseccomp. Only the host loads this."""

import contextlib
import errno
import functools
import socket
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from actwarden.runtime_guard.kernel import syscalls
from actwarden.runtime_guard.kernel.syscalls import Answer, Bits, Fail, SyscallRule
from actwarden.runtime_guard.wire.messages import NO_FEATURES, Features

_UNKNOWN_TO_LIBSECCOMP = -1


class LibraryError(Exception):
    """The system's libseccomp is missing, or has rejected a rule."""


class Compiled(NamedTuple):
    """The filters as BPF: for a host with a listener, for one without, and the second filter."""

    notifying: bytes
    silent: bytes
    seal: bytes
    refusable: dict[int, str]
    """The names of the calls that can reach the listener, by number."""


@functools.cache
def compile_filters(machine: str, features: Features = NO_FEATURES) -> Compiled:
    """Raises ImportError without the pyseccomp package, and LibraryError."""
    with _using_library():
        import pyseccomp  # Importing it looks for the system's library.

    architecture = getattr(pyseccomp.Arch, machine.upper())
    allow, refuse, notify = pyseccomp.ALLOW, pyseccomp.ERRNO(errno.EPERM), pyseccomp.NOTIFY
    unlisted = pyseccomp.ERRNO(errno.ENOSYS)
    notifying = {Answer.ALLOW: allow, Answer.REFUSE: notify, Answer.COUNT: notify}
    silent = {Answer.ALLOW: allow, Answer.REFUSE: refuse, Answer.COUNT: allow}
    sealed = [SyscallRule(name, Answer.REFUSE) for name in syscalls.SEALED]
    rules = syscalls.rules(features)
    asking = {rule.name for rule in rules if rule.answer in (Answer.REFUSE, Answer.COUNT)}
    return Compiled(
        _exported(_program(pyseccomp, architecture, unlisted, rules, notifying)),
        _exported(_program(pyseccomp, architecture, unlisted, rules, silent)),
        _exported(_program(pyseccomp, architecture, allow, sealed, silent)),
        {pyseccomp.resolve_syscall(architecture, name): name for name in asking},
    )


@contextlib.contextmanager
def _using_library() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError, AttributeError) as error:  # The last is a missing symbol.
        raise LibraryError(error) from None


@_using_library()
def _program(
    library: Any,
    architecture: int,
    default: int,
    rules: Iterable[SyscallRule],
    actions: dict[Answer, int],
) -> Any:
    program = library.SyscallFilter(default)
    if architecture != library.system_arch():
        program.add_arch(architecture)
        program.remove_arch(library.Arch.NATIVE)
    program.set_attr(library.Attr.ACT_BADARCH, library.KILL_PROCESS)
    for rule in rules:
        number = library.resolve_syscall(library.Arch.NATIVE, rule.name)
        if number == _UNKNOWN_TO_LIBSECCOMP and default != library.ALLOW:
            continue  # The default refuses it.
        answer = rule.answer
        action = library.ERRNO(answer.errno) if isinstance(answer, Fail) else actions[answer]
        if action == default:
            continue  # libseccomp takes that for a mistake.
        comparisons = (
            library.Arg(each.argument, library.MASKED_EQ, each.mask, each.value)
            if isinstance(each, Bits)
            else library.Arg(each.argument, library.NE, each.value)
            for each in rule.conditions
        )
        program.add_rule(action, number, *comparisons)
    return program


def _exported(program: Any) -> bytes:
    # libseccomp writes only to a descriptor, and conda-forge's Pythons have no `os.memfd_create`.
    # The longest program that a kernel takes, 32 KiB, fits in a socket's buffer.
    reader, writer = socket.socketpair()
    with reader, writer, reader.makefile("rb") as file:
        writer.setblocking(False)
        program.export_bpf(writer)
        writer.shutdown(socket.SHUT_WR)
        return file.read()
