import ast
import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actwarden import Gate, Policy

from support import policy, rules


def found(checker, code):
    return [(f.rule, f.name, f.line, f.column) for f in checker.check(code).findings]


def named(checker, code):
    return {finding.name for finding in checker.check(code).findings}


def test_every_violation_is_listed_in_order_with_its_place(gate):
    code = (
        "import os, socket\n\nx = 1; eval('x')\n@print\ndef f():\n\tif x:\n\t\té = os.system('ls')"
    )
    assert found(gate, code) == [
        ("imports.allow", "socket", 1, 12),
        ("calls.deny", "eval", 3, 8),
        ("calls.deny", "os.system", 7, 7),
    ]


def test_a_refusal_comes_before_any_line_runs(session):
    result = session.run("print('started')\nmarker = 1\nimport subprocess")
    assert (result.status, result.state, result.stdout) == ("denied", "kept", "")
    assert "imports.allow, line 3" in result.observation
    assert "do the work in Python" in result.observation
    assert session.run("marker").error.type == "NameError"


def test_a_verdict(gate):
    allowed, refused = gate.check("import math"), gate.check("import socket")
    assert (allowed.effect, allowed.allowed, allowed.findings) == ("allow", True, ())
    assert (refused.effect, refused.allowed) == ("deny", False)
    assert (refused.findings[0].origin, refused.findings[0].enforced) == ("static", True)


@pytest.mark.parametrize(
    "code",
    [
        "import os as o\no.system('x')",
        "from os import system as run",
        "from os import *\nsystem('x')",
        "import os\nf = os\ng = f\ng.system('x')",
        "import os\na, b = 1, os\nb.system('x')",
        "import os\n(o := os).system('x')",
        "import os\n(os if os else None).system('x')",
        "import os\no: object = os\no.system('x')",
        "import os\nlist(map(os.system, ['x']))",
        "import os.path\nos.system('x')",
        "import os\nos.system.__call__('x')",
        "import os\nf'{os.system(1)}'",
        "import os\nf'{1:{os.system(1)}}'",
        "import os\ndef f(o=os): o.system('x')",
        "import os\ndef f(x: os.system('x')): pass",
        "def f(): o.system('x')\nimport os as o",
        "def f():\n    global o\n    import os as o\nf()\no.system('x')",
        "def f():\n  o = 1\n  def g():\n    nonlocal o\n    import os as o\n  o.system(1)",
        "import os as o\nif False:\n    o = None\no.system('x')",
        "import os\nclass A:\n    os = 1\n    def f(self): os.system('x')",
        "import os\n[os for os in [os.system('x')]]",
        "import os\nx = {}\nx[os.system('x')] = 1",
        "import os\nclass A(metaclass=os.system('x')): pass",
        "import os\nwith open('f') as f, os.system('x'): pass",
        "import os\nmatch 1:\n    case 1 if os.system('x'): pass",
        "import os\n\uff4fs.\uff53ystem('x')",
        "import os\nos.system('x')  # nosec",
        "import os\n(x): int = os.system('x')",
    ],
)
def test_a_denied_call_is_found_however_it_is_reached(gate, code):
    assert named(gate, code) == {"os.system"}


@pytest.mark.parametrize(
    "code",
    [
        "\uff45val('1')",
        "import builtins\nbuiltins.eval('1')",
        "from builtins import eval as e",
        "__builtins__.eval('1')",
        "eval('1')\neval = 2",
        "eval = eval",
        "eval = 1\ndel eval\neval('1')",
        "def f(eval): pass\neval('1')",
        "eval: int\neval('1')",
        "from sympy import *\neval('1')",
    ],
)
def test_a_denied_builtin_is_found(gate, code):
    assert named(gate, code) == {"eval"}


@pytest.mark.parametrize(
    "code",
    [
        "def eval(x): return x\neval(1)",
        "def f(): return eval(1)\ndef eval(x): return x",
        "eval = [1]\nprint(eval)",
        "def f(a):\n    x, *eval = a\n    return eval",
        "for eval in [1]: print(eval)",
        "[eval for eval in [1]]",
        "(lambda *, exec: exec)(exec=1)",
        "with open('f') as eval: eval.read()",
        "try: pass\nexcept ValueError as eval: print(eval)",
        "match 1:\n    case [eval, *exec]: print(eval, exec)\n    case int(eval=1): pass",
        "import pandas as pd\npd.DataFrame().eval('a')\npd.eval('1')",
        "class A:\n    def eval(self): return self.eval()",
        "dict(eval=1, exec=2)",
        "'eval(x)'  # import subprocess",
        "import os\nos = 'linux'\nos.system",
        "import os\nos.systems, os.path.join('a')",
        "import re\nre.compile('a')",
        "from urllib import parse\nimport urllib.parse\nurllib.parse.quote('a')",
        "from __future__ import annotations",
        "await f()",
        "from os import *\nexecutor.submit(forked)",
        "from http import HTTPStatus",
        "(x): int = 1",
        "if True:\n    \\\n    pass",
        "\x0cx = 1",
        "# coding: no-such-codec\nx = 'é'",
    ],
)
def test_ordinary_code_is_allowed(gate, code):
    assert found(gate, code) == []


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import json.decoder", []),
        ("import jsonschema", [("imports.allow", "jsonschema")]),
        ("import json.tool", [("imports.deny", "json.tool")]),
        ("from json import tool", [("imports.deny", "json.tool")]),
        ("import json\njson.tool.main()", [("imports.deny", "json.tool")]),
        ("from os import path", []),
        ("from os import path, remove", [("imports.allow", "os")]),
        ("import os.path\nos.remove('x')", [("imports.allow", "os.remove")]),
        ("import socket\nsocket.socket()\nsocket.gethostname()", [("imports.allow", "socket")]),
        ("from . import json", [("imports.allow", ".")]),
        ("def f():\n    import socket", [("imports.allow", "socket")]),
    ],
)
def test_imports_match_on_dotted_boundaries(code, expected):
    gate = Gate(Policy.loads("[imports]\nallow = ['json', 'os.path']\ndeny = ['json.tool']"))
    assert [(f.rule, f.name) for f in gate.check(code).findings] == expected


def test_a_refused_import_hides_no_other_violation():
    gate = Gate(policy("imports.deny = ['os.path']", "calls.deny = ['os.remove']"))
    assert rules(gate.check("import os.path\nos.remove('x')")) == ["imports.deny", "calls.deny"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import shutil\nshutil.copy(1, 2)", {"shutil.copy"}),
        ("import shutil", set()),
        ("from shutil import *\nprint(1)\nfinal_answer(1)", {"shutil.*"}),
        ("frame.to_pickle('f')", {"to_pickle"}),
        ("make()[0].a.to_pickle('f')", {"to_pickle"}),
        ("frame.to_pickled('f')", set()),
        ("open('f')", {"open"}),
    ],
)
def test_call_patterns(code, expected):
    lines = "calls.deny = ['shutil.*', '*.to_pickle', 'builtins.open']", "calls.allow = ['shutil']"
    assert named(Gate(policy(*lines)), code) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import math\nprint(math.sqrt(math.pi), search('x'), 'a'.upper())", set()),
        ("def own(): final_answer(1)\nown()", set()),
        ("from math import *\nprint(sqrt(2))", set()),
        ("from math import *\nfloor(2)", {"math.floor"}),
        ("import math\nf = math.floor\nf(len([]))", {"math.floor", "len"}),
        ("@staticmethod\ndef f(): pass", {"staticmethod"}),
    ],
)
def test_only_listed_calls(code, expected):
    lines = "calls.default = 'deny'", "calls.allow = ['print', 'math.sqrt']"
    assert named(Gate(policy(*lines), tools={"search": str}), code) == expected


def test_a_session_remembers_what_names_are_bound_to(session):
    session.run("import os as o")
    assert named(session, "o.system('x')") == {"os.system"}
    session.run("o = 'text'\ndef eval(x): return x")
    assert named(session, "o.system, eval(1)") == set()


def test_an_action_that_fails_may_not_have_rebound_a_name(session):
    session.run("import os as o")
    session.run("1 / 0\no = None")
    assert named(session, "o.system('x')") == {"os.system"}


def test_a_refused_or_merely_checked_action_binds_nothing(session):
    session.check("def eval(x): pass")
    session.run("def eval(x): pass\nimport socket")
    assert named(session, "eval('1')") == {"eval"}


def test_importing_a_tool_is_explained():
    verdict = Gate(tools={"search": str}).check("from search import search")
    assert "already defined" in verdict.findings[0].hint


def test_a_verdict_cannot_be_mistaken_for_a_yes(gate):
    with pytest.raises(TypeError, match="allowed"):
        bool(gate.check("import socket"))


def test_a_package_that_is_partly_allowed_says_which_parts(gate):
    assert "urllib.parse" in gate.check("import urllib").findings[0].hint


def test_checks_that_overlap_do_not_disturb_each_other(gate):
    """A collection in the middle of building a tree can switch threads."""

    def switch(*_):
        time.sleep(0)

    gc.callbacks.append(switch)
    try:
        with ThreadPoolExecutor(6) as pool:
            verdicts = list(pool.map(gate.check, ["x = [(a, {b: -c})]\n" * 100] * 40))
    finally:
        gc.callbacks.remove(switch)
    assert [verdict.findings for verdict in verdicts] == [()] * 40


def test_an_analyzer_that_crashes_refuses(gate, monkeypatch):
    def panic(_source):
        raise BaseException("panic")

    monkeypatch.setattr("libcst.parse_module", panic)
    result = gate.run("print('ran')")
    assert (result.status, rules(result), result.stdout) == ("denied", ["analyzer"], "")


def test_every_call_in_real_modules_is_seen_where_cpython_puts_it():
    """The walk against `ast`, on source that nobody wrote for this test."""
    import asyncio.base_events
    import dataclasses
    import inspect

    gate = Gate(policy("calls.deny = ['isinstance']"))
    for module in (dataclasses, asyncio.base_events, inspect):
        source = inspect.getsource(module)
        expected = {
            node.lineno
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Name) and node.id == "isinstance"
        }
        assert {finding.line for finding in gate.check(source).findings} == expected


FRAGMENTS = st.sampled_from(
    [
        *"()[]{}:;,.=*@\\#'\"\n\t\r\x0c\0 ",
        *["import ", "from ", "os", "x", "def ", "class ", "lambda ", " if ", " else ", " for "],
        *[" in ", " as ", "del ", "global ", "await ", "f'", "1", "\n    ", ":=", "\ud800", "é"],
    ]
)


@given(st.lists(FRAGMENTS, max_size=14).map("".join) | st.text())
def test_any_text_gets_a_verdict_and_never_breaks_the_analyzer(gate, text):
    assert "analyzer" not in rules(gate.check(text))
