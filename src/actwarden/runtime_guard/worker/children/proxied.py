"""Fits a Python to the proxy of `network.http`: the worker, and each child, which gets a copy.

None of this protects. A process that undoes it only fails to connect.
"""

import contextlib
import errno
import itertools
import os
import sys
import sysconfig
from collections.abc import Callable
from typing import Any

WhenImported = Callable[[str, Callable[[Any], None]], None]

# The address is never used: every socket of a program leads to the proxy.
_PROXY_ADDRESS = "127.0.0.1", 3128
_PROXY = "http://{}:{}".format(*_PROXY_ADDRESS)
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    "NODE_EXTRA_CA_CERTS",
)


def authority() -> str | None:
    """The file with the certificate of the gate's authority, if the policy has `network.http`."""
    return os.environ.get("ACTWARDEN_AUTHORITY")


def trust(file: str, when_imported: WhenImported) -> None:
    """Add the authority to each context as it is used, whichever bundle that was given."""

    def patch(ssl: Any) -> None:
        def trusting(wrap: Any) -> Any:
            def wrapper(context: Any, *arguments: Any, **options: Any) -> Any:
                if not getattr(context, "_trusts_the_gate", False):
                    context.load_verify_locations(file)
                    context._trusts_the_gate = True
                return wrap(context, *arguments, **options)

            return wrapper

        for name in ("wrap_socket", "wrap_bio"):
            setattr(ssl.SSLContext, name, trusting(getattr(ssl.SSLContext, name)))

    when_imported("ssl", patch)


def direct_programs(file: str, when_imported: WhenImported) -> None:
    """In the worker. The variables stay out of `os.environ`, as its own clients need no proxy."""
    variables = dict.fromkeys(_CERTIFICATE_VARIABLES, file)
    variables |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), _PROXY)
    variables |= {"no_proxy": "", "NO_PROXY": "", "NODE_USE_ENV_PROXY": "1"}
    for name in variables.keys() - {"SSL_CERT_FILE"}:  # This process's OpenSSL reads that one.
        os.putenv(name, variables[name])

    def patch(subprocess: Any) -> None:
        execute = subprocess.Popen._execute_child

        def _execute_child(*arguments: Any) -> None:
            given = arguments[7]  # `env`
            environment = {**(os.environ if given is None else given), **variables}
            execute(*arguments[:7], environment, *arguments[8:])

        subprocess.Popen._execute_child = _execute_child

    when_imported("subprocess", patch)


def open_tunnel(line: int, host: str, port: int) -> None:
    """Tell the proxy where a program's socket is meant to lead."""
    where = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    was_blocking = os.get_blocking(line)
    os.set_blocking(line, True)
    os.write(line, f"CONNECT {where} HTTP/1.1\r\nHost: {where}\r\n\r\n".encode())
    answer = os.read(line, 1024)
    os.set_blocking(line, was_blocking)
    if not answer.startswith(b"HTTP/1.1 200"):
        raise OSError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))


def use_own_packages(prefix: str) -> set[str]:
    """What pip has installed for the session comes before the application's packages."""
    scheme, bases = sysconfig.get_preferred_scheme("prefix"), {"base": prefix, "platbase": prefix}
    folders = {sysconfig.get_path(name, scheme, bases) for name in ("purelib", "platlib")}
    installed = (n for n, each in enumerate(sys.path) if each.endswith("-packages"))
    position = next(installed, len(sys.path))
    sys.path[position:position] = sorted(folders)
    return folders


def prepare_child(application_prefix: str, when_imported: WhenImported) -> None:
    if file := authority():
        trust(file, when_imported)
    when_imported("socket", _have_sockets_use_the_proxy)
    when_imported("aiohttp.client", _have_aiohttp_use_the_proxy)
    when_imported("pip._internal.network.session", _have_pip_start_no_programs)
    # A virtual environment that the action has made keeps its packages to itself.
    if (prefix := os.environ.get("ACTWARDEN_PACKAGES")) and sys.prefix == application_prefix:
        use_own_packages(prefix)
        when_imported("pip._internal", lambda _: _have_pip_use(prefix))


def _have_sockets_use_the_proxy(socket: Any) -> None:
    """For a client that does not read `https_proxy`. Each name gets a made-up address."""
    names: dict[str, str] = {}
    numbers = itertools.count(0xF000_0001)  # From 240.0.0.1, which is reserved.

    def getaddrinfo(host: Any, port: Any, *_: Any, **__: Any) -> list[tuple[Any, ...]]:
        name = address = os.fsdecode(host or "localhost")
        if name != _PROXY_ADDRESS[0]:
            address = socket.inet_ntoa(next(numbers).to_bytes(4))
        names[address] = name
        number = {"http": 80, "https": 443}.get(port) or int(port or 0)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, number))]

    def connect(this: Any, address: Any) -> None:
        if this.family == socket.AF_INET and address != _PROXY_ADDRESS:
            open_tunnel(this.fileno(), names.get(address[0], address[0]), address[1])

    def getpeername(this: Any) -> Any:
        is_line = this.family == socket.AF_INET  # The kernel would give a local socket's name.
        return _PROXY_ADDRESS if is_line else socket.SocketType.getpeername(this)

    socket.getaddrinfo = getaddrinfo
    socket.socket.connect, socket.socket.getpeername = connect, getpeername


def _have_aiohttp_use_the_proxy(client: Any) -> None:
    client.ClientSession.__init__.__kwdefaults__["trust_env"] = True


def _have_pip_start_no_programs(session: Any) -> None:
    """It runs `uname`, `lsb_release` and `rustc` only to tell the index about this machine."""
    session.user_agent = lambda: f"pip/{session.__version__}"


def _have_pip_use(prefix: str) -> None:
    # pip takes neither of these together with a prefix, and the user's folder is this one.
    if "install" in sys.argv:
        sys.argv[:] = [each for each in sys.argv if each != "--user"]
    if any(each.startswith(("-t", "--target")) for each in sys.argv):
        return
    os.environ["PIP_PREFIX"] = prefix
    sys.prefix = prefix  # pip removes packages only there, and so leaves the application's alone.
    # It warns if this is missing.
    with contextlib.suppress(OSError), open(os.path.join(prefix, "pyvenv.cfg"), "w") as settings:
        settings.write("include-system-site-packages = true\n")
