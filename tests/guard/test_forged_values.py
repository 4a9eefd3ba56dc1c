"""A worker can send any parts at all for a kind of value."""

import contextlib
import inspect
import pathlib
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actwarden.runtime_guard.broker.handles import Handles
from actwarden.runtime_guard.wire import kinds, values
from actwarden.runtime_guard.wire.codec import Unreadable
from actwarden.runtime_guard.wire.frames import ProtocolError
from actwarden.runtime_guard.wire.kinds import packing
from actwarden.runtime_guard.wire.kinds.registry import REDUCERS

NOTHING = memoryview(b"")


class Forged:
    def __init__(self, *parts):
        self.parts = parts


REDUCERS[f"{Forged.__module__.partition('.')[0]}.Forged"] = lambda forged, _: forged.parts
BILLION_ROWS = Forged("range index", 0, 10**9, 1, None)


def objects(kind, count, packed):
    code = packing._CODES[kind]
    return Forged("objects", [count], False, memoryview(bytes([code]) * count), {code: packed})


def raw(*numbers):
    return np.array(numbers, "i8").view("u1")


def column(items):
    return pd.arrays.ArrowExtensionArray(pa.array(items))


@pytest.mark.parametrize(
    "forged",
    [
        Forged("array", "<f8", [10**6, 10**6], memoryview(bytes(8))),
        Forged("array", "<f8", [10**10, 0], NOTHING),
        Forged("array", "<f8", [-1], memoryview(bytes(8))),
        Forged("array", "|S0", [10**10], NOTHING),
        Forged("array", "|O", [1], memoryview(bytes(8))),
        Forged("array", "<U1", [1], memoryview(b"\xff" * 4)),
        Forged("objects", [10**10], False, NOTHING, {}),
        objects("builtins.str", 5 * 10**6, "\0" * (5 * 10**6 - 1)),
        objects("builtins.str", 1000, ["a" * 10**6, np.zeros(1000, "u4")]),
        objects("builtins.str", 1, ["a", np.ones(1, "u4")]),
        objects("builtins.bytes", 1, [b"a", np.array([2**31], "u4")]),
        objects("builtins.float", 2, np.zeros(1)),
        objects("datetime.date", 1, np.zeros(1, "i4")),
        objects("decimal.Decimal", 3 * 10**6, "1\0" * (3 * 10**6 - 1) + "1"),
        Forged("arrow", "int64", 10**9, [raw(0)], None),
        Forged("arrow", "int64", 2, [raw(0)], None),
        Forged("arrow", "int64", 1, [raw(0)], np.zeros(2, bool)),
        Forged("arrow", "null", 10**12, [], None),
        Forged("arrow", "fixed_size_binary[999999]", 0, [], np.ones(10**4, bool)),
        Forged("arrow", "large_string", 1, [raw(0, 10**9), raw(0)], None),
        Forged("arrow", "large_string", 2, [raw(0, 10**9, 1), raw(0)], None),
        Forged("arrow", "large_string", 1, [raw(0, 8), raw(-1)], None),
        Forged("arrow", "decimal128(2, 0)", 1, [raw(100, 0)], None),
        Forged("arrow", "timestamp[s, tz=../../etc/passwd]", 1, [raw(0)], None),
        Forged("arrow", "extension<arrow.py_extension_type>", 0, [], None),
        Forged("arrow dictionary", column([1]), column(["a"]), False),
        Forged("arrow dictionary", column([0] * 1000), column(["a" * 10**6]), False),
        Forged("arrow texts", column([b"\xff"]), False),
        Forged("struct", "struct_time", [[1]] * 9, [], []),
        Forged("address", "ip_address", "192.0.2.1"),
        Forged("structured", [10**10], ["a"], [np.zeros(1)]),
        Forged("structured", [0], ["a"], [Forged("array", "<f8", [0, 10**10], NOTHING)]),
        Forged("masked", np.zeros(1), np.zeros((1, 1), bool)),
        Forged("series", np.zeros(()), pd.RangeIndex(10**8), None),
        Forged("series", 0, pd.RangeIndex(10**8), None),
        Forged("frame", [], BILLION_ROWS, pd.Index([])),
        Forged("block", np.zeros((1, 1)), pd.RangeIndex(10**5), pd.RangeIndex(10**5)),
        Forged("categories", np.array([99], "i1"), pd.Index([1]), False),
        Forged("levels", [pd.Index([1])], [np.array([99])], [None]),
        Forged("image", "RGB", 10**5, 10**5, NOTHING, None, b"", None),
        Forged("image", "L", 8000, 8000, memoryview(b"a"), None, b"", None),
        Forged("image", "L", 0, 2**31 - 1, NOTHING, None, b"", None),
        Forged("range", 0, 10**18, 1),
        Forged("fraction", 2**10**6, 3),
        Forged("zone", "../../../etc/passwd"),
        Forged("record", "A", {"__class__": 1}, 0, None, None),
        Forged("record", "A", {}, 0, 1, None),
    ],
    ids=lambda forged: forged.parts[0],
)
def test_a_forged_shape_or_size_is_refused_before_memory_is_taken(forged):
    sent = values.encode(forged)
    values.decode(
        values.encode([pd.Series([1]), np.ma.zeros(1), column([1, None])])
    )  # For the imports.
    tracemalloc.start()
    try:
        with pytest.raises(Unreadable):
            values.decode(sent, Handles())
        assert tracemalloc.get_traced_memory()[1] < 2 * sent.size + 2**20
    finally:
        tracemalloc.stop()


def test_building_a_long_column_can_be_stopped():
    sent, checks = values.encode(np.full(10**6, None)), iter(range(10))

    def check_in():
        if next(checks, None) is None:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        values.decode(sent, Handles(), check_in)


class Opened(BaseException):
    pass


class Secret:
    def _open(self, *_, **__):
        raise Opened

    __iter__ = __array__ = __fspath__ = __str__ = __index__ = __float__ = __len__ = _open


PARTS = st.recursive(
    st.sampled_from(
        [
            *(None, True, 0, 1, -1, 2**70, "", "<f8", "L", "D", "Path", "python", "left", b"", {}),
            *(np.zeros(1), np.zeros(1, "i8"), np.zeros(1, bool), pd.Index([1]), np.float32(1)),
            *(Secret(), np.array([None], object), pathlib.Path()),
            *("int64", "string", raw(0), column([0]), {0: [1]}, {1: "a"}, {1: Secret()}),
        ]
    ),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=2,
)


@pytest.mark.parametrize("kind", packing._CODES)
def test_a_packed_group_opens_no_handle(kind):
    secret, rows, held = Secret(), np.zeros(1, "u4"), np.empty(1, object)
    held.fill(secret)
    for packed in (secret, [secret, rows], ["a", secret], [b"", secret], held):
        handles = Handles()
        with contextlib.suppress(Unreadable):
            (made,) = values.decode(values.encode(objects(kind, 1, packed), handles), handles)
            assert any(made is gap for gap in (None, pd.NA, pd.NaT))


@settings(max_examples=30)
@pytest.mark.parametrize("kind", kinds.BUILDERS)
@given(st.data())
def test_any_parts_give_a_value_or_an_error_and_open_no_handle(kind, data):
    count = len(inspect.getclosurevars(kinds.BUILDERS[kind]).nonlocals["types"])
    parts = data.draw(st.lists(PARTS | st.just(NOTHING), min_size=count, max_size=count))
    handles = Handles()
    with contextlib.suppress(Unreadable, ProtocolError):
        decoded = values.decode(values.encode(Forged(kind, *parts), handles), handles)
        assert values.encode(decoded, handles).size < 2**20


def test_a_forged_value_harms_only_its_own_call(open_gate):
    code = """
        from actwarden.runtime_guard.wire.kinds.registry import REDUCERS
        class Huge: pass
        REDUCERS['__main__.Huge'] = lambda *_: ('array', '<f8', [10**6, 10**6], memoryview(b''))
        try: tool(Huge())
        except ValueError as error: print(error)
        Huge()
    """
    result = open_gate(tools={"tool": print}).run(code)
    assert "its array cannot be built" in result.stdout
    assert (result.status, result.tool_calls, result.value.type) == ("ok", (), "object")
