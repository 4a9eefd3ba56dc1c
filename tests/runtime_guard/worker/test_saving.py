"""What comes back when variables are saved and loaded, and what is named as lost."""

import dataclasses
import importlib.util
import os
import sys
import tempfile
import textwrap
from typing import NamedTuple

import pytest
from saving import load, move, save
from views import gate_with_view

from actwarden.runtime_guard import Fault, Overrun

from support import SEGFAULT, value_of, worker_of

COME_BACK = {
    "shared references": (
        "a = [1]\nb = {'k': a}\nc = a\na.append(b)",
        "c is a is b['k'] and a[1] is b",
    ),
    "a function with live globals": (
        "rate = 1\ndef f(x, y=2, *, z=3):\n    'Doc.'\n    global seen\n    seen = x\n"
        "    return x * rate + y + z",
        "rate = 10\n(f(1), seen, f.__doc__) == (15, 1, 'Doc.')",
    ),
    "closures that share a cell": (
        """
        def make():
            n = 0
            def up():
                nonlocal n
                n += 1
            def again(k):
                return k and again(k - 1) or n
            return up, lambda: n, again
        up, get, again = make()
        up()
        """,
        "up()\nget() == again(3) == 2",
    ),
    "a dataclass": (
        """
        import dataclasses
        @dataclasses.dataclass(frozen=True, order=True)
        class P:
            x: int
            tags: tuple = dataclasses.field(default_factory=tuple)
        points = {P(1), P(2)}
        """,
        """
        @dataclasses.dataclass(frozen=True)
        class Q(P):
            y: int = 0
        is_required = dataclasses.fields(P)[0].default is dataclasses.MISSING
        is_required and P(1) in points and dataclasses.asdict(Q(1)) == dict(x=1, tags=(), y=0)
        """,
    ),
    "classes with super, properties and slots": (
        """
        import abc, functools
        class A(abc.ABC):
            __slots__ = ('n',)
            @abc.abstractmethod
            def f(self): return 1
        class B(A):
            def f(self): return super().f() + self.n
            @functools.cached_property
            def g(self): return self.f()
            @classmethod
            def make(cls): return cls()
        b = B.make()
        b.n = 2
        """,
        "b.g == 3 and isinstance(b, A) and type(B.make()) is B and A.__abstractmethods__ == {'f'}",
    ),
    "slots": (
        "class S:\n    __slots__ = ('n', '__p')\n    def __init__(self): self.n = self.__p = 1\n"
        "s = S()",
        "s.n == s._S__p == S().n == 1 and not hasattr(s, '__dict__')",
    ),
    "a registry of subclasses": (
        """
        class Base:
            known = []
            def __init_subclass__(cls, *, tag):
                Base.known.append((tag, cls))
        class One(Base, tag=1): pass
        """,
        "class Two(Base, tag=2): pass\nBase.known == [(1, One), (2, Two)]",
    ),
    "enums": (
        """
        import enum
        class Color(enum.Enum):
            RED = 1
            CRIMSON = 1
            def loud(self): return self.name + '!'
        class Bits(enum.IntFlag):
            A = 1
            B = 2
        class Planet(enum.Enum):
            EARTH = (6, 7)
            def __init__(self, mass, radius): self.mass = mass
        class Word(str, enum.Enum):
            YES = 'y'
        picked = {Color.RED: Bits.A | Bits.B, Word.YES: Planet.EARTH}
        """,
        "picked[Color(1)] == 3 and Color.CRIMSON.loud() == 'RED!' and picked['y'].mass == 6 "
        "and Color['CRIMSON'] is Color.RED and Planet((6, 7)) is picked['y']",
    ),
    "typing": (
        """
        from typing import Generic, NamedTuple, NewType, Protocol, TypedDict, TypeVar
        from collections import namedtuple, defaultdict
        T, Id, Pair = TypeVar('T'), NewType('Id', int), namedtuple('Pair', 'a b')
        class Box(Generic[T]): pass
        class Row(NamedTuple):
            n: Id = 1
        class Shape(TypedDict):
            n: int
        class Sized(Protocol):
            def size(self): ...
        rows = defaultdict(lambda: [Row(), Pair(1, 2), Box[int]()])
        rows[0]
        """,
        "rows[0][:2] == rows[1][:2] and rows[0][1]._replace(a=3).a == Id(3) and "
        "Shape(n=1)['n'] == 1",
    ),
    "decorators": (
        """
        import contextlib, functools
        @functools.cache
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
        @contextlib.contextmanager
        def two(): yield 2
        five = functools.partial(fib, 5)
        @functools.singledispatch
        def kind(x): return 'any'
        @kind.register
        def _(x: int): return 'int'
        """,
        "with two() as n: pass\n(fib(60), five(), n, kind(1), kind('')) == (1548008755920, 5, "
        "2, 'int', 'any')",
    ),
    "an exception": (
        "class Late(ValueError):\n    def __init__(self, days, why):\n"
        "        super().__init__(f'{days} days')\n"
        "        self.why = why\nerror = Late(3, 'snow')",
        "(str(error), error.why, type(error)) == ('3 days', 'snow', Late)",
    ),
    "state that needs the globals": (
        "class K:\n    def __setstate__(self, state): self.n = math.floor(double(state['n']) / 2)\n"
        "k = K()\nk.n = 2\nimport math\ndef double(n): return 2 * n",
        "k.n == 2",
    ),
    "submodules": (
        "import xml.dom.minidom, collections.abc as kinds\nfrom os import path",
        "bool(xml.dom.minidom.parseString('<a/>') and kinds.Sized and path.join)",
    ),
    "the namespace itself": ("everything = [globals()]", "everything[0] is globals()"),
    "things of which there is one": (
        "import os, sys\nfrom random import randint, seed\n"
        "held = [os.environ, sys.stdout, input, final_answer, __import__]",
        "import random\nrandint.__self__ is random.randint.__self__ and held[0] is os.environ "
        "and held[1:] == [sys.stdout, input, final_answer, __import__]",
    ),
    "annotations": (
        "def f(x: int) -> 'Later': pass\nclass C:\n    n: int = 1\nlimit: int = 2",
        "f.__annotations__ == {'x': int, 'return': 'Later'} and C.__annotations__ == {'n': int}",
    ),
    "postponed annotations": (
        "from __future__ import annotations",
        "def f(x: Unknown): pass\nf.__annotations__ == {'x': 'Unknown'}",
    ),
    "a pydantic model": (
        """
        import pydantic
        class Item(pydantic.BaseModel):
            n: int = pydantic.Field(gt=0)
            tags: list[str] = []
            @pydantic.field_validator('n')
            @classmethod
            def scaled(cls, n): return n * scale
        class Order(pydantic.BaseModel):
            items: list[Item]
        scale = 1
        order = Order(items=[{'n': '2'}])
        """,
        "scale = 2\nclass Big(Item): pass\n"
        "Order(items=[{'n': 1}]) == order and Big(n=1).model_dump_json() == "
        '\'{"n":2,"tags":[]}\'',
    ),
}

if sys.version_info >= (3, 12):
    COME_BACK["type parameters"] = (
        "type Pair[T] = tuple[T, T]\nclass Box[T: int]:\n    def get(self) -> T: return 1\n"
        "def first[T](pair: Pair[T]) -> T: return pair[0]",
        "first((Box[int]().get(), 2)) == len(first.__type_params__) == 1 "
        "and Pair[int].__value__.__origin__ is tuple",
    )
if sys.version_info >= (3, 14):
    COME_BACK["annotations that name what is not there"] = (
        "import dataclasses\ndef f(x: Later): return x\n@dataclasses.dataclass\nclass Node:\n"
        "    next: Node | None\n    other: Later = 1\nnode = Node(None)",
        "Later = int\nimport typing\n"
        "typing.get_type_hints(f) == {'x': int} and Node(node).next.other == 1",
    )


@pytest.mark.parametrize("name", COME_BACK)
def test_it_comes_back(open_session, name):
    first, second = open_session(), open_session()
    code, question = map(textwrap.dedent, COME_BACK[name])
    value_of(first, code)
    assert move(first, second) == ({}, {})
    assert move(second, third := open_session()) == ({}, {})
    assert [value_of(each, question) for each in (first, second, third)] == [True] * 3


@pytest.mark.parametrize("name", COME_BACK)
def test_it_comes_back_beside_what_cannot_be_loaded(open_session, name):
    first, second = open_session(), open_session()
    code, question = map(textwrap.dedent, COME_BACK[name])
    value_of(first, code)
    value_of(first, "class Bad:\n    def __reduce__(self): return int, ('x',)\nbad = Bad()")
    assert [[*each] for each in move(first, second)] == [[], ["bad"]]
    assert value_of(second, question) is True


@pytest.mark.slow
def test_tables_arrays_models_and_random_state_come_back(open_session):
    first, second = (open_session(extends="data-science") for _ in range(2))
    code = """
        import numpy as np, pandas as pd, random
        from sklearn.linear_model import LinearRegression
        frame = pd.DataFrame({'x': np.arange(9.0), 'name': list('abcdefghi')})
        array = np.arange(6).reshape(2, 3)
        both = {'frame': frame, 'array': array}
        model = LinearRegression().fit(frame[['x']], frame.x * 2)
        generator = np.random.default_rng()
        """
    value_of(first, textwrap.dedent(code))
    assert move(first, second) == ({}, {})
    question = """
        array[0, 0] = frame.loc[0, 'x'] = 7
        assert both['frame'] is frame and both['array'][0, 0] == 7
        fitted = model.predict(frame[['x']]).round().tolist()
        fitted, frame.name.sum(), random.random(), np.random.rand(), generator.random()
        """
    answers = [value_of(each, textwrap.dedent(question)) for each in (first, second)]
    assert answers[0] == answers[1]
    assert answers[0][0][:2] == [14, 2]


@pytest.mark.parametrize("kind", ["f8", "M8[s]"])
def test_an_array_that_takes_most_of_the_memory_needs_no_second_copy(open_session, kind):
    lines = "budgets.session.memory = '128MiB'", "runtime.preload = ['numpy']"
    first, second = open_session(*lines), open_session(*lines)
    value_of(first, f"import numpy\narray = numpy.arange(10**7).view({kind!r})")
    assert move(first, second) == ({}, {})
    assert value_of(second, f"array.dtype == {kind!r}, int(array.view('i8')[-1])") == (
        True,
        10**7 - 1,
    )


def test_the_folder_and_the_environment_come_back(open_session):
    first, second = (open_session("runtime.notebook = true") for _ in range(2))
    for session in (first, second):
        (session.workspace / "data").mkdir()
    value_of(first, "%cd data\n%env MODE=fast\nimport os\ndel os.environ['HOME']")
    assert move(first, second) == ({}, {})
    found = value_of(second, "os.getcwd(), os.environ['MODE'], os.getenv('HOME')")
    assert found == (str(second.workspace / "data"), "fast", None)
    assert [*move(first, open_session())[1]] == ["the current folder"]


@pytest.mark.parametrize("preset", ["strict", "default"])
def test_it_works_where_picklers_are_refused_and_that_stays_so(open_session, preset):
    first, second = (open_session(extends=preset) for _ in range(2))
    value_of(first, "import math\nclass C:\n    def f(self): return math.pi\nc = C()")
    assert move(first, second) == ({}, {})
    assert value_of(second, "round(c.f())") == 3
    for module in ("cloudpickle", *["pickle"] * (preset == "strict")):
        assert second.run(f"import {module}").status == "denied"


def test_a_function_keeps_its_source_its_loop_limit_and_its_guardrail(open_session):
    lines = "loops.max_iterations = 100", 'imports.deny = ["ftplib"]'
    first, second = open_session(*lines), open_session(*lines)
    value_of(
        first, "def ratio(n):\n    return 1 / n\ndef total(n): return sum(i for i in range(n))"
    )
    value_of(first, "def get(name): return __import__(name)\nexec('def via(n): __import__(n)')")
    move(first, second)
    assert "return 1 / n" in second.run("ratio(0)").error.traceback
    assert value_of(second, "total(10)") == 45
    assert second.run("total(1000)").status == "over_budget"
    assert [second.run(f"{each}('ftp' + 'lib')").status for each in ("get", "via")] == [
        "denied"
    ] * 2


@dataclasses.dataclass
class Customer:
    name: str
    place: "Place"


class Place(NamedTuple):
    city: str


class NoStock(Exception):
    pass


def test_tools_and_their_records_come_back_and_handles_are_named(open_session):
    def customer():
        return Customer("Ada", Place("Oslo"))

    def other():
        return Place("Rome")

    def connect():
        return object()

    def greet(who):
        return f"{who.name} of {who.place.city}"

    def order():
        raise NoStock("none left")

    tools = [customer, other, connect, greet, order]
    first, second = open_session(tools=tools), open_session(tools=tools)
    value_of(first, "ada, say, link = customer(), [greet], connect()\nlinks = {1: link}\nother = 5")
    value_of(first, "try: order()\nexcept Exception as error: failed = error")
    lost = {
        "link": "it is a handle to an object of the host's",
        "links": "it holds a handle to an object of the host's",
    }
    assert move(first, second) == (lost, {})
    assert value_of(second, "say[0] is greet, say[0](ada), other") == (True, "Ada of Oslo", 5)
    assert value_of(second, "ada == customer(), ada.model_dump()['name']") == (True, "Ada")
    assert value_of(second, "try: order()\nexcept type(failed): pass\nstr(failed)") == "none left"


def test_what_cannot_be_saved_is_named_and_costs_nothing_else(open_session):
    first, second = open_session(), open_session()
    code = """
        import threading
        shared, large = [1], bytes(3_000_000)
        numbers = (n for n in range(3))
        file = open('a.txt', 'w+')
        class Stubborn:
            def __reduce__(self): raise SystemExit('no\\x1b[2J\\n' * 1000)
        job = [large, shared, threading.Lock()]
        same_job, stubborn, after = job, Stubborn(), [shared]
        """
    value_of(first, textwrap.dedent(code))
    lost, _ = move(first, second)
    assert lost.pop("stubborn").startswith("SystemExit: no\\x1b[2J\\nno")
    assert lost == {
        "numbers": "it is a generator",
        "file": "it is a file object",
        "job": "it holds a lock",
        "same_job": "it holds a lock",
    }
    assert value_of(second, "after[0] is shared, len(large), 'job' in dir()") == (True, 3e6, False)
    assert value_of(first, "next(numbers), file.write('x')") == (0, 1)


def test_the_list_of_losses_is_bounded(open_session):
    value_of(
        first := open_session(), "globals().update({f'g{n}': (_ for _ in ()) for n in range(999)})"
    )
    lost, _ = move(first, open_session())
    assert (len(lost), lost["..."]) == (200, "and 800 more")


def test_what_cannot_be_loaded_is_named_and_costs_nothing_else(open_session):
    first, second = open_session(), open_session()
    (first.workspace / "gone.py").write_text("class Thing: pass")
    code = """
        import gone
        thing = gone.Thing()
        holder = {'name': ['kept'], 'thing': thing}
        inner = holder['name']
        ring = []
        ring += [[ring], thing]
        part_of_ring = ring[0]
        class Uses:
            default = thing
        def uses(x=thing): pass
        used = Uses()
        class Fussy:
            def __setstate__(self, state): raise KeyError('old')
        fussy = Fussy()
        fussy.n = 1
        after = {'name': inner}
        """
    value_of(first, textwrap.dedent(code))
    _, lost = move(first, second)
    assert lost.pop("fussy") == "KeyError: 'old'"
    names = ["gone", "thing", "holder", "ring", "part_of_ring", "Uses", "uses", "used"]
    assert lost == dict.fromkeys(names, "ModuleNotFoundError: No module named 'gone'")
    assert value_of(second, f"after['name'] is inner, inner, set(dir()) & set({names})") == (
        True,
        ["kept"],
        set(),
    )


def test_a_module_of_the_workspace_is_imported_again_under_the_guardrail(open_session):
    first, second = (open_session(extends="default") for _ in range(2))
    for session in (first, second):
        (session.workspace / "shop.py").write_text("import json\nclass Cart: pass")
    lines = ['imports.allow = ["shop"]']
    first, second = (
        open_session(*lines, extends="default", workspace=each.workspace)
        for each in (first, second)
    )
    value_of(first, "import shop\ncart = shop.Cart()")
    assert move(first, second) == ({}, {})
    (second.workspace / "shop.py").write_text("import ctypes\nclass Cart: pass")
    third = open_session(*lines, extends="default", workspace=second.workspace)
    assert {*move(first, third)[1]} == {"shop", "cart"}


def test_from_another_python_functions_and_classes_are_a_stated_loss(open_session):
    first, second = open_session(), open_session()
    value_of(
        first, "import json\ndef f(): pass\nclass C: pass\nc, data, calls = C(), {'a': 1}, [f]"
    )
    with tempfile.TemporaryFile() as file:
        save(first, file)
        file.seek(0)
        os.pwrite(file.fileno(), b"\1\1", file.read().index(importlib.util.MAGIC_NUMBER))
        lost = load(second, file).lost
    assert {*lost} == {"f", "C", "c", "calls"}
    assert all(
        why.startswith("it holds a function or a class of Python 3.") for why in lost.values()
    )
    assert value_of(second, "json.dumps(data)") == '{"a": 1}'


def test_saving_leaves_the_session_as_it_is(open_session):
    session = open_session()
    code = """
        import random, threading
        random.seed(1)
        class Noisy:
            def __getstate__(self):
                global touched
                touched = random.random()
                print('saving')
        noisy, touched = Noisy(), False
        """
    value_of(session, textwrap.dedent(code))
    move(session, open_session())
    result = session.run("touched, random.random()")
    assert (result.value, result.stdout) == ((False, 0.13436424411240122), "")


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (SEGFAULT.replace("\n", "; "), Fault("was killed by SIGSEGV")),
        ("sum(range(10**12))", Overrun("action.wall_time")),
    ],
)
def test_a_save_that_is_stopped_writes_nothing_and_costs_nothing(open_session, harm, reason):
    session = open_session("budgets.action.wall_time = '1s'")
    code = f"""
        import threading
        thread = threading.Thread(target=threading.Event().wait, daemon=True)
        thread.start()
        class Harmful:
            def __reduce__(self): {harm}
        large, harmful = bytes(3_000_000), Harmful()
        """
    value_of(session, textwrap.dedent(code))
    worker = worker_of(session)
    with tempfile.TemporaryFile() as file:
        file.write(b"before")
        stop_reason = save(session, file).stop_reason
        assert (type(stop_reason), file.tell(), file.seek(0, 2)) == (type(reason), 6, 6)
    assert stop_reason == reason or isinstance(reason, Fault)
    assert (worker_of(session), value_of(session, "thread.is_alive()")) == (worker, True)
    assert session.run(SEGFAULT).state == "rolled_back"
    assert value_of(session, "len(large)") == 3_000_000


@pytest.mark.slow
@pytest.mark.parametrize(("method", "side"), [("__reduce__", 0), ("__setstate__", 1)])
def test_a_variable_that_never_ends_is_named_and_costs_nothing_else(open_session, method, side):
    first, second = (open_session("budgets.action.wall_time = '2s'") for _ in range(2))
    code = f"""
        import time
        class Endless:
            def {method}(self, *_):
                while True:
                    try: time.sleep(9)
                    except Exception: pass
        before, endless = [1], Endless()
        endless.held = before
        after = [before]
        """
    value_of(first, textwrap.dedent(code))
    losses = move(first, second)
    assert (losses[side], losses[1 - side]) == ({"endless": "it takes too long"}, {})
    assert value_of(second, "after[0] is before") is True


@pytest.mark.slow
@pytest.mark.parametrize("has_view", [True, False])
def test_temporary_files_and_installed_packages_are_named(tmp_path, has_view):
    with gate_with_view(has_view, "notebook") as gate, gate.session() as session:
        value_of(
            session, "import os, site, tempfile\nos.makedirs(os.path.expanduser('~/.cache/x'))"
        )
        assert session.save(tmp_path / "saved").lost == {}
        folder = "'/tmp'" if has_view else "tempfile.gettempdir()"
        value_of(session, f"open({folder} + '/notes.txt', 'w').close()")
        scheme = "lib/python{}.{}/site-packages".format(*sys.version_info)
        value_of(
            session, f"os.makedirs(os.path.expanduser('~/.local/{scheme}/shop-1.0.dist-info'))"
        )
        assert session.save(tmp_path / "saved").lost == {
            "temporary files": f"they are outside the workspace: {'/tmp/' * has_view}notes.txt",
            "installed packages": "they are outside the workspace: shop",
        }


def test_what_is_loaded_survives_a_rollback_and_a_checkpoint_that_saved_takes_over(open_session):
    first, second = open_session(), open_session()
    value_of(first, "n = 1")
    move(first, second)
    for session in (first, second):
        assert session.run(f"n = 2\n{SEGFAULT}").state == "rolled_back"
        assert value_of(session, "n") == 1


def test_without_checkpoints_the_worker_saves(open_session):
    first, second = (open_session("runtime.rollback = false") for _ in range(2))
    value_of(first, "n = 1")
    assert move(first, second) == ({}, {})
    assert value_of(first, "n") == value_of(second, "n") == 1


def test_a_sealed_value_comes_back_as_the_same_handle(open_session):
    line, tools = 'sealed."find.iban" = []', {"find": lambda: {"iban": "DE02120300000000202051"}}
    first, second = (open_session(line, tools=tools) for _ in range(2))
    value_of(first, "iban = find()['iban']")
    assert move(first, second) == ({}, {})
    assert value_of(second, "type(iban) is type(find()['iban'])")
