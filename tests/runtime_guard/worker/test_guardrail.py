"""What shows only while an action runs is refused as it would have been before."""

import dataclasses

import pytest

from actwarden import Gate

from support import policy, rules, value_of

LINES = (
    "imports.allow = ['importlib', 'helper']",
    "calls.deny = ['os.remove', 'shutil.copy', 'pathlib.Path.rmdir', 'pandas.read_csv']",
)
HIDE = "def hide(text): return text[:]\n"


@pytest.fixture(scope="module")
def guarded():
    with Gate(policy(*LINES, extends="default")) as gate:
        yield gate


@pytest.mark.parametrize(
    "template",
    [
        "import importlib\nimportlib.import_module(@'socket'@)",
        "import importlib\nimportlib.import_module(@'.subprocess'@, 'asyncio')",
        "import importlib\nimportlib.__import__(@'ctypes'@)",
        "import os\ngetattr(os, @'system'@)('ls')",
        "import os\ngetattr(os, @'popen'@)('ls')",
        "import os\ngetattr(os, @'fork'@)()",
        "import os\nf = getattr(os, @'remove'@); f('a')",
        "import os\nlist(map(getattr(os, @'remove'@), ['a']))",
        "import sys\nsys.modules[@'os'@].system('ls')",
        "import shutil\ngetattr(shutil, @'copy'@)('a', 'b')",
        "import pathlib\ngetattr(pathlib.Path('a'), @'rmdir'@)()",
        "import pandas\ngetattr(pandas, @'read_csv'@)('a')",
        "import builtins\ngetattr(builtins, @'eval'@)('1')",
        "import builtins\ngetattr(builtins, @'exec'@)('x = 1')",
        "import builtins\ngetattr(builtins, @'compile'@)('1', 'f', 'eval')",
        "import sys\ngetattr(sys, @'_getframe'@)()",
    ],
)
def test_the_finding_is_the_one_that_the_check_gives(guarded, template):
    before, text, after = template.split("@")
    (static,) = guarded.check(HIDE + before + text + after).findings
    hidden = f"{HIDE}{before}hide({text}){after}"
    assert rules(guarded.check(hidden)) == []
    result = guarded.run(hidden)
    assert result.status == "denied"
    assert result.findings == (dataclasses.replace(static, origin="worker", column=None),)


def test_a_refused_call_does_not_happen_and_is_reported_even_if_caught(guarded):
    code = """
        import os
        open('a', 'w').close()
        for _ in range(3):
            try: getattr(os, 'evomer'[::-1])('a')
            except PermissionError as error: print(error)
        os.listdir()
    """
    result = guarded.run(code)
    assert (result.status, result.value, rules(result)) == ("ok", ["a"], ["calls.deny"])
    assert result.stdout == "The policy denies calling os.remove.\n" * 3


def test_a_refusal_is_reported_even_if_the_action_is_then_killed(guarded):
    code = (
        "import importlib as i\ntry: i.import_module('socket'[:])\nexcept ImportError: bytes(2**40)"
    )
    assert rules(guarded.run(code)) == ["imports.allow", "budgets.session.memory"]


def test_a_module_in_the_workspace_is_held_to_the_policy(guarded):
    with guarded.session() as session:
        (session.workspace / "helper.py").write_text("import json\nimport socket")
        result = session.run("1\nimport helper")
    assert [(f.rule, f.name, f.line) for f in result.findings] == [("imports.allow", "socket", 2)]


@pytest.mark.parametrize(
    "code",
    [
        "exec('import socket')",
        "exec('def f():\\n from socket import socket\\nf()', {})",
        "exec('''exec('import socket', {})''', {})",
        "name = 'socket'\n__import__(name, globals(), locals(), [], 0)",
        "list(map(__import__, ['socket']))",
    ],
)
def test_dynamic_code_that_is_allowed_is_still_held_to_the_imports(shared_gate, code):
    result = shared_gate("checks.dynamic-code = 'allow'", extends="default").run(code)
    assert (result.status, rules(result)) == ("denied", ["imports.allow"])


@pytest.mark.parametrize(
    "code",
    [
        "import datetime\ndatetime.datetime.strptime('2020', '%Y')",
        "'é'.encode('idna')",
        "__import__('datetime').datetime.strptime('2020', '%Y')",
        "import os, pathlib\npathlib.Path('a').touch()\nos.unlink('a'); [1].remove(1)\n1",
        "import os, pathlib\npathlib.Path('a b').touch()\nos.rename('a b', 'a b'.replace(' ', ''))",
        "import dataclasses\n@dataclasses.dataclass\nclass A:\n    x: int\nA(1)",
        "import collections\ncollections.namedtuple('P', 'x y')(1, 2)",
        "import zoneinfo\nzoneinfo.ZoneInfo('Europe/Oslo')",
        "from zoneinfo import ZoneInfo as Z\ndef f(): return Z('Asia/Tokyo')\nf()",
        "import numpy\nnumpy.arange(3).sum(), numpy.arange(3).tofile('a'), numpy.fromfile('a')",
        "import numpy\n(numpy.arange(3)\n   .cumsum()\n   .tofile('a'))",
        "import os, pathlib\npathlib.Path('a').write_text('a')\nos.unlink('a')",
        "import pathlib, shutil\npathlib.Path('d').mkdir()\nshutil.rmtree('d')",
        "import logging\nlogging.warning('a')",
        "import sympy\nsympy.lambdify('x', sympy.sympify('x + 1'))(1)",
        "import ast\nast.literal_eval('1')",
        "import typing\ndef f(a: 'int'): pass\ntyping.get_type_hints(f)",
        "import copy, datetime\ncopy.deepcopy(datetime.date.today())",
    ],
)
def test_what_a_library_does_for_itself_is_untouched(shared_gate, code):
    denied = "calls.deny = ['open', 'io.open', 'os.remove', 'os.rmdir', 'os.scandir', 'os.replace']"
    result = shared_gate(denied, extends="default").run(code)
    assert (result.status, result.findings) == ("ok", ())


def test_only_listed_calls_holds_for_audited_functions_and_not_for_methods(shared_gate):
    gate = shared_gate("calls = { default = 'deny', allow = ['getattr', 'pathlib.Path'] }")
    assert value_of(gate, "import pathlib\npathlib.Path('a').write_text('abc')") == 3
    result = gate.run("import os\ngetattr(os, 'mkdir'[:])('a')")
    assert [(f.rule, f.name) for f in result.findings] == [("calls.allow", "os.mkdir")]


def test_an_import_that_fails_is_the_actions_own_error(guarded):
    result = guarded.run("try: open('/etc/passwd')\nexcept OSError: import helper")
    assert (result.status, result.error.type) == ("error", "ModuleNotFoundError")


def test_the_import_guard_shows_in_no_traceback_or_warning(guarded, shared_gate):
    code = "import traceback, warnings\nwarnings.simplefilter('always')\nimport numpy.matlib\n"
    code += "try: import helper\nexcept ImportError: traceback.print_exc()"
    plain = shared_gate().run(code)
    assert "<action 1>:3" in plain.stderr
    assert guarded.run(code).stderr == plain.stderr


def test_an_audited_call_goes_by_the_function_that_is_really_called(shared_gate):
    listed = "calls = { default = 'deny', allow = ['open', 'io.StringIO', 'eval'] }"
    code = "import io\nio.StringIO(), open('a', 'w')\ne = eval\ne('None')"
    assert rules(shared_gate(listed).run(code)) == []


def test_a_warning_is_not_repeated_under_another_rule_while_running(shared_gate):
    gate = shared_gate("checks.bandit.B301 = 'warn'", extends="default")
    assert rules(gate.run("import pickle\npickle.loads(pickle.dumps(len))")) == ["bandit.B301"]


def test_a_worker_cannot_fill_the_host_with_findings(guarded):
    code = "import importlib\nfor n in range(300):\n  try: importlib.import_module(f'm{n}')\n"
    result = guarded.run(code + "  except ImportError as error: last = str(error)\nlast")
    assert (len(result.findings), result.value) == (
        100,
        "The policy does not allow importing m299.",
    )


def test_a_signal_handler_that_needs_the_host_during_a_tool_call_does_not_hang(open_gate):
    import time

    code = """
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: getattr(os, 'system'[:])('ls'))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        pause(0.3)
    """
    result = open_gate(extends="default", tools={"pause": time.sleep}).run(code)
    assert result.error.type == "Refused"
