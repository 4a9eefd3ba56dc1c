"""The application's own proxy and certificate files. Names are looked up in a table."""

import base64
import socket
import threading

import pytest
from web import TOKEN, Handler, application_environment, grant, serving

from actwarden import Gate, PolicyError, SandboxUnavailable
from actwarden._util import sockets

from support import policy

FETCH = """
import urllib.request, urllib.error
try:
    r = urllib.request.urlopen({!r})
except urllib.error.HTTPError as error:
    r = error
r.status, r.read().decode()
""".format


class OuterProxy(Handler):
    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        if self.server.leads_to is None:
            return self.answer(b"", 407)
        with socket.create_connection(("127.0.0.1", self.server.leads_to)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=[far, self.connection], daemon=True).start()
            copy(self.connection, far)
            far.shutdown(socket.SHUT_RDWR)
        self.close_connection = True
        return None


def copy(source, sink):
    try:
        while data := source.recv(65536):
            sink.sendall(data)
    except OSError:
        pass


@pytest.fixture(autouse=True)
def authority(tmp_path, monkeypatch):
    def resolve(host, _port):
        if host in ("localhost", "127.0.0.1"):
            return ["127.0.0.1"]
        if host == "inward.example.test":
            return ["127.0.0.2"]
        raise socket.gaierror(socket.EAI_NONAME, "no such name")

    with application_environment(tmp_path) as trusted, monkeypatch.context() as patch:
        patch.setattr(sockets, "resolve", resolve)
        yield trusted
        monkeypatch.undo()


@pytest.fixture
def servers(authority, monkeypatch):
    with (
        serving(authority, ["api.example.test", "localhost"]) as server,
        serving(handler=OuterProxy) as outer,
    ):
        outer.leads_to = server.server_port
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{outer.server_port}")
        yield server, outer


def test_https_goes_through_a_tunnel_and_http_by_its_whole_url(open_gate, servers):
    server, outer = servers
    gate = open_gate(grant("https://api.example.test", secret=True), grant("http://a.example.test"))
    credentials = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert gate.run(FETCH("https://api.example.test/x")).value == (200, "hello")
    assert outer.seen == [("api.example.test:443", credentials)]
    assert server.seen[0].headers["authorization"] == f"Bearer {TOKEN}"
    assert "proxy-authorization" not in server.seen[0].headers
    assert gate.run(FETCH("http://a.example.test/x")).value == (200, "hello")
    assert outer.seen[1].target == "http://a.example.test/x"
    assert outer.seen[1].headers["proxy-authorization"] == credentials
    outer.leads_to = None
    assert "status 407" in gate.run(FETCH("https://api.example.test/x")).value[1]


def test_the_proxy_is_not_used_for_loopback_for_no_proxy_or_to_pass_the_checks_on_addresses(
    open_gate, servers, monkeypatch
):
    server, outer = servers
    monkeypatch.setenv("NO_PROXY", "direct.test")
    gate = open_gate(*map(grant, (server.url, "https://direct.test", "https://*.example.test")))
    hosts = "direct.test", "inward.example.test", "unknown.example.test"
    urls = [server.url, *(f"https://{each}" for each in hosts)]
    assert [gate.run(FETCH(each)).value[0] for each in urls] == [200, 502, 403, 502]
    assert outer.seen == []


@pytest.mark.parametrize("name", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_another_variable_may_name_the_certificates(
    open_gate, servers, monkeypatch, tmp_path, name
):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setenv(name, str(tmp_path / "ca.pem"))
    assert open_gate(grant(servers[0].url)).run(FETCH(servers[0].url)).value == (200, "hello")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SSL_CERT_FILE", "missing.pem"),
        ("HTTPS_PROXY", "socks5://me:hidden@localhost:1"),
        ("HTTPS_PROXY", "http://me:hidden@localhost:port"),
        ("API_TOKEN", ""),
    ],
)
def test_a_variable_that_cannot_be_used_is_named_when_the_gate_starts(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises((SandboxUnavailable, PolicyError), match=name) as raised:
        Gate(policy(grant("https://api.example.test", secret=True)))
    assert "hidden" not in str(raised.value)


def test_a_missing_extra_is_named_when_the_gate_starts_and_a_check_does_without(host):
    code = f"""
        import sys
        sys.modules["h11"] = None
        from actwarden import Gate, Policy
        policy = Policy.loads({grant("https://api.example.test")!r})
        print(Gate(policy.without_secrets()).check("1").allowed, flush=True)
        Gate(policy)
    """
    outcome = host(code)
    assert outcome.stdout == "True\n"
    assert "actwarden[http]" in outcome.stderr
