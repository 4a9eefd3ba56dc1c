import ast
import gc
import importlib
import inspect
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from actwarden import Gate, Policy
from actwarden.rules.modules_within import module_behind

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
        ("dynamic-code", "eval", 3, 8),
        ("process", "os.system", 7, 7),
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
        "import os\ngetattr(os, 'system')('x')",
        "import os\nget = getattr\nf = get(os, 'sys' \"tem\", None)",
        "import os\ngetattr(os, '\\x73ystem')",
        "import os\ngetattr(os, f'system')",
        "import os\ngetattr(len, 'nothing', os).system('x')",
        "import os\ndef f(): getattr(os, 'system')('x')",
        "import os\nvars(os)['system']('x')",
        "import os\nos.__dict__.get('system')('x')",
        "import os\nos.__getattribute__('system')('x')",
        "import sys\nsys.modules['os'].system('x')",
        "__import__('os').system('x')",
        "__import__('os.path').system('x')",
        "load = __import__\nload(name='os').system('x')",
        "import random\nrandom._os.system('x')",
        "import json\njson.codecs.sys.modules['os'].system('x')",
        "from random import _os as o\no.system('x')",
        "from pathlib import *\nos.system('x')",
        "import pandas as pd\npd.io.common.os.system('x')",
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
        "__builtins__['eval']('1')",
        "getattr(__builtins__, 'eval')('1')",
        "import builtins\nbuiltins.__dict__['eval']('1')",
        "print.__self__.eval('1')",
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
        "from re import *\ncompile('a')",
        "import os\ngetattr(os, name), getattr(os, 'getcwd')()",
        "def getattr(a, b): pass\nimport os\ngetattr(os, 'system')",
        "import sys\nsys.modules['__main__'], sys.modules[__name__]\nsys.modules['fake'] = 1",
        "import datetime, numpy, scipy\ndatetime.time, numpy.random, numpy.select, scipy.signal",
        "row['eval'], row.get('exec'), row.os, row.subprocess.run",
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
        ("json = __import__('json')", []),
        ("__import__('socket').socket()", [("imports.allow", "socket")]),
        ("import json\njson.codecs.open('f')", [("imports.allow", "codecs")]),
        ("from json import codecs", [("imports.allow", "codecs")]),
        ("import os.path\nos.path.os.remove('x')", [("imports.allow", "os")]),
    ],
)
def test_imports_match_on_dotted_boundaries(code, expected):
    gate = Gate(Policy.loads("[imports]\nallow = ['json', 'os.path']\ndeny = ['json.tool']"))
    assert [(f.rule, f.name) for f in gate.check(code).findings] == expected


@pytest.mark.parametrize(
    "code",
    [
        "import importlib\nimportlib.import_module('os').system('x')",
        "from importlib import import_module as load\no = load('os')\no.system('x')",
        "import importlib\nimportlib.import_module('..', 'os.path').system('x')",
        "import importlib\nimportlib.__import__('os').system('x')",
    ],
)
def test_importlib_is_followed(code):
    assert named(Gate(policy("calls.deny = ['os.system']")), code) == {"os.system"}
    assert "imports.deny" in rules(Gate(policy("imports.deny = ['os']")).check(code))


def test_a_module_reached_through_another_says_so():
    (finding,) = Gate("strict").check("import random\nrandom._os.getcwd()").findings
    assert (finding.rule, finding.name, finding.line) == ("imports.allow", "os", 2)
    assert finding.message.startswith("random._os is the module os.")


def test_the_table_knows_the_modules_within_each_granted_standard_module():
    granted = [m for m in Policy.load("default").imports.allow if m in sys.stdlib_module_names]
    held = {
        f"{name}.{attribute}": value.__name__
        for name in granted
        for attribute, value in vars(importlib.import_module(name)).items()
        if inspect.ismodule(value) and f"{name}.{attribute}" not in sys.modules
        if value.__name__.partition(".")[0] != name and not attribute.startswith("__")
    }
    assert len(held) > 200
    assert {path: module_behind(*path.split(".")) for path in held} == held


def test_columns_are_those_of_the_text_as_it_was_given(gate):
    assert found(gate, "    x = 1\r\n    x; eval('x')") == [("dynamic-code", "eval", 2, 8)]


def test_actions_can_be_checked_in_turn_without_running(gate):
    actions = ["import os as o", "o = 1\nimport socket", "o.system('x')"]
    assert [rules(each) for each in gate.check_each(actions)] == [
        [],
        ["imports.allow"],
        ["process"],
    ]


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
        ("import pandas\npandas.DataFrame().to_pickle('f')", {"to_pickle"}),
        ("from pathlib import Path\np = Path('f')\np.unlink()", {"pathlib.Path.unlink"}),
        ("from pathlib import Path\nPath('f').read_text(), other.unlink()", set()),
        ("import operator\noperator.methodcaller('to_pickle', 'f')", {"to_pickle"}),
        ("x" + ".a" * 200 + ".to_pickle('f')", {"to_pickle"}),
    ],
)
def test_call_patterns(code, expected):
    denied = ["shutil.*", "*.to_pickle", "builtins.open", "pathlib.Path.unlink"]
    lines = f"calls.deny = {denied}", "calls.allow = ['shutil']"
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


@pytest.mark.slow
def test_every_call_in_real_modules_is_seen_where_cpython_puts_it():
    """The walk against `ast`, on source that nobody wrote for this test."""
    import asyncio.base_events
    import dataclasses

    gate = Gate(policy("calls.deny = ['isinstance']"))
    for module in (dataclasses, asyncio.base_events, inspect):
        source = inspect.getsource(module)
        expected = {
            node.lineno
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Name) and node.id == "isinstance"
        }
        assert {finding.line for finding in gate.check(source).findings} == expected
