"""Values cross as what they are."""

import collections
import dataclasses
import datetime
import decimal
import enum
import ipaddress
import os
import pathlib
import pickle
import time
import types
import typing
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import pytest
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st
from hypothesis.extra import pandas as pd_st
from PIL import Image

from actwarden import ObjectRepr, Record
from actwarden.runtime_guard.wire import codec, values

from support import rules, value_of

ZONES = (
    st.none()
    | st.timezone_keys(allow_prefix=False).map(zoneinfo.ZoneInfo)
    | st.builds(
        datetime.timezone,
        st.timedeltas(datetime.timedelta(hours=-23), datetime.timedelta(hours=23)),
    )
)
LEAVES = st.one_of(
    *(st.none(), st.integers(), st.floats(), st.text(), st.binary(), st.dates(), st.timedeltas()),
    *(st.datetimes(timezones=ZONES), st.times(timezones=ZONES), st.decimals(), st.fractions()),
    *(st.uuids(), st.text().map(pathlib.Path), st.text().map(pathlib.PureWindowsPath)),
    st.builds(range, st.integers(-9, 9), st.integers(-9, 9)),
)
KEYS = st.integers() | st.text() | st.dates() | st.uuids() | st.tuples(st.booleans(), st.binary())
STANDARD = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3).map(tuple),
        st.lists(inner, max_size=3).map(collections.deque),
        st.dictionaries(KEYS, inner, max_size=3).map(collections.OrderedDict),
        st.dictionaries(KEYS, inner, max_size=3).map(lambda d: collections.defaultdict(list, d)),
        st.lists(KEYS, max_size=3).map(collections.Counter),
    ),
    max_leaves=8,
)
DTYPES = (
    np_st.scalar_dtypes()
    | np_st.unicode_string_dtypes()
    | np_st.byte_string_dtypes()
    | np_st.array_dtypes().map(lambda dtype: np.dtype([(n, dtype[n]) for n in dtype.names]))
)
SHAPES = np_st.array_shapes(min_dims=0, min_side=0, max_side=3)
MOMENTS = pd.date_range("2026-03-29", periods=3, freq="h", tz="Europe/Oslo")
COLUMNS = {
    "int": [1, 2, 3],
    "half": np.array([0.5, np.nan, np.inf], "float16"),
    "text": ["a", None, "é\0"],
    "string": pd.array(["", pd.NA, "c"], "string"),
    "python text": pd.array(["a", None, "é\0"], pd.StringDtype("python", np.nan)),
    "python string": pd.array(["", pd.NA, "c"], "string[python]"),
    "objects": pd.array(["a", None, np.nan], object).to_numpy(),
    "mixed": [datetime.date(2026, 1, 1), [1], pd.NA],
    "nullable": pd.array([2**62, None, 3], "Int64"),
    "boolean": pd.array([True, None, False]),
    "float": pd.array([0.5, None, 1], "Float32"),
    "category": pd.Categorical(["b", None, "a"], ["b", "a", "c"], ordered=True),
    "binned": pd.cut([1, 5, 9], 2),
    "zoned": MOMENTS,
    "naive": np.array(["2026-01-01", "NaT", "1500-01-01"], "M8[s]"),
    "delta": pd.to_timedelta([1, None, 3], "D"),
    "period": pd.period_range("2026", periods=3, freq="Q"),
    "interval": pd.interval_range(0, 3),
    "sparse": pd.arrays.SparseArray([0, 0, 1]),
}
INDEXES = [
    pd.RangeIndex(9, 0, -3, name="n"),
    pd.Index(["a", "a", None], name=("x", 1)),
    pd.Index([(1, 2), (3,), "a"], tupleize_cols=False),
    MOMENTS,
    pd.date_range("2026", periods=3, freq="W-MON"),
    pd.period_range("2026", periods=3, freq="M"),
    pd.CategoricalIndex(["a", "b", "a"]),
    pd.MultiIndex.from_arrays([["a", "a", None], MOMENTS], names=["k", None]),
]
DAY, MOMENT = datetime.date(2026, 1, 2), datetime.datetime(2026, 1, 2, 3, 4, 5)
OBJECTS = [
    *(
        "",
        "é\ud800",
        "a\0",
        b"",
        b"a\0",
        None,
        pd.NA,
        pd.NaT,
        True,
        -0.0,
        np.nan,
        1,
        -(2**63),
        2**70,
    ),
    *(DAY, MOMENT, MOMENT.replace(fold=1), MOMENT.replace(tzinfo=datetime.UTC), MOMENT.time()),
    *(decimal.Decimal("1.50"), uuid.UUID(int=1), np.float64(1), pd.Timestamp(1), {}),
]
ARROW = {
    pa.null(): None,
    pa.bool_(): True,
    pa.uint64(): 2**64 - 1,
    pa.float32(): 0.5,
    pa.date32(): DAY,
    pa.date64(): DAY,
    pa.time64("us"): MOMENT.time(),
    pa.duration("ns"): 1,
    pa.timestamp("ns"): 1,
    pa.timestamp("us", "Europe/Oslo"): 1,
    pa.timestamp("s", "+05:30"): 1,
    pa.decimal128(5, 2): decimal.Decimal("1.20"),
    pa.decimal256(50, -2): decimal.Decimal("1E+2"),
    pa.string(): "é\0",
    pa.large_string(): "",
    pa.string_view(): "more than twelve bytes",
    pa.binary(): b"\xff",
    pa.binary(2): b"ab",
    pa.dictionary(pa.int8(), pa.string(), ordered=True): "a",
    pa.dictionary(pa.int32(), pa.int64()): 7,
}


def arrow_column(kind, rows=slice(1, None)):
    chunks = [pa.array(part, kind) for part in ([None, ARROW[kind]], [], [None, ARROW[kind]])]
    return pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks, kind)[rows])


def crossed(value):
    return values.decode(values.encode(value))


@pytest.fixture(scope="module")
def round_trip(shared_gate):
    """As a variable, a tool's argument, a tool's result, and a final answer."""
    # Copying a worker that holds pandas, for a checkpoint, takes longer than the four trips.
    gate = shared_gate("runtime.rollback = false", extends="default")
    with gate.session(tools={"echo": lambda x: x}) as session:

        def send(value):
            session.update(variables={"x": value})
            return value_of(session, "final_answer(echo(x))")

        yield send


@given(STANDARD)
def test_standard_values(round_trip, value):
    assert repr(round_trip(value)) == repr(value)


@given(np_st.arrays(DTYPES, SHAPES), st.booleans())
def test_arrays_and_their_scalars(round_trip, array, transposed):
    array = array.T if transposed else array
    back, scalars = round_trip((array, list(array.flat)[:2]))
    assert (back.dtype, back.shape, back.flags.writeable) == (array.dtype, array.shape, True)
    assert repr((back, scalars)) == repr((array, list(array.flat)[:2]))


ANY_INDEX = pd_st.indexes(elements=st.text(), max_size=4) | pd_st.range_indexes(max_size=4)
ANY_COLUMNS = {
    "a": (np.dtype(float), None),
    1: (np.dtype("M8[ns]"), None),
    ("b",): (np.dtype(object), st.text() | st.none() | st.integers() | st.dates()),
}


@st.composite
def any_frames(draw):
    """`pd_st.data_frames` takes longer to make one than the four trips take."""
    index, columns = draw(ANY_INDEX), {}
    for label, (dtype, elements) in ANY_COLUMNS.items():
        rows = draw(np_st.arrays(dtype, len(index), elements=elements))
        columns[label] = pd.Series(rows, index, dtype)
    return pd.DataFrame(columns)


@pytest.mark.slow
@given(any_frames())
def test_any_frame(round_trip, frame):
    pd.testing.assert_frame_equal(round_trip(frame), frame, check_exact=True, check_index_type=True)


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: type(index).__name__)
def test_every_dtype_under_every_index(round_trip, index):
    frame = pd.DataFrame(COLUMNS).astype({"objects": object}).set_axis(index)
    frames = [frame, frame[["int", "int"]], frame[["objects"]], frame.iloc[:0], frame[[]]]
    for back, sent in zip(round_trip(frames), frames, strict=True):
        pd.testing.assert_frame_equal(back, sent, check_exact=True, check_index_type=True)
    for name, back in round_trip(dict(frame.items())).items():
        pd.testing.assert_series_equal(back, frame[name], check_exact=True)


@pytest.mark.parametrize(
    "value",
    [
        *(pd.NA, pd.NaT, MOMENTS[2], pd.Timestamp(1), pd.Timedelta(1), pd.Period("2026-01")),
        pd.Interval(0, 1, "both"),
        np.ma.masked_less([1, 2], 2),
        np.array(["a", "é"], "T"),
        np.array([[None, "a"], [1, np.nan]], object),
    ],
    ids=repr,
)
def test_the_stacks_other_values(value):
    assert repr(crossed(value)) == repr(value)


@given(
    st.sampled_from(["1", "L", "P", "LA", "RGB", "RGBA", "CMYK", "I", "F", "I;16"]),
    st.integers(0, 9),
    st.integers(0, 9),
)
def test_images(round_trip, mode, width, height):
    image = Image.linear_gradient("L").crop((0, 99, width, 99 + height))
    image = (
        image.convert("RGB").quantize() if mode == "P" and width * height else image.convert(mode)
    )
    back = round_trip(image)
    assert (back.mode, back.size, back.tobytes()) == (mode, image.size, image.tobytes())
    assert back.getpalette() == image.getpalette()


@pytest.mark.parametrize("kind", ARROW, ids=str)
def test_a_flat_arrow_column_keeps_its_type(round_trip, kind):
    rows = [slice(1, None), slice(0), slice(1), slice(1, 2)]
    sent = [pd.Series(arrow_column(kind, each)) for each in rows]
    for back, series in zip(round_trip(sent), sent, strict=True):
        assert back.dtype == series.dtype
        assert pa.array(back).to_pylist() == pa.array(series).to_pylist()
        assert values.encode(back) == values.encode(series)


def test_a_nested_arrow_column_becomes_objects():
    column = pd.Series([[1, None], None], dtype=pd.ArrowDtype(pa.list_(pa.int64())))
    assert crossed(column).tolist() == [[1, None], None]


def test_what_lies_under_a_null_or_outside_a_slice_is_not_sent():
    texts = pa.array(["s3cret", "s3cret", "shown", "s3cret"])
    masked = pa.Array.from_buffers(texts.type, 4, [pa.py_buffer(b"\x0d"), *texts.buffers()[1:]])
    for part in (masked[1:3], texts[2:3]):
        sent = bytes(values.encode(pd.arrays.ArrowExtensionArray(part)).bulk)
        assert (b"shown" in sent, b"s3cret" in sent) == (True, False)


def test_a_column_of_objects_keeps_each_as_it_is(round_trip):
    assert repr(round_trip(np.array(OBJECTS, object)).tolist()) == repr(OBJECTS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("item", "dtype", "rows"),
    [
        (1, "int64[pyarrow]", 12_500_000),
        (MOMENT, "timestamp[us][pyarrow]", 1_100_000),
        ("abcdefgh", pd.StringDtype("pyarrow", np.nan), 6_300_000),
        ("abcdefgh", pd.StringDtype("python", np.nan), 4_000_000),
        (DAY, object, 2_500_000),
        *((item, object, 1_100_000) for item in (True, 0.5, 10**9, b"ab", MOMENT)),
        (decimal.Decimal("1.50"), object, 1_000_000),
    ],
    ids=str,
)
def test_a_long_column_crosses(item, dtype, rows):
    column = pd.Series([item, None], dtype=dtype).repeat([rows, 1]).reset_index(drop=True)
    assert crossed(column.to_frame())[0].equals(column)


def test_a_frequency_that_its_name_does_not_describe_is_dropped():
    index = pd.bdate_range("2020", periods=2, freq="C", holidays=["2020-01-09"])
    assert (crossed(index).freq, crossed(index).equals(index)) == (None, True)
    assert crossed(pd.bdate_range("2020", periods=2)).freqstr == "B"


def test_the_standard_librarys_other_values(round_trip):
    sent = [
        *(time.gmtime(0), os.stat("."), os.times(), range(10**7)),
        *(ipaddress.ip_interface("192.0.2.1/24"), ipaddress.ip_network("2001:db8::/32")),
        *(collections.defaultdict(kind, a=1) for kind in (None, collections.Counter, tuple)),
    ]
    back = round_trip(sent)
    assert repr(back) == repr(sent)
    assert (back[0].tm_zone, back[1].st_mtime_ns) == (sent[0].tm_zone, sent[1].st_mtime_ns)
    assert repr(round_trip(collections.defaultdict(lambda: 1, a=2))) == "{'a': 2}"


def test_another_librarys_zone_keeps_its_moment_and_its_name():
    moment = datetime.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=tz.gettz("Europe/Oslo"))
    assert (crossed(moment).isoformat(), str(crossed(moment).tzinfo)) == (
        moment.isoformat(),
        "Europe/Oslo",
    )
    fixed = moment.replace(tzinfo=tz.tzoffset(None, 60))
    assert crossed(fixed).isoformat() == fixed.isoformat()


def test_the_action_gets_the_real_thing(gate):
    given = {"frame": pd.DataFrame({"n": [1, 2]}), "day": datetime.date(2026, 12, 25)}
    with gate.session(variables=given) as session:
        given["frame"].loc[0, "n"] = 100
        total = value_of(session, "frame.loc[1, 'n'] += day.day\nframe.n.sum()")
    assert (total, type(total), given["frame"].n[1]) == (28, np.int64, 2)


class Point(typing.NamedTuple):
    x: int
    y: int


class Level(enum.Enum):
    LOW = "low"


@dataclasses.dataclass
class Order:
    at: Point
    level: Level
    total: int = dataclasses.field(init=False, default=0)
    _card: str = "4111"


class User(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0, alias="Age")
    password: pydantic.SecretStr
    hashed: str = pydantic.Field(exclude=True)
    orders: list[Order]
    _token: str = "initial"


@pytest.fixture
def user():
    made = User(Age=30, password="hunter2", hashed="9f86", orders=[Order(Point(1, 2), Level.LOW)])
    made._token, made.orders[0].total = "t0ken", 7
    return made


def test_records_keep_attribute_access_and_hide_what_is_private(gate, user):
    with gate.session(variables={"user": user, "space": types.SimpleNamespace(a=1)}) as session:
        code = (
            "order = user.orders[0]\nx, y = order.at\n"
            "user.age, order.at.y, x, order.level.value, space.a"
        )
        assert value_of(session, code) == (30, 2, 1, "low", 1)
        assert value_of(
            session, "import dataclasses\nlist(dataclasses.asdict(order)), list(user.model_dump())"
        ) == (
            ["at", "level", "total"],
            ["age", "password", "orders"],
        )
        seen = session.run(
            "print(user, [getattr(r, n) for r in (user, order) for n in dir(r) if hasattr(r, n)])"
        ).stdout
    assert "User(age=30" in seen
    assert [secret for secret in ("hunter2", "9f86", "t0ken", "'4111") if secret in seen] == []


def test_a_record_goes_back_as_its_own_class_through_its_validation(gate, user):
    saved = []
    with gate.session(variables={"user": user}, tools={"save": saved.append}) as session:
        value_of(session, "save(user)\nuser.age += 1\nsave(user)")
        result = session.run("user.age = -1\nsave(user)")
    assert (saved[0], saved[1].age, len(saved), user.age) == (user, 31, 2, 30)
    assert "not a valid User: age: Input should be greater" in result.error.message


def test_the_actions_own_records_and_objects(gate):
    code = """
        import collections, dataclasses
        @dataclasses.dataclass(frozen=True)
        class Row: id: int
        class Thing:
            def __repr__(self): return 'a thing'
        {Row(1): collections.namedtuple('Pair', 'a count')(Thing(), 2)}
    """
    value = value_of(gate, code)
    ((row, pair),) = value.items()
    assert (isinstance(row, Record), row.id, repr(row)) == (True, 1, "Row(id=1)")
    assert (pair, pair.count) == ((ObjectRepr("Thing", "a thing"), 2), 2)
    assert pickle.loads(pickle.dumps(value)) == value


class Database:
    password = "hunter2"

    def __repr__(self):
        return self.password


def test_any_other_host_object_is_a_handle_that_only_its_session_can_use(gate):
    database = Database()
    tools = {"connect": lambda: {"db": database}, "is_ours": lambda db: db is database}
    with gate.session(tools=tools) as session, gate.session(tools=tools) as other:
        assert value_of(session, "db = connect()['db']\nis_ours(db), db == connect()['db']") == (
            True,
            True,
        )
        result = session.run("print(db, dir(db))\ndb.password")
        assert "can only be passed to a tool" in result.error.message
        assert "hunter2" not in result.observation
        assert value_of(session, "db") is database
        forged = other.run(
            "import sys\nmodule = sys.modules['actwarden.runtime_guard.wire.codec'[:]]\n"
            "is_ours(module.Handle(1, ''))"
        )
    assert "never given" in forged.error.message


def test_a_tool_rule_sees_into_records_and_numpy_scalars(open_session):
    rule = (
        "[[rules]]\nid = 'far'\neffect = 'deny'\ntool = 'move'\nunless.'order.at.x'.range.max = 5"
    )
    session = open_session(
        rule, tools={"move": lambda order: 1}, variables={"order": Order(Point(1, 2), Level.LOW)}
    )
    code = "import numpy\norder.at = order.at._replace(x=numpy.int8({}))\nmove(order)"
    assert [rules(session.run(code.format(x))) for x in (5, 6)] == [[], ["far"]]


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("x = {}; x[1] = [x]", "contains itself"),
        ("import types; x = types.SimpleNamespace(); x.me = x", "contains itself"),
        ("import numpy; x = numpy.empty(1, object); x[0] = x", "contains itself"),
        ("import numpy; x = numpy.broadcast_to(1.0, (10**6, 10**6))", "over 256 MiB"),
        ("x = [bytes(2**20)] * 257", "over 256 MiB"),
        ("x = [0] * 10**6", "over 1,000,000 items"),
    ],
)
@pytest.mark.parametrize("use", ["echo(x)", "final_answer(x)"])
def test_a_value_that_cannot_cross_is_an_error_inside_the_action(gate, code, says, use):
    with gate.session(tools={"echo": lambda x: x}) as session:
        caught = value_of(
            session, f"{code}\ntry: {use}\nexcept ValueError as e: seen = str(e)\nseen"
        )
    assert says in caught


@pytest.mark.parametrize(
    "value",
    [
        pd.DataFrame(COLUMNS).set_axis(INDEXES[-1]),
        pd.DataFrame({str(kind): arrow_column(kind) for kind in ARROW}),
        np.array(OBJECTS + ["word"] * 100_000, object),
        np.zeros((5, 0)),
        np.zeros(2, "i4, S3"),
        Image.new("RGB", (3, 3)),
        [pathlib.Path("a/b"), range(9), collections.deque([1]), Point(1, 2), np.float32(1)],
    ],
    ids=lambda value: type(value).__name__,
)
def test_both_ends_count_a_value_alike(monkeypatch, value):
    """Or one just under the limit would be sent, and then not be read."""
    counted = []

    class Watched(codec.CodecContext):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            counted.append(self)

    monkeypatch.setattr(values, "CodecContext", Watched)
    crossed(value)
    assert counted[0].bytes == counted[1].bytes
