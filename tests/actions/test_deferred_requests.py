"""HTTP requests in an action that waits for approval."""

import threading

import pytest
from bank import ASK, Bank, defer
from web import TOKEN, WAIT, grant, trusted_server

from actwarden.runtime_guard.broker.proxy import line

from support import eventually, rules

WRITES = "[[rules]]\nid = 'write'\neffect = 'ask'\nnetwork = '*'\nwhen = { method = 'PUT' }"
REFUND = "\nrefund('o7', 200)"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with trusted_server(tmp_path_factory.mktemp("tls")) as started:
        yield started


@pytest.fixture
def gate(open_gate, server):
    allowed = grant(f"{server.url}/api/*", "POST", "PUT", secret=True)
    return open_gate(allowed, WRITES, ASK, approver=defer)


@pytest.fixture
def tools(server):
    def arrived():
        eventually(lambda: server.seen)

    return [*Bank().tools(), arrived]


@pytest.fixture
def session(gate, server, tools):
    server.seen.clear()
    server.uploads.clear()
    with gate.session(variables={"port": server.server_port}, tools=tools) as opened:
        yield opened


@pytest.fixture
def after_a_restart(gate, session, tools, tmp_path):
    def approve(code):
        request = session.run(code).pending
        session.save(tmp_path / "saved")
        assert TOKEN.encode() not in (tmp_path / "saved").read_bytes()
        with gate.session(restore=tmp_path / "saved", tools=tools) as restored:
            return restored.resume(request.id, True)

    return approve


def sending(method, path, length=2):
    return (
        "import http.client\nc = http.client.HTTPSConnection('localhost', port)\n"
        f"c.request({method!r}, {path!r}, b'hi', {{'Content-Length': '{length}'}})\n"
    )


def asking(method, path):
    return sending(method, path) + "answer = c.getresponse().read().decode()\nc.close()\nanswer"


def test_a_request_waits_and_a_yes_sends_it_once(session, server):
    request = session.run(asking("PUT", "/api/mirror")).pending
    assert (request.method, request.url, server.seen) == ("PUT", f"{server.url}/api/mirror", [])
    result = session.resume(request.id, True)
    assert (result.value, [each.outcome for each in result.requests]) == ("hi", ["completed"])
    assert [each.headers["authorization"] for each in server.seen] == [f"Bearer {TOKEN}"]
    assert session.run(asking("PUT", "/api/mirror")).status == "pending"


def test_a_no_is_a_403_with_the_reason(session, server):
    request = session.run(asking("PUT", "/api/x")).pending
    result = session.resume(request.id, False, reason="Not today.")
    assert ("Not today." in result.value, rules(result), server.seen) == (True, ["write"], [])


@pytest.mark.parametrize("ending", ["reset", "close"])
def test_the_lines_of_an_abandoned_action_are_closed(session, server, ending):
    code = sending("POST", "/api/upload", 99) + "arrived()\nheld = c\n" + asking("PUT", "/api/x")
    assert session.run(code).status == "pending"
    getattr(session, ending)()
    assert eventually(lambda: server.uploads) == [b"hi"]
    assert [each.method for each in server.seen] == ["POST"]


@pytest.mark.parametrize(
    ("code", "sent"),
    [
        (asking("POST", "/api/x") + REFUND, 1),
        (asking("POST", "/api/gzip") + REFUND, 1),
        (sending("POST", "/api/upload", 99) + "arrived()" + REFUND, 1),
        (asking("PUT", "/api/x"), 0),
    ],
    ids=["answered", "withheld", "under way", "waiting"],
)
def test_an_action_that_has_used_the_network_is_not_run_again(after_a_restart, server, code, sent):
    result = after_a_restart(code)
    assert (len(server.seen), "it used the network" in result.observation) == (sent, True)


def test_nor_is_one_that_has_hung_up_before_the_proxy_notices(after_a_restart, server, monkeypatch):
    noticed, settle = threading.Event(), line.settle
    monkeypatch.setattr(line, "settle", lambda *given: noticed.wait(WAIT) and settle(*given))
    try:
        result = after_a_restart(sending("POST", "/api/x") + "arrived()\nc.close()" + REFUND)
    finally:
        noticed.set()
    assert (len(server.seen), "it used the network" in result.observation) == (1, True)


def test_one_whose_request_was_refused_is_run_again(after_a_restart, server):
    result = after_a_restart(asking("DELETE", "/api/x") + REFUND)
    assert (result.value, server.seen) == ("refunded 200", [])
