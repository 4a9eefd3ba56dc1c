"""What the model is told when an action goes wrong, and the ways forward that it is offered."""

import pytest

from actwarden import Refused

from support import rules, value_of

TOOLS = {"pay": lambda: None, "drop": lambda: None, "fail": lambda: 1 / 0}
FALLBACK = """
try:
    import socket as net
    from ctypes import CDLL
    ready = True
except ImportError:
    ready = False
net.gethostname() if ready else 'fallback'
"""


@pytest.mark.parametrize(
    ("code", "status", "listed"),
    [
        ("pay(), pay(), drop()", "denied", "pay (2 times)"),
        ("pay(), open('/etc/passwd')", "denied", "pay"),
        ("pay(), 1 / 0", "error", "pay"),
        ("pay(), fail()", "error", "pay"),
        ("drop()", "denied", None),
        ("fail()", "error", None),
        ("pay()", "ok", None),
    ],
)
def test_an_action_that_ends_early_is_told_which_calls_ran(open_session, code, status, listed):
    result = open_session("tools.deny = ['drop']", tools=TOOLS).run(code)
    said = result.observation.partition("had already run and are not undone: ")[2]
    assert (result.status, said) == (status, f"{listed}." if listed else "")


def test_the_fallback_for_a_refused_import_runs(session):
    assert [each.effect for each in session.check(FALLBACK).findings] == ["warn", "warn"]
    result = session.run(FALLBACK)
    assert (result.status, result.value) == ("ok", "fallback")
    refusal = next(each for each in result.findings if each.name == "socket")
    assert (refusal.rule, refusal.effect, refusal.line) == ("imports.allow", "deny", 3)
    assert result.observation.count("importing socket") == 1
    assert value_of(session, "net.gethostname() if ready else 'net' in dir()") is False


@pytest.mark.parametrize(
    "code",
    [
        "try: import xgboost\nexcept ModuleNotFoundError: xgboost = None",
        "try: from xgboost import *\nexcept (OSError, ImportError): pass",
        "try:\n    import socket; found = True\nexcept: pass",
        "try: import xgboost; print(xgboost.__version__)\nexcept Exception: pass",
        "try: import math, socket\nexcept Exception: pass",
        "import contextlib\nwith contextlib.suppress(ImportError): import socket",
        "try: from http import " + "HTTPStatus, " * 70 + "client\nexcept ImportError: pass",
    ],
)
def test_the_import_is_still_refused(gate, code):
    result = gate.run(f"{code}\n{{'socket', 'client'}} & set(dir())")
    assert (result.status, result.value) == ("ok", set())
    assert [(f.effect, f.origin) for f in result.findings] == [("deny", "worker")]


def test_it_is_refused_in_a_function_that_a_later_action_calls(session):
    session.run("def load():\n    try: import socket\n    except ImportError: return 'fallback'")
    assert value_of(session, "load()") == "fallback"


@pytest.mark.parametrize(
    "code",
    [
        "try: import socket\nexcept ValueError: pass",
        "try: import socket; socket.gethostname()\nexcept Exception: pass",
        "try: pass\nexcept ImportError: import socket",
        "try:\n    def f(): import socket\nexcept ImportError: pass",
        "try: import subprocess; subprocess.run('ls')\nexcept ImportError: pass",
        "try: from random import _os; _os.system\nexcept ImportError: pass",
        "import numpy\ntry: import numpy.ctypeslib\nexcept ImportError: numpy.ctypeslib.as_array",
        "try: import __main__\nexcept ImportError: pass",
    ],
)
def test_any_other_use_is_refused_before_it_runs(gate, code):
    assert gate.check(code).effect == "deny"


def test_a_module_that_is_already_bound_gains_nothing_by_it(open_gate):
    rule = "rules = [{ id = 'r', effect = 'deny', import = 'wave', after = 'pay' }]"
    session = open_gate(rule, tools=TOOLS).session()
    value_of(session, "import wave"), value_of(session, "pay()")
    assert session.check("try: import wave\nexcept ImportError: wave.open").effect == "deny"


@pytest.mark.filterwarnings("ignore::actwarden.PolicyWarning")
@pytest.mark.parametrize("confined", [True, False])
def test_a_wrapped_executor_has_no_worker_to_refuse_it(gate, confined):
    with pytest.raises(Refused, match="xgboost"):
        gate.wrap(lambda code: 1, confined=confined)("try: import xgboost\nexcept ImportError: 0")


def test_a_direction_mark_in_right_to_left_text_is_allowed(gate):
    for text in ("\u05e9\u05dc\u05d5\u05dd!\u200f", "\u200f\u0645\u0631\u062d\u0628\u0627"):
        assert value_of(gate, f"'{text}'") == text


@pytest.mark.parametrize("text", ["x\u200f", "\u05d0\u200f\u202e", "\u2067\u05d0\u2069"])
def test_any_other_control_is_refused_with_a_way_forward_that_works(gate, text):
    result = gate.run(f"# \u05d0\n'{text}'")
    assert (result.status, rules(result)) == ("denied", ["bandit.B613"])
    assert "write it as an escape" in result.observation
    assert value_of(gate, ascii(text)) == text
