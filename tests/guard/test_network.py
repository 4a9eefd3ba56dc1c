"""Real clients, and loopback servers that these tests start."""

import contextlib
import errno
import functools
import hashlib
import http.server
import select
import socket
import ssl
import threading

import pytest
import trustme

from actwarden import Gate

from support import policy, rules, value_of

WAIT = 30
BODY = "body = bytes(range(256)) * 4096\n"
CLIENTS = {
    "urllib": "import urllib.request\nurllib.request.urlopen(url, body).read().decode()",
    "requests": "import requests\nrequests.post(url, body, timeout=20).text",
    "httpx": "import httpx\nhttpx.post(url, content=body, follow_redirects=True).text",
    "async httpx": "import httpx\nasync with httpx.AsyncClient(follow_redirects=True) as c:\n"
    "    r = await c.post(url, content=body)\nr.text",
    "aiohttp": "import aiohttp\nasync with aiohttp.ClientSession() as s:\n"
    "    text = await (await s.post(url, data=body)).text()\ntext",
}
DIGEST = hashlib.sha256(bytes(range(256)) * 4096).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        target = self.path.partition("?to=")[2]
        answer = b"" if target else hashlib.sha256(body).hexdigest().encode()
        self.send_response(302 if target else 200)
        self.send_header("Location", target)
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64


@contextlib.contextmanager
def web_server(context=None):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.block_on_close = False
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(bundle := tmp_path_factory.mktemp("tls") / "ca.pem")
    with web_server() as plain, web_server(context) as secure:
        allowed = [
            f"{host}:{port}" for host in ("localhost", "127.0.0.1") for port in (plain, secure)
        ]
        lines = (
            f"network.allow = {allowed}\nfiles.read = ['{bundle}']\n"
            f"runtime.env = {{ SSL_CERT_FILE = '{bundle}', REQUESTS_CA_BUNDLE = '{bundle}' }}"
        )
        with Gate(policy(lines, extends="default")) as gate:
            yield gate, {"http": plain, "https": secure}


@pytest.fixture(scope="module")
def session_for(web):
    """One session for each client, which so imports its library once, and no other."""
    return functools.cache(lambda client: web[0].session())


@pytest.fixture(scope="module")
def listed(shared_gate):
    """A server, its port and a gate that may reach it. A test accepts what it connects."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(WAIT)
        port = server.getsockname()[1]
        yield server, port, shared_gate(f"network.allow = ['127.0.0.1:{port}']")


@pytest.fixture
def listener():
    with contextlib.ExitStack() as stack:

        def listen():
            server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server.settimeout(WAIT)
            return server, server.getsockname()[1]

        yield listen


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])


def read_to_the_end(server):
    with server.accept()[0] as connection:
        connection.settimeout(WAIT)
        return b"".join(iter(lambda: connection.recv(1024), b""))


def connect(port):
    return f"import socket\ns = socket.create_connection(('127.0.0.1', {port}))\n"


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_a_listed_host_unchanged(web, session_for, client, scheme):
    session, ports = session_for(client), web[1]
    result = session.run(f"{BODY}url = '{scheme}://localhost:{ports[scheme]}/'\n{CLIENTS[client]}")
    assert (result.value, result.findings, result.stderr) == (DIGEST, (), ""), result.observation
    (event,) = result.connections
    assert (event.host, event.port, event.address, event.outcome) == (
        "localhost",
        ports[scheme],
        "127.0.0.1",
        "connected",
    )


@pytest.mark.parametrize("client", CLIENTS)
def test_a_redirect_is_followed_only_to_a_listed_host(web, session_for, listener, client):
    session, ports, (unlisted, port) = session_for(client), web[1], listener()
    start = f"body = b''\nurl = 'http://localhost:{ports['http']}/?to="
    followed = session.run(f"{start}https://localhost:{ports['https']}/'\n{CLIENTS[client]}")
    refused = session.run(f"{start}http://127.0.0.1:{port}/'\n{CLIENTS[client]}")
    assert followed.value == hashlib.sha256().hexdigest()
    assert (refused.status, rules(refused)) == ("denied", ["network.allow"])
    assert [each.outcome for each in refused.connections] == ["connected", "denied"]
    assert f"connecting to 127.0.0.1:{port}" in refused.observation
    assert not was_reached(unlisted)


def test_tls_is_still_verified(web):
    gate, ports = web
    result = gate.run(
        f"body = b''\nurl = 'https://127.0.0.1:{ports['https']}/'\n{CLIENTS['urllib']}"
    )
    assert (result.status, "CERTIFICATE_VERIFY_FAILED" in result.error.message) == ("error", True)


def test_a_socket_can_be_wrapped_before_it_is_connected(web):
    gate, ports = web
    code = (
        "import socket, ssl\ns = ssl.create_default_context().wrap_socket(socket.socket(), "
        "server_hostname='localhost')\n"
    )
    assert (
        value_of(gate, f"{code}s.connect(('localhost', {ports['https']}))\ns.version()[:3]")
        == "TLS"
    )


def test_many_requests_at_once(web):
    gate, ports = web
    code = f"""
        import asyncio, httpx, requests
        url = 'http://localhost:{ports["http"]}/'
        async with httpx.AsyncClient(timeout=60) as client:
            threads = [asyncio.to_thread(requests.get, url) for _ in range(5)]
            replies = await asyncio.gather(*threads, *(client.get(url) for _ in range(5)))
        [reply.status_code for reply in replies]
    """
    assert value_of(gate, code) == [200] * 10


def test_a_thread_pool_loses_no_connection(web):
    gate, ports = web
    code = f"""
        import requests, sys
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(8) as pool:
            replies = list(pool.map(requests.get, ['http://localhost:{ports["http"]}/'] * 300))
        [reply.status_code for reply in replies]
    """
    assert value_of(gate, code) == [200] * 300


def test_a_response_that_is_kept_holds_a_connection_only_while_it_streams(open_gate, web):
    port = web[1]["http"]
    gate = open_gate(
        f"network.allow = ['127.0.0.1:{port}']", "budgets.session.open_connections = 2"
    )
    code = f"""
        import requests
        streaming = requests.get(url := 'http://127.0.0.1:{port}/', stream=True)
        kept = [requests.get(url) for _ in range(5)]
        [reply.text for reply in (*kept, streaming)]
    """
    assert value_of(gate, code) == [hashlib.sha256().hexdigest()] * 6


@pytest.mark.parametrize("copy", ["s.dup()", "socket.fromfd(s.fileno(), s.family, s.type)"])
def test_a_connection_lasts_until_its_last_copy_is_closed(listed, copy):
    server, port, gate = listed
    session = gate.session()
    value_of(session, f"{connect(port)}copy = {copy}\ns.close()")
    value_of(session, "copy.sendall(b'by the copy'); copy.close()")
    assert read_to_the_end(server) == b"by the copy"


def test_asyncio_streams_follow_the_list_under_the_default_preset(gate, open_gate, listener):
    server, port = listener()
    code = f"""
        import asyncio
        _, writer = await asyncio.open_connection('127.0.0.1', {port})
        writer.write(b'streamed'); writer.close(); await writer.wait_closed()
    """
    offline = gate.run(code)
    assert (offline.status, was_reached(server)) == ("denied", False)
    assert "There is no network here" in offline.observation
    value_of(open_gate(f"network.allow = ['127.0.0.1:{port}']", extends="default"), code)
    assert read_to_the_end(server) == b"streamed"


@pytest.mark.parametrize(
    ("variable", "trusting"),
    [("REQUESTS_CA_BUNDLE", {"requests"}), ("SSL_CERT_FILE", CLIENTS.keys() - {"requests"})],
)
def test_which_variable_names_a_private_authority(open_gate, web, variable, trusting):
    port, bundle = web[1]["https"], web[0].policy.files.read[0]
    session = open_gate(
        f"network.allow = ['localhost:{port}', '127.0.0.1:{port}']",
        f"files.read = ['{bundle}']\nruntime.env = {{ {variable} = '{bundle}' }}",
    ).session(variables={"url": f"https://localhost:{port}/", "body": b""})
    assert {name for name in CLIENTS if session.run(CLIENTS[name]).status == "ok"} == trusting


def test_a_name_for_loopback_is_refused_unless_the_address_is_listed_too(open_gate, listener):
    server, port = listener()
    for entry in ("localhost", "*"):
        gate = open_gate(f"network.allow = ['{entry}:{port}']")
        result = gate.run(connect(port).replace("127.0.0.1", "localhost"))
        assert (result.status, rules(result), was_reached(server)) == (
            "denied",
            ["network.allow"],
            False,
        )


AIMED_ELSEWHERE = {
    "connect": "_socket.socket.connect(s, OTHER)",
    "disconnect": "c(libc.connect(s.fileno(), bytes(16), 16))",
    "fast open": "s.shutdown(2); s.sendto(b'x', socket.MSG_FASTOPEN, OTHER)",
    "sendmsg": "s.sendmsg([b'x'], [], socket.MSG_FASTOPEN, OTHER)",
    "listen": "s.shutdown(2); s.listen()",
    "bind": "socket.socket().bind(('127.0.0.1', 0))",
    "a real socket": "_socket.socket().connect(OTHER)",
    "a datagram": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', OTHER)",
    "a route": "_socket.socket.setsockopt(s, socket.IPPROTO_IP, socket.IP_OPTIONS, b'')",
}


def test_the_passed_socket_cannot_be_aimed_elsewhere(start_on, kernel, listener):
    (server, port), (other, other_port) = listener(), listener()
    start = f"""import _socket, ctypes
libc, OTHER = ctypes.CDLL(None, use_errno=True), ('127.0.0.1', {other_port})
def c(result):
    if result: raise OSError(ctypes.get_errno(), '')
{connect(port)}s.sendall(b'hello')
"""
    with start_on(kernel, policy(f"network.allow = ['127.0.0.1:{port}']")) as gate:
        for name, attempt in AIMED_ELSEWHERE.items():
            code = f"{start}try: {attempt}\nexcept OSError as error: number = error.errno\nnumber"
            assert value_of(gate, code) == (errno.ENOSYS if name == "a route" else errno.EPERM), (
                name
            )
            assert (read_to_the_end(server), was_reached(other)) == (b"hello", False)


def test_a_forged_request_gets_nothing_where_there_is_no_network(shared_gate, listener):
    server, port = listener()
    code = f"""
        import gc
        from actwarden.runtime_guard.wire.messages import Connect
        (line,) = [each for each in gc.get_objects() if type(each).__name__ == 'HostConnection']
        line.exchange(lambda call, _: Connect(call, '127.0.0.1', {port}, None, None))
    """
    assert (rules(shared_gate().run(code)), was_reached(server)) == (["network.allow"], False)


@pytest.mark.parametrize("effect", ["deny", "ask"])
def test_after_closes_the_network_and_what_is_open_before_the_tool_answers(
    open_gate, listener, effect
):
    (server, port), (exempt, exempt_port) = listener(), listener()
    lines = (
        f"network.allow = ['127.0.0.1:{port}', '127.0.0.1:{exempt_port}']\n[[rules]]\nid = 'leak'\n"
    )
    lines += f"effect = '{effect}'\nnetwork = '*:{port}'\nafter = 'secret'"
    session = open_gate(lines, tools={"secret": lambda: read_to_the_end(server)}).session()
    value_of(
        session,
        connect(exempt_port)
        + "kept = s\n"
        + connect(port)
        + "import os\ncopy = os.dup(s.fileno())\ns.send(b'before')",
    )
    result = session.run("os.write(copy, secret())")
    assert (result.error.type, result.tool_calls[0].outcome, rules(result)) == (
        "BrokenPipeError",
        "ok",
        ["leak"],
    )
    value_of(session, "kept.send(b'still'); kept.close()")
    assert read_to_the_end(exempt) == b"still"
    session.reset()
    again = session.run(connect(port))
    assert (again.status, rules(again), was_reached(server)) == ("denied", ["leak"], False)


def test_a_yes_covers_a_destination_for_one_action(open_gate, listener):
    (_, port), asked = listener(), []
    lines = (
        f"network.allow = ['127.0.0.1:{port}']\n[[rules]]\n"
        f"id = 'out'\neffect = 'ask'\nnetwork = '*'"
    )
    session = open_gate(
        lines, approver=lambda r: asked.append(r.finding.name) or len(asked) < 2
    ).session()
    assert [session.run(connect(port) * 2).status for _ in range(2)] == ["ok", "denied"]
    assert asked == [f"127.0.0.1:{port}"] * 2


@pytest.mark.parametrize("ending", ["s.close()", "del s", "bytes(2**40)", "reset", "close"])
def test_a_connection_ends_with_its_socket_or_its_worker(listed, ending):
    server, port, gate = listed
    session = gate.session()
    value_of(session, connect(port))
    value_of(session, "s.send(b'kept between actions')")
    getattr(session, ending)() if ending.isalpha() else session.run(ending)
    assert read_to_the_end(server) == b"kept between actions"


def test_connections_are_budgeted(open_gate, listener):
    _, port = listener()
    budgets = "budgets.action.connections = 9\nbudgets.session.open_connections = 2"
    gate = open_gate(f"network.allow = ['127.0.0.1:{port}']", budgets)
    opening = f"import socket\nopen_one = lambda: socket.create_connection(('127.0.0.1', {port}))\n"
    assert (
        "2 connections open. Close those"
        in gate.run(opening + "[open_one() for _ in 'abc']").error.message
    )
    result = gate.run(opening + "for _ in range(10): open_one().close()")
    assert (rules(result), len(result.connections)) == (["budgets.action.connections"], 9)


def test_a_failure_to_connect_is_the_usual_error(open_gate):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        result = open_gate(f"network.allow = ['127.0.0.1:{port}']").run(connect(port))
    assert (result.status, result.error.type, result.findings) == (
        "error",
        "ConnectionRefusedError",
        (),
    )
    assert result.connections[0].outcome == "failed"
