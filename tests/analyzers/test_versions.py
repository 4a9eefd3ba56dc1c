"""The check for a Python that is newer than this one. tests/smoke has real runners of each."""

import pytest

from actwarden.actions.checking import Checker
from actwarden.analyzers import Bindings
from actwarden.analyzers.versions import NEWEST, OWN
from actwarden.policy.engine import CheckScope, PolicyEngine

from support import ROOT, policy

pytestmark = pytest.mark.skipif(OWN != (3, 11), reason="the messages are Python 3.11's")

UNVERIFIED = "ssl._create_unverified_context()"


@pytest.fixture(scope="module")
def check():
    lines = "imports.allow = ['ssl']", "checks.'bandit.B608' = 'deny'"
    wanted = []
    checker = Checker(PolicyEngine(policy(*lines, extends="default")), python=wanted.pop)

    def findings(code, python=NEWEST):
        wanted[:] = [python]
        return checker.check(code, CheckScope(Bindings(), ())).verdict.findings

    yield findings
    checker.close()


@pytest.mark.parametrize(
    "shape",
    [
        "type A = X",
        "é = 1; type A[T: X, **P] = int",
        "def f[T = X](): pass",
        "class C[\n  T,  # é\n  U: (int, X),\n](dict): pass",
        "def f[\n  T,\n](a=X): pass",
        'f"é{"a"}{X!r}"',
        'f"{"a":{X}}"',
        'print("a" f"{f"{X}"}"\n  "b")',
        'f"{\n  *"a", X,  # é\n}"',
        't"{X}"',
        "try: pass\nexcept* KeyError, X,: pass",
    ],
)
@pytest.mark.parametrize(
    ("call", "rule"), [(UNVERIFIED, "bandit.B323"), ("eval('1')", "dynamic-code")]
)
def test_each_tree_has_every_expression_in_its_place(check, shape, call, rule):
    code = f"import ssl\n{shape}\nlast = 1"
    before = code.partition("X")[0].split("\n")
    (found,) = check(code.replace("X", call))
    assert (found.rule, found.line, found.column) == (rule, len(before), len(before[-1]) + 1)


def test_bandit_reads_the_text_of_a_newer_f_string(check):
    found = check('row = {}\nq = f"SELECT * FROM t WHERE id = {row["id"]}"')
    assert [(each.rule, each.line) for each in found] == [("bandit.B608", 2)]


@pytest.mark.parametrize(
    "shape",
    [
        lambda n: "type A = " + "1 + " * n + "1",
        lambda n: "def f[T: a" + ".b" * n + "](): pass",
        lambda n: 'f"{"a"' + ".b" * n + '}"',
        lambda n: 'f"{"a"}"' + ' "b"' * n,
        lambda n: "type A = int\nx = " + '"b" ' * n,
    ],
)
def test_the_nesting_limit_holds(check, shape):
    assert check(shape(450)) == ()
    assert [each.rule for each in check(shape(550))] == ["source.nesting"]


@pytest.mark.parametrize(
    ("code", "python", "says"),
    [
        ("x = 1\ntype A = int", (3, 11), "invalid syntax"),
        ("x = 1\ndef f[T = int](): pass", (3, 12), "Python 3.13 and greater"),
        ("x = 1\nt'a'", (3, 13), "Python 3.14 and greater"),
        ("try: pass\nexcept A, B: pass", (3, 13), "Python 3.14 and greater"),
        ("type A = int\nreturn", NEWEST, "'return' outside function"),
        ("x = 1\nprint(1", NEWEST, "'(' was never closed"),
        ("x = 1\nx = '\0'", NEWEST, "NUL"),
    ],
)
def test_what_that_python_lacks_is_a_syntax_error(check, code, python, says):
    (found,) = check(code, python)
    assert (found.rule, found.line) == ("syntax", 2)
    assert says in found.message


def test_a_mistake_below_newer_syntax_is_pointed_to(check):
    (found,) = check("type A = int\nx = 1\ny = = 2")
    assert "If that line is right in Python 3.14, look near line 3" in found.hint


def test_a_spelling_that_would_misplace_what_follows_is_refused(check):
    (found,) = check(f'import ssl\nf"{{"a"!r }}{{{UNVERIFIED}}}"')
    assert (found.rule, found.line) == ("analyzer", 2)


def test_each_supported_python_can_be_checked_for():
    listed = (ROOT / "pyproject.toml").read_text()
    assert f"Python :: 3.{NEWEST[1]}" in listed
    assert f"Python :: 3.{NEWEST[1] + 1}" not in listed
