"""What an action can and cannot do through the proxy, with servers on loopback."""

import contextlib
import os
import re
import socket
import threading
import time
from pathlib import Path

import pytest
import trustme
from web import TOKEN, WAIT, application_environment, grant, serving

from actwarden import Gate
from actwarden._util import sockets
from actwarden.runtime_guard import Fault
from actwarden.runtime_guard.broker.proxy import line
from actwarden.runtime_guard.monitor.sandbox import LocalSandbox

from support import eventually, policy, rules, value_of, worker_of

MASKED = "Bearer " + "*" * len(TOKEN)
HELPERS = """
import http.client, socket, ssl

def get(path, method='GET', body=None, **headers):
    c = http.client.HTTPSConnection('localhost', port)
    c.request(method, path, body, headers)
    r = c.getresponse()
    return r.status, r.read().decode('latin-1')

def raw(text, name='localhost'):
    s = socket.create_connection(('localhost', port))
    s = ssl.create_default_context().wrap_socket(s, server_hostname=name)
    s.sendall(text.replace('HOST', f'Host: localhost:{port}').replace('|', '\\r\\n').encode())
    return b''.join(iter(lambda: s.recv(9999), b'')).decode('latin-1')
"""


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    with application_environment(tmp_path_factory.mktemp("tls")) as trusted:
        yield trusted


@pytest.fixture(scope="module")
def running(authority):
    with serving(authority) as started:
        yield started


@pytest.fixture
def server(running):
    running.seen.clear()
    running.uploads.clear()
    return running


def lines_for(server):
    return (
        grant(f"{server.url}/api/*", "GET", "HEAD", "POST", secret=True),
        grant(f"{server.url}/open/*"),
    )


def prepared(session, server):
    session.update(variables={"port": server.server_port, "url": server.url})
    value_of(session, HELPERS)
    return session


@pytest.fixture
def session(open_session, server):
    return prepared(open_session(*lines_for(server)), server)


# Secrets


def test_a_secret_is_added_only_where_the_policy_says_and_replaces_the_actions_header(
    session, server
):
    value_of(session, "get('/api/x', authorization='mine'), get('/open/x'), get('/other')")
    assert [each.headers.get("authorization") for each in server.seen] == [f"Bearer {TOKEN}", None]


def test_an_echo_is_masked_in_the_status_line_the_headers_and_the_body(session):
    answer = value_of(session, "raw('GET /api/echo HTTP/1.1|HOST|Connection: close||')")
    assert answer.startswith(f"HTTP/1.1 200 {MASKED}\r\n")
    assert f"\r\nEcho: {MASKED}\r\n" in answer
    assert re.search(r'\r\n\r\nBearer \*+ "Bearer \*+" Bearer%20\*+\Z', answer)


def test_an_echo_is_masked_across_chunks_and_its_trailer_is_dropped(session):
    assert value_of(session, "get('/api/drip')") == (200, MASKED)
    assert "Echo" not in value_of(session, "raw('GET /api/drip HTTP/1.1|HOST|Connection: close||')")


def test_a_secret_that_a_server_has_kept_is_masked_for_a_request_without_it(session, server):
    server.files["/open/kept"] = TOKEN.encode()
    assert value_of(session, "get('/open/kept')") == (200, "*" * len(TOKEN))


def test_only_a_request_with_a_secret_loses_its_range_and_its_compression(session, server):
    headers = "**{'Range': 'bytes=0-3', 'Accept-Encoding': 'gzip'}"
    value_of(session, f"get('/api/x', {headers}), get('/open/x', {headers})")
    sent = [(each.headers.get("range"), each.headers["accept-encoding"]) for each in server.seen]
    assert sent == [(None, "identity"), ("bytes=0-3", "gzip")]


@pytest.mark.parametrize("path", ["gzip", "part"])
def test_a_response_that_cannot_be_masked_is_withheld(session, path):
    result = session.run(f"get('/api/{path}')")
    assert (result.value[0], rules(result)) == (403, ["network.http"])
    assert "could not be masked" in result.value[1]
    assert result.requests[0].outcome == "failed"  # And not denied, as it was sent.


def test_a_response_without_a_body_is_not_withheld(session):
    assert value_of(session, "get('/api/gzip', 'HEAD')") == (200, "")


@pytest.mark.parametrize("path", ["garbage", "cut"])
def test_a_broken_response_gives_away_no_part_of_a_secret(session, path):
    result = session.run(f"raw('GET /api/{path} HTTP/1.1|HOST|Connection: close||')")
    assert TOKEN[:4] not in result.value
    assert result.requests[0].outcome == "failed"


def test_a_secret_is_taken_out_of_a_tools_exception(session):
    def fetch():
        raise ValueError(f"Invalid header {f'Bearer {TOKEN}'!r}")

    session.update(tools=[fetch])
    code = "try: fetch()\nexcept ValueError as error: seen = error.args\nseen"
    assert value_of(session, code) == ("Invalid header 'Bearer ...'",)


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for row in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = row.split()[:2]
            start, end = (int(each, 16) for each in span.split("-"))
            if rights.startswith("rw"):
                with contextlib.suppress(OSError):
                    yield os.pread(memory.fileno(), end - start, start)


def test_neither_a_secret_nor_the_authoritys_key_is_in_a_worker_a_file_or_the_log(
    open_gate, server, tmp_path
):
    gate = open_gate(*lines_for(server), audit_log=tmp_path / "log")
    session = prepared(gate.session(), server)
    result = session.run("kept = get('/api/echo'), 'a marker' * 2\nprint(kept)")
    key = gate._resources.proxy()._authority._key.private_numbers().private_value
    hidden = [TOKEN.encode(), key.to_bytes(32, "big"), key.to_bytes(32, "little")]
    memory = b"".join(memory_of(worker_of(session)[0]))
    files = [each for each in session.workspace.parent.parent.rglob("*") if each.is_file()]
    stored = b"".join(each.read_bytes() for each in [*files, tmp_path / "log"])
    assert b"a markera marker" in memory
    assert b"BEGIN CERTIFICATE" in stored
    assert b"PRIVATE KEY" not in stored
    assert not any(each in memory + stored + repr(result).encode() for each in hidden)


def test_a_secret_is_not_sent_unencrypted_to_the_port_of_an_https_url(session, server):
    code = "c = http.client.HTTPConnection('localhost', port)\nc.request('GET', '/api/x')\n"
    assert (session.run(code + "c.getresponse().status").value, server.seen) == (403, [])


# Requests


UNCLEAR = {
    "another Host": "GET /api/x HTTP/1.1|Host: other.test||",
    "another port": "GET /api/x HTTP/1.1|Host: localhost||",
    "two Hosts": "GET /api/x HTTP/1.1|HOST|HOST||",
    "no Host": "GET /api/x HTTP/1.0||",
    "another URL": "GET https://other.test/api/x HTTP/1.1|HOST||",
    "dots": "GET /api/%2e%2e/admin HTTP/1.1|HOST|Connection: close||",
    "both lengths": "POST /api/x HTTP/1.1|HOST|Content-Length: 5|Transfer-Encoding: chunked||0||",
    "two lengths": "POST /api/x HTTP/1.1|HOST|Content-Length: 1|Content-Length: 2||ab",
    "a disguised length": "POST /api/x HTTP/1.1|HOST|Transfer_Encoding: chunked||",
    "another coding": "POST /api/x HTTP/1.1|HOST|Transfer-Encoding: gzip, chunked||0||",
    "chunks in 1.0": "POST /api/x HTTP/1.0|HOST|Transfer-Encoding: chunked||0||",
    "a bad chunk": "POST /api/x HTTP/1.1|HOST|Transfer-Encoding: chunked||zz||",
    "a body on GET": "GET /api/x HTTP/1.1|HOST|Content-Length: 2||ab",
    "an override": "GET /api/x HTTP/1.1|HOST|X-HTTP-Method-Override: DELETE|Connection: close||",
    "an upgrade": "GET /api/x HTTP/1.1|HOST|Connection: Upgrade|Upgrade: websocket||",
    "a tunnel": "CONNECT other.test:443 HTTP/1.1|HOST||",
    "no HTTP": "SSH-2.0-client||",
    "an endless head": "GET /api/x HTTP/1.1|HOST|A: " + "a" * 70_000,
    "a long head": "GET /api/x HTTP/1.1|HOST|A: " + "a" * 70_000 + "||",
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_an_ambiguous_request_is_refused_and_never_sent(session, server, case):
    session.update(variables={"text": UNCLEAR[case]})
    result = session.run("raw(text)")
    assert result.value.startswith("HTTP/1.1 403"), result.observation
    assert (rules(result), server.seen) == (["network.http"], [])
    # Had the bad chunk come later, those before it would have been passed on.
    outcome = "failed" if case == "a bad chunk" else "denied"
    assert [each.outcome for each in result.requests] == [outcome]


def test_the_tls_name_must_agree_too(session, server):
    result = session.run("raw('GET /api/x HTTP/1.1|HOST||', 'other.test')")
    assert "must name one host" in result.value
    assert (rules(result), server.seen) == (["network.http"], [])


def test_pipelined_requests_are_each_judged_and_sent_as_they_were_judged(session, server):
    text = "GET /%61pi/x?q=%61 HTTP/1.1|HOST||DELETE /api/x HTTP/1.1|HOST|Connection: close||"
    assert re.findall(r"HTTP/1.1 (\d+)", value_of(session, f"raw({text!r})")) == ["200", "403"]
    assert [(each.method, each.target) for each in server.seen] == [("GET", "/api/x?q=%61")]


def test_a_refusal_reaches_a_client_that_is_still_sending(session):
    status, body = session.run("get('/api/x', 'PUT', bytes(5_000_000))").value
    assert (status, "does not allow the request PUT" in body) == (403, True)


def test_so_does_the_answer_of_a_server_that_stops_reading(session):
    assert session.run("get('/api/full', 'POST', bytes(20_000_000))").value == (413, "too large")


def test_a_chunked_body_and_head_and_expect_work(session):
    assert value_of(session, "get('/api/mirror', 'POST', iter([b'a', b'bc']))") == (200, "abc")
    assert session.run("get('/api/x', 'HEAD'), get('/no', 'HEAD')").value == ((200, ""), (403, ""))
    assert value_of(session, "get('/api/mirror', 'POST', 'a', Expect='100-continue')") == (200, "a")


def test_a_line_outlasts_the_servers_connection(session, server):
    code = "c.request('GET', '/api/last')\nc.getresponse().read()"
    value_of(session, f"c = http.client.HTTPSConnection('localhost', port)\n{code}")
    eventually(lambda: not any("process_request" in t.name for t in threading.enumerate()))
    assert value_of(session, code) == b"hello"
    assert len({each.port for each in server.seen}) == 2


@pytest.mark.parametrize(("path", "is_whole"), [("drip", True), ("cut", False)])
def test_tls_ends_in_order_unless_only_that_could_show_a_response_to_be_cut(
    session, path, is_whole
):
    result = session.run(
        "s = socket.create_connection(('localhost', port))\n"
        "tls = ssl.create_default_context()\n"
        "tls.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF  # On by default before Python 3.11.5.\n"
        "s = tls.wrap_socket(s, server_hostname='localhost', suppress_ragged_eofs=False)\n"
        f"s.sendall(b'GET /api/{path} HTTP/1.0\\r\\nHost: localhost:%d\\r\\n\\r\\n' % port)\n"
        "while s.recv(9999): pass"
    )
    assert (result.requests[0].status, result.error is None) == (200, is_whole)


def test_an_event_is_passed_on_while_its_stream_stays_open(session):
    code = "c = http.client.HTTPSConnection('localhost', port)\nc.request('GET', '/api/event')\n"
    assert value_of(session, code + "c.getresponse().read(9)") == b"data: 1\n\n"


# Servers and addresses


@pytest.mark.parametrize("fault", ["another authority", "another name"])
def test_a_server_with_a_bad_certificate_is_sent_nothing(open_gate, authority, fault):
    options = [trustme.CA()] if fault == "another authority" else [authority, ["other.test"]]
    with serving(*options) as server:
        result = prepared(open_gate(*lines_for(server)).session(), server).run("get('/api/x')")
    assert (result.value[0], result.requests[0].outcome, server.seen) == (502, "failed", [])
    assert "is not trusted" in result.value[1]


def test_a_name_that_leads_inward_is_refused_and_a_refused_one_is_not_even_resolved(
    open_gate, server, monkeypatch
):
    asked, port = [], server.server_port
    monkeypatch.setattr(sockets, "resolve", lambda host, _: asked.append(host) or ["127.0.0.1"])
    result = open_gate(grant(f"https://*.example.test:{port}/api/*")).run(
        "import http.client\n"
        "def status(name, path):\n"
        f"    (c := http.client.HTTPSConnection(name, {port})).request('GET', path)\n"
        "    return c.getresponse().status\n"
        "status('a.example.test', '/api/x'), status('b.example.test', '/other')"
    )
    assert (result.value, asked, server.seen) == ((403, 403), ["a.example.test"], [])
    assert [each.outcome for each in result.requests] == ["denied", "denied"]


def test_a_programs_socket_reaches_only_the_proxy_whatever_it_connects_to(open_session, server):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        session = open_session(
            "programs.allow = ['python']",
            f"network.allow = ['127.0.0.1:{port}']",
            *lines_for(server),
        )
        child = (
            f"import socket; s = socket.create_connection(('127.0.0.1', {port}));"
            f"s.sendall(b'GET http://127.0.0.1:{port}/ HTTP/1.1\\r\\nHost: 127.0.0.1:{port}"
            "\\r\\n\\r\\n'); print(s.recv(12).decode()); socket.socket(type=socket.SOCK_DGRAM)"
        )
        result = session.run(f"import subprocess\nsubprocess.run(['python', '-c', {child!r}])")
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    assert (result.stdout, "PermissionError" in result.stderr) == ("HTTP/1.1 403\n", True)
    assert sorted(rules(result)) == ["kernel.socket", "network.http"]


# Time, counts and neighbours


def proxy_threads():
    return {each for each in threading.enumerate() if each.name == "actwarden-proxy"}


def test_stalled_peers_hold_up_no_other_session_and_leave_nothing_behind(open_session, server):
    earlier = proxy_threads()
    stalled, other = (prepared(open_session(*lines_for(server)), server) for _ in range(2))
    value_of(
        stalled,
        "held = [socket.create_connection(('localhost', port)) for _ in range(2)]\n"
        "held[0].send(b'\\x16\\x03')\n"
        "for path in ('/api/upload', '/api/zeros?64'):\n"
        "    held.append(c := http.client.HTTPSConnection('localhost', port))\n"
        "    c.request('GET', path)\n"
        "held.append(c.getresponse())",
    )
    threads = proxy_threads() - earlier
    assert len(threads) == 4
    assert value_of(other, "get('/api/x')") == (200, "hello")
    stalled.close()
    eventually(lambda: not threads & proxy_threads())


def test_the_proxy_stops_connecting_when_the_client_is_gone(open_gate):
    # With its queue full, a server leaves each further attempt unanswered.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        address, earlier = full.getsockname(), proxy_threads()
        with socket.create_connection(address):
            session = open_gate(grant("http://{}:{}".format(*address))).session()
            code = (
                "import contextlib, urllib.request\nfor _ in range(5):\n"
                "    with contextlib.suppress(TimeoutError):\n"
                "        urllib.request.urlopen('http://{}:{}/', timeout=0.1)"
            )
            assert len(session.run(code.format(*address)).requests) == 5
            eventually(lambda: not proxy_threads() - earlier, seconds=10)


def test_a_silent_server_costs_the_action_its_wall_time(open_gate, server):
    gate = open_gate("budgets.action.wall_time = '1s'", *lines_for(server))
    result = gate.run(f"port = {server.server_port}\n{HELPERS}\nget('/api/upload')")
    assert rules(result) == ["budgets.action.wall_time"]
    assert [each.outcome for each in result.requests] in (["failed"], [])
    eventually(lambda: len(server.uploads) == len(server.seen))


def test_requests_and_lines_count_against_the_budgets(open_session, server):
    budgets = "budgets = { action.connections = 5, session.open_connections = 2 }"
    session = prepared(open_session(budgets, *lines_for(server)), server)
    result = session.run("raw('GET /api/x HTTP/1.1|HOST||' * 9)")
    assert (rules(result), len(server.seen)) == (["budgets.action.connections"], 5)
    result = session.run("while True: socket.create_connection(('localhost', port)).close()")
    assert rules(result) == ["budgets.action.connections"]
    result = session.run("[socket.create_connection(('localhost', port)) for _ in range(3)]")
    assert "2 connections open" in result.error.message


def test_an_action_that_never_began_hides_no_connection_from_after(open_gate, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as plain:
        port = plain.getsockname()[1]
        rule = "[[rules]]\nid = 'late'\neffect = 'deny'\nnetwork = '*'\nafter = 'secret'"
        gate = open_gate(f"network.allow = ['127.0.0.1:{port}']", rule, tools={"secret": int})
        session = gate.session()
        value_of(session, f"import socket\ns = socket.create_connection(('127.0.0.1', {port}))")
        with monkeypatch.context() as patch:
            patch.setattr(LocalSandbox, "spawn", lambda _, token: token.stop(Fault("was stopped")))
            assert session.run("1").status == "crashed"
        assert session.run("secret()\ns.send(b'x')").error.type == "BrokenPipeError"


ASK = "[[rules]]\nid = 'write'\neffect = 'ask'\nnetwork = '*'\nunless = { method = 'GET' }"


@pytest.mark.slow
def test_the_approvers_time_is_neither_the_actions_nor_the_clients(server, monkeypatch):
    monkeypatch.setattr(line, "_REMINDER_SECONDS", 0.1)
    lines = "budgets.action.wall_time = '3s'", *lines_for(server), ASK

    def approver(request):
        assert server.seen == []
        time.sleep(3.2)
        return request.method == "POST"

    with Gate(policy(*lines), approver=approver) as gate:
        session = prepared(gate.session(), server)
        code = "socket.setdefaulttimeout(2)\nget('/api/mirror', 'POST', 'a')"
        assert value_of(session, code) == (200, "a")


def test_a_request_whose_action_ends_before_the_approver_answers_is_never_sent(open_gate, server):
    asked, answer = threading.Event(), threading.Event()
    gate = open_gate(
        *lines_for(server),
        ASK,
        approver=lambda _: asked.set() or answer.wait(WAIT),
        tools={"until_asked": lambda: asked.wait(WAIT)},
    )
    session = prepared(gate.session(), server)
    code = "c = http.client.HTTPSConnection('localhost', port)\nc.request('POST', '/api/x')\n"
    result = session.run(code + "until_asked()")
    answer.set()
    assert [each.outcome for each in result.requests] == ["failed"]
    assert (value_of(session, "c.getresponse().status"), server.seen) == (502, [])
