"""The decision on each program as it starts, and the records of it."""

import json
import threading
import types

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from actwarden import Gate, Policy, PolicyWarning, Program, audit
from actwarden.actions.programs import ProgramList
from actwarden.analyzers import CommandLine
from actwarden.cli.span_lines import SpanLines

from support import policy, rules

RULES = """
rules = [
  { id = "ask-touch", effect = "ask", program = "touch" },
  { id = "no-secret", effect = "deny", program = "cat secret" },
  { id = "late", effect = "deny", program = "ls", after = "read" },
  { id = "slow", effect = "warn", program = "cat big" },
]
"""
ALLOW = 'programs.allow = ["cat", "ls", "touch"]'
# The check cannot read what `sh` is given.
SH = "import subprocess\ndef sh(line): return subprocess.run(line, shell=True).returncode\n"


def under(*lines):
    return policy(*lines, RULES, extends="default")


@pytest.fixture(scope="module")
def person():
    return types.SimpleNamespace()


@pytest.fixture(scope="module")
def gate(person):
    with Gate(under(ALLOW), tools={"read": int}, approver=lambda r: person.answer(r)) as opened:
        yield opened


def test_each_program_of_a_shell_is_judged_and_listed(gate):
    result = gate.run(SH + "sh('ls -a'), sh('mkdir made'), sh('cat -n secret'), sh('cat big')")
    assert rules(result) == ["programs.allow", "no-secret", "slow"]
    assert result.value[0] == 0
    assert [each for each in result.programs if each.name != "sh"] == [
        Program("ls", ("-a",), True),
        Program("mkdir", ("made",), False),
        Program("cat", ("-n", "secret"), False),
        Program("cat", ("big",), True),
    ]


def test_a_refusal_that_ends_the_action_is_a_denial(session):
    result = session.run("import subprocess\nsubprocess.run(['mk' + 'dir', 'made'])")
    assert (result.status, rules(result), session.state.denials) == (
        "denied",
        ["programs.allow"],
        1,
    )
    assert not (session.workspace / "made").exists()


def test_a_rule_waits_for_its_tool(gate):
    result = gate.run(SH + "sh('ls'), read(), sh('ls') != 0")
    assert (result.value, rules(result)) == ((0, 0, True), ["late"])


def test_an_answer_covers_one_command(session, person):
    asked = []
    person.answer = lambda request: asked.append(request.command) or "no" not in request.command
    session.run(SH + "for name in 'yes', 'no', 'yes', 'no': sh(f'touch {name}')")
    assert asked == [("touch", "yes"), ("touch", "no")]
    assert [path.name for path in session.workspace.iterdir()] == ["yes"]


def test_a_literal_command_is_asked_about_once_and_covers_no_other(session, person):
    asked = []
    person.answer = lambda request: asked.append(request.command) or request.command is None
    result = session.run(SH + "subprocess.run(['touch', 'seen'])\nsh('touch unseen')")
    assert asked == [None, ("touch", "unseen")]
    assert [path.name for path in session.workspace.iterdir()] == ["seen"]
    assert [(each.origin, each.enforced) for each in result.findings] == [
        ("static", False),
        ("host", True),
    ]


def test_a_program_that_waits_when_the_action_ends_is_asked_about_in_the_next(session, person):
    is_asked, is_over = threading.Event(), threading.Event()
    person.answer = lambda _: is_asked.set() or not is_over.wait(20)
    session.update(tools={"until_asked": lambda: is_asked.wait(20)})
    start = "import subprocess, time\nchild = subprocess.Popen('touch' + ' late', shell=True)\n"
    first = session.run(start + "time.sleep(0.3)\nuntil_asked()")
    is_over.set()
    assert (first.value, rules(first), session.state.denials) == (True, [], 0)
    person.answer = lambda _: True
    second = session.run("child.wait()")
    assert (second.value, second.programs) == (0, (Program("touch", ("late",), True),))


def test_audit_mode_records_and_goes_on():
    with Gate(under('mode = "audit"', ALLOW), tools={"read": int}) as gate:
        result = gate.run(SH + "sh('mkdir made'), sh('touch x')")
    assert result.value == (0, 0)
    assert [(f.rule, f.enforced) for f in result.findings] == [
        ("programs.allow", False),
        ("ask-touch", False),
    ]


def test_the_list_is_bounded_and_keeps_room_for_refusals():
    started = ProgramList()
    for _ in range(1500):
        started.add(CommandLine("true", ()), allowed=True)
    started.add(CommandLine("curl", ("x" * 5000, "y")), allowed=False)
    assert started.programs[1000:] == [Program("curl", ("x" * 4096 + "...",), False)]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, provider = tmp_path_factory.mktemp("recorded"), TracerProvider()
    with pytest.MonkeyPatch.context() as patch, (folder / "trace").open("w") as file:
        patch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
        provider.add_span_processor(SimpleSpanProcessor(SpanLines(file)))
        options = {"audit_log": folder / "log", "tracer_provider": provider, "tools": {"read": int}}
        with Gate(under(ALLOW), **options) as gate:
            gate.run(SH + "sh('ls'), sh('mkdir x'), sh('cat --to' + 'ken hunter2')")
    return folder


@pytest.mark.parametrize("file", ["log", "trace"])
def test_replay_judges_recorded_programs(recorded, file):
    other = policy(
        'programs.allow = ["cat", "mkdir"]',
        'rules = [{id = "x", effect = "deny", program = "cat x"}]',
        extends="default",
    )
    judged = audit.replay(audit.History(recorded / file), other)
    changes = {j.request.program: j.change for j in judged if j.kind == "program"}
    assert changes == {
        "sh": "unchanged",
        "ls": "newly refused",
        "mkdir": "newly allowed",
        "cat": "unknown",
    }


def test_the_commands_show_programs_and_no_secret(recorded, actwarden):
    shown = actwarden("audit", "show", "--full", str(recorded / "log")).stdout
    assert "program denied: mkdir x" in shown
    assert "program allowed: cat --token '[redacted]'" in shown


def test_learning_keeps_the_programs_that_ran(recorded):
    learned = Policy.loads(audit.learn(audit.History(recorded / "log")).policy)
    assert learned.programs.allow == ("cat", "ls")


def test_hashed_code_keeps_arguments_out_of_the_log(tmp_path):
    hashed = policy(ALLOW, 'telemetry.code = "hash"', extends="default")
    with Gate(hashed, audit_log=tmp_path / "log") as gate:
        gate.run(SH + "sh('ls -d confidential')")
    (action,) = audit.History(tmp_path / "log")
    assert [each.program for each in action.programs] == ["sh", "ls"]
    assert "confidential" not in (tmp_path / "log").read_text()


def test_a_wrapper_refuses_literal_commands_and_says_that_it_judges_no_others(gate):
    with pytest.warns(PolicyWarning, match=r"programs\.allow.*the rule no-secret"):
        execute = gate.wrap(lambda code: "ran", confined=True, on_refusal=rules)
    assert execute("import os\nos.system('ls')") == "ran"
    assert execute("os.system('curl')") == ["programs.allow"]


def test_policy_tests_judge_written_and_computed_commands(actwarden, tmp_path):
    (tmp_path / "p.toml").write_text(f'extends = "default"\n{ALLOW}\n{RULES}')
    case = "[[cases]]\nname = '{0}'\ncode = {1}\nexpect = '{2}'\nrule = '{0}'\nrun = {3}\n"
    cases = [
        ("no-secret", json.dumps("import os\nos.system('cat secret')"), "deny", "false"),
        ("ask-touch", json.dumps(SH + "sh('touch x')"), "ask", "true"),
        ("programs.allow", json.dumps(SH + "sh('mkdir x')"), "deny", "true"),
        ("slow", json.dumps(SH + "sh('cat big')"), "warn", "false"),
    ]
    tests = "policy = 'p.toml'\ntools.read = {}\n" + "".join(case.format(*c) for c in cases)
    (tmp_path / "p.test.toml").write_text(tests)
    said = actwarden("test").stdout
    assert "slow shows only in a run" in said
    assert "p.toml: programs.allow ls" in said
    assert said.endswith("3 passed, 1 failed\n")
