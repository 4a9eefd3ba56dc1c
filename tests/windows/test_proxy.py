"""What tests/contract/test_http.py leaves out: the proxy's failures, with Windows's sockets."""

import socket

import pytest
from web import application_environment, grant

from support import eventually, value_of

GET = """
import http.client
c = http.client.HTTPConnection(host, port)
c.request('GET', '/')
"""


@pytest.fixture
def open_to(open_gate, tmp_path):
    def make(host, port, *lines):
        with application_environment(tmp_path):
            gate = open_gate(*lines, grant(f"http://{host}:{port}/*"))
        return gate.session(variables={"host": host, "port": port})

    return make


def test_a_refused_connection_is_told_in_words(open_to):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    with open_to("127.0.0.1", port) as session:
        status, text = value_of(session, GET + "(r := c.getresponse()).status, r.read()")
    assert (status, b"refused" in text) == (502, True)


def test_a_silent_server_is_left_when_the_action_hangs_up(open_to):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        open_to(*server.getsockname()) as session,
    ):
        accepted = []
        session.update(tools={"accept": lambda: accepted.append(server.accept()[0])})
        value_of(session, GET + "accept()")
        value_of(session, "c.close()")
        with accepted[0] as connection:
            connection.settimeout(20)
            assert connection.recv(2**16).startswith(b"GET / ")
            assert eventually(lambda: connection.recv(1) == b"")


def test_the_action_gets_linuxs_number_for_too_many_connections(open_to):
    with open_to("127.0.0.1", 9, "budgets.session.open_connections = 1") as session:
        code = """
import errno, socket
first = socket.create_connection((host, port))
try:
    socket.create_connection((host, port))
except OSError as error:
    name = errno.errorcode[error.errno]
name"""
        assert value_of(session, code) == "ENOBUFS"
