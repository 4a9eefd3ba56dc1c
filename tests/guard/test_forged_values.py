"""A worker can send any parts at all for a kind of value."""

import contextlib
import inspect
import pathlib
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actwarden.runtime_guard.host.handles import Handles
from actwarden.runtime_guard.wire import kinds, values
from actwarden.runtime_guard.wire.crossing import Unreadable
from actwarden.runtime_guard.wire.frames import ProtocolError
from actwarden.runtime_guard.wire.kinds.registry import REDUCERS

NOTHING = memoryview(b"")


class Forged:
    def __init__(self, *parts):
        self.parts = parts


REDUCERS[f"{Forged.__module__.partition('.')[0]}.Forged"] = lambda forged, _: forged.parts
BILLION_ROWS = Forged("range index", 0, 10**9, 1, None)


@pytest.mark.parametrize(
    "forged",
    [
        Forged("array", "<f8", [10**6, 10**6], memoryview(bytes(8))),
        Forged("array", "<f8", [10**10, 0], NOTHING),
        Forged("array", "<f8", [-1], memoryview(bytes(8))),
        Forged("array", "|S0", [10**10], NOTHING),
        Forged("array", "|O", [1], memoryview(bytes(8))),
        Forged("array", "<U1", [1], memoryview(b"\xff" * 4)),
        Forged("objects", [10**10], False, NOTHING, "", []),
        Forged(
            "objects", [5 * 10**6], False, memoryview(bytes(5 * 10**6)), "\0" * (5 * 10**6 - 1), []
        ),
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
    values.decode(values.encode([pd.Series([1]), np.ma.zeros(1)]))  # For the imports.
    tracemalloc.start()
    try:
        with pytest.raises(Unreadable):
            values.decode(sent, Handles())
        assert tracemalloc.get_traced_memory()[1] < 2 * sent.size + 2**20
    finally:
        tracemalloc.stop()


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
        ]
    ),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=2,
)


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
