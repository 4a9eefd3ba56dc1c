"""The caller's rules decide each connection, wherever it is made."""

import select

import pytest

from support import rules, value_of

WAIT = 30


@pytest.fixture(scope="module")
def gate(open_gate, servers):
    listed, exempt = (servers[name].getsockname()[1] for name in ("listed", "exempt"))
    rule = "[[rules]]\nid = '{0}'\neffect = 'deny'\nnetwork = '{1}'\nafter = '{0}'".format
    return open_gate(
        f"network.allow = ['127.0.0.1:{listed}', 'localhost:{listed}', '127.0.0.1:{exempt}']",
        "budgets.session.open_connections = 2",
        rule("secret", f"*:{listed}"),
        rule("by_name", "localhost"),
    )


def connect(server, host="127.0.0.1"):
    return f"import socket\ns = socket.create_connection(('{host}', {server.getsockname()[1]}))\n"


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])


def accept(server):
    server.settimeout(WAIT)
    peer = server.accept()[0]
    peer.settimeout(WAIT)
    return peer


def read_to_the_end(server):
    with accept(server) as peer:
        return b"".join(iter(lambda: peer.recv(1024), b""))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_listed_server_is_reached_and_answers(session, servers, host):
    result = session.run(connect(servers["listed"], host) + "s.sendall(b'hi')")
    assert [(each.host, each.address, each.outcome) for each in result.connections] == [
        (host, "127.0.0.1", "connected")
    ]
    with accept(servers["listed"]) as peer:
        peer.sendall(peer.recv(9).upper())
        assert value_of(session, "s.recv(9)") == b"HI"


def test_an_unlisted_server_is_not_reached(gate, servers):
    result = gate.run(connect(servers["unlisted"]))
    assert (result.status, rules(result)) == ("denied", ["network.allow"])
    assert (result.connections[0].outcome, was_reached(servers["unlisted"])) == ("denied", False)


def test_after_closes_what_is_open_before_the_tool_runs(session, servers):
    listed, exempt = servers["listed"], servers["exempt"]
    session.update(tools={"secret": lambda: read_to_the_end(listed)})
    value_of(session, f"{connect(exempt)}kept = s\n{connect(listed)}s.sendall(b'before')")
    assert value_of(session, "secret()") == b"before"
    assert session.run("s.send(b'after')").error.type == "BrokenPipeError"
    value_of(session, "kept.sendall(b'still'); kept.close()")
    assert read_to_the_end(exempt) == b"still"
    session.reset()
    assert (rules(session.run(connect(listed))), was_reached(listed)) == (["secret"], False)


def test_a_rule_on_localhost_closes_a_connection_to_its_address(session, servers):
    session.update(tools={"by_name": int})
    value_of(session, connect(servers["listed"]))
    with accept(servers["listed"]):
        assert session.run("by_name()\ns.send(b'x')").error.type == "BrokenPipeError"
        assert rules(session.run(connect(servers["listed"]))) == ["by_name"]


@pytest.mark.parametrize("ending", ["s.close()", "bytes(2**40)", "reset", "close"])
def test_a_connection_ends_with_its_socket_or_its_worker(session, servers, ending):
    value_of(session, connect(servers["listed"]))
    value_of(session, "s.send(b'kept between actions')")
    getattr(session, ending)() if ending.isalpha() else session.run(ending)
    assert read_to_the_end(servers["listed"]) == b"kept between actions"


def test_a_closed_connection_makes_room_for_another(session, servers):
    listed = servers["listed"]
    value_of(session, f"{connect(listed)}first = s\n{connect(listed)}")
    assert "2 connections open" in session.run(connect(listed)).error.message
    value_of(session, f"first.close()\n{connect(listed)}")
    session.close()
    assert [read_to_the_end(listed) for _ in range(3)] == [b""] * 3
    assert not was_reached(listed)
