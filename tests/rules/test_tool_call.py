"""The `tool-call` check, before a run and after it."""

import functools
from pathlib import Path
from typing import Annotated, Literal, Optional, Union

import pydantic
import pytest

from actwarden import FinalAnswer, Gate, Refused
from actwarden.analyzers import is_quick
from actwarden.audit import History, learn, replay
from actwarden.integrations.common import function_from_schema
from actwarden.testing import Suite

from support import policy, rules

pytestmark = pytest.mark.filterwarnings("ignore::actwarden.PolicyWarning")

WARN = 'checks.tool-call = "warn"'
DENY = 'checks.tool-call = "deny"'
LONG = "\n" + "x = 1\n" * 600


class SearchFailed(Exception):
    pass


def search(query: str, limit: int = 5):
    return [query] * limit


def search_files():
    raise SearchFailed


async def refund(order: str, amount: float):
    return amount


def query(sql, /, tenant, *, page=1, **options): ...


def submit(answer: int): ...


TOOLS = {
    "search": search,
    "search_files": search_files,
    "refund": refund,
    "query": functools.partial(query, tenant="acme-secret"),
    "submit": FinalAnswer(submit),
}


@pytest.fixture(scope="module")
def gate():
    with Gate(policy(WARN), tools=TOOLS) as made:
        yield made


WRONG = {
    "search(text='a')": "unexpected keyword argument 'text'",
    "search('a', max=1)": "unexpected keyword argument 'max'",
    "search()": "missing a required argument: 'query'",
    "search('a', 1, 2)": "too many positional",
    "search('a', query='b')": "multiple values",
    "search(*a, max=1)": "unexpected keyword",
    "search('a', *b, 1, 2)": "too many positional",
    "search(1, **more)": "this int for 'query'",
    "ｓearch()": "missing",  # noqa: RUF001
    "query('a', tenant='b')": "set by the application",
    "submit()": "missing",
    "def f():\n    return search()": "missing",
    "def f(search): ...\nsearch()": "missing",
    "try:\n    search()\nexcept KeyError:\n    pass": "missing",
    "try:\n    pass\nexcept TypeError:\n    search()": "missing",
    "vars(a), a.eval(), search()": "missing",
    "serach('a')": "no tool or function named serach",
    "Search('a')": "named Search",
    "def f():\n    serach('a')\nf()": "named serach",
    "refund('o7', 40)": "without await",
    "r = refund('o7', 40); print('Refunded')": "without await",
    "r = refund('o7', 40); print(r, f'{r}', r['id'], r.id); await other()": "without await",
    "print(refund('o7', 40))": "without await",
    "final_answer({'a': refund('o7', 40)})": "without await",
    "done = [refund(o, 1) for o in orders]\nprint(done)": "without await",
    "if refund('o7', 40): pass": "without await",
    "a, b = refund('o7', 40)": "without await",
    "try:\n    refund('o7', 40)\nexcept Exception:\n    pass": "without await",
}
UNCERTAIN = [
    "search(*a)",
    "search(**a)",
    "search(*a, 1)",
    "search(a, b)",
    "query('a', sql=1, other=2)",
    "submit('3')",
    "search = len\nsearch()",
    "for _ in a:\n    search()\n    search = f",
    "def f():\n    global search\n    search = g\nsearch()",
    "def f(search):\n    return lambda: search()",
    "[search() for search in a]",
    "from re import search\nsearch(1, 2, 3)",
    "from re import *\nsearch(1, 2, 3), serach()",
    "globals()['search'] = f\nsearch()",
    "vars().update(a)\nserach()",
    "exec(a)\nsearch(), serach()",
    "import __main__\n__main__.search = f\nsearch()",
    "import builtins\nbuiltins.serach = f\nserach()",
    "import sys\nsetattr(sys.modules[__name__], a, f)\nsearch()",
    "f.__globals__.update(a)\nsearch()",
    "a.search()",
    "try:\n    search()\nexcept (KeyError, TypeError):\n    pass",
    "try:\n    search(1), serach()\nexcept Exception:\n    pass",
    "try:\n    search()\nexcept errors:\n    pass",
    "try:\n    serach()\nexcept NameError:\n    pass",
    "def f():\n    search()\ntry:\n    f()\nexcept TypeError:\n    pass",
    "with pytest.raises(TypeError):\n    search()",
    "if 'serach' in dir():\n    serach()",
    "def f():\n    return serach()",
    "serach()\ndef serach(): ...",
    "unrelated()",
    "e = SearchFailed()",
    "r = refund('o7', 40)\nawait r",
    "r = refund('o7', 40)\nr.close()",
    "r = refund('o7', 40)\ns = r",
    "a.r = refund('o7', 40)",
    "class A:\n    r = refund('o7', 40)",
    "a.append(refund('o7', 40))",
    "a, b = refund('o7', 40), refund('o8', 1)",
    "calls = [refund(o, 1) for o in orders]\nfor each in calls:\n    await each",
    "await [refund('o7', 40)][0]",
    "def f():\n    return refund('o7', 40)",
    "f = lambda: refund('o7', 40)",
    "print = run\nprint(refund('o7', 40))",
]


@pytest.mark.parametrize("code", WRONG)
def test_a_wrong_call_is_reported_with_the_signature(gate, code):
    (finding,) = gate.check(code).findings
    assert (finding.rule, finding.effect) == ("tool-call", "warn")
    assert WRONG[code] in finding.message
    assert any(f"def {name}(" in finding.hint for name in TOOLS)
    assert "acme" not in repr(finding)


@pytest.mark.parametrize("code", UNCERTAIN)
def test_what_could_be_right_is_not_reported(gate, code):
    assert rules(gate.check(code)) == []


def test_a_helper_process_finds_the_same(gate):
    actions = ["search('a', '3')", "serach()", "refund('a', 1)", "query(1, tenant=1)"]
    actions += ["search = f", "search()", "submit()", "exec(a)", "submit()"]
    assert not is_quick(LONG)
    here = [each.findings for each in gate.check_each(actions)]
    assert [len(each) for each in here] == [1, 1, 1, 1, 0, 0, 1, 0, 0]
    assert [each.findings for each in gate.check_each(a + LONG for a in actions)] == here


@pytest.mark.parametrize(
    ("earlier", "code"),
    [
        ("def search(): ...", "search()"),
        ("if a: serach = f", "serach()"),
        ("from math import *", "search()"),
        ("def f(): globals().update(a)", "serach()"),
        ("async def f(): await r", "r = refund('a', 1)\nawait f()"),
    ],
)
def test_earlier_actions_count(gate, earlier, code):
    assert rules(gate.check(code)) == ["tool-call"]
    assert [rules(each) for each in gate.check_each([earlier, code])] == [[], []]


@pytest.mark.parametrize(
    ("annotation", "right", "wrong"),
    [
        (int, "1; -1; True; a; 1 + a", "'3'; 1.5; None; [1]; f'{a}'; b'1'"),
        (float, "1; -1.5", "'1.5'"),
        (bool, "True; 0", "'yes'; 2"),
        (str, "'a' 'b'; f'{a}'", "1; b'a'; {}"),
        ("int | None", "1; None", "'1'"),
        ("Optional['str']", "'a'; None", "1"),
        (Optional[int], "1; None", "'1'"),  # noqa: UP045
        (Union[int, list[str]], "1; ['a']; ('a',)", "'a'; {'a': 1}"),  # noqa: UP007
        (Literal["a", 1, None], "'a'; 1; None; f'{a}'", "'b'; 2; []"),
        (Annotated[int, object()], "1", "'1'"),
        ("Annotated[dict[str, int], Field(a=1)]", "{}", "[]"),
        (Path | int, "'a'; None", ""),
        ("Amount", "'a'", ""),
        ("not an annotation", "'a'", ""),
        (object, "'a'", ""),
    ],
)
def test_literals_against_an_annotation(annotation, right, wrong):
    def tool(value: annotation): ...

    gate = Gate(policy(WARN), tools=[tool])
    literals = [*right.split(";"), *filter(None, wrong.split(";"))]
    assert ";".join(each for each in literals if gate.check(f"tool({each})").findings) == wrong


def test_a_default_is_always_right():
    def tool(a: int = None, b: int = "all"): ...  # noqa: RUF013

    gate = Gate(policy(WARN), tools=[tool])
    assert rules(gate.check("tool(None, 'all')")) == []
    assert rules(gate.check("tool(None, None)")) == ["tool-call"]


def test_types_are_not_compared_where_something_may_convert_them():
    class Shop:
        def __call__(self, n: int): ...

    schema = {"properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = {
        "validated": pydantic.validate_call(Shop().__call__),
        "framework": function_from_schema("framework", "", schema, print),
        "model": pydantic.create_model("Model", n=(int, ...)),
        "instance": Shop(),
        "method": functools.partial(Shop().__call__),
    }
    gate = Gate(policy(WARN), tools=tools)
    assert [name for name in tools if gate.check(f"{name}(n='3')").findings] == [*tools][3:]
    assert all(gate.check(f"{name}()").findings for name in tools)


def test_a_tool_that_is_denied_is_not_suggested():
    assert rules(Gate(policy(WARN, "tools.deny = ['search']"), tools=TOOLS).check("serach()")) == []


def test_the_presets():
    presets = ["default", "strict", "data-science", "notebook", "coding", "kernel-only"]
    effects = [Gate(each, tools=TOOLS).check("search()").effect for each in presets]
    assert effects == ["warn", "warn", "warn", "deny", "deny", "allow"]


def test_a_denial_comes_before_any_call(open_session):
    result = open_session(DENY, tools=TOOLS).run("search('a')\nsearch('b', max=1)")
    assert (result.status, result.tool_calls) == ("denied", ())
    assert "line 2" in result.observation
    assert "def search(query: str, limit: int = 5)" in result.observation


def test_a_session_follows_its_variables_and_tools(open_session):
    session = open_session(WARN, tools=[search], variables={"serach": 1})
    assert rules(session.check("serach()")) == []
    assert "Warning (tool-call, line 1)" in session.run("search(1)").observation
    session.run("search = len; 1 / 0")
    session.update(tools=[search])  # The same tool does not take its name back.
    assert session.run("search([])").findings == ()
    session.update(tools={"search": lambda: 1})
    assert [rules(session.check(c)) for c in ("search()", "search('a')")] == [[], ["tool-call"]]
    session.run("search = len")
    session.reset()
    assert rules(session.check("search([])")) == ["tool-call"]


def test_a_wrapped_executor_may_have_names_of_its_own():
    execute = Gate(policy(DENY), tools=TOOLS).wrap(lambda code: "ran", confined=True)
    with pytest.raises(Refused, match="def search"):
        execute("search()")
    assert execute("serach()") == execute("search = f") == execute("search()") == "ran"


@pytest.mark.parametrize(
    ("code", "origin"),
    [
        ("r = refund('o7', 40); print('Refunded')", "static"),
        ("refund('o7', 40); refund('o8', 1); 1", "static"),
        ("f = refund; f('o7', 40); f('o8', 1); 1", "worker"),
        ("f = refund; r = f('o7', 40)", "worker"),
        ("f = refund; f('o7', 40)", "worker"),
        ("def g(f):\n    r = f('o7', 40)\n    final_answer('Refunded')\ng(refund)", "worker"),
        ("r = []; r.append(refund('o7', 40)); 1 / 0", "worker"),
    ],
)
def test_a_call_that_was_never_awaited_is_reported_once(open_session, code, origin):
    session = open_session(WARN, tools=TOOLS)
    result = session.run(code)
    assert [(f.rule, f.effect, f.origin) for f in result.findings] == [
        ("tool-call", "warn", origin)
    ]
    assert result.observation.count("without await") == 1
    later = [session.run(each) for each in ("1", "r = None", "1")]
    assert [(each.findings, each.stderr) for each in later] == [((), "")] * 3
    assert (result.stderr, result.tool_calls) == ("", ())


def test_other_coroutines_are_left_to_python(open_session):
    session = open_session(WARN, tools=TOOLS)
    result = session.run("r = refund('a', 1); await r\nasync def f(): ...\nf(); 1")
    assert result.findings == ()
    assert "coroutine 'f' was never awaited" in result.stderr


def test_with_the_check_off_python_warns(open_session):
    result = open_session(tools=TOOLS).run("refund('a', 1); 1")
    assert result.findings == ()
    assert "coroutine 'refund' was never awaited" in result.stderr


def test_replay_judges_the_findings_that_were_recorded(tmp_path):
    with Gate(policy(DENY), tools=TOOLS, audit_log=tmp_path / "log") as gate:
        execute = gate.wrap(lambda code: None, confined=True, on_refusal=str)
        for code in ("search()", "search('a')", "serach('a')"):
            execute(code)

    def changes(*lines):
        return [each.change for each in replay(History(tmp_path / "log"), policy(*lines))]

    assert changes(DENY) == ["unchanged"] * 3
    lifted = "[[exceptions]]\nrule = 'tool-call'\nname = 'search'\nreason = 'a'"
    assert changes(WARN) == changes(DENY, lifted) == ["newly allowed", "unchanged", "unchanged"]


@pytest.mark.parametrize(
    ("setting", "expectation"),
    [
        ("", "expect = 'allow'"),
        ("", "expect = 'warn'\nrule = 'tool-call'"),
        (DENY, "expect = 'deny'\nrule = 'tool-call'"),
    ],
)
def test_a_policy_test_sees_it_only_if_it_or_its_policy_names_it(tmp_path, setting, expectation):
    (tmp_path / "p.toml").write_text(setting)
    (tmp_path / "p.test.toml").write_text(
        "policy = 'p.toml'\ntools.pay = { parameters = 'amount: int' }\n"
        f"[[cases]]\nname = 'a'\ncode = 'pay(1.5)'\nrun = false\n{expectation}"
    )
    with Suite(tmp_path / "p.test.toml") as suite:
        assert suite.run(suite.cases[0]).passed


def test_the_cases_that_are_learned_hold_where_the_check_denies(tmp_path):
    with Gate(policy(DENY), tools=TOOLS, audit_log=tmp_path / "log") as gate:
        next(gate.run_many([["search('a')", "def search2(): ...", "search2()", "search()"]]))
    learned = learn(History(tmp_path / "log"))
    (tmp_path / "learned.toml").write_text(learned.policy)
    (tmp_path / "learned.test.toml").write_text(learned.tests)
    with Suite(tmp_path / "learned.test.toml") as suite:
        assert suite.policy.checks["tool-call"] == "deny"
        assert "search('a')" in [case.code for case in suite.cases]
        assert all(suite.run(case).passed for case in suite.cases)


def test_a_released_policy_may_have_a_rule_of_that_name():
    own = "[[rules]]\nid = 'tool-call'\neffect = 'deny'\nimport = 'json'"
    gate = Gate(policy(own, extends="default"), tools=TOOLS)
    assert [f.name for f in gate.check("import json\nsearch()").findings] == ["json"]
