"""The caller's proxy judges each HTTP request and adds the secret, wherever the action runs."""

import shutil
import time

import pytest
from web import TOKEN, grant, trusted_server

from support import eventually, rules, value_of


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with trusted_server(tmp_path_factory.mktemp("tls")) as started:
        yield started


@pytest.fixture(scope="module")
def gate(open_gate, server):
    return open_gate(
        "programs.allow = ['curl']",
        grant(f"{server.url}/api/*", "GET", "POST", secret=True),
        "[[rules]]\nid = 'late'\neffect = 'deny'\nnetwork = '*'\nafter = 'secret'",
        "when = { method = { equals = 'POST' } }",
    )


@pytest.fixture
def session(gate, server):
    server.seen.clear()
    server.uploads.clear()
    with gate.session(variables={"url": server.url, "port": server.server_port}) as opened:
        value_of(opened, "import http.client\nc = http.client.HTTPSConnection('localhost', port)")
        yield opened


def test_each_request_on_a_connection_is_judged_and_only_an_allowed_one_is_sent(session, server):
    result = session.run(
        "answers = []\n"
        "for method in ('GET', 'DELETE', 'GET'):\n"
        "    c.request(method, '/api/x')\n"
        "    answers.append(((r := c.getresponse()).status, r.read().decode()))\n"
        "answers"
    )
    assert [status for status, _ in result.value] == [200, 403, 200]
    assert f"DELETE {server.url}/api/x" in result.value[1][1]
    assert [(each.method, each.status, each.outcome) for each in result.requests] == [
        ("GET", 200, "completed"),
        ("DELETE", None, "denied"),
        ("GET", 200, "completed"),
    ]
    assert rules(result) == ["network.http"]
    assert [each.headers["authorization"] for each in server.seen] == [f"Bearer {TOKEN}"] * 2
    assert len({each.port for each in server.seen}) == 1


def test_a_large_body_passes_both_ways(session):
    code = "body = bytes(range(256)) * 20_000\nc.request('POST', '/api/mirror', body)\n"
    result = session.run(code + "c.getresponse().read() == body")
    assert result.value is True
    assert [(each.sent_bytes, each.received_bytes) for each in result.requests] == [(5120000,) * 2]


def test_a_response_is_read_in_a_later_action_and_waits_at_the_server_until_then(session, server):
    server.megabytes_sent = 0
    result = session.run("c.request('GET', '/api/zeros?64')\nr = c.getresponse()")
    assert [(each.status, each.outcome) for each in result.requests] == [(200, "unfinished")]
    time.sleep(0.3)
    assert server.megabytes_sent < 32
    assert value_of(session, "sum(map(len, iter(lambda: r.read(2**20), b'')))") == 64 * 2**20


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_program_is_served_too(session, server):
    code = "import subprocess\nsubprocess.check_output(['curl', '-sS', url + '/api/x'])"
    assert value_of(session, code) == b"hello"
    assert server.seen[0].headers["authorization"] == f"Bearer {TOKEN}"


UPLOAD = "c.request('POST', '/api/upload', b'before', {'Content-Length': '99'})\narrived()"


@pytest.mark.parametrize("ending", ["c.close()", "bytes(2**40)", "reset", "close"])
def test_the_servers_connection_ends_with_the_socket_or_its_worker(session, server, ending):
    session.update(tools={"arrived": lambda: bool(eventually(lambda: server.seen))})
    value_of(session, UPLOAD)
    getattr(session, ending)() if ending.isalpha() else session.run(ending)
    assert eventually(lambda: server.uploads) == [b"before"]


def test_after_ends_an_upload_before_the_tool_runs(session, server):
    session.update(
        tools={
            "arrived": lambda: bool(eventually(lambda: server.seen)),
            "secret": lambda: eventually(lambda: server.uploads),
        }
    )
    result = session.run(f"{UPLOAD}\nc.send(secret()[0])")
    assert result.error is not None
    assert ([each.outcome for each in result.tool_calls], server.uploads) == (
        ["ok", "ok"],
        [b"before"],
    )
