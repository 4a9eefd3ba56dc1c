"""What the host spends on a worker's value grows with its size, however the value is chosen."""

import collections
import dataclasses
import decimal
import fractions
import itertools
import json
import time
import tracemalloc
import types
import typing
import uuid

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from actwarden import Record
from actwarden._util.jsonable import as_json
from actwarden.runtime_guard.broker.handles import Handles
from actwarden.runtime_guard.wire import collisions, values
from actwarden.runtime_guard.wire.codec import CodecHooks, RecordOrigin, Unreadable
from actwarden.runtime_guard.wire.kinds.registry import REDUCERS

MODULUS = 2**61 - 1
FLOOD = 20_000


class Parts:
    def __init__(self, *parts):
        self.parts = parts


REDUCERS[f"{Parts.__module__.partition('.')[0]}.Parts"] = lambda given, _: given.parts


class Pairs(dict):
    """Crosses as a dict, without the test having to hash its keys."""

    def __init__(self, keys):
        self.items = lambda: ((key, 0) for key in keys)


class Members(frozenset):
    def __new__(cls, keys):
        made = super().__new__(cls)
        made.keys = keys
        return made

    def __iter__(self):
        return iter(self.keys)


def objects(keys):
    return pd.Index(np.fromiter(keys, object), dtype=object, tupleize_cols=False)


def levels(index):
    return Parts("levels", [index], [np.arange(len(index))], [None])


def categories(index):
    return Parts("categories", np.arange(len(index)), index, False)


def alike_to_pandas(count):
    """64-bit ints that differ, and have one hash in pandas' tables."""
    high = np.arange(count, dtype="u8")
    low = (high >> 1) ^ (high >> 1 << 11) ^ (high >> 1 << 22)
    return (high << 32 | low & 2**32 - 1).view("i8")


KEYS = {
    "int": lambda n: 2**70 + n,
    "tuple": lambda n: ("a", n),
    "frozenset": lambda n: frozenset([n]),
    "Decimal": decimal.Decimal,
    "Fraction": lambda n: fractions.Fraction(n, 7),
    "UUID": lambda n: uuid.UUID(int=n),
    "record": lambda n: Record("Key", {"n": n}),
}
HOLDERS = {
    "dict": Pairs,
    "frozenset": Members,
    "OrderedDict": lambda keys: Parts("mapping", "OrderedDict", Pairs(keys)),
    "levels": lambda keys: levels(objects(keys)),
    "categories": lambda keys: categories(objects(keys)),
}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """A flood is refused sooner, and honest keys pass a harder test."""
    monkeypatch.setattr(collisions, "MAX_COLLISION_SECONDS", 0.03)
    monkeypatch.setattr(collisions, "_MAX_PREDICTED_SECONDS", 0.03)


def received(sent, handles=None):
    """What the host makes of it, or its refusal, in a time that fits its size."""
    deadline = time.thread_time() + 2 + sent.size * 2e-7

    def check_in():
        assert time.thread_time() < deadline

    try:
        return values.decode(sent, handles or Handles(), check_in)
    except Unreadable as error:
        return error
    finally:
        check_in()


@settings(max_examples=8, phases=[Phase.generate])
@given(st.sampled_from([*KEYS]), st.sampled_from([*HOLDERS]), st.integers(4000, 5000))
def test_keys_that_collide_are_refused_and_others_cross(key, holder, count):
    flood, honest = (
        values.encode(HOLDERS[holder]([KEYS[key](n * step) for n in range(size)]))
        for step, size in ((MODULUS, count), (1, count // 4))
    )
    assert "same hash" in str(received(flood))[:200]
    assert len(received(honest)) == count // 4


@pytest.mark.parametrize(
    "flood",
    [
        lambda: levels(objects(n * (2**32 + 1) for n in range(FLOOD * 3))),
        lambda: levels(pd.Index(alike_to_pandas(FLOOD * 5))),
        lambda: categories(pd.Index(np.arange(FLOOD * 5) * (1 + 1j))),
        lambda: Parts("index", np.sort(alike_to_pandas(FLOOD * 5)).view("M8[ns]"), None, "D"),
    ],
    ids=["folded ints", "int64", "complex", "moments"],
)
def test_keys_that_collide_only_in_pandas_are_refused(flood):
    assert "same hash" in str(received(values.encode(flood())))[:200]


@pytest.mark.parametrize(
    "honest",
    [
        lambda: {2**n for n in range(2000)},
        lambda: set(itertools.product(range(-2, 3), repeat=5)),
        lambda: collections.Counter(n / 1024 for n in range(FLOOD)),
        lambda: {2**5000: decimal.Decimal(1), 3: None},
    ],
    ids=["powers of two", "a grid around zero", "binary fractions", "a long int and a Decimal"],
)
def test_keys_that_collide_by_nature_cross(honest):
    assert received(values.encode(value := honest())) == value


def test_a_flood_as_the_last_expression_is_only_described(open_gate):
    code = (
        "import pandas as pd\nkeys = [2**70 + n * (2**61 - 1) for n in range(30_000)]\n"
        "pd.MultiIndex([keys[1:] + keys[:1]], [[0]], verify_integrity=False)"
    )
    result = open_gate().run(code)
    assert (result.status, result.value.type) == ("ok", "object")


@pytest.mark.parametrize(
    "costly",
    [
        lambda: Members([2**500_000, decimal.Decimal(hash(2**500_000))]),
        lambda: Parts("sparse", np.full(9, decimal.Decimal(1)), 2**500_000),
        lambda: Parts("range", 2**60_000, 2**60_000 + 10**6, 1),
        lambda: Parts("levels", [pd.RangeIndex(4 * 10**7)], [np.zeros(1, "i1")], [None]),
        lambda: Parts("intervals", *[pd.RangeIndex(2 * 10**7)] * 2, "left"),
        lambda: Parts("series", np.zeros(5 * 10**6, "S2"), pd.RangeIndex(5 * 10**6), None),
    ],
)
def test_a_small_value_that_stands_for_much_work_is_refused(costly):
    assert isinstance(received(values.encode(costly())), Unreadable)


class Form(pydantic.BaseModel):
    count: int = 0
    names: list[str] = []
    ids: set[int] = set()
    groups: dict[str, list[int]] = {}
    anything: typing.Any = None


def changed(record, **fields):
    """As a worker would send it back."""

    class Worker(CodecHooks):
        def origin(self, *_):
            return RecordOrigin(1, 0)

    handles = Handles()
    values.encode(record, handles)
    return values.encode(types.SimpleNamespace(**vars(record) | fields), Worker()), handles


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"count": decimal.Decimal("1e200000")}, "Decimal is too large"),
        ({"names": range(1_000_001)}, "would go through over"),
        ({"names": pd.RangeIndex(1_000_001)}, "would go through over"),
        ({"names": [0] * 2000}, "over 1,000 errors"),
        ({"ids": [n * MODULUS for n in range(FLOOD)]}, "same hash"),
        ({"groups": {"k" * 10**5: [None] * 3000}}, "shorter keys"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_changed_record_cannot_make_its_validation_costly(fields, says):
    assert says in str(received(*changed(Form(), **fields)))[:200]


def test_a_changed_record_may_hold_what_is_large():
    form = received(*changed(Form(), ids=[*range(FLOOD)], anything=np.zeros(2 * 10**6, "i1")))
    assert (len(form.ids), form.anything.shape) == (FLOOD, (2 * 10**6,))


@dataclasses.dataclass
class Readings:
    numbers: list


def test_comparing_a_returned_record_can_be_stopped():
    sent, handles = changed(Readings([complex(n) for n in range(2000)]))
    checks = iter(range(200))  # Decoding it takes 32.

    def check_in():
        if next(checks, None) is None:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        values.decode(sent, handles, check_in)


def nested(wrap, depth, value):
    return value if depth == 0 else nested(wrap, depth - 1, wrap(value))


SHAPES = {
    "axes": lambda n: np.zeros((2,) * n, "i1"),
    "deques": lambda n: nested(lambda x: collections.deque([x, 2**20_000]), n + 4, '"'),
    "a long label": lambda n: pd.Series(0, ["a" * 2**n, *"b" * 59]),
    "a long heading": lambda n: pd.DataFrame(np.zeros((60, 1)), columns=["a" * 2**n]),
    "empty columns": lambda n: pd.DataFrame(np.zeros((0, 2**n))),
    "numbers": lambda n: [*range(2 ** (n - 8))],
}


@settings(max_examples=2, phases=[Phase.generate])
@pytest.mark.parametrize("shape", SHAPES)
@given(st.integers(19, 21))
def test_time_and_memory_up_to_json_follow_the_size(shape, scale):
    sent = values.encode(SHAPES[shape](scale))
    tracemalloc.start()
    try:
        started = time.thread_time()
        json.dumps(as_json(received(sent)))
        assert time.thread_time() - started < 2 + sent.size * 1e-6
        assert tracemalloc.get_traced_memory()[1] < 2**22 + sent.size * 10
    finally:
        tracemalloc.stop()
