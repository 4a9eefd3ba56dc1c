"""Channels on a real pair of sockets."""

import contextlib
import queue
import random
import socket
import threading
import time

import msgspec
import pytest

from actwarden.remote.channel import PIECE_BYTES, WINDOW, PieceKind
from actwarden.remote.connection import RunnerConnection
from actwarden.remote.pipes import PipeTransport
from actwarden.remote.transport import Lost
from actwarden.runtime_guard import protocol


@pytest.fixture
def transports():
    first, second = socket.socketpair()
    before = {*threading.enumerate()}
    with first, second:
        yield [PipeTransport(each.fileno(), each.fileno()) for each in (first, second)]
        first.shutdown(socket.SHUT_RDWR)
        for thread in {*threading.enumerate()} - before:  # They still use the descriptors.
            thread.join()


@pytest.fixture
def accepted():
    return queue.SimpleQueue()


@pytest.fixture
def server(transports, accepted):
    made = RunnerConnection(
        transports[1], patience=60, first_patience=60, accept=accepted.put, max_channels=3
    )
    with contextlib.closing(made):
        yield made


@pytest.fixture
def client(transports, server):
    with contextlib.closing(
        RunnerConnection(transports[0], patience=60, first_patience=60)
    ) as made:
        yield made


def read(channel):
    while (message := channel.receive()) is None:
        pass
    return message


def test_messages_of_any_size_arrive_whole_and_in_order(client, accepted):
    chance = random.Random(1)
    sizes = [0, 1, PIECE_BYTES, PIECE_BYTES + 1, 3 * WINDOW, *chance.sample(range(WINDOW), 10)]
    sent = [chance.randbytes(size) for size in sizes]
    near, far = client.open(), accepted.get()
    far.largest_message = 3 * WINDOW
    threading.Thread(target=lambda: [*map(near.send, sent), near.close()]).start()
    assert [read(far) for _ in sent] == sent
    with pytest.raises(Lost, match="has closed"):
        read(far)


def test_a_channel_that_is_not_read_holds_up_only_itself(client, accepted):
    unread, other = client.open(), client.open()
    while unread.has_room:
        unread.send(bytes(PIECE_BYTES))
    with pytest.raises(Lost, match="does not read"):
        unread.send(b"more", time.monotonic())
    other.send(b"here")
    far_unread, far_other = accepted.get(), accepted.get()
    assert read(far_other) == b"here"
    notes = queue.SimpleQueue()
    far_unread.on_note = notes.put
    unread.note(b"stop")
    assert notes.get(timeout=20) == b"stop"


def test_a_message_over_the_limit_ends_only_its_channel(client, server, accepted):
    client.open().send(bytes(PIECE_BYTES + 1))
    with pytest.raises(Lost, match="over the limit"):
        read(accepted.get())
    assert server.loss is None


def test_a_channel_beyond_the_limit_is_closed(client):
    channels = [client.open() for _ in range(4)]
    channels[0].send(b"")
    with pytest.raises(Lost):
        read(channels[3])
    assert [each.loss for each in channels[:3]] == [None] * 3


OPEN = (PieceKind.OPEN, 0, b"")


@pytest.mark.parametrize(
    ("frames", "why"),
    [
        ([[OPEN, OPEN]], "opened a channel out of turn"),
        ([[OPEN, (PieceKind.TAKEN, 0, b"\1")]], "more than was sent"),
        ([[OPEN], *[[(PieceKind.LAST, 0, bytes(PIECE_BYTES))]] * 5], "more than there is room for"),
        ([[OPEN], [(PieceKind.LAST, 0, b"")] * 3000], "more than there is room for"),
        ([{"a": 1}], "malformed"),
        ([[(99, 0, b"")]], "malformed"),
    ],
)
def test_a_peer_that_breaks_the_rules_is_dropped(transports, server, frames, why):
    transports[0].send(b"actwarden 1 protocol %d" % protocol.VERSION)
    for frame in frames:
        transports[0].send(msgspec.msgpack.encode(frame))
    assert server.ended.wait(20)
    assert why in server.loss
