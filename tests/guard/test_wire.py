"""The host's readers, given anything at all."""

import contextlib
import enum

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.wire.frames import MAX_WORKER_FRAME, FrameReader, ProtocolError, frame

TEXT = st.text(st.characters(exclude_categories=()))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.binary()
KEYS = st.integers() | TEXT | st.tuples(st.integers(), st.binary())
PLAIN = st.recursive(
    SCALARS | st.complex_numbers() | st.binary().map(bytearray) | st.integers(-(2**200), 2**200),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=15,
)
ENCODED = PLAIN.map(values.encode)
MESSAGES = st.one_of(
    st.builds(messages.ToolRequest, st.integers(0, 2**32), st.text(max_size=9), ENCODED),
    st.builds(messages.Done, st.integers(0, 99), ENCODED, st.text(), st.booleans()),
    st.builds(messages.Forked, st.none() | st.integers(1, 9)),
)
MESSAGEPACK = st.recursive(
    st.sampled_from(["Done", "ToolRequest", "Forked", "Failure", "RefusedFile", None, True, b""])
    | st.integers(-(2**63), 2**63 - 1),
    lambda inner: st.lists(inner, max_size=7),
)


def read_all(chunks):
    reader, received = FrameReader(messages.FromWorker, MAX_WORKER_FRAME), []
    for chunk in chunks:
        reader.feed(chunk)
        while (message := reader.pop()) is not None:
            received.append(message)
    return received


def framed(body):
    return len(body).to_bytes(4) + body


def assert_typed_or_refused(data):
    with contextlib.suppress(ProtocolError):
        for message in read_all([data]):
            assert isinstance(message, messages.FromWorker)
            assert read_all([frame(message)]) == [message]


@pytest.mark.slow
@given(st.lists(MESSAGES, max_size=4), st.integers(1, 50))
def test_frames_arrive_whole_however_they_are_split(sent, size):
    data = b"".join(map(frame, sent))
    assert read_all(data[start : start + size] for start in range(0, len(data), size)) == sent


@given(st.binary() | st.binary().map(framed) | MESSAGEPACK.map(msgspec.msgpack.encode).map(framed))
def test_any_bytes_give_a_typed_message_or_a_protocol_error(data):
    assert_typed_or_refused(data)


@given(MESSAGES, st.lists(st.tuples(st.integers(4), st.integers(0, 255)), min_size=1, max_size=4))
def test_so_does_a_damaged_frame(message, damage):
    data = bytearray(frame(message))
    for position, byte in damage:
        data[position % len(data)] = byte
    assert_typed_or_refused(bytes(data))


@pytest.mark.parametrize(
    "data",
    [
        (MAX_WORKER_FRAME + 1).to_bytes(4),
        framed(b"\x91" * 100_000),
        framed(b"\xdd\xff\xff\xff\xff"),
        framed(b"\x97\xa4Done\x01\xc0\xc0\xc2\xc0\xdd\xff\xff\xff\xff"),
        framed(b"\x94\xa4Done\x01\xc0\xa1\xff"),
    ],
    ids=["too long", "too deep", "a huge array", "a huge list of files", "not UTF-8"],
)
def test_a_frame_that_claims_too_much_is_refused(data):
    with pytest.raises(ProtocolError):
        read_all([data])


@given(PLAIN)
def test_a_plain_value_comes_back_as_it_was(value):
    assert repr(values.decode(values.encode(value))) == repr(value)


@given(st.sets(KEYS) | st.frozensets(KEYS))
def test_so_does_a_set(value):
    decoded = values.decode(values.encode(value))
    assert (decoded, type(decoded)) == (value, type(value))


def test_any_other_subclass_crosses_as_its_base():
    level = enum.IntEnum("Level", "LOW").LOW
    table = type("Table", (dict,), {})({(level,): 1})
    assert repr(values.decode(values.encode(table))) == "{(1,): 1}"


@given(st.lists(st.tuples(st.sampled_from(b"aIscBbltSFdk?"), st.integers(-1, 3) | st.binary())))
def test_any_tags_give_a_plain_value_or_a_protocol_error(items):
    tags, scalars = bytes(tag for tag, _ in items), [scalar for _, scalar in items]
    with contextlib.suppress(ProtocolError):
        decoded = values.decode(values.Value(tags, msgspec.msgpack.encode(scalars)))
        assert len(values.encode(decoded).tags) <= len(tags)


@pytest.mark.parametrize(
    ("tags", "scalars"),
    [
        (b"l" * 5000 + b"a", msgspec.msgpack.encode([1] * 5001)),
        (b"l", msgspec.msgpack.encode([2**62])),
        (b"a", b"\xdd\xff\xff\xff\xff"),
        (b"dla", msgspec.msgpack.encode([2, 0, 1])),
        (b"aa", msgspec.msgpack.encode([1, 2])),
    ],
    ids=["too deep", "a huge length", "a huge array", "a list as a key", "left over"],
)
def test_a_value_that_claims_too_much_is_refused(tags, scalars):
    with pytest.raises(ProtocolError):
        values.decode(values.Value(tags, scalars))


def test_the_deepest_value_that_can_be_sent_can_be_read():
    value = 0
    for _ in range(values.MAX_DEPTH):
        value = [value]
    assert values.decode(values.encode(value)) == value
    with pytest.raises(ValueError, match="nests deeper"):
        values.encode([value])
