"""Clients that leave, stall or do not read, beside one that behaves."""

import asyncio
import contextlib
import errno
import json
import logging
import os
import select
import socket
import tempfile
import threading
import tracemalloc
from http.client import HTTPResponse, IncompleteRead

import httpx
import pytest

from actwarden import Gate
from actwarden.integrations.http import Limits, bind, create_app, serving

from support import eventually

LARGE = 600_000
entered, release = threading.Event(), threading.Event()


async def hold():
    entered.set()
    while not release.is_set():
        await asyncio.sleep(0.005)


@pytest.fixture(scope="module")
def gate():
    with Gate("default", tools=[hold]) as shared:
        yield shared


class Server:
    def __init__(self, client, stack):
        self.client, self.stack = client, stack

    def session(self):
        return f"/sessions/{self.client.post('/sessions').json()['id']}"

    def run(self, url, code):
        return self.client.post(f"{url}/run", json={"code": code})

    def is_serving(self):
        return self.client.post("/check", json={"code": "1"}).status_code == 200

    def connect(self):
        connection = self.stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**15)
        connection.settimeout(10)
        connection.connect(("127.0.0.1", self.client.base_url.port))
        return connection

    def send(self, line, body=b"", missing=0):
        """Returns once the server has seen the request."""
        head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body) + missing}"
        (connection := self.connect()).sendall(f"{head}\r\n\r\n".encode() + body)
        self.settle()
        return connection

    def send_action(self, url, code):
        return self.send(f"POST {url}/run", json.dumps({"code": code}).encode())

    def settle(self):
        for _ in range(3):
            assert self.client.get("/health").status_code == 200

    def held_session(self):
        connection = self.send_action(url := self.session(), "ran = []\nawait hold()")
        assert entered.wait(30)
        return url, connection


@pytest.fixture
def serve(gate, caplog):
    """Starts a server as the command does. It must log nothing."""

    def start(**limits):
        server = serving.create_server(create_app(gate, limits=Limits(**limits)))
        logging.getLogger("uvicorn.error").addHandler(caplog.handler)
        stack.callback(logging.getLogger("uvicorn.error").removeHandler, caplog.handler)
        listener = stack.enter_context(bind("127.0.0.1", 0, has_token=False))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**15)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        # It speaks no TLS, and loading the certificates is slow.
        client = httpx.Client(base_url=url, timeout=30, trust_env=False, verify=False)
        return Server(stack.enter_context(client), stack)

    entered.clear()
    release.clear()
    with contextlib.ExitStack() as stack:
        yield start
        release.set()
    assert not caplog.get_records("call")


def answer(connection):
    (response := HTTPResponse(connection)).begin()
    with response:
        return response.status, response.read()


def has_news(connection):
    return bool(select.select([connection], [], [], 0)[0])


def test_a_request_is_dropped_if_its_client_leaves_before_its_turn(serve):
    server = serve(max_running=2, max_queue=1)
    url, running = server.held_session()
    running.close()
    for _ in range(3):
        server.send_action(url, "ran.append('abandoned')").close()
    server.send(f"PUT {url}/files/abandoned", b"a").close()
    patient = server.send_action(url, "ran.append('patient')")
    assert server.is_serving()
    release.set()
    assert answer(patient)[0] == 200
    assert server.run(url, "ran").json()["value"] == ["patient"]
    assert server.client.get(f"{url}/files").json() == {"files": []}


def test_a_request_that_waits_for_other_sessions_is_dropped_too(serve):
    server = serve(max_running=1, max_queue=1)
    server.held_session()
    server.send(f"PUT {(url := server.session())}/files/abandoned", b"a").close()
    server.settle()
    patient = server.send(f"GET {url}/files")
    release.set()
    assert answer(patient) == (200, b'{"files": []}')


def test_one_sessions_line_gives_way_only_when_the_queue_is_full(serve):
    server = serve(max_running=2, max_queue=2)
    url, _ = server.held_session()
    line = [server.send_action(url, f"ran.append({number})") for number in range(3)]
    assert not any(map(has_news, line))
    assert server.is_serving()
    release.set()
    assert [answer(each)[0] for each in line] == [200, 200, 429]
    assert server.run(url, "ran").json()["value"] == [0, 1]


def test_an_unfinished_body_takes_no_place_and_can_still_be_finished(serve):
    server = serve(max_running=1, max_queue=0)
    url, data = server.session(), bytes(range(256)) * 2000
    slow = server.send(f"PUT {url}/files/a", data, missing=1)
    assert server.is_serving()
    slow.sendall(b"!")
    assert answer(slow)[0] == 204
    assert server.client.get(f"{url}/files/a").content == data + b"!"


def test_of_too_many_unfinished_bodies_the_stalest_is_dropped(serve):
    server = serve(max_running=1, max_queue=0)
    stalest = server.send("POST /check", b"{", missing=1)
    others = [server.connect() for _ in range(33)]
    for each in others:
        each.sendall(b"POST /sessions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{")
    assert answer(stalest)[0] == 408
    others[-1].sendall(b"}")
    assert answer(others[-1])[0] == 201


def test_an_unread_answer_takes_no_place_or_memory_and_can_still_be_read(serve):
    server = serve(max_running=1, max_queue=0)
    server.run(url := server.session(), "1")
    tracemalloc.start()
    try:
        slow = server.send_action(url, "open('a', 'wb').write(bytes(3_000_000))")
        eventually(lambda: has_news(slow))
        eventually(lambda: tracemalloc.get_traced_memory()[0] < 2_000_000)
    finally:
        tracemalloc.stop()
    download = server.send(f"GET {url}/files/a")
    eventually(lambda: has_news(download))
    assert server.is_serving()
    assert json.loads(answer(slow)[1])["artifacts"][0]["data"] == "A" * 4_000_000
    assert answer(download) == (200, bytes(3_000_000))


def test_an_abandoned_download_leaves_no_file_open(serve):
    def is_open():
        numbers = os.listdir("/proc/self/fd")
        with contextlib.suppress(FileNotFoundError):  # One was closed meanwhile.
            return any(os.path.realpath(f"/proc/self/fd/{n}").endswith("/wanted") for n in numbers)

    server = serve()
    server.client.put(path := f"{server.session()}/files/wanted", content=bytes(4_000_000))
    download = server.send(f"GET {path}")
    eventually(is_open)
    download.close()
    eventually(lambda: not is_open(), 5)


def test_a_client_that_neither_asks_nor_reads_is_cut_off_but_a_long_action_is_not(serve):
    server = serve(stall_seconds=0.5)
    _, running = server.held_session()
    unread = server.send_action(server.session(), f"open('a', 'wb').write(bytes({LARGE}))")
    eventually(lambda: has_news(unread))
    for start in (b"", b"GET /health HTT"):
        (silent := server.connect()).sendall(start)
        assert silent.recv(1) == b""
    with pytest.raises((IncompleteRead, ConnectionResetError)):
        answer(unread)
    release.set()
    assert answer(running)[0] == 200


def test_the_longest_silent_connection_makes_room_and_a_busy_one_stays(serve, monkeypatch):
    monkeypatch.setattr(serving, "_MAX_SPARE_CONNECTIONS", 2)
    server = serve(max_running=2, max_queue=0)
    _, running = server.held_session()
    silent = [server.connect() for _ in range(10)]
    assert silent[0].recv(1) == b""
    assert answer(server.send("POST /check", b'{"code": "1"}'))[0] == 200
    assert not has_news(silent[-1])
    release.set()
    assert answer(running)[0] == 200


def test_a_full_disk_refuses_a_large_body_and_loses_no_answer(serve, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    server = serve()
    server.run(url := server.session(), "1")
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    refused = server.client.put(f"{url}/files/a", content=bytes(LARGE))
    assert (refused.status_code, "No space left" in refused.text) == (507, True)
    assert server.run(url, f"'a' * {LARGE}").json()["value"] == "a" * LARGE
