"""The built-in checks, a team's own, and bandit's."""

import argparse
import ast
import fnmatch
import inspect
import io
import posix
import sys
import textwrap

import libcst
import pytest

from actwarden import Check, Gate, Policy, PolicyError
from actwarden.analyzers import Bindings, bandit_scan, nodes
from actwarden.rules.checks import BUILT_IN, DEFAULT_EFFECTS
from actwarden.testing import Suite

from support import policy, python, rules

NOISE = """
import hashlib, random, xml.etree.ElementTree as ET
assert random.random() < 1
hashlib.md5(b"")
token = "a"
request = {"page_token": "abc"}
sql = "SELECT * FROM t WHERE id = " + str(1)
ET.fromstring("<a/>")
try:
    open("/tmp/a")
except Exception:
    pass
"""


def search(query: str, limit: int = 5): ...


async def refund(order: str, amount: float): ...


def examples(kind):
    return [(check.id, code) for check in BUILT_IN.values() for code in getattr(check, kind)]


@pytest.mark.parametrize(("check", "code"), examples("accepted"))
def test_an_accepted_example(check, code):
    assert rules(Gate(policy(f"checks.{check} = 'deny'"), tools=[search, refund]).check(code)) == []


@pytest.mark.parametrize(("check", "code"), examples("rejected"))
@pytest.mark.parametrize("effect", ["warn", "ask", "deny"])
def test_a_rejected_example(check, code, effect):
    gate = Gate(policy(f"checks.{check} = '{effect}'"), tools=[search, refund])
    (finding,) = gate.check(code).findings
    assert (finding.rule, finding.effect) == (check, effect)
    assert (
        "def " in finding.hint if check == "tool-call" else finding.hint == BUILT_IN[check].remedy
    )
    assert finding.line
    assert finding.column


def test_an_empty_policy_has_the_default_checks_and_kernel_only_has_none():
    assert rules(Gate(Policy.loads("")).check("eval('1')")) == ["dynamic-code"]
    assert Policy.load("kernel-only").checks == dict.fromkeys(DEFAULT_EFFECTS, "allow")


@pytest.mark.parametrize("preset", ["default", "data-science", "strict"])
def test_no_preset_minds_bandits_noise(preset):
    lifted = "[[exceptions]]\nrule = 'calls.deny'\nreason = 'strict denies open'"
    gate = Gate(policy("imports.allow = ['*']", lifted, extends=preset))
    assert rules(gate.check(NOISE)) == []


def test_that_noise_is_there_for_a_policy_that_asks():
    tests = ["B311", "B101", "B324", "B105", "B608", "B314", "B108", "B110"]
    gate = Gate(policy(*(f"checks.bandit.{test} = 'warn'" for test in tests)))
    assert set(rules(gate.check(NOISE))) == {f"bandit.{test}" for test in tests}


@pytest.mark.parametrize(
    "code",
    [
        "x = 'é'; requests.get(url, verify=False)  # nosec",
        "# coding: no-such-codec\nx = 'é'; requests.get(url, verify=False)",
        "y = " + "1 + " * 480 + "1\nx = 'é'; requests.get(url, verify=False)",
    ],
)
def test_nothing_in_an_action_turns_bandit_off(gate, code):
    (finding,) = gate.check(code).findings
    assert (finding.rule, finding.name, finding.column) == ("bandit.B501", "requests.get", 10)


def test_hidden_text_is_found_at_its_line(gate):
    (finding,) = gate.check("# coding: ascii\n'\x0c\u2028'\nx = 'a\u202e'").findings
    assert (finding.rule, finding.line, finding.column) == ("bandit.B613", 3, 7)


def test_bandit_knows_the_imports_of_earlier_actions():
    gate = Gate(policy("checks.bandit.B311 = 'deny'"))
    verdicts = gate.check_each(["from random import choice as pick", "pick([1])"])
    assert [rules(each) for each in verdicts] == [[], ["bandit.B311"]]


def test_bandit_does_not_mistake_a_name_that_is_rebound():
    gate = Gate(policy("checks.bandit = { B307 = 'deny', B301 = 'deny' }"))
    verdicts = gate.check_each(["import pickle as p", "p = 3\ndef eval(x): pass\neval(p.loads(1))"])
    assert [rules(each) for each in verdicts] == [[], []]


def test_two_gates_keep_their_own_bandit_tests():
    first, second = (Gate(policy(f"checks.bandit.{t} = 'deny'")) for t in ("B307", "B311"))
    code = "import random\neval(random.choice('12'))"
    seen = [rules(gate.check(code)) for gate in (first, second, first)]
    assert seen == [["bandit.B307"], ["bandit.B311"], ["bandit.B307"]]


def test_a_bandit_test_that_crashes_refuses(monkeypatch):
    monkeypatch.setattr(bandit_scan.blacklisting, "blacklist", lambda *_, **__: 1 / 0)
    assert rules(Gate(policy("mode = 'audit'", extends="default")).check("f(verify=True)")) == [
        "analyzer"
    ]


def test_bandit_loads_quietly_where_warnings_are_errors():
    ran = python("""
        import logging, sys, warnings
        logging.basicConfig(); warnings.simplefilter("error"); sys.modules["sarif_om"] = None
        from actwarden import Gate
        print(Gate().check("1").allowed, "bandit" in sys.modules)
        print(Gate().check("f(verify=1)").allowed, "bandit" in sys.modules)
    """)
    assert (ran.stdout, ran.stderr) == ("True False\nTrue True\n", "")


@pytest.mark.parametrize(
    "actions",
    [
        ["import ssl\nssl._create_unverified_context()"],
        ["from ssl import _create_unverified_context as make", "make()"],
        ["import ssl\nssl._create_unverified_\uff43ontext()"],
        ["import requests as r", "r.get(url, verify=False)"],
        ["import httpx\nhttpx.Client(\uff56erify=False)"],
        ["x = 1  # \u202e"],
    ],
)
def test_bandit_is_skipped_only_where_it_would_find_nothing(monkeypatch, actions):
    gate = Gate(policy(*(f"checks.bandit.{test} = 'warn'" for test in ("B323", "B501", "B613"))))
    quick = list(gate.check_each([NOISE, *actions]))
    monkeypatch.setattr("actwarden.policy.decide.static.could_match", lambda *_: True)
    assert quick == list(gate.check_each([NOISE, *actions]))
    assert quick[-1].findings


@pytest.mark.parametrize("source", [NOISE, inspect.getsource(argparse), inspect.getsource(python)])
def test_our_driver_finds_what_bandits_own_does(source):
    from bandit.core import config, meta_ast, metrics, node_visitor, test_set

    counts = metrics.Metrics()
    counts.begin("./a.py")
    tests = test_set.BanditTestSet(config.BanditConfig())
    data = io.BytesIO(source.encode())
    own = node_visitor.BanditNodeVisitor(
        "./a.py", data, meta_ast.BanditMetaAst(), tests, 0, {}, counts
    )
    own.process(source)
    ours = bandit_scan.Scanner(bandit_scan.titles()).scan(source, ast.parse(source), Bindings())
    expected = sorted((each.test_id, each.text) for each in own.tester.results)
    assert expected
    assert sorted((each.test, each.text) for each in ours) == expected


@pytest.mark.parametrize(
    ("lines", "code", "expected"),
    [
        (["checks.bandit.B307 = 'warn'"], "eval('1')", ["dynamic-code"]),
        (["checks.bandit.B307 = 'deny'"], "eval('1')", ["bandit.B307"]),
        (["calls.deny = ['eval']"], "eval('1')", ["calls.deny"]),
        (["checks.bandit.B301 = 'deny'"], "import pickle as p\np.loads(x)", ["bandit.B301"]),
        (
            ["checks.bandit = { B605 = 'deny', B607 = 'deny' }"],
            "import os\nos.system('ls'); eval('1')",
            ["bandit.B605", "dynamic-code"],
        ),
        (
            ["checks.bandit = { B404 = 'warn', B602 = 'deny', B607 = 'deny' }"],
            "import subprocess\nsubprocess.run('ls', shell=True)",
            ["imports.allow"],
        ),
    ],
)
def test_one_cause_gives_one_finding(lines, code, expected):
    assert rules(Gate(policy(*lines, extends="default")).check(code)) == expected


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package with these checks, each in a module of its own."""

    def install(**sources):
        info = tmp_path / "team-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: team\nVersion: 1.0\n")
        points = [f"{name} = team_{name}:CHECK" for name in sources]
        (info / "entry_points.txt").write_text("\n".join(["[actwarden.checks]", *points]))
        for name, source in sources.items():
            (tmp_path / f"team_{name}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    for name in [name for name in sys.modules if name.startswith("team_")]:
        del sys.modules[name]


TEAM_CHECK = """
    import libcst as cst
    from actwarden import Check, Match

    def find(code):
        for call in code.nodes(cst.Call):
            if "csv.reader" in code.names(call.func) and len(call.args) < 2 / len(call.args):
                yield Match(call, "No dialect is given.", "csv.reader")

    CHECK = Check(
        id="dialect", summary="s", rationale="r", remedy="Name one.", find=find,
        names=["os.listdir"], accepted=["1"], rejected=["import csv; csv.reader(f)", "2"],
    )
"""


def test_a_teams_check_is_loaded_only_when_a_policy_names_it(install):
    install(dialect=TEAM_CHECK, other="raise SystemExit")
    code = "from csv import reader\nx = reader([])"
    assert Gate().check(code).allowed
    assert "team_dialect" not in sys.modules
    (finding,) = Gate(policy("checks.dialect = 'ask'")).check(code).findings
    assert (finding.rule, finding.effect, finding.hint) == ("dialect", "ask", "Name one.")
    assert (finding.line, finding.column) == (2, 5)


def test_a_teams_check_also_applies_while_running_and_refuses_if_it_crashes(install, open_gate):
    install(dialect=TEAM_CHECK)
    gate = open_gate("checks.dialect = 'deny'")
    assert rules(gate.run("import os\ngetattr(os, 'list' + 'dir')()")) == ["dialect"]
    (finding,) = gate.check("import csv\ncsv.reader()").findings
    assert finding.rule == "analyzer"
    assert "dialect raised ZeroDivisionError" in finding.message


def test_a_teams_examples_join_the_policys_tests(install, tmp_path):
    install(dialect=TEAM_CHECK)
    (tmp_path / "p.toml").write_text("checks.dialect = 'deny'")
    tests = tmp_path / "p.test.toml"
    tests.write_text("policy = 'p.toml'\ncases = [{ name = 'a', code = '1', expect = 'allow' }]")
    with Suite(tests) as suite:
        failed = [case.name for case in suite.cases if not suite.run(case).passed]
    assert (len(suite.cases), failed) == (4, ["dialect rejects example 2"])


@pytest.mark.parametrize(
    ("source", "says"),
    [("1 / 0", "cannot be loaded: ZeroDivisionError"), ("CHECK = 1", "not an actwarden.Check")],
)
def test_a_teams_check_that_does_not_load_is_a_policy_error(install, source, says):
    install(broken=source)
    with pytest.raises(PolicyError, match=says):
        policy("checks.broken = 'deny'")


@pytest.mark.parametrize("change", [{"id": "a b"}, {"names": ()}, {"rejected": ()}, {"names": "f"}])
def test_a_check_that_could_not_work_cannot_be_declared(change):
    texts = dict.fromkeys(["id", "summary", "rationale", "remedy"], "a")
    sound = {**texts, "accepted": ["1"], "rejected": ["f"], "names": ["f"]}
    Check(**sound)
    with pytest.raises((TypeError, ValueError)):
        Check(**sound | change)


def test_the_walk_knows_every_class_of_node():
    pending = [libcst.CSTNode]
    while pending:
        kind = pending.pop()
        pending += kind.__subclasses__()
        # libcst makes each class twice, and its module has the one that is used.
        used = getattr(sys.modules[kind.__module__], kind.__name__, None)
        assert (
            used is not kind or kind in nodes._NODES or kind.__name__.lstrip("_").startswith("Base")
        )


def test_the_process_check_names_only_what_posix_has():
    names = [name for name in Policy.load("default").explain("process").names if "posix." in name]
    assert len(names) > 5
    assert [name for name in names if not fnmatch.filter(dir(posix), name[len("posix.") :])] == []
