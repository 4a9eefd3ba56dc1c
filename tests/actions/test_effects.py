"""Rules on imports and calls, exceptions, audit mode and approval."""

import asyncio
import contextvars
import datetime
import threading

import pytest

from actwarden import Gate

from support import policy, rules, value_of

ASK = "checks.dynamic-code = 'ask'"
HIDDEN_EVAL = "import builtins\ngetattr(builtins, 'eval'[:])('6 * 7')"


def rule(effect="deny", id="own", **keys):
    return "\n".join(
        [
            "[[rules]]",
            *(f"{k.strip('_')} = {v!r}" for k, v in dict(keys, id=id, effect=effect).items()),
        ]
    )


def waiver(rule, **keys):
    return "\n".join(
        ["[[exceptions]]", *(f"{k} = {v!r}" for k, v in dict(keys, rule=rule, reason="r").items())]
    )


def verdicts(gate, *actions):
    return [gate.check(code).effect for code in actions]


@pytest.mark.parametrize("order", [1, -1])
def test_the_strongest_effect_wins_whatever_the_order(order):
    lines = [rule(effect, effect, call="math.*") for effect in ("warn", "deny", "ask")[::order]]
    verdict = Gate(policy(*lines)).check("import math\nmath.sin(1)")
    assert (verdict.effect, sorted(rules(verdict))) == ("deny", ["ask", "deny", "warn"])


def test_a_rule_speaks_in_its_own_words_and_grants_nothing():
    lines = rule("warn", import_=["json", "socket"], message="Careful.", hint="Use csv.")
    with Gate(policy(lines, extends="default")) as gate:
        assert gate.check("import socket").effect == "deny"
        result = gate.run("import json\njson.dumps(1)\njson.dumps(2)")
    assert result.observation == "'2'\nWarning (own, line 1): Careful. Use csv."


def test_a_rule_on_an_import_can_wait_for_a_tool_call(open_gate):
    gate = open_gate(rule(import_="json", after="secret"), tools={"secret": int})
    assert rules(gate.run("secret()\nimport json")) == ["own"]
    assert rules(gate.run("import json\nsecret()\njson.dumps(1)")) == ["own"]
    assert rules(gate.run("globals()['secret']()\nimport json")) == ["own"]
    with gate.session() as session:
        assert (value_of(session, "import json\n1"), value_of(session, "secret()")) == (1, 0)
        assert rules(session.run("json.dumps(1)")) == ["own"]


def test_an_exception_lifts_only_what_it_names():
    lists = "calls.deny = ['shutil']\nimports.deny = ['http']"
    lifted = waiver("calls.deny", name="shutil.copy"), waiver("imports.deny", name="http.cookies")
    gate = Gate(policy(lists, *lifted))
    calls = ["from shutil import copy", "from shutil import copytree", "from shutil import *"]
    assert verdicts(gate, *calls) == ["allow", "deny", "deny"]
    imports = ["from http import cookies\ncookies.Morsel", "import http.cookies\nhttp.client"]
    assert verdicts(gate, *imports) == ["allow", "deny"]


def test_an_exception_to_one_rule_leaves_the_next_standing():
    lines = "calls.deny = ['eval']", waiver("calls.deny"), waiver("imports.deny")
    gate = Gate(policy("imports.deny = ['socket']", *lines, extends="default"))
    assert rules(gate.check("eval('1')\nimport socket")) == ["dynamic-code", "imports.allow"]


def test_an_exception_holds_while_running_too(shared_gate):
    lifted = waiver("dynamic-code", name="eval"), waiver("calls.deny", name="unlink")
    gate = shared_gate("calls.deny = ['*.unlink']", *lifted, extends="default")
    assert value_of(gate, "eval('6 * 7')") == value_of(gate, HIDDEN_EVAL) == 42
    assert rules(gate.run("import pathlib\n(pathlib.Path() / 'a').unlink(True)")) == []
    assert rules(gate.run("exec('1')")) == ["dynamic-code"]


def test_an_exception_ends_after_its_last_day_in_a_gate_that_lives_on(monkeypatch):
    today = datetime.date.today()
    gate = Gate(policy(waiver("dynamic-code", expires=str(today)), extends="default"))
    assert gate.check("eval('1')").allowed

    class Tomorrow(datetime.date):
        @classmethod
        def today(cls):
            return today + datetime.timedelta(1)

    monkeypatch.setattr(datetime, "date", Tomorrow)
    assert f"expired on {today}" in gate.check("eval('1')").findings[0].message


@pytest.fixture(scope="module")
def auditing():
    asked = []
    lines = "mode = 'audit'\nloops.max_iterations = 5\nbudgets.session.denials = 1"
    audited = policy(lines, rule("ask", call="abs"), extends="default")
    with Gate(audited, approver=asked.append) as gate:
        yield gate, asked


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import socket\n42", "imports.allow"),
        ("eval('6 * 7')", "dynamic-code"),
        (HIDDEN_EVAL, "dynamic-code"),
        ("n = 42\nlen([0 for _ in range(n)])", "loops.max_iterations"),
        ("len([0 for _ in range(42)])", "loops.max_iterations"),
        ("abs(42)", "own"),
    ],
)
def test_audit_mode_records_and_goes_on(auditing, code, expected):
    gate, asked = auditing
    assert gate.check(code).allowed
    with gate.session() as session:
        for result in (session.run(code), session.run(code)):
            assert [(f.rule, f.enforced) for f in result.findings] == [(expected, False)]
            assert (result.status, result.observation, asked) == ("ok", "42", [])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import socket\nsocket.socket()", "kernel.socket"),
        ("open('/etc/passwd')", "files.read"),
        ("drop()", "tools.deny"),
        ("send()", "own"),
        ("#" * 2**19, "source.size"),
    ],
    ids=lambda value: value[:20],
)
def test_audit_mode_relaxes_no_boundary(open_session, code, expected):
    lines = "mode = 'audit'\ntools.deny = ['drop']", rule(tool="send")
    result = open_session(*lines, extends="default", tools={"drop": int, "send": int}).run(code)
    assert result.status == "denied"
    assert [f.rule for f in result.findings if f.enforced] == [expected]


def test_check_never_asks_and_without_an_approver_ask_is_a_refusal(open_gate, shared_gate):
    asked = []
    verdict = open_gate(ASK, approver=asked.append).check("eval('1')")
    assert (verdict.effect, verdict.allowed, asked) == ("ask", False, [])
    result = shared_gate(ASK).run("print('ran')\neval('1')")
    assert (result.status, result.stdout) == ("denied", "")
    assert "nobody here to approve" in result.observation


@pytest.mark.parametrize("code", ["  eval('6') * eval('7')\n  eval('42')", HIDDEN_EVAL])
def test_a_yes_covers_one_action(open_gate, code):
    asked = []
    gate = open_gate(ASK, approver=lambda request: asked.append(request) or len(asked) == 1)
    with gate.session() as session:
        first, second = session.run(code), session.run(code)
    assert (first.observation, second.status, len(asked)) == ("42", "denied", 2)
    assert {(f.effect, f.enforced) for f in first.findings} == {("ask", False)}
    assert (asked[0].finding.name, asked[0].tool, asked[0].arguments) == ("eval", None, None)
    assert asked[0].code == code.replace("  ", "")


def test_a_yes_to_one_thing_is_no_yes_to_another(open_gate):
    gate = open_gate(ASK, approver=lambda request: request.finding.name == "eval")
    assert gate.run("eval('1'); exec('1')").status == "denied"
    assert gate.run("eval('exec(\"1\")')").status == "denied"


def test_nobody_is_asked_about_an_action_that_is_denied_anyway(open_gate):
    asked = []
    result = open_gate(ASK, extends="default", approver=asked.append).run(
        "eval('1')\nimport socket"
    )
    assert (result.status, asked) == ("denied", [])


async def hesitate(_request):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("approver", "says"),
    [
        (lambda _: False, "not approved"),
        (lambda _: "no", "not approved"),
        (lambda _: 1, "not approved"),
        (lambda _: 1 / 0, "approver failed"),
        (lambda _: exit(), "approver failed"),
        (lambda _: not threading.Event().wait(3), "in time"),
        (hesitate, "in time"),
    ],
)
def test_anything_but_a_timely_true_is_a_no(open_gate, approver, says):
    gate = open_gate(ASK, "budgets.action.approval_time = '500ms'", approver=approver)
    result = gate.run("eval('1')")
    assert result.status == "denied"
    assert says in result.observation


def test_an_async_approver_runs_on_the_callers_loop_in_its_context(open_gate):
    user = contextvars.ContextVar("user")
    seen = []

    async def approver(_request):
        seen.append((asyncio.get_running_loop(), user.get(None)))
        return True

    gate = open_gate(ASK, approver=approver)

    async def main():
        user.set("ann")
        assert (await gate.arun("eval('1')")).value == 1
        assert seen == [(asyncio.get_running_loop(), "ann")]

    asyncio.run(main())
    assert value_of(gate, "eval('2')") == 2
