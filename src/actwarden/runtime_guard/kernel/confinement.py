"""The steps by which a fresh worker confines itself, in their order."""

import errno
import os
import resource
import socket
from collections.abc import Callable

from actwarden.runtime_guard.kernel import landlock, privileges, processes, seccomp, view
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.channel import Channel

_CHANNEL = 3
RESERVED_BYTES = 8 * 2**20
"""Address space beyond the budget, which the worker keeps for its own reports."""


def keep_only(channel: int, stdout: int, stderr: int) -> int:
    """Close every descriptor but these and standard input. Returns the channel's new number."""
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    os.dup2(channel, _CHANNEL)
    for name in os.listdir("/proc/self/fd"):
        if int(name) > _CHANNEL:
            os.closerange(int(name), int(name) + 1)
    return _CHANNEL


def confine(
    config: messages.Configure, spec: messages.WorkerSpec, channel: Channel[messages.ToWorker]
) -> None:
    """Tells the host twice: once to hand over the listener, and once when all is proved."""
    # A group of its own, with no terminal, that it will not be able to leave.
    os.setsid()
    itself = processes.snapshot("self")
    if itself.threads != 1:
        raise OSError("a preloaded library starts a thread after fork, which would stay unconfined")
    if layout := view.layout_of(spec, config.features):
        view.enter(layout)
    if spec.memory is not None:
        privileges.limit(resource.RLIMIT_AS, itself.mapped_bytes + spec.memory + RESERVED_BYTES)
    if spec.open_files is not None:
        privileges.limit(resource.RLIMIT_NOFILE, spec.open_files)
    privileges.drop()
    _restrict_files(config, spec, layout)

    listener = seccomp.load_with_listener(config.filters.notifying)
    confined = messages.Confined(has_listener=listener is not None)
    if listener is None:
        seccomp.load(config.filters.silent)
        channel.send(confined)
    else:
        channel.send(confined, [listener])
        os.close(listener)
    seccomp.load(config.filters.seal)

    # Each filter and Landlock is tried once. None of these waits for the host.
    _expect("Landlock", errno.EACCES, lambda: os.listdir("/"))
    _expect("seccomp", errno.ENOSYS, lambda: socket.socketpair(type=socket.SOCK_DGRAM))
    _expect("the second seccomp filter", errno.EPERM, lambda: channel.socket.sendmsg([b""]))
    os.close(os.open(os.__file__, os.O_RDONLY))
    channel.send(confined)


def _restrict_files(
    config: messages.Configure, spec: messages.WorkerSpec, layout: view.Layout | None
) -> None:
    readable, writable = spec.readable, spec.writable
    if layout is not None:
        readable = [*map(layout.place_of, readable)]
        writable = [*map(layout.place_of, writable), *layout.scratch]
    features = config.features
    landlock.restrict(
        config.landlock_abi,
        readable,
        writable,
        programs=features.programs,
        links_in=view.own_folders(spec, features) if features.metadata else (),
    )


def _expect(protection: str, refusal: int, attempt: Callable[[], object]) -> None:
    try:
        attempt()
    except OSError as error:
        if error.errno == refusal:
            return
    raise OSError(f"{protection} is loaded but does not refuse what it should")
