"""What stays in the host: the objects behind handles, and the private state of records."""

import collections
import dataclasses
import functools
import json
import os
import pathlib
import types
import typing

import numpy as np
import pandas as pd
import pydantic
import pytest

from actwarden import Gate, Record
from actwarden._util.jsonable import as_json

from support import policy, value_of

SECRET = "s3cret"
PROXY = types.MappingProxyType({SECRET: SECRET})


class Vault:
    word = SECRET

    def __repr__(self):
        return SECRET


class Sandbox(os.PathLike):
    def __fspath__(self):
        return SECRET


class FrozenDict(dict):
    __hash__ = object.__hash__


@dataclasses.dataclass
class Box:
    held: object
    _owner: str = SECRET


class Doc(pydantic.BaseModel):
    name: str
    owner: str = pydantic.Field("nobody", exclude=True)
    _token: str = "none"


class Entry(pydantic.BaseModel, from_attributes=True):
    word: str


class Form(pydantic.BaseModel, arbitrary_types_allowed=True):
    age: int = 0
    counts: dict[str, int] = {}
    texts: dict[str, str] = {}
    words: list[typing.Any] = []
    tables: list[dict[str, str]] = []
    either: list[str] | typing.Any = pydantic.Field(None, union_mode="left_to_right")
    path: pathlib.Path | None = None
    entry: Entry | None = None
    doc: Doc | None = None
    vault: Vault | None = None
    password: pydantic.SecretStr | None = None
    call: typing.Callable | None = None
    anything: typing.Any = None
    checked: typing.Any = None

    @pydantic.field_validator("checked")
    @classmethod
    def quote(cls, value, info):
        if value is not None:
            raise ValueError(f"{value!r} does not go with {info.data.get('vault')!r}")


@dataclasses.dataclass
class Label:
    subject: object
    text: str = dataclasses.field(init=False, default="")

    def __post_init__(self):
        self.text = str(self.subject)


@pytest.fixture(scope="module")
def act():
    """Gives the result of an action on the variables, and what the tool `put` got."""
    got = []
    tools = {"put": lambda x: got.append(x) or x, "denied": lambda x: None}
    with Gate(policy("tools.allow = ['put']")) as gate, gate.session(tools=tools) as session:

        def run(code, **variables):
            got.clear()
            session.update(variables=variables)
            value_of(session, "import collections, copy, dataclasses")
            return session.run(code), got[0] if got else None

        yield run


def secret_doc():
    doc = Doc(name="a", owner=SECRET)
    doc._token = SECRET
    return doc


HIDDEN = [
    *(PROXY, collections.ChainMap({SECRET: 1}), Vault(), Sandbox(), np.array([b"s3cret"], "V6")),
    *(pathlib.Path(SECRET * 20_000), pd.option_context, np.poly1d([1], variable=SECRET)),
]


@pytest.mark.parametrize("hidden", HIDDEN, ids=lambda each: type(each).__name__)
def test_json_gives_only_the_class_of_what_is_behind_a_handle(act, hidden):
    result, _ = act("final_answer([h, box, collections.deque([h])])", h=hidden, box=Box(hidden))
    name = f"<{type(hidden).__name__}>"
    assert result.value[0] is hidden
    assert as_json(result.value) == [name, {"held": name}, f'["{name}"]']


def test_a_dict_that_crossed_as_a_key_stays_closed(act):
    key = FrozenDict({SECRET: 1})
    assert as_json(act("[*keyed]", keyed={key: 1})[0].value) == ["<FrozenDict>"]


def holding(item):
    return np.fromiter([item], object)


@pytest.mark.parametrize(
    "holder",
    [
        lambda x: {(1, x): 1},
        lambda x: {Record("Key", {"x": x}): 1},
        holding,
        lambda x: holding([{"a": x}]),
        lambda x: np.array([(x,)], [("a", object)]),
        lambda x: np.array([(x,)], [("a", object)])[0],
        lambda x: np.ma.array(holding(x)),
        lambda x: pd.DataFrame({"n": [1], "x": holding(x)}),
        lambda x: pd.DataFrame([[1]], columns=holding(x)),
        lambda x: pd.Series([1], name=x),
        lambda x: pd.Series([1]).rename_axis([x]),
        lambda x: pd.Series(pd.Categorical(holding(x))),
        lambda x: pd.MultiIndex.from_arrays([holding(x)]),
        lambda x: pd.MultiIndex.from_arrays([[1]], names=[x]),
        lambda x: pd.arrays.SparseArray(holding(x)),
    ],
)
def test_json_shows_no_repr_of_a_host_object_within_other_data(holder):
    assert SECRET not in json.dumps(as_json(holder(Vault())))
    assert "plain" in json.dumps(as_json(holder("plain")))


def test_json_shows_no_private_field():
    shown = json.dumps(as_json([secret_doc(), holding(Box(1)), types.SimpleNamespace(_a=SECRET)]))
    assert SECRET not in shown


@pytest.mark.parametrize(
    ("change", "hidden"),
    [
        ("x.counts = h", PROXY),
        ("x.texts = h", PROXY),
        ("x.tables = [h]", PROXY),
        ("import numpy; x.tables = numpy.array([h])", PROXY),
        ("x.words = h", collections.UserList([SECRET])),
        ("x.either = h", collections.UserList([SECRET])),
        ("x.words = h", secret_doc()),
        ("x.entry = h", Vault()),
        ("x.checked = h", Vault()),
        ("x.checked = h", Box(1)),
        ("x.vault, x.checked = h, 1", Vault()),
        ("x = type(x)(texts=h)", PROXY),
        ("x = label; x.subject = h", Vault()),
        ("x = label; x.subject = [h]", Box(1)),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
@pytest.mark.parametrize("use", ["print(put(x))", "denied(x)", "x"])
def test_validation_does_not_open_what_stays_in_the_host(act, change, hidden, use):
    result, got = act(f"{change}\n{use}", x=Form(), h=hidden, label=Label(1))
    assert got is None
    assert SECRET not in result.observation + repr(result.value)


def test_a_denied_call_does_not_use_up_an_iterator(act):
    rows = iter([1, 2])
    result, _ = act("x.words = rows\ndenied(x)", x=Form(), rows=rows)
    assert "as an argument of its own" in result.error.message
    assert [*rows] == [1, 2]


def test_an_error_quotes_nothing_that_the_host_put_in_the_record(act):
    form = Form(vault=Vault())
    message = act("x.checked, x.age = 1, 'old'\nput(x)", x=form)[0].error.message
    assert "age: Input should be a valid integer" in message
    assert "checked: its value was refused" in message
    assert "1 does not go with None" in act("x.checked = 1\nput(x)", x=Form())[0].error.message


@pytest.mark.parametrize(
    ("field", "hidden"),
    [
        ("vault", Vault()),
        ("password", pydantic.SecretStr(SECRET)),
        ("call", functools.partial(print)),
        ("anything", PROXY),
        ("anything", [{"a": Vault()}]),
        ("doc", secret_doc()),
    ],
)
def test_a_field_that_keeps_a_handle_as_it_is_takes_one(act, field, hidden):
    result, got = act(f"x.{field} = h\nput(x)", x=Form(), h=hidden)
    assert result.status == "ok", result.observation
    assert getattr(got, field) == hidden


@dataclasses.dataclass
class Ticket:
    name: str

    def __post_init__(self):
        self._owner = "nobody"


@dataclasses.dataclass
class Draft:
    name: str
    _owner: str = "nobody"

    def __post_init__(self):
        self._owner = "nobody"


class Row(collections.namedtuple("Row", "name")):
    _owner = "nobody"


class Note(pydantic.BaseModel):
    name: str
    _owner: str = "nobody"


def owned(kind):
    record = kind(name="a")
    record._owner = SECRET
    return record


OWNED = [Ticket, Draft, Row, Note, types.SimpleNamespace]


@pytest.mark.parametrize("kind", OWNED)
@pytest.mark.parametrize(
    "made",
    ["type(d)(name=d.name)", "copy.copy(d); d._original, d.__dict__['x'] = None, 1"],
    ids=["new", "without its origin"],
)
def test_an_action_cannot_make_a_record_that_has_private_state(act, kind, made):
    made = made if kind is Row else made.replace("._original", "._private")
    result, got = act(f"d = {made}\nput(d)", d=owned(kind))
    assert got is None
    assert "change one that you were given" in result.error.message


@pytest.mark.parametrize("kind", OWNED)
def test_a_changed_record_keeps_its_private_state(act, kind):
    change = (
        "d._replace(name='b')" if kind is Row else "dataclasses.replace(copy.copy(d), name='b')"
    )
    _, got = act(f"put({change})", d=owned(kind))
    assert (type(got), got.name, got._owner) == (kind, "b", SECRET)


@pytest.mark.parametrize("doc", ["{'name': 'a'}", "{'name': 'a', 'owner': 'me'}"])
def test_validation_makes_no_record_that_has_private_state(act, doc):
    result, got = act(f"x.doc = {doc}\nput(x)", x=Form(doc=secret_doc()))
    assert got is None
    assert "a Doc has private fields" in result.error.message


class Renamed(Doc):
    @pydantic.model_validator(mode="before")
    @classmethod
    def old_names(cls, data):
        return data | {"owner": data["user"]} if "user" in data else data


def test_an_excluded_field_cannot_be_set_by_any_name(act):
    _, got = act("d.owner = d.user = 'me'\nput(d)", d=Renamed(name="a", owner=SECRET))
    assert got.owner == SECRET


@dataclasses.dataclass
class Square:
    side: int

    def __post_init__(self):
        self._area = self.side**2


@dataclasses.dataclass
class Circle:
    radius: int

    @functools.cached_property
    def width(self):
        return self.radius * 2


def test_what_follows_from_the_fields_is_worked_out_again(act):
    assert act("x.side = 3\nput(x)", x=Square(2))[1]._area == 9
    assert (circle := Circle(1)).width == 2
    assert act("x.radius = 3\nput(x)", x=circle)[1].width == 6


def test_a_class_without_private_state_can_be_made_anew(act):
    assert (circle := Circle(1)).width == 2
    assert act("put(type(x)(radius=2))", x=circle)[1] == Circle(2)
    assert act("put(type(x)(entry={'word': 'a'}))", x=Form())[1] == Form(entry=Entry(word="a"))
