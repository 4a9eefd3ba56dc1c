"""What a gate's sessions share: a fork server, a temporary folder and the watchdogs."""

import contextlib
import os
import socket
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from actwarden._util.text import one_line
from actwarden.errors import SandboxUnavailable
from actwarden.runtime_guard import folders
from actwarden.runtime_guard.kernel import holdings, processes, view
from actwarden.runtime_guard.kernel.caller import Caller
from actwarden.runtime_guard.monitor import grants, support
from actwarden.runtime_guard.monitor.descriptors import Descriptor, has_reserve, pipe
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.kernel_memory import KernelMemory
from actwarden.runtime_guard.monitor.metadata import Reach
from actwarden.runtime_guard.monitor.process import Process
from actwarden.runtime_guard.monitor.programs.surroundings import Surroundings
from actwarden.runtime_guard.monitor.server_client import ServerClient
from actwarden.runtime_guard.monitor.ticker import Ticker
from actwarden.runtime_guard.monitor.worker_connection import WorkerConnection
from actwarden.runtime_guard.wire import messages, protocol
from actwarden.runtime_guard.wire.cancellation import CancelToken
from actwarden.runtime_guard.wire.channel import Channel

T = TypeVar("T")

_SAMPLE_SECONDS = 0.01
_WALK_SECONDS = 0.02
_CONFINEMENT_SECONDS = 30


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """Surrounds work that comes before an action runs, and names what keeps it from running."""
    try:
        yield
    except (OSError, EOFError) as error:
        raise _cannot_start(str(error)) from error


class WorkerFactory:
    """The maker of a gate's workers.

    Thread-safe. It belongs to the process that made it; a forked host makes its own.
    """

    @starting()
    def __init__(self, settings: protocol.Settings, granted: grants.Grants) -> None:
        support.require_machine()
        landlock_abi = support.require_landlock()
        filters = support.require_filters(settings.features)
        self.settings, guardrail = settings, settings.guardrail
        self.syscall_names = filters.refusable
        self.root = Path(os.path.realpath(tempfile.mkdtemp(prefix="actwarden-")))
        libraries = grants.libraries()
        self._config = messages.Configure(
            os.fsencode(self.root),
            _encoded(libraries),
            list(settings.preload),
            messages.Filters(filters.notifying, filters.silent, filters.seal),
            landlock_abi,
            guardrail,
            settings.features,
            settings.limits.processes,
        )
        system = [*grants.system_readable(), *(grants.certificates() if guardrail.network else ())]
        self._environment, self.surroundings = settings.environment, None
        if has_proxy := settings.features.http:
            (authority := self.root / "authority.pem").write_bytes(settings.authority)
            self._environment = {**self._environment, "ACTWARDEN_AUTHORITY": str(authority)}
            system.append(authority)
        if settings.features.programs:
            folder = self.root / "programs"
            self.surroundings = Surroundings(folder, self._environment, has_proxy=has_proxy)
            self._environment = self.surroundings.environment
            system += (each.resolve() for each in self.surroundings.readable)
        self._links = None
        if settings.features.aliases and settings.has_workspace and not support.view_obstacle():
            names = grants.usual_names(network=guardrail.network)
            names += map(str, (*settings.paths.read, *settings.paths.write))
            names += self.surroundings.names if self.surroundings else ()
            self._links = grants.links_on(names)
        self._readable = _encoded([*libraries, *system, *granted.readable])
        self._writable = _encoded([*grants.ALWAYS_WRITABLE, *granted.writable])
        self._lock = threading.RLock()
        self._servers: list[ServerClient] = []
        """The current one, if any; a list, so that the finalizer can share it."""
        # A thread each, so that a slow file system or a large workspace delays nothing else.
        self.resources = Ticker("actwarden-resources", _SAMPLE_SECONDS, 0)
        self.walks = Ticker("actwarden-walks", _WALK_SECONDS, _WALK_SECONDS - _SAMPLE_SECONDS)
        followers = self.resources, self.walks
        self.clocks = Ticker("actwarden-clocks", _SAMPLE_SECONDS, _SAMPLE_SECONDS, followers)
        self._finalizer = weakref.finalize(
            self, _shut_down, os.getpid(), self._servers, self.root, self.clocks
        )

    def spawn(self, workspace: Path, home: Path, cancel_token: CancelToken) -> ProcessGroup:
        """A new worker, confined and proved. Raises Stopped if it is no longer wanted."""
        if not has_reserve():
            raise _cannot_start("the open sessions need the host's last file descriptors")
        spec, features = self._spec(workspace, home), self.settings.features
        # Only the fork holds up other sessions; the worker confines itself meanwhile.
        with self._lock:
            cancel_token.check()  # Many may have queued for the lock.
            forked = self._with_server(_fork)
        group = _confined(*forked, spec, features)
        group.reach = Reach.of(spec, self._config) if features.metadata else None
        return group

    def other_names(self, workspace: Path, home: Path) -> list[str]:
        """What a private view calls these two folders and their parts, as /proc shows it too."""
        names = view.own_folders(self._spec(workspace, home), self.settings.features)
        return [*map(os.fsdecode, names)]

    def arm(self, group: ProcessGroup) -> None:
        """Give the worker a timer that kills it from outside, however busy the host is."""
        process, request = group.worker, messages.KillOnTimer(group.id if group.children else None)
        timer = process.timer = process.timer or Descriptor(processes.create_timer())

        def hand_over(server: ServerClient) -> None:
            if process.timer_holder is not server:
                server.tell(request, [timer, process.pidfd])
                process.timer_holder = server

        self._with_server(hand_over)

    def exit_code(self, pid: int) -> int | None:
        with contextlib.suppress(OSError, EOFError, SandboxUnavailable):
            reply = self._with_server(lambda server: server.ask(messages.AskExit(pid)))
            if isinstance(reply, messages.Exited):
                return reply.code
        return None

    def close(self) -> None:
        with self._lock:
            self._finalizer()

    def _spec(self, workspace: Path, home: Path) -> messages.WorkerSpec:
        own_folders = _encoded([workspace, home]) if self.settings.has_workspace else []
        return messages.WorkerSpec(
            os.fsencode(workspace),
            os.fsencode(home),
            self._readable,
            self._writable + own_folders,
            self.settings.limits.memory,
            self.settings.limits.open_files,
            self._links,
        )

    def _with_server(self, use: Callable[[ServerClient], T]) -> T:
        with self._lock:
            try:
                return self._try_server(use)
            except (ConnectionError, EOFError):  # It died just now.
                return self._try_server(use)

    def _try_server(self, use: Callable[[ServerClient], T]) -> T:
        if not self._finalizer.alive:
            raise RuntimeError("This gate is closed.")
        if self._servers and not self._servers[0].running:
            self._servers.pop().kill()
        if not self._servers:
            self._servers.append(ServerClient(self._config, self._environment))
        try:
            return use(self._servers[0])
        except SandboxUnavailable:
            raise
        except BaseException:
            self._servers.pop().kill()
            raise


def _fork(server: ServerClient) -> tuple[Process, Descriptor, Descriptor]:
    with contextlib.ExitStack() as on_failure:
        link = on_failure.enter_context(contextlib.closing(WorkerConnection()))
        (stdout, far_stdout), (stderr, far_stderr) = pipe(), pipe()
        far_ends = [link.far_end, far_stdout, far_stderr]
        reply = server.ask(messages.Spawn(), far_ends)
        for end in far_ends:
            end.close()
        if isinstance(reply, messages.CannotStart):
            raise _cannot_start(reply.reason)
        pidfd = server.take_descriptor()
        if pidfd is None or not isinstance(reply, messages.Spawned):
            raise _cannot_start("the host has run out of file descriptors")
        on_failure.pop_all()
        return Process(reply.pid, pidfd, link), stdout, stderr


def _confined(
    worker: Process,
    stdout: Descriptor,
    stderr: Descriptor,
    spec: messages.WorkerSpec,
    features: messages.Features,
) -> ProcessGroup:
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(worker.discard)
        listener = _await_confinement(worker.link.socket, spec)
        if (snapshot := worker.snapshot()) is None:
            raise _cannot_start("it does not show in /proc, which must be mounted without hidepid")
        if not any(holdings.open_files(worker.pid)):
            raise _cannot_start("the host may not see its open files in /proc")
        if programs := features.programs:
            _require_answers("[programs]", worker, listener)
        elif features.metadata:
            _require_answers("files.metadata", worker, listener)
        kernel_memory = None if spec.memory is None else KernelMemory(spec.memory, snapshot)
        group = ProcessGroup(worker, stdout, stderr, listener, kernel_memory, has_children=programs)
        on_failure.pop_all()
        return group


def _require_answers(key: str, worker: Process, listener: Descriptor | None) -> None:
    """Under this key of a policy, the host reads some of a worker's system calls and answers."""
    if listener is None:
        raise SandboxUnavailable(
            f"`{key}` needs a seccomp listener, and the kernel gives none here.",
            "Run outside the sandbox or the container runtime that holds the one listener, or use "
            f"a policy without `{key}`.",
        )
    try:
        with Caller(worker.pid):
            pass
    except PermissionError:
        raise SandboxUnavailable(
            f"`{key}` needs the host to read a worker's memory, which this system forbids.",
            f"Set kernel.yama.ptrace_scope to 1, or use a policy without `{key}`.",
        ) from None


def _await_confinement(connection: socket.socket, spec: messages.WorkerSpec) -> Descriptor | None:
    """Returns the listener. No action has run yet, so this much can be believed."""
    channel: Channel[messages.Confined | messages.CannotStart]
    channel = Channel(connection, messages.Confined | messages.CannotStart)
    connection.settimeout(_CONFINEMENT_SECONDS)
    channel.send(spec)
    listener = None
    for _ in range(2):
        message = channel.receive()
        if isinstance(message, messages.CannotStart):
            raise _cannot_start(message.reason)
        listener = next(map(Descriptor, channel.take_descriptors(1)), listener)
        if message.has_listener and listener is None:
            raise _cannot_start("the host has run out of file descriptors")
    connection.setblocking(False)
    return listener


def _cannot_start(reason: str) -> SandboxUnavailable:
    return SandboxUnavailable(
        f"A worker could not be started and confined: {one_line(reason, 400)}.",
        "Run `actwarden doctor`. With many sessions open, raise `ulimit -n`: each holds ten "
        "descriptors.",
    )


def _encoded(paths: Iterable[Path]) -> list[bytes]:
    return [os.fsencode(path) for path in paths]


def _shut_down(owner: int, servers: list[ServerClient], root: Path, ticker: Ticker) -> None:
    if os.getpid() != owner:
        return
    ticker.close()
    while servers:
        servers.pop().close()
    folders.remove(root)
