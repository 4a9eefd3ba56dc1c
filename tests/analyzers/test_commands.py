import pytest
from hypothesis import given
from hypothesis import strategies as st

from actwarden import Gate
from actwarden.analyzers.shell import started_by

from support import policy, rules

NO_PUSH = '[[rules]]\nid = "no-push"\neffect = "deny"\nprogram = "git push"'
IMPORTS = "import asyncio, os, shlex, subprocess, sys\n"


def commands(script):
    found = [*started_by(["sh", "-c", script])][1:]
    return [" ".join([each.name, *each.arguments]) + " ..." * (not each.is_whole) for each in found]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("a 1 | b && c || d; e &\nf", ["a 1", "b", "c", "d", "e", "f"]),
        ("cd x && X=1 Y='a b' make -j2", ["make -j2"]),
        ("echo '| no' \"; no\" \\; no # ; no", []),
        ("a > out 2>&1 < in 1 >> log", ["a 1"]),
        (">out a", ["a"]),
        ("if [ -f x ]; then a; else ! b; fi", ["a", "b"]),
        ("for f in x y; do a $f; done", ["a ..."]),
        ("(a; { b; }) | c", ["a", "b", "c"]),
        ("a 'x y' \"z\" \\\n  w", ["a x y z w"]),
        ("a '$x' \"$x\" y", ["a $x ..."]),
        ("a *.py; $b; ./c; x/bin/d; /usr/bin/e", ["a ...", "e"]),
        ("a <<EOF\nno\nEOF", ["a ..."]),
        ("a; b $(no) x; no", ["a", "b ..."]),
        ('a "$(no "; no")"', ["a ..."]),
        ("a `no; no`", ["a ..."]),
        ("x=$(no; no)", []),
        ("x=(no no)", []),
        ("no() { :; }; no", []),
        ("no () { :; }; no", []),
        ("function no { :; }; no", []),
        ("case x in no) no;; esac", []),
        ("for ((i = 0; i < 3; i++)); do :; done", []),
        ("((i++))", []),
        ("[[ a && no ]]", []),
        ("a; . env.sh; no", ["a"]),
        ("command -v no; exec a", ["a"]),
        ("a 'open", ["a ..."]),
        ("bash -euo pipefail -c 'a | b'", ["bash -euo pipefail -c a | b", "a", "b"]),
    ],
)
def test_the_programs_of_a_script(script, expected):
    assert commands(script) == expected


@given(st.text("ab =$'\"\\\n|&;()<>{}#`\0-", max_size=20))
def test_any_script_gives_only_plain_names(script):
    assert all(each.name.strip("ab-") == "" for each in [*started_by(["sh", "-c", script])][1:])


@pytest.fixture(scope="module")
def gate():
    with Gate(policy('programs.allow = ["git", "python"]', NO_PUSH, extends="default")) as opened:
        yield opened


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("subprocess.run(['curl', url])", "programs.allow"),
        ("subprocess.Popen(args=('/usr/bin/curl',))", "programs.allow"),
        ("subprocess.call('curl')", "programs.allow"),
        ("subprocess.check_output('git log | head -3', shell=True)", "programs.allow"),
        ("subprocess.run('curl x'.split())", "programs.allow"),
        ("subprocess.run(shlex.split('git \"push\"'))", "no-push"),
        ("subprocess.run(['bash', '-lc', 'cd x && git push'])", "no-push"),
        ("subprocess.run(['bash', 'run.sh'])", "programs.allow"),
        ("subprocess.getoutput('curl')", "programs.allow"),
        ("os.system(f'git -C x push {remote}')", "no-push"),
        ("os.popen('A=1 curl')", "programs.allow"),
        ("from subprocess import run as r\nr(['git', 'push', *rest])", "no-push"),
        ("await asyncio.create_subprocess_exec('git', 'push')", "no-push"),
        ("await asyncio.create_subprocess_shell('curl')", "programs.allow"),
        ("subprocess.run(['git', 'status'])", None),
        ("subprocess.run([sys.executable, '-V']); os.system('python3 -V')", None),
        ("subprocess.run([name, 'push']); subprocess.run(['git', verb]); os.system(line)", None),
        ("subprocess.run(['curl'], executable='git'); subprocess.run('cd', **options)", None),
        ("subprocess.run('cd', shell=flag); os.system(f'{tool} x'); os.system(f'git{x}')", None),
        ("import multiprocessing\nmultiprocessing.Pool(), os.fork(), os.kill(pid, 9)", None),
        ("import asyncio.subprocess\nasyncio.subprocess.PIPE", None),
    ],
)
def test_a_literal_command_is_judged_by_the_check(gate, code, rule):
    assert rules(gate.check(IMPORTS + code)) == ([rule] if rule else [])


@pytest.mark.slow
def test_a_long_action_gets_the_same_verdict_in_a_helper(gate):
    (finding,) = gate.check("x = 1\n" * 1000 + IMPORTS + "os.system('curl')").findings
    assert (finding.rule, finding.name, finding.line) == ("programs.allow", "curl", 1002)


def test_without_programs_the_process_check_speaks():
    assert rules(Gate("default").check("import os\nos.system('ls')")) == ["process"]


def test_what_a_policy_spells_out_still_holds_with_programs():
    lines = (
        'programs.allow = ["*"]',
        'imports.deny = ["asyncio.subprocess"]',
        'checks.process = "ask"',
    )
    gate = Gate(policy(*lines, extends="default"))
    assert rules(gate.check("import asyncio.subprocess")) == ["imports.deny"]
    assert gate.check("import os\nos.system('ls')").effect == "ask"


def test_a_magic_is_checked_as_the_python_that_it_becomes():
    gate = Gate("notebook")
    (finding,) = gate.check("x = 1\nfiles = !ls -l").findings
    assert (finding.name, finding.line, finding.column) == ("ls", 2, None)
    assert rules(Gate("default").check("!ls")) == ["syntax"]
