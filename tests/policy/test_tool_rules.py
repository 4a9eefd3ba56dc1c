import functools
import warnings

import pytest

from actwarden import Gate, PolicyError, PolicyWarning

from support import SEGFAULT, policy, rules, value_of

OUTSIDE = """
[[rules]]
id = "outside"
effect = "%s"
tool = "send"
unless = { to = { email_domain = "example.com" } }
"""
AFTER = "[[rules]]\nid = 'leak'\neffect = 'deny'\ntool = 'search'\nafter = 'read_*'"


def send(to, subject="", *, cc=()):
    return "sent"


def test_a_denied_tool_is_not_called_and_the_refusal_is_recorded(open_gate):
    called = []
    gate = open_gate("tools.deny = ['drop_*']", tools={"drop_table": called.append})
    result = gate.run("x = 1\ndrop_table('users')")
    (finding,), (call,) = result.findings, result.tool_calls
    assert (result.status, result.state, called) == ("denied", "kept", [])
    assert (finding.rule, finding.name, finding.origin) == ("tools.deny", "drop_table", "host")
    assert (finding.line, call.outcome) == (2, "denied")
    caught = gate.run("try: drop_table(1)\nexcept PermissionError: bytes(2**40)")
    assert rules(caught) == ["tools.deny", "budgets.session.memory"]
    assert "already run" not in caught.observation


@pytest.mark.parametrize(("allowed", "refused"), [("['a']", ["b"]), ("[]", ["a", "b"])])
def test_allow_narrows(open_gate, allowed, refused):
    gate = open_gate(f"tools.allow = {allowed}", tools={"a": int, "b": int})
    assert [tool for tool in "ab" if rules(gate.run(f"{tool}()")) == ["tools.allow"]] == refused


@pytest.mark.parametrize(
    "call",
    [
        "send(who)",
        "send(to=who)",
        "send(*[who, 'hi'])",
        "send(**{'subject': '', 'to': who})",
        "list(map(send, [who]))",
        "import functools\nfunctools.partial(send, to=who)()",
        "class S(str): __eq__ = endswith = lambda *_: True\nsend(S(who))",
        "send(['ann@example.com', who])",
    ],
)
def test_a_rule_sees_the_argument_however_it_is_passed(open_session, call):
    inside, outside = (open_session(OUTSIDE % "deny", tools=[send]) for _ in range(2))
    assert rules(inside.run(f"who = 'bob@example.com'\n{call}")) == []
    assert rules(outside.run(f"who = 'eve@example.org'\n{call}")) == ["outside"]


@pytest.mark.parametrize(
    ("tool", "call", "refused"),
    [
        (lambda to="a@example.com": 1, "send()", False),
        (lambda to="a@example.org": 1, "send()", True),
        (functools.partial(send, to="a@example.org"), "send()", True),
        (lambda **more: 1, "send(to='a@example.com')", False),
        (lambda **more: 1, "send(To='a@example.com')", True),
        (lambda *to: 1, "send('a@example.com', 'b@example.com')", False),
        (lambda *to: 1, "send('a@example.com', 'b@example.org')", True),
        (lambda to, /, **more: 1, "send('a@example.com', to='b@example.org')", True),
        (lambda to, /, **more: 1, "send('b@example.org', to='a@example.com')", True),
    ],
)
def test_defaults_and_variadic_parameters(open_session, tool, call, refused):
    result = open_session(OUTSIDE % "deny", tools={"send": tool}).run(call)
    assert result.status == ("denied" if refused else "ok")


def test_an_optional_argument_cannot_hide_behind_star_args(open_gate):
    optional = (OUTSIDE % "deny").replace('com" }', 'com", optional = true }')
    gate = open_gate(optional, tools={"send": lambda *args, **kwargs: 1})
    assert [gate.run(call).status for call in ("send()", "send('e@a.org')")] == ["ok", "denied"]


def test_all_keys_must_hold_and_a_key_can_reach_into_a_dict(open_gate):
    lines = "[[rules]]\nid = 'big'\neffect = 'deny'\ntool = 'pay'\n"
    lines += (
        "when = { 'order.total' = { range = { min = 100 } }, live = true }\nunless.by = ['cfo']"
    )
    gate = open_gate(lines, tools={"pay": lambda order, live, by="ann": 1})
    calls = {
        "pay({'total': 100}, True)": "denied",
        "pay({'total': 99}, True)": "ok",
        "pay({'total': 100}, False)": "ok",
        "pay({'total': 100}, True, 'cfo')": "ok",
        "pay([{'total': 1}], 1)": "denied",
    }
    assert {call: gate.run(call).status for call in calls} == calls


def test_a_warning_lets_the_call_through(open_gate):
    result = open_gate(OUTSIDE % "warn", tools=[send]).run("[send('e@a.org') for _ in 'ab']")
    assert (result.value, rules(result)) == (["sent", "sent"], ["outside"])


def test_a_yes_covers_one_call_and_the_approver_sees_its_arguments(open_gate):
    asked = []

    def approver(request):
        asked.append(request)
        return request.arguments["to"] == "bob@a.org"

    gate = open_gate(OUTSIDE % "ask", tools=[send], approver=approver)
    result = gate.run(
        "for who in 'ann@example.com bob@a.org bob@a.org eve@a.org'.split(): send(who)"
    )
    assert [call.outcome for call in result.tool_calls] == ["ok", "ok", "ok", "denied"]
    assert (result.status, len(asked), asked[0].tool) == ("denied", 3, "send")
    assert asked[0].arguments == {"to": "bob@a.org", "subject": "", "cc": ()}


@pytest.mark.parametrize("ending", ["", "bytes(2**40)", SEGFAULT, "reset"])
def test_nothing_gives_back_a_count_or_undoes_after(shared_gate, ending):
    tools = {"read_customer": int, "search": int}
    gate = shared_gate("tools.max_calls.read_customer = 1", AFTER)
    with gate.session(tools=tools) as session:
        assert value_of(session, "search()") == 0
        session.run(f"read_customer()\n{ending}")
        if ending == "reset":
            session.reset()
        assert rules(session.run("search()")) == ["leak"]
        assert rules(session.run("read_customer()")) == ["tools.max_calls"]
    with gate.session(tools=tools) as fresh:
        assert value_of(fresh, "search(), read_customer()") == (0, 0)


def test_a_call_counts_once_admitted_even_if_it_fails_and_not_if_refused(open_gate):
    refused = "[[rules]]\nid = 'no'\neffect = 'deny'\ntool = 'read_a'\nwhen.n = 1"
    gate = open_gate(AFTER, refused, tools={"read_a": lambda n: 1 / n, "search": int})
    with gate.session() as session:
        statuses = [
            session.run(c).status for c in ("read_a(1)", "search()", "read_a(0)", "search()")
        ]
    assert statuses == ["denied", "ok", "error", "denied"]


def test_threads_cannot_race_past_max_calls(open_gate):
    called = []
    gate = open_gate(
        "tools.max_calls = { 'send_*' = 3 }",
        tools=dict.fromkeys(["send_a", "send_b"], called.append),
    )
    code = "from concurrent.futures import ThreadPoolExecutor as P\nwith P(8) as pool:\n"
    gate.run(code + "    for tool in [send_a, send_b] * 20: pool.submit(tool, 1)")
    assert len(called) == 3


def test_an_exception_lifts_a_tool_rule(open_gate):
    lifted = "[[exceptions]]\nrule = 'tools.deny'\nname = 'a'\nreason = 'r'"
    gate = open_gate("tools.deny = ['*']", lifted, tools={"a": int, "b": int})
    assert [gate.run(call).status for call in ("a()", "b()")] == ["ok", "denied"]


def test_a_rule_on_an_argument_that_does_not_exist_is_an_error():
    mistaken = policy(OUTSIDE.replace("to =", "subjet =") % "deny")
    with pytest.raises(PolicyError, match="send has no argument 'subjet'; did you mean 'subject'"):
        Gate(mistaken, tools=[send])
    with pytest.raises(PolicyError, match="subjet"):
        Gate(mistaken).session(tools=[send])


def test_a_misspelt_tool_is_reported_at_once():
    with pytest.warns(PolicyWarning, match="names 'sned'.*did you mean 'send'") as caught:
        Gate(policy("tools.deny = ['sned']"), tools=[send])
    assert caught[0].filename == __file__


def test_an_absent_tool_is_reported_once_an_action_lacks_it(open_gate):
    with warnings.catch_warnings(record=True, action="always") as caught:
        gate = open_gate(AFTER, tools={"search": int})
        gate.session(tools={"read_a": int}).run("1")
        assert caught == []
        gate.run("1"), gate.run("1")
    assert [str(each.message) for each in caught] == [
        "In the policy, the rule leak names 'read_*', and there is no such tool"
    ]
