"""Lets unchanged clients reach the hosts that the policy lists.

A new socket is a placeholder, a name resolves to a made-up address, and connecting puts a socket
that the host has connected in the placeholder's place. None of this protects: the kernel does.
"""

import contextlib
import errno
import ipaddress
import itertools
import os
import resource
import select
import socket
from typing import Any

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.worker.children import proxied
from actwarden.runtime_guard.worker.compat.on_import import when_imported
from actwarden.runtime_guard.worker.exports import sendable
from actwarden.runtime_guard.worker.host_connection import (
    Asking,
    HostConnection,
    HostReply,
    Passed,
    mark_as_hosts,
)

_INTERNET = (socket.AF_INET, socket.AF_INET6)
# Reserved, so that no real address is among them.
_FIRST_MADE_UP = ipaddress.IPv4Address("240.0.0.1")
_SERVICES = {"http": 80, "https": 443, None: 0}
_MAX_DESCRIPTORS_SEARCHED = 1024


class BrokeredSockets:
    """The stand-ins for `socket`'s functions, which ask the host for each connection."""

    def __init__(self, host: HostConnection) -> None:
        self._host = host
        self._made_up: dict[str, str] = {}
        self._numbers = itertools.count()
        self._names: dict[str, str] = {}
        self._held: dict[int, tuple[int, int]] = {}
        """The descriptor and inode of each connection, by the host's number for it."""
        self._patch_sockets()
        vars(socket).update(getaddrinfo=self._getaddrinfo, gethostbyname=self._address_for)
        when_imported("asyncio.selector_events", self._patch_asyncio)
        when_imported("requests.adapters", _patch_requests)
        if authority := proxied.authority():
            proxied.trust(authority, when_imported)

    def report_closed(self) -> None:
        """The host's copy would keep the connection open, and count against the budget."""
        for number, (descriptor, inode) in list(self._held.items()):
            if _inode(descriptor) == inode:
                continue
            copies = (each for each in _open_descriptors() if _inode(each) == inode)
            if (copy := next(copies, None)) is not None:
                self._held[number] = copy, inode
            elif self._host.tell(messages.Disconnect(number)):
                self._held.pop(number, None)

    def _address_for(self, host: str | bytes) -> str:
        name = host.decode() if isinstance(host, bytes) else host.encode("idna").decode()
        with contextlib.suppress(ValueError):
            return str(ipaddress.ip_address(name))
        address = self._made_up.setdefault(name, str(_FIRST_MADE_UP + next(self._numbers)))
        self._names[address] = name
        return address

    def _getaddrinfo(
        self, host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> list[tuple[Any, ...]]:
        address = self._address_for(host or "127.0.0.1")
        port = port.decode() if isinstance(port, bytes) else port
        number = _SERVICES[port] if port in _SERVICES else int(port)
        if ":" in address:
            return [(socket.AF_INET6, socket.SOCK_STREAM, 6, "", (address, number, 0, 0))]
        return [(socket.AF_INET, socket.SocketKind(type or 1), 6, "", (address, number))]

    def _asking(self, address: Any, seconds: float | None) -> Asking:
        self.report_closed()
        host, port, *_ = address
        made_up = self._address_for(host)
        name, line = sendable(self._names.get(made_up, made_up)), self._host.current_line()
        if not 0 <= port < 2**16:
            raise OverflowError("connect(): port must be 0-65535.")
        return lambda call, _: messages.Connect(call, name[:255], port, seconds or None, line)

    def _adopt(self, placeholder: socket.socket, answer: HostReply) -> None:
        if isinstance(answer, messages.NotConnected):
            error = (socket.gaierror if answer.unresolved else OSError)(answer.errno, answer.reason)
            raise mark_as_hosts(error)
        assert isinstance(answer, Passed)
        held = -1, 0
        try:
            if answer.socket is None:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            with answer.socket as passed:
                descriptor = os.dup2(passed.fileno(), placeholder.fileno(), inheritable=False)
            os.set_blocking(descriptor, placeholder.gettimeout() is None)
            held = descriptor, os.fstat(descriptor).st_ino
        finally:
            # No sooner, or another thread would find it missing and report it as closed.
            self._held[answer.connection] = held

    def _connect_as_a_program(self, placeholder: socket.socket, address: Any) -> None:
        """In a process that an action has forked, which cannot ask the host."""
        made_up = self._address_for(address[0])
        with contextlib.closing(socket.SocketType()) as line:
            proxied.open_tunnel(line.fileno(), self._names.get(made_up, made_up), address[1])
            descriptor = os.dup2(line.fileno(), placeholder.fileno(), inheritable=False)
        os.set_blocking(descriptor, placeholder.gettimeout() is None)

    def _patch_sockets(self) -> None:
        kind: Any = socket.socket
        plain: Any = socket.SocketType
        initialise, close = kind.__init__, kind._real_close

        def __init__(
            this: Any, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None
        ) -> None:
            is_stream = type == -1 or type & 0xF == socket.SOCK_STREAM
            if fileno is None and family in (-1, *_INTERNET) and is_stream:
                family, type = max(family, socket.AF_INET), socket.SOCK_STREAM
                placeholder, other = socket.socketpair()
                other.close()
                proto, fileno = max(proto, 0), placeholder.detach()
            initialise(this, family, type, proto, fileno)

        def connect(this: Any, address: Any) -> None:
            if this.family not in _INTERNET:
                return plain.connect(this, address)  # type: ignore[no-any-return]
            if self._host.is_detached and proxied.authority():
                return self._connect_as_a_program(this, address)
            return self._adopt(this, self._host.exchange(self._asking(address, this.gettimeout())))

        def connect_ex(this: Any, address: Any) -> int:
            try:
                connect(this, address)
            except OSError as error:
                return error.errno or errno.EACCES
            return 0

        def getpeername(this: Any) -> Any:
            peer = plain.getpeername(this)
            if this.family not in _INTERNET or isinstance(peer, tuple):
                return peer
            # A line to the proxy is a local socket, as a placeholder is, but has its other end.
            poll = select.poll()
            poll.register(this, 0)
            if poll.poll(0):
                raise OSError(errno.ENOTCONN, os.strerror(errno.ENOTCONN))
            return "127.0.0.1", 0

        def _real_close(this: Any) -> None:
            close(this)
            self.report_closed()

        for method in (__init__, connect, connect_ex, getpeername, _real_close):
            setattr(kind, method.__name__, method)
        kind.setsockopt = lambda *_: None  # The host has set the one that matters, TCP_NODELAY.

    def _patch_asyncio(self, selector_events: Any) -> None:
        async def sock_connect(_loop: object, sock: socket.socket, address: Any) -> None:
            if self._host.is_detached and proxied.authority():
                return self._connect_as_a_program(sock, address)
            return self._adopt(sock, await self._host.exchange_async(self._asking(address, None)))

        async def getaddrinfo(_loop: object, host: Any, port: Any, **options: int) -> object:
            return self._getaddrinfo(host, port, **options)

        selector_events._HAS_SENDMSG = False  # The filter refuses it, as it can carry an address.
        selector_events.BaseSelectorEventLoop.sock_connect = sock_connect
        selector_events.BaseSelectorEventLoop.getaddrinfo = getaddrinfo


def _patch_requests(adapters: Any) -> None:
    """urllib3 leaves a pool to the garbage collector, so each response would hold a connection."""
    close = adapters.HTTPAdapter.close

    def close_with_pools(adapter: Any) -> None:
        pools = adapter.poolmanager.pools
        in_use = [*map(pools.get, pools.keys())]
        close(adapter)
        for pool in filter(None, in_use):
            pool.close()  # A response that is still streaming keeps its connection.

    adapters.HTTPAdapter.close = close_with_pools


def _inode(descriptor: int) -> int | None:
    try:
        return os.fstat(descriptor).st_ino
    except OSError:
        return None


def _open_descriptors() -> set[int]:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    searched, poll = set(range(min(limit, _MAX_DESCRIPTORS_SEARCHED))), select.poll()
    for descriptor in searched:
        poll.register(descriptor, 0)
    return searched - {each for each, events in poll.poll(0) if events & select.POLLNVAL}
