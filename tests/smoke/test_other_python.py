"""An application and a runner with different Pythons.

`make test-versions` gives the runner's in OTHER_PYTHON. Without it, the runner has this Python.
"""

import os
import subprocess
import sys

import pytest

from actwarden import Gate

from support import policy, rules, value_of

RUNNER = [os.environ.get("OTHER_PYTHON", sys.executable), "-m", "actwarden", "runner"]

# Each gives 2, from the version on that has its syntax.
SYNTAX = {
    "alias": (12, "type N[T: int, *Ts, **P] = list[T]\nlen(N.__type_params__) - 1"),
    "generics": (12, "class C[T]: pass\ndef f[\n  T: int,  # é\n](x: T): return x\nf(2)"),
    "same quotes": (12, 'a = {"k": "é"}\nlen(f"é{a["k"]}")'),
    "backslash": (12, "len(f\"{'\\n'.join('a')}b\")"),
    "comment": (12, 'len(f"""{11 # eleven\n}""")'),
    "line break": (12, 'len(f"{\n11}")'),
    "deep format": (12, 'len(f"{1:{2:{1}}}")'),
    "default": (13, "def f[T = int](): return 2\nf()"),
    "template": (14, 'len(t"a{1}b".strings)'),
    "bare exceptions": (14, "try: 1 / 0\nexcept KeyError, ArithmeticError: x = 2\nx"),
    "old f-strings": (11, "len(f'''\\n{f\"{'#'!r:.{1}}\"}''')"),
}


@pytest.fixture(scope="module")
def gate():
    lines = "imports.allow = ['ssl', 'sys']"
    with Gate(policy(lines, extends="default"), runner=RUNNER) as shared:
        yield shared


@pytest.fixture(scope="module")
def minor(gate):
    return value_of(gate, "import sys\nsys.version_info.minor")


@pytest.mark.parametrize("name", SYNTAX)
def test_syntax_is_judged_for_the_runner(gate, minor, name):
    since, code = SYNTAX[name]
    result = gate.run(f"print('ran')\n{code}")
    if minor >= since:
        assert (result.value, result.findings) == (2, ()), result.observation
    else:
        assert (rules(result), result.stdout) == (["syntax"], "")


def test_newer_syntax_is_checked_in_full(gate, minor):
    code = 'import ssl\ntype A = eval("1")\nf"{"a" * len([ssl._create_unverified_context()])}"'
    found = [(each.rule, each.line) for each in gate.check(code).findings]
    assert found == ([("dynamic-code", 2), ("bandit.B323", 3)] if minor > 11 else [("syntax", 2)])


def test_the_instructions_name_the_runners_python(gate, minor):
    assert f"runs in Python 3.{minor} " in gate.instructions()


def test_a_log_is_replayed_as_it_was_judged(tmp_path):
    with Gate(runner=RUNNER, audit_log=tmp_path / "log") as gate:
        gate.run("type A = int")
    command = [sys.executable, "-m", "actwarden", "audit", "replay", "log", "--format", "json"]
    environment = os.environ | {"ACTWARDEN_RUNNER": "no-such-runner"}
    ran = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert (ran.returncode, ran.stdout) == (0, ""), ran.stderr  # It prints only changes.
