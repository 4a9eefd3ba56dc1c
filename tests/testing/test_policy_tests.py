"""`actwarden test`, the pytest plugin, and the commands that help to write a policy."""

import datetime
import json
import re
import tomllib
from xml.etree import ElementTree

import jsonschema
import pytest

from actwarden import Policy, PolicyError
from actwarden.testing import Suite, unexercised

from support import ROOT, python

POLICY = """
extends = "default"
imports.allow = ["bs4", "lxml"]
calls.deny = ["shutil.*", "os.remove"]
loops.max_depth = 1
tools.max_calls = { send = 1 }

[[rules]]
id = "outside"
effect = "ask"
tool = "send"
unless.to.email_domain = "example.com"

[[exceptions]]
rule = "calls.deny"
name = "shutil.copy"
reason = "Templates."
"""
STUBS = "tools.send = { parameters = 'to, *, cc=()', returns = 'sent' }"


def case(code, expect="allow", rule=None, name="a", **more):
    keys = {"name": name, "code": code, "expect": expect, "rule": rule, **more}
    return "[[cases]]\n" + "".join(
        f"{k} = {json.dumps(v)}\n" for k, v in keys.items() if v is not None
    )


@pytest.fixture
def write(tmp_path):
    (tmp_path / "p.toml").write_text(POLICY)

    def write(*parts, name="p.test.toml", head=f"policy = 'p.toml'\n{STUBS}"):
        (tmp_path / name).write_text("\n".join([head, *parts]))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        case("open('/etc/passwd')"),
        case("open('/etc/passwd')", "deny", "files.read", run=True),
        case("o.system('x')", "deny", "process", before="import os as o"),
        case("assert send(who) == 'sent'", before=["who = 'a@example.com'"]),
        case("send('e@a.org')", "ask", "outside"),
        case("send('e@a.org')", "deny", "tools.max_calls", before=["send('e@a.org')"]),
        case("while True: f()", "warn", "endless-loop"),
    ],
)
def test_a_case_that_passes(write, text):
    with Suite(write(text)) as suite:
        outcome = suite.run(suite.cases[0])
    assert outcome.passed, outcome.explanation()


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (case("import socket"), "actual:   deny [imports.allow]"),
        (case("import sockt(", "deny", "imports.allow"), "actual:   deny [syntax]"),
        (
            case("import pickle\neval(pickle.load)", "deny", "deserialization"),
            "deny [dynamic-code]",
        ),
        (case("send('e@a.org')"), "actual:   ask [outside]"),
        (case("send(wrong=1)"), "The action failed"),
        (case("1", before=["import socket"]), "Earlier action 1 is refused"),
        (case("1", before=["1", "1 / 0"], run=True), "Earlier action 2 failed"),
        (case("send('e@a.org')", "ask", "outside", run=False), "shows only in a run"),
    ],
)
def test_a_case_that_fails_says_why(write, text, says):
    with Suite(write(text)) as suite:
        outcome = suite.run(suite.cases[0])
    assert not outcome.passed
    assert says in outcome.explanation()


@pytest.mark.parametrize("run", [False, True])
def test_a_policy_left_in_audit_mode_fails_a_case_that_expects_a_refusal(write, run):
    audited = Policy.loads("mode = 'audit'")
    with Suite(write(case("eval('1')", "deny", "dynamic-code", run=run)), audited) as suite:
        assert suite.run(suite.cases[0]).actual == "warn [dynamic-code]"


@pytest.mark.parametrize(
    ("head", "text", "says"),
    [
        (None, "", "has no [[cases]]"),
        ("", case("1"), "policy: is required"),
        ("policy = 'gone.toml'", case("1"), "p.test.toml: policy: "),
        (None, case("1", "Deny", "process"), "did you mean 'deny'?"),
        ("policy = 'default'\nversion = 2", case("1"), "reads version 1"),
        (None, case("1", "deny"), 'cases[1]: a case that expects "deny" must name the `rule`'),
        (None, case("1", "allow", "process"), "names no rule"),
        (None, case("1", "denied", "process"), "cases[1].expect: expected"),
        (None, case("1", befor=["1"]), "did you mean 'before'"),
        (None, case("1") + case("2"), "2 cases are named 'a'"),
        ("policy = 'p.toml'\ntools.send = {}", case("1"), "tools.send.parameters: is required"),
        ("policy = 'p.toml'\ntools.send.parameters = 'too'", case("1"), "did you mean 'too'"),
        ("policy = 'strict'\ntools.a.parameters = 'b=exit()'", case("1"), "literal defaults"),
        ("policy = 'strict'\ntools.a.return = 1", case("1"), "did you mean 'returns'"),
    ],
)
def test_a_mistake_in_a_test_file_is_named(write, head, text, says):
    with pytest.raises(PolicyError) as raised:
        Suite(write(text) if head is None else write(text, head=head))
    (problem,) = raised.value.problems
    assert says in problem


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_test_file_as_editors_save_it(write, encoding):
    path = write(case("'é'"))
    clean = Suite(path).cases
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert Suite(path).cases == clean


def test_a_case_cannot_pass_for_want_of_a_stub(write):
    with Suite(write(case("send('e@a.org')"), head="policy = 'p.toml'")) as suite:
        outcome = suite.run(suite.cases[0])
    assert not outcome.passed
    assert "stub it under [tools]" in outcome.explanation()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("strict", "default", "data-science", "kernel-only"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("notebook", "coding")),
    ],
)
def test_a_presets_own_tests_pass_and_exercise_all_of_it(name, write):
    with Suite(name) as own, Suite(write(case("1"), head=f"policy = '{name}'")) as other:
        assert [each.name for each in own.cases if not own.run(each).passed] == []
    assert unexercised([own]) == unexercised([other]) == []


def test_entries_that_no_case_of_any_file_exercised(write):
    first = write(
        case("import bs4, os, shutil\nshutil.copy, os.remove, eval", "deny", "dynamic-code"),
        name="1.test.toml",
    )
    second = write(case("send('e@a.org')", "ask", "outside"), name="2.test.toml")
    with Suite(first) as one, Suite(second) as two:
        assert all(suite.run(suite.cases[0]).passed for suite in (one, two))
    assert [(each.key, each.item) for each in unexercised([one, two])] == [
        ("imports.allow", "lxml"),
        ("calls.deny", "shutil.*"),
        ("calls.deny", "os.remove"),
        ("loops.max_depth", ""),
        ("tools.max_calls", "send"),
    ]


def test_the_command_reports_in_the_terminal_and_as_junit(actwarden, write, tmp_path):
    write(case("1"), case("import socket  # \x1b[2J\uffff", name="<b>\x1b\n9 passed"))
    (tmp_path / "other-tool.test.toml").write_text("port = 1")
    ran = actwarden("test", "--junit", "out/junit.xml")
    assert ran.returncode == 1
    assert "expected: allow\n  actual:   deny [imports.allow]" in ran.stdout
    assert "p.toml: rules outside" in ran.stdout
    assert ran.stdout.endswith("1 passed, 1 failed\n")
    assert "\x1b" not in ran.stdout
    assert "\n9 passed" not in ran.stdout
    assert "other-tool.test.toml: passed over" in ran.stderr
    (suite,) = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [(each.get("name"), len(each)) for each in suite] == [
        ("a", 0),
        ("<b>\\x1b\n9 passed", 1),
    ]


def test_exit_statuses(actwarden, write):
    assert actwarden("test").returncode == 2
    write(case("import bs4"))
    assert actwarden("test").returncode == 0
    assert actwarden("test", "--fail-on-unexercised").returncode == 1
    assert actwarden("test", "--policy", "strict").returncode == 1
    write("[[case]]", name="misspelt.test.toml", head="Policy = 'p.toml'")
    assert actwarden("test").returncode == 2


def test_init_does_not_shadow_a_policy_in_pyproject(actwarden, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.actwarden]\nextends = 'strict'")
    assert (actwarden("init").returncode, (tmp_path / "actwarden.toml").exists()) == (2, False)


def test_validate_warns_of_lists_that_cannot_work(actwarden, tmp_path):
    (tmp_path / "base.toml").write_text("tools.allow = ['a']\ncalls.allow = ['len']")
    (tmp_path / "top.toml").write_text("extends = 'base.toml'\ntools.allow = ['b']")
    ran = actwarden("validate", "top.toml")
    assert "tools.allow = []  # top.toml" in ran.stdout
    assert "no tool may be called" in ran.stderr
    assert "calls.allow does nothing" in ran.stderr


@pytest.mark.slow
def test_pytest_collects_the_same_files(write, tmp_path):
    def run_pytest():
        return python("import pytest, sys; sys.exit(pytest.main(['-q']))", cwd=tmp_path)

    write(case("send('a@example.com')"), case("import socket", name="sockets"))
    (tmp_path / "other-tool.test.toml").write_text("[policy]\nport = 1")
    (tmp_path / "blank.test.toml").touch()
    printed = run_pytest().stdout
    assert "FAILED p.test.toml::sockets" in printed
    assert "1 failed, 1 passed" in printed
    write(name="empty.test.toml")
    assert "has no [[cases]]" in run_pytest().stdout


def test_the_starter_passes_as_written_and_with_its_tool_rules(actwarden, tmp_path):
    assert actwarden("init").returncode == 0
    assert actwarden("test", "--fail-on-unexercised").stdout == "5 passed, 0 failed\n"
    for path in tmp_path.glob("*.toml"):
        head, *tail = re.split(r"(?m)^(?=# \[tools\])", path.read_text())
        tail = "".join(tail).partition("# The only way")[0]
        path.write_text(head + re.sub(r"(?m)^# ", "", tail))
    assert actwarden("init").returncode == 2
    assert actwarden("test", "--fail-on-unexercised").stdout == "7 passed, 0 failed\n"


def test_validate_shows_each_value_with_its_origin(actwarden, write, tmp_path):
    soon = datetime.date.today() + datetime.timedelta(3)
    (tmp_path / "p.toml").write_text(f"{POLICY}expires = {soon}")
    (tmp_path / "actwarden.toml").write_text("extends = 'p.toml'\nbudgets.session.disk = '512mb'")
    ran = actwarden("validate")
    shown = ran.stdout.replace(f"{tmp_path}/", "").splitlines()
    assert 'budgets.session.disk = "512 MB"  # actwarden.toml' in shown
    assert 'imports.allow += ["bs4", "lxml"]  # p.toml' in shown
    assert 'imports.deny += ["asyncio.subprocess", "numpy.ctypeslib"]  # default' in shown
    assert 'checks.process = "deny"  # built in' in shown
    assert f"shutil.copy ends on {soon}" in ran.stderr
    entries = json.loads(actwarden("validate", "strict", "--format", "json").stdout)["entries"]
    assert {"key": "loops.max_depth", "item": "", "value": 6, "origin": "strict"} in entries


def test_validate_reports_on_every_file_and_on_paths(actwarden, tmp_path):
    (tmp_path / "a.toml").write_text("imports.alow = []")
    (tmp_path / "b.toml").write_text("files.read = ['gone']")
    ran = actwarden("validate", "a.toml", "b.toml")
    assert ran.returncode == 2
    assert "did you mean 'allow'" in ran.stderr
    assert re.search("b.toml: files.read: .*gone does not exist", ran.stderr)


def test_explain(actwarden, write):
    shown = actwarden("explain", "internals").stdout
    assert "Effect under this policy: deny" in shown
    assert "Rejected\n  ().__class__.__base__.__subclasses__()" in shown
    assert "unless to matches" in actwarden("explain", "outside", "--policy", "p.toml").stdout
    ran = actwarden("explain", "dynamic_code")
    assert (ran.returncode, "did you mean 'dynamic-code'" in ran.stderr) == (2, True)
    loaded = Policy.loads(POLICY)
    others = ["bandit.B608", "kernel.socket"]
    assert all(loaded.explain(rule).summary for rule in [*loaded.rule_ids(), *others])


def test_the_json_schemas_accept_what_loads_and_refuse_mistakes(actwarden):
    def validator(*options):
        schema = json.loads(actwarden("schema", *options).stdout)
        jsonschema.Draft202012Validator.check_schema(schema)
        return jsonschema.Draft202012Validator(schema)

    def table(text):
        return json.loads(json.dumps(tomllib.loads(text), default=str))

    policies, tests = validator(), validator("--tests")
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    texts = [POLICY, *re.findall(r"```toml\n(.*?)```", pages, re.DOTALL)]
    for text in [*texts, *(path.read_text() for path in (ROOT / "src").rglob("*.toml"))]:
        (tests if "[[cases]]" in text else policies).validate(table(text))
    mistakes = ["imports.alow = []", "mode = 'x'", "budgets.action.wall_time = 3", "checks.a = 1"]
    mistakes.append(POLICY.replace("email_domain", "domain"))
    assert [text for text in mistakes if policies.is_valid(table(text))] == []
