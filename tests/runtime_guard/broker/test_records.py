"""The host's records on their way into an action and back."""

import dataclasses
import datetime
import decimal
import enum
import gc
import ipaddress
import pathlib
import types
import typing
import weakref

import numpy as np
import pandas as pd
import pydantic
import pytest

from actwarden.runtime_guard.broker import handles
from actwarden.runtime_guard.wire import values
from actwarden.runtime_guard.wire.codec import CodecHooks, RecordOrigin, Unreadable

from support import value_of


class Kind(enum.StrEnum):
    A = "a"


class Colour(enum.Enum):
    RED = 1


class Permission(enum.Flag):
    R = 1
    W = 2


@dataclasses.dataclass
class Price:
    cents: int
    note: str = ""

    def __post_init__(self):
        self.cents *= 100


@dataclasses.dataclass(slots=True, frozen=True)
class Scaled:
    sizes: list[int]
    by: dataclasses.InitVar[int]

    def __post_init__(self, by):
        self.sizes.append(by)


class Doubled(typing.NamedTuple("Doubled", [("n", int), ("kind", Kind)])):
    def __new__(cls, n, kind):
        return super().__new__(cls, n * 2, kind)


@dataclasses.dataclass
class Box:
    held: object
    label: str = ""
    _owner: str = "nobody"


class Login(pydantic.BaseModel):
    name: str
    password: typing.Annotated[str, pydantic.AfterValidator(lambda text: f"hash({text})")]


class Encoded(pydantic.BaseModel):
    document: pydantic.Json[dict]
    data: pydantic.Base64Bytes


class Job(pydantic.BaseModel, strict=True):
    kind: Kind
    url: pydantic.HttpUrl = pydantic.HttpUrl("https://example.com/a")
    start: int = 0
    end: int = 9
    length: int = 0

    @pydantic.model_validator(mode="after")
    def measure(self):
        assert self.start < self.end
        vars(self)["length"] = self.end - self.start
        return self

    @pydantic.computed_field
    def fresh(self) -> object:
        return object()


@pytest.fixture(scope="module")
def pass_back(gate):
    """Gives what the tool got, or the action's error."""
    held = {}
    tools = {"get": lambda: held["sent"], "put": lambda x: held.update(back=x)}
    with gate.session(tools=tools) as session:

        def run(value, change=""):
            held["sent"] = value
            result = session.run(f"import copy, dataclasses\nx = get()\n{change}\nput(x)")
            return result.error.message if result.error else held.pop("back")

        yield run


@pytest.mark.parametrize(
    "record",
    [
        *(Price(3), Scaled([1], 2), Doubled(1, Kind.A), Permission.R | Permission.W, Permission(0)),
        *(Login(name="a", password="b"), Encoded(document='{"a": 1}', data=b"aGVsbG8gd29ybGQh")),
        pydantic.RootModel[list[Kind]]([Kind.A]),
        types.SimpleNamespace(kind=Kind.A, _price=Price(3)),
        Box([Price(3), {Kind.A: (Price(4), Colour.RED)}, set("abcdefgh"), object()], _owner="me"),
    ],
    ids=lambda record: type(record).__name__,
)
@pytest.mark.parametrize("change", ["", "x = copy.deepcopy(x)"])
def test_an_untouched_record_comes_back_equal(pass_back, record, change):
    back = pass_back(record, change)
    assert (back, type(back)) == (record, type(record))
    assert repr(back).count("Kind.A") == repr(record).count("Kind.A")


@pytest.mark.parametrize("held", [np.array([np.nan]), pd.DataFrame({"a": ["x", None]}), np.nan])
def test_a_field_that_has_no_plain_equality_is_still_seen_to_be_untouched(pass_back, held):
    back = pass_back(Price(3, held))
    assert (back.cents, repr(back.note)) == (300, repr(held))


def test_a_tool_gets_a_copy_of_the_record_as_it_was_sent(gate):
    box = Box([Price(3), np.zeros(1)], "sent")

    def spoil(given):
        given.held[0].cents = given.held[1][0] = 1
        return given.label

    with gate.session(variables={"box": box}, tools=[spoil]) as session:
        box.label = "later"
        assert value_of(session, "spoil(box)") == "sent"
    assert (box.held[0].cents, box.held[1][0]) == (300, 0)


@pytest.mark.parametrize("change", ["x.end = 5", "x = dataclasses.replace(x, end=5)"])
def test_a_changed_model_is_validated_and_keeps_what_was_left_alone(pass_back, change):
    job = Job(kind=Kind.A)
    assert pass_back(job).model_fields_set == {"kind"}
    back = pass_back(job, change)
    assert (back, back.model_fields_set) == (Job(kind=Kind.A, end=5), {"kind", "end"})


@dataclasses.dataclass(frozen=True)
class Account:
    name: str
    is_admin: bool = dataclasses.field(init=False, default=False)


@pytest.mark.parametrize(
    ("record", "change", "says"),
    [
        (Job(kind=Kind.A), "x.start = 10", "not a valid Job"),
        (Job(kind=Kind.A), "x.start = False", "start: Input should be a valid integer"),
        (Job(kind=Kind.A), "x.url = 'nowhere'", "url: Input should be a valid URL"),
        (Box([Job(kind=Kind.A)]), "x.held[0].start = 10", "not a valid Job"),
        (Login(name="a", password="b"), "x.name = 'c'", "would alter its password"),
        (Price(3), "x.note = 'c'", "would alter its cents"),
        (Account("a"), "x.is_admin = True", "not a valid Account"),
    ],
)
def test_a_change_that_is_invalid_or_would_spoil_another_field_is_refused(
    pass_back, record, change, says
):
    assert says in pass_back(record, change)


def test_only_the_record_that_was_changed_is_validated(pass_back):
    login, change = Login(name="a", password="b"), "x.held[1].password = 'c'"
    assert pass_back(Box([Price(3), login], _owner="me"), change) == Box(
        [Price(3), Login(name="a", password="c")], _owner="me"
    )
    assert pass_back(Doubled(1, Kind.A), "x = x._replace(n=5)") == (10, Kind.A)


def test_records_that_differ_only_in_private_are_told_apart(pass_back):
    back = pass_back(Box([Box(1, _owner="a"), Box(1, _owner="b")]), "x.held.reverse()")
    assert [each._owner for each in back.held] == ["b", "a"]


def test_a_forged_origin_opens_no_other_record():
    ours = handles.Handles()
    values.encode([Price(3), Box(1, _owner="me")], ours)

    def claimed(*origin):
        class Forger(CodecHooks):
            def origin(self, *_):
                return RecordOrigin(*origin)

        return values.decode(values.encode(types.SimpleNamespace(cents=7, note=""), Forger()), ours)

    assert claimed(1, 0) == claimed(1, None) == Price(7)
    for origin, says in [((1, 1), "forged"), ((1, 99), "no longer has"), ((9, 0), "never given")]:
        with pytest.raises(Unreadable, match=says):
            claimed(*origin)


def test_the_host_keeps_only_so_much_and_then_alters_nothing(gate, monkeypatch):
    monkeypatch.setattr(handles, "MAX_ORIGINAL_BYTES", 2**20)
    made = []

    def large():
        made.append(weakref.ref(array := np.zeros(2**15)))
        return types.SimpleNamespace(array=array)

    given = {"used": Price(3), "price": Price(3), "box": Box(1), "account": Account("a")}
    with gate.session(variables=given, tools={"large": large, "put": repr}) as session:
        value_of(session, "for _ in range(20): large(), put(used)")
        gc.collect()
        assert sum(each() is not None for each in made) == 3
        assert value_of(session, "put(used), put(account)") == (repr(Price(3)), repr(Account("a")))
        for name in ("price", "box"):
            assert "original; get it again" in session.run(f"put({name})").error.message


class Line(pydantic.BaseModel):
    sku: str
    note: str | None = None


class Invoice(pydantic.BaseModel):
    colour: Colour = Colour.RED
    kind: Kind = Kind.A
    url: pydantic.HttpUrl = pydantic.HttpUrl("https://example.com/a")
    host: pydantic.IPvAnyAddress = ipaddress.ip_address("192.0.2.1")
    at: datetime.datetime = datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)
    total: decimal.Decimal = decimal.Decimal("1.50")
    file: pathlib.Path = pathlib.Path("a/é")
    data: bytes = b"a"
    tags: set[str] = {"a"}
    by_colour: dict[Colour, tuple[int, ...]] = {Colour.RED: (1,)}
    numbers: pydantic.RootModel[list[int]] = pydantic.RootModel[list[int]]([1])
    lines: list[Line] = [Line(sku="a"), Line(sku="b", note="c")]


@pytest.mark.parametrize(
    "call",
    [
        "model_dump(mode='json')",
        "model_dump(mode='json', exclude={'at', 'url'}, exclude_none=True, by_alias=False)",
        "model_dump(include={'at': True, 'numbers': ..., 'tags': True, 'lines': {-1: {'sku'}}})",
        "model_dump(include={'lines'}, exclude={'lines': {'__all__': {'note'}}})",
        "model_dump_json()",
        "model_dump_json(indent=2, include={'lines'})",
    ],
)
def test_a_dump_is_pydantics(gate, call):
    with gate.session(variables={"x": Invoice()}) as session:
        assert value_of(session, f"x.{call}") == eval(f"Invoice().{call}")


def test_what_a_dump_cannot_do_is_refused_and_an_enum_stays_one(gate):
    secret = pydantic.HttpUrl("https://me:s3cret@example.com")
    with gate.session(variables={"x": Invoice(), "y": Invoice(url=secret)}) as session:
        code = "x.url, x.model_dump()['colour'].name, dataclasses.asdict(x)['colour'].name"
        assert value_of(session, f"import dataclasses\n{code}") == (
            str(Invoice().url),
            "RED",
            "RED",
        )
        for option in ("by_alias", "exclude_unset", "nonsense"):
            message = session.run(f"x.model_dump({option}=True)").error.message
            assert f"cannot take {option}" in message
        result = session.run("print(y)\ny.model_dump(mode='json')")
    assert "Handle has no JSON form" in result.error.message
    assert "s3cret" not in result.observation
