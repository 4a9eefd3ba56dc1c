import pytest

from actwarden import ObjectRepr

from support import value_of


def test_the_last_expression_is_the_value(session):
    result = session.run("x = 20\nx + 1\nx * 2 + 2")
    assert (result.status, result.value, result.observation) == ("ok", 42, "42")
    assert session.run("y = x").observation == "The action ran, with no output."


def test_an_object_that_is_not_plain_comes_as_its_repr(gate):
    assert gate.run("[slice(3)]").value == [ObjectRepr("slice", "slice(None, 3, None)")]


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("x = []\nx.append(x)\nx", "[[...]]"),
        ("class A:\n    def __repr__(self): raise ValueError\nA()", "<A: no text"),
        ("10**5000", "sys.set_int_max_str_digits"),
        ("class K(dict):\n    __hash__ = object.__hash__\n{(K(),): {K()}}", "{({},): {{}}}"),
        ("'a' * 2**25", "characters cut"),
        ("x = '\\ud800'\nx", "'\\ud800'"),
    ],
)
def test_an_awkward_value_does_not_fail_the_action(gate, code, shown):
    result = gate.run(code)
    assert result.status == "ok"
    assert shown in result.observation
    assert len(result.observation) < 20_000


def test_functions_see_globals_from_any_action(session):
    session.run("import math\ndef boxes(n): return math.ceil(n * RATE)")
    assert value_of(session, "RATE = 1.5\n[boxes(n) for n in (1, 3)]") == [2, 5]


def test_top_level_await_shares_one_loop(session):
    session.run(
        "import asyncio\nqueue = asyncio.Queue()\n"
        "task = asyncio.create_task(queue.get())\nawait asyncio.sleep(0)"
    )
    assert value_of(session, "await queue.put(5)\nawait task") == 5
    assert value_of(session, "await asyncio.to_thread(sum, [1, 2])") == 3


def test_asyncio_run_works_beside_top_level_await(session):
    session.run("import asyncio\nasync def f(): return 1\nawait f()")
    assert value_of(session, "asyncio.run(f())") == 1
    assert value_of(session, "await f()") == 1


def test_output_from_libraries_and_c_code_keeps_its_order(open_gate):
    result = open_gate().run(
        "import ctypes, logging, os, pprint\n"
        "print('a', end='')\nctypes.CDLL(None).printf(b'b')\nos.write(1, b'c\\xff')\n"
        "pprint.pprint([1])\nlogging.warning('careful')"
    )
    assert (result.stdout, result.stderr) == ("abc\ufffd[1]\n", "WARNING:root:careful\n")


def test_a_failure_keeps_its_output_and_the_variables_so_far(session):
    result = session.run("done = 1\nprint('before')\n{}['key']\ndone = 2")
    assert (result.status, result.state, result.stdout) == ("error", "kept", "before\n")
    assert (result.error.type, result.error.message) == ("KeyError", "'key'")
    assert result.observation.startswith("before\nTraceback")
    assert session.run("print(done)").stdout == "1\n"


def test_a_traceback_shows_earlier_actions_and_nothing_of_ours(session):
    session.run("import json\n\ndef parse(text):\n    return json.loads(text)")
    error = session.run("try:\n    parse('{')\nexcept ValueError:\n    await parse('[')").error
    assert 'File "<action 1>", line 4, in parse\n    return json.loads(text)' in error.traceback
    assert 'File "<action 2>", line 4' in error.traceback
    assert ".py" not in error.traceback


def test_classes_work_with_dataclasses_enum_pickle_and_inspect(session):
    session.run(
        "from __future__ import annotations\n"
        "import dataclasses, enum, inspect, pickle, typing\n"
        "class Tier(enum.Enum):\n    PAID = 1\n"
        "@dataclasses.dataclass\nclass User:\n    tier: Tier\n    seen: typing.ClassVar[int] = 0\n"
        "def f(x: Later): return x"
    )
    assert value_of(session, "pickle.loads(pickle.dumps(User(Tier.PAID))) == User(Tier(1))")
    assert value_of(session, "typing.get_type_hints(User)['tier'] is Tier")
    assert value_of(session, "inspect.getsource(f)") == "def f(x: Later): return x\n"
    assert value_of(session, "def g(x: StillLater): pass\n__name__") == "__main__"


@pytest.mark.parametrize("code", ["input('Name? ')", "import sys\nnext(sys.stdin)"])
def test_reading_input_fails_at_once(gate, code):
    assert gate.run(code).error.type in ("EOFError", "StopIteration")


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("exit()", "ok"),
        ("raise SystemExit(0)", "ok"),
        ("exit(3)", "error"),
        ("exit(type('Odd', (), {'__eq__': lambda *_: 1 / 0})())", "error"),
        ("quit('no')", "error"),
    ],
)
def test_exiting_ends_only_the_action(session, code, status):
    assert session.run(f"x = 1\n{code}\nx = 2").status == status
    assert value_of(session, "x") == 1


@pytest.mark.parametrize(
    "code", ["raise KeyboardInterrupt", "raise GeneratorExit", "def f(): f()\nf()"]
)
def test_nothing_that_an_action_raises_reaches_the_caller(gate, code):
    assert gate.run(code).status == "error"


@pytest.mark.parametrize(
    "damage",
    [
        "sys.stdout = io.StringIO()",
        "sys.stdout.close()",
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
        "os.close(1)",
    ],
)
def test_printing_works_whatever_the_last_action_did_to_it(session, damage):
    value_of(session, f"import io, os, sys\n{damage}")
    assert session.run("print('é')").stdout == "é\n"


def test_input_reads_a_stream_that_the_action_supplies(gate):
    assert value_of(gate, "import io, sys\nsys.stdin = io.StringIO('5\\n')\ninput()") == "5"


def test_display_prints(gate):
    assert gate.run("display('a', [1])").stdout == "'a'\n[1]\n"


def test_final_answer_ends_the_action(session):
    result = session.run(
        "try:\n    final_answer({'n': (1, 2)})\nexcept Exception:\n    pass\nprint('after')"
    )
    assert (result.status, result.finished, result.stdout) == ("ok", True, "")
    assert result.value == {"n": (1, 2)}
    assert not session.run("1").finished


def test_a_final_answer_stands_even_if_it_is_caught(gate):
    result = gate.run("try:\n    final_answer(None)\nexcept:\n    pass\n5")
    assert (result.finished, result.value) == (True, None)


def test_a_module_written_to_the_workspace_can_be_imported(open_gate):
    session = open_gate().session()
    assert session.run("import helper").error.type == "ModuleNotFoundError"
    session.run("open('helper.py', 'w').write('N = 3')")
    assert value_of(session, "import helper\nhelper.N") == 3
    assert [path.name for path in session.workspace.iterdir()] == ["helper.py"]


def test_an_alarm_that_is_left_set_does_not_strike_the_next_action(session):
    session.run("import signal\nsignal.alarm(1000)")
    assert value_of(session, "signal.alarm(0)") == 0


def test_touch_creates_a_file_and_a_missing_one_cannot_be_changed(gate):
    assert value_of(gate, "import os, pathlib\npathlib.Path('a').touch()\nos.listdir()") == ["a"]
    assert gate.run("import os\nos.chmod('a', 0o600)").error.type == "FileNotFoundError"
