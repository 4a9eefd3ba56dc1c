"""Trying a policy on history, and learning one from it."""

import inspect
import json
import socket
from collections import namedtuple
from decimal import Decimal
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from actwarden import AuditError, Gate, Policy, Record
from actwarden.audit import History, learn, replay
from actwarden.policy.decide.tool_rules import ToolJudge
from actwarden.policy.decide.violations import ExceptionFilter
from actwarden.policy.engine import CallPast
from actwarden.runtime_guard.monitor.connections import Connections
from actwarden.telemetry.arguments import ArgumentEncoder, decode
from actwarden.testing import Suite

from support import policy

pytestmark = pytest.mark.filterwarnings("ignore::actwarden.PolicyWarning")

CALLED = []
TOOLS = {
    "send": lambda to, body="": CALLED.append(to),
    "read": lambda: "data",
    "search": lambda text: [],
}


def rule(effect, *lines, name="r"):
    return "\n".join(["[[rules]]", f'id = "{name}"', f'effect = "{effect}"', *lines])


INSIDE = rule("deny", 'tool = "send"', 'unless.to.email_domain = "example.com"')


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Runs sessions, and gives their history twice: from an audit log and from a trace file."""
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    log, trace, provider = tmp_path / "log", tmp_path / "trace", TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(trace)))
    options = {"audit_log": log, "tracer_provider": provider}

    def run(under, *sessions, approver=None):
        with Gate(under, tools=TOOLS, approver=approver, **options) as gate:
            for actions in sessions:
                with gate.session() as session:
                    for code in actions:
                        session.reset() if code is None else session.run(code)
        return History(log), History(trace)

    yield run
    provider.shutdown()


def changes(history, *lines, extends="default"):
    judged = replay(history, policy(*lines, extends=extends))
    return [
        (each.action.start.action, each.request.call if each.request else 0, each.change.value)
        for each in judged
        if each.change != "unchanged"
    ]


def test_it_lists_what_is_newly_allowed_and_refused_and_runs_nothing(record):
    actions = ["import csv", "import socket", "send('a@example.com')\nsend('e@example.org')", "1 +"]
    old = policy('tools.deny = ["search"]', extends="default")
    histories = record(old, [*actions, "search('x')"])
    CALLED.clear()
    for history in histories:
        assert [each.change for each in replay(history, old)] == ["unchanged"] * 8
        assert changes(history, 'imports = { allow = ["socket"], deny = ["csv"] }', INSIDE) == [
            (1, 0, "newly refused"),
            (2, 0, "newly allowed"),
            (3, 2, "newly refused"),
            (5, 1, "newly allowed"),
        ]
        assert CALLED == []


def test_names_follow_the_session_its_rollbacks_and_its_resets(record):
    actions = ["import math as m", "m = None\nbytearray(10**12)", "m.sqrt(4)", None, "m.sqrt(4)"]
    for history in record("default", actions, ["m.sqrt(4)"]):
        assert changes(history, 'calls.deny = ["math.sqrt"]') == [(3, 0, "newly refused")]


def test_counts_and_after_follow_the_new_policy(record):
    tries = "for n in range(4):\n    try: search(n)\n    except PermissionError: pass"
    for history in record(policy("tools.max_calls.search = 2"), [tries], ["read()", "send('a')"]):
        assert changes(history, "tools.max_calls.search = 3") == [(1, 3, "newly allowed")]
        closed = ["tools.max_calls.search = 2", rule("deny", 'tool = "send"', 'after = "read"')]
        assert changes(history, *closed) == [(2, 1, "newly refused")]
        assert changes(history, 'tools.deny = ["read"]', *closed) == [(1, 1, "newly refused")]
        # Nobody knows what the approver would have said.
        asked = rule("ask", 'tool = "read"', name="s")
        assert changes(history, *closed, asked) == [(1, 1, "newly refused"), (2, 1, "unknown")]


def test_an_answered_question_is_no_change(record):
    lines = [
        'checks.dynamic-code = "ask"',
        rule("ask", 'tool = "read"'),
        rule("deny", 'tool = "send"', 'after = "read"', name="s"),
    ]
    for history in record(
        policy(*lines), ["eval('1')", "read()", "send('a')"], approver=lambda _: True
    ):
        assert changes(history, *lines) == []


def test_masked_evidence_is_unknown_only_where_a_rule_needs_it(record):
    old = policy('telemetry.mask = ["send.body"]')
    for history in record(old, ["send('e@example.org', 'x')", "send('a@example.com', 'x')"]):
        assert changes(history, INSIDE) == [(1, 1, "newly refused")]
        both = rule("deny", 'tool = "send"', 'when = { body.regex = "y", to.glob = "*.org" }')
        assert changes(history, both) == [(1, 1, "unknown")]


def test_hashed_or_redacted_code_is_unknown(record):
    record(policy('telemetry.code = "hash"'), ["import os"])
    for history in record("default", ["password = 'hunter22'\nimport os as o", "o.getcwd()"]):
        assert changes(history, 'calls.deny = ["os.getcwd"]') == [
            (1, 0, "unknown"),
            (1, 0, "unknown"),
            (2, 0, "newly refused"),
        ]


def test_a_session_whose_start_is_missing_is_unknown(tmp_path):
    log = tmp_path / "log"
    with Gate(tools=TOOLS, audit_log=log) as gate, gate.session() as session:
        session.run("import os as o\nread()")
        log.unlink()
        session.run("o.getcwd()\nsend('a')\nsearch('a')")
    closed = rule("deny", 'tool = "send"', 'after = "read"')
    assert changes(History(log), closed) == [(2, 0, "unknown"), (2, 1, "unknown")]


def test_connections_and_budgets_are_judged_too(record):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        allow = f'network.allow = ["127.0.0.1:{port}"]'
        connect = f"import socket\nsocket.create_connection(('127.0.0.1', {port})).close()"
        histories = record(
            policy(allow), [connect, "import time\ntime.sleep(0.3)", "read(); read()"]
        )
    for history in histories:
        assert changes(history, allow, extends="kernel-only") == []
        assert changes(history, extends="kernel-only") == [(1, 1, "newly refused")]
        slow = changes(history, allow, 'budgets.action.wall_time = "0.2s"', extends="kernel-only")
        assert (2, 0, "newly refused") in slow
        many = changes(history, allow, "budgets.action.tool_calls = 1", extends="kernel-only")
        assert many == [(3, 0, "newly refused")]
        learned = Policy.loads(learn(history, policy(allow)).policy)
        assert learned.network.allow == (f"127.0.0.1:{port}",)
        assert (
            Policy.loads(learn(history, policy('network.allow = ["*"]')).policy).network.allow == ()
        )


def test_an_address_that_was_refused_can_be_newly_allowed(record):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        connect = f"import socket\nsocket.create_connection(('localhost', {port}))"
        histories = record(policy(f'network.allow = ["localhost:{port}"]'), [connect])
    for history in histories:
        assert changes(history, f'network.allow = ["localhost:{port}"]') == []
        both = f'network.allow = ["localhost:{port}", "127.0.0.1:{port}"]'
        assert changes(history, both) == [(1, 1, "newly allowed")]


def test_a_question_that_an_address_raised_is_replayed(record, monkeypatch):
    monkeypatch.setattr(Connections, "resolve", lambda *_: ["127.0.0.1"])
    with socket.create_server(("127.0.0.1", 0)) as server:
        port, answers = server.getsockname()[1], [False, True]
        allow = f'network.allow = ["db.test:{port}", "127.0.0.1:{port}"]'
        asking = rule("ask", 'network = "127.0.0.1"')
        connect = f"import socket\nsocket.create_connection(('db.test', {port}))"
        histories = record(policy(allow, asking), [connect] * 2, approver=lambda _: answers.pop(0))
    for history in histories:
        assert changes(history, allow, asking) == []
        assert changes(history, allow) == [(1, 1, "newly allowed"), (2, 1, "newly allowed")]


def test_events_that_a_trace_dropped_are_unknown(record):
    code = (
        "import socket\nfor _ in range(140):\n"
        "    try: socket.create_connection(('127.0.0.1', 1))\n    except OSError: pass"
    )
    allow = 'network.allow = ["127.0.0.1:2"]'
    for history in record(policy(allow), [code]):
        found = changes(history, allow)
        assert found == ([] if history.integrity else [(1, 0, "unknown")])


def test_calls_after_a_rotation_are_judged(tmp_path):
    log = tmp_path / "log"
    with Gate(tools={**TOOLS, "rotate": log.unlink}, audit_log=log) as gate:
        gate.run("read()\nrotate()\nsend('a')\nsearch('a')")
    closed = rule("deny", 'tool = "search"', 'after = "read"')
    expected = [(1, 0, "unknown"), (1, 3, "newly refused"), (1, 4, "unknown")]
    assert changes(History(log), 'tools.deny = ["send"]', closed) == expected


def test_denials_and_wrong_calls_count_against_new_budgets(record):
    wrong = "try: read(1)\nexcept TypeError: read()"
    old = "budgets.session.denials = 2"
    for history in record(
        policy(old, extends="default"), ["eval('1')", wrong, "import socket", "1"]
    ):
        assert changes(history, old) == []
        assert changes(history, "budgets.session.denials = 3") == [(4, 0, "newly allowed")]
        assert changes(history, "budgets.session.denials = 1") == [(2, 0, "newly refused")]
        assert changes(history, old, "budgets.action.tool_calls = 1") == [(2, 0, "newly refused")]
        learned = Policy.loads(learn(history, Policy.load("default"), headroom=1).policy)
        assert learned.budgets.action.tool_calls == 2


MATCHERS = [
    'equals = "a"', "equals = 1", "equals = true", "one_of = [1.5, 'a']", 'glob = "/a*"',
    'regex = "a"', "range.min = 1", "length.max = 1", "items.max = 1", 'path_under = "/a"',
    'equals = "a", optional = true', "range.max = 0.1",
]  # fmt: skip
JUDGES = [
    ToolJudge(
        each := Policy.loads(rule("deny", 'tool = "t"', f'{clause}."{key}" = {{ {matcher} }}')),
        ExceptionFilter(each),
    )
    for matcher in MATCHERS
    for clause in ("when", "unless")
    for key in ("x", "x.k")
]
Pair = namedtuple("Pair", "k other")
SCALARS = st.sampled_from(
    [
        *(
            None,
            True,
            0,
            1,
            1.5,
            2**70,
            10**400,
            float("nan"),
            Decimal("1.5"),
            Decimal("NaN"),
            b"a",
        ),
        *("", "a", "A ", "/a/b", "\ud800", "a" * 20_000, "sk-" + "a" * 30, PurePosixPath("/a"), 1j),
        *(PureWindowsPath("a"), np.float32(0.1)),
    ]
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner)
        | st.builds(Pair, inner, inner)
        | st.dictionaries(st.sampled_from(["k", "$", 1, (1,)]), inner, max_size=2)
        | inner.map(lambda value: Record("R", {"k": value}))
    ),
    max_leaves=4,
)


@given(VALUES, st.sampled_from([lambda x: 0, lambda **more: 0]))
def test_a_recorded_argument_is_judged_as_the_real_one_or_not_at_all(value, tool):
    real = inspect.signature(tool).bind(x=value)
    text = json.dumps(ArgumentEncoder([]).encode("t", real))
    recorded = decode(json.loads(text))
    for judge in JUDGES:
        least, most = (
            len(judge.violations("t", recorded, CallPast({}), certain=c)) for c in (True, False)
        )
        assert least <= len(judge.violations("t", real, CallPast({}))) <= most
        assert least == most or '"$"' in text


SEEN = [
    "import os.path\nfrom json import dumps\nprint(dumps(os.getcwd()))",
    "for n in range(3): search(n)\nsend('a@example.com')\nfinal_answer(1)",
    "import socket, csv",
    "send('e@example.org')",
    "try: __import__('cs' + 'v')\nexcept ImportError: pass",
    "read()",
]


@pytest.mark.slow
@pytest.mark.parametrize("calls", [False, True])
def test_what_is_learned_admits_what_was_seen_and_no_more(record, tmp_path, calls):
    old = policy(
        'checks.dynamic-code = "allow"',
        'tools.deny = ["read"]',
        'calls.deny = ["os.remove"]',
        INSIDE,
        extends="default",
    )
    for history in record(old, SEEN):
        learned = learn(history, old, calls=calls)
        new = Policy.loads(learned.policy)
        assert new.imports.allow == ("json", "os")
        assert (new.tools.allow, dict(new.tools.max_calls)) == (
            ("search", "send"),
            {"search": 6, "send": 2},
        )
        assert (new.budgets.action.tool_calls, new.budgets.session.actions) == (8, 12)
        assert (new.rules, new.calls.deny, new.tools.deny) == (old.rules, old.calls.deny, ("read",))
        assert "only a worker says they were used: csv" in learned.policy.replace("\n# ", " ")
        assert {each.change for each in replay(history, new)} == {"unchanged"}
        with Gate(new, tools=TOOLS) as gate, gate.session() as session:
            statuses = [session.run(code).status for code in [*SEEN, "len('a')"]]
        assert statuses == [
            "ok",
            "ok",
            "denied",
            "denied",
            "ok",
            "denied",
            "denied" if calls else "ok",
        ]
        (tmp_path / "learned.toml").write_text(learned.policy)
        (tmp_path / "learned.test.toml").write_text(learned.tests)
        with Suite(tmp_path / "learned.test.toml") as suite:
            assert [case.expect for case in suite.cases] == ["allow"] * 2 + ["deny"] * 3
            assert [
                each.explanation() for each in map(suite.run, suite.cases) if not each.passed
            ] == []


def test_learning_lifts_no_denial_and_raises_no_limit(record):
    old = policy(
        'mode = "audit"',
        'budgets.action.wall_time = "2s"',
        "tools.max_calls.read = 1",
        extends="default",
    )
    record(old, ["import socket", "eval('1')", "import math\nread()"])
    for history in record("kernel-only", ["import subprocess\nexec('1')"]):
        new = Policy.loads(learn(history, old, headroom=100).policy)
        assert (new.mode, new.imports.allow) == ("enforce", ("math",))
        assert (new.budgets.action.wall_time, new.tools.max_calls["read"]) == (2, 1)
        assert not Gate(new).check("exec('1')").allowed


def test_the_logs_own_policy_is_narrowed_and_unused_checks_come_on(tmp_path):
    log = tmp_path / "log"
    with Gate(policy('budgets.action.output = "1500B"'), audit_log=log) as gate:
        gate.run("import socket  # \x9b\u202c\neval('1')")
    learned = learn(History(log))
    new = Policy.loads(learned.policy)
    assert (new.imports.allow, new.budgets.action.output) == (("socket",), 1500)
    assert [Gate(new).check(c).allowed for c in ("eval('1')", "().__class__.__subclasses__()")] == [
        True,
        False,
    ]
    assert learned.tests.isascii()


def test_a_function_that_is_only_named_stays_callable(record):
    code = "import os\nfor each in (os.mkdir, os.rmdir): each('q')\nos"
    for history in record("default", [code]):
        new = Policy.loads(learn(history, Policy.load("default"), calls=True).policy)
        assert new.calls.allow == ("os.mkdir", "os.rmdir")


@pytest.mark.parametrize(
    ("policies", "cause"),
    [(["", "mode = 'audit'"], "2 policies"), (["runtime.env.API_KEY = 'a'"], "only in part")],
)
def test_learning_does_not_guess_the_policy(tmp_path, policies, cause):
    for line in policies:
        with Gate(policy(line), audit_log=tmp_path / "log") as gate:
            gate.run("1")
    with pytest.raises(AuditError, match=cause):
        learn(History(tmp_path / "log"))


def test_there_is_nothing_to_learn_from_refusals_alone(record):
    for history in record("default", ["import socket"]):
        with pytest.raises(AuditError, match="nothing to learn"):
            learn(history, Policy.load("default"))
