"""Who gets to a listening runner."""

import select
import socket
import ssl
import threading
import urllib.request

import pytest
import trustme
from runners import listening
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from actwarden import SandboxUnavailable

from support import eventually, value_of

pytestmark = pytest.mark.slow

TOKEN = "a-token-of-some-length"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("guarded"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own")
    options = "--tls-cert", folder / "own", "--max-clients", 1
    with listening(folder, *options, ACTWARDEN_TOKEN=TOKEN) as runner:
        runner.folder = folder
        yield runner


@pytest.fixture
def url(guarded, monkeypatch):
    monkeypatch.setenv("ACTWARDEN_TOKEN", TOKEN)
    monkeypatch.setenv("ACTWARDEN_CA_FILE", str(guarded.folder / "ca.pem"))
    said = guarded.log.read_text
    eventually(lambda: said().count("has connected") == said().count("has gone"))
    return guarded.url


def test_a_client_with_the_token_gets_in_and_its_actions_never_see_it(url, gate_on, guarded):
    assert url.startswith("wss://")
    assert TOKEN not in value_of(gate_on(url), "import os\nstr(os.environ)")
    assert TOKEN not in guarded.log.read_text()


def test_large_values_cross_tls_in_both_directions_at_once(url, gate_on):
    gate = gate_on(url, tools={"echo": lambda data: data})
    code = "import os\nall(echo(data) == data for data in map(os.urandom, [3_000_000] * 3))"
    assert [each.value for each in gate.run_many([code] * 4, concurrency=4)] == [True] * 4


@pytest.mark.parametrize("token", ["", TOKEN + "x"])
def test_one_without_it_does_not(url, gate_on, monkeypatch, token):
    monkeypatch.setenv("ACTWARDEN_TOKEN", token)
    with pytest.raises(SandboxUnavailable, match=r"401 \(Set ACTWARDEN_TOKEN"):
        gate_on(url).run("1")


def test_the_client_verifies_the_runner(url, gate_on, monkeypatch):
    with pytest.raises(SandboxUnavailable, match=r"certificate is not trusted \(Hostname"):
        gate_on(url.replace("127.0.0.1", "localhost")).run("1")
    monkeypatch.delenv("ACTWARDEN_CA_FILE")
    with pytest.raises(SandboxUnavailable, match="certificate is not trusted"):
        gate_on(url).run("1")


def test_the_wrong_scheme_is_named(url, plain_runner, gate_on):
    for wrong in (url.replace("wss:", "ws:"), plain_runner.url.replace("ws:", "wss:")):
        with pytest.raises(SandboxUnavailable, match="with wss:// it needs --tls-cert"):
            gate_on(wrong).start()


def test_clients_are_counted(url, gate_on):
    gate_on(url).start()
    with pytest.raises(SandboxUnavailable, match=r"503 \(The runner has its 1 clients"):
        gate_on(url).start()


def test_a_probe_needs_no_token_and_a_silent_peer_holds_up_nobody(guarded):
    trusted = ssl.create_default_context(cafile=guarded.folder / "ca.pem")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trusted)
    )
    with (
        socket.create_connection(("127.0.0.1", int(guarded.url.rpartition(":")[2]))),
        opener.open(f"{guarded.url.replace('wss', 'https')}/healthz", timeout=8) as answer,
    ):
        assert answer.read() == b"ok\n"


def test_the_token_follows_no_redirect(gate_on, monkeypatch):
    monkeypatch.setenv("ACTWARDEN_TOKEN", TOKEN)
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):

        def redirect():
            with first.accept()[0] as peer:
                peer.recv(2**16)
                place = b"Location: ws://127.0.0.1:%d" % other.getsockname()[1]
                peer.sendall(b"HTTP/1.1 302 Found\r\n%s\r\nContent-Length: 0\r\n\r\n" % place)

        threading.Thread(target=redirect).start()
        with pytest.raises(SandboxUnavailable, match="it answered 302"):
            gate_on(f"ws://127.0.0.1:{first.getsockname()[1]}").start()
        assert select.select([other], [], [], 0)[0] == []


def test_a_web_page_cannot_use_one_on_loopback(plain_runner):
    with pytest.raises(InvalidStatus, match="403"):
        connect(plain_runner.url, origin="https://example.test", proxy=None)


@pytest.mark.parametrize(
    ("token", "options", "words"),
    [
        (None, ["--listen", "0.0.0.0:0"], "needs a token"),
        (None, ["--listen", "127.0.0.1:0", "--behind-tls-proxy"], "needs a token"),
        (TOKEN, ["--listen", "0.0.0.0:0"], "needs TLS"),
        ("short", ["--listen", "127.0.0.1:0"], "16 or more"),
        (None, ["--listen", "8765"], "expected an address such as"),
        (None, ["--listen", "127.0.0.1:0", "--tls-cert", "absent"], "cannot be read"),
        (None, ["--listen", "127.0.0.1:0", "--tls-cert", __file__], "as PEM"),
        (None, ["--listen", "127.0.0.1:0", "--policy", "absent.toml"], "absent.toml"),
        (None, ["--tls-cert", "own"], "need --listen"),
        (None, ["--max-clients", "2"], "needs --listen"),
        (None, ["--listen", "127.0.0.1:0", "--tls-key", "own"], "needs --tls-cert"),
    ],
)
def test_it_does_not_start_unsafely(actwarden, monkeypatch, token, options, words):
    monkeypatch.delenv("ACTWARDEN_TOKEN", raising=False)
    if token is not None:
        monkeypatch.setenv("ACTWARDEN_TOKEN", token)
    ran = actwarden("runner", *options)
    assert ran.returncode == 2
    assert words in ran.stderr


def test_it_does_not_start_if_clients_could_read_its_key(actwarden, guarded, tmp_path):
    (tmp_path / "wide.toml").write_text(f"files.read = ['{guarded.folder}']")
    ran = actwarden(
        *("runner", "--listen", "127.0.0.1:0", "--policy", "wide.toml"),
        *("--tls-cert", guarded.folder / "own"),
    )
    assert "lets clients read" in ran.stderr
