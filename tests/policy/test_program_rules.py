import shlex

import pytest

from actwarden import PolicyError
from actwarden.analyzers import CommandLine
from actwarden.policy.engine import PolicyEngine

from support import policy

NO_PUSH = '[[rules]]\nid = "no-push"\neffect = "deny"\nprogram = "git push"'


def broken(line, *lines, allow='["git", "python"]', called=(), certain=False, **options):
    loaded = policy(f"programs.allow = {allow}", *lines)
    name, *arguments = shlex.split(line)
    command = CommandLine(name, tuple(arguments), **options)
    judge = PolicyEngine(loaded).programs
    return [each.rule for each in judge.violations(command, called, certain=certain)]


@pytest.mark.parametrize(
    "line",
    [
        *("git status", "python3 -V", "sh -c ls", "bash -lc ls", "/bin/sh -ec ls"),
        *("bash -e -c ls", "bash --norc -euo pipefail -c ls"),
    ],
)
def test_a_listed_program_and_a_shell_with_a_command_may_start(line):
    assert broken(line) == []


@pytest.mark.parametrize(
    "line", ["curl x", "./git", "sh run.sh", "bash", "bash run.sh -c", "./sh -c ls", "sh -- -c"]
)
def test_any_other_program_may_not(line):
    assert broken(line) == ["programs.allow"]
    assert broken(line, allow='["*"]') == []


def test_a_helper_needs_no_entry_but_rules_apply_to_it():
    assert broken("/usr/lib/git-core/git gc", NO_PUSH, is_helper=True) == []
    assert broken("/usr/lib/git-core/git push", NO_PUSH, is_helper=True) == ["no-push"]


def test_without_programs_not_even_a_shell_may_start():
    assert broken("sh -c ls", allow="[]") == ["programs.allow"]


@pytest.mark.parametrize(
    ("line", "applies"),
    [
        ("git push", True),
        ("git push origin main", True),
        ("git -C repo push", True),
        ("git --no-pager -c a=b --git-dir=x push", True),
        ("git", False),
        ("git pushed", False),
        ("git stash push", False),
        ("git commit -m push", False),
        ("git -C repo log push", False),
        ("python push", False),
    ],
)
def test_a_rule_takes_the_first_arguments_after_any_options(line, applies):
    assert broken(line, NO_PUSH) == ["no-push"] * applies


def test_unknown_arguments_leave_a_rule_possible():
    assert broken("git -C", NO_PUSH, is_whole=False) == ["no-push"]
    assert broken("git -C", NO_PUSH, is_whole=False, certain=True) == []
    assert broken("git log", NO_PUSH, is_whole=False) == []


def test_a_rule_can_wait_for_a_tool():
    assert broken("git push", NO_PUSH, 'after = "read_*"') == []
    assert broken("git push", NO_PUSH, 'after = "read_*"', called=["read_mail"]) == ["no-push"]


def test_an_exception_is_read_to_the_letter():
    lifted = '[[exceptions]]\nrule = "no-push"\nname = "git push backup"\nreason = "Ours."'
    assert broken("git push backup main", NO_PUSH, lifted) == []
    for line in ("git push origin", "git push", "git push --repo backup", "git push backups"):
        assert broken(line, NO_PUSH, lifted) == ["no-push"]
    version = '[[exceptions]]\nrule = "programs.allow"\nname = "g++ --version"\nreason = "Safe."'
    assert broken("g++ --version", version) == []
    assert broken("g++ a.cc", version) == ["programs.allow"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (NO_PUSH.replace("git push", "/usr/bin/git"), "without a folder"),
        (NO_PUSH.replace("git push", "git 'push"), "first arguments"),
        (NO_PUSH.replace("git push", ""), "first arguments"),
        (NO_PUSH.replace("git push", "git push *"), "take no *"),
        (NO_PUSH + '\ntool = "x"', "exactly one"),
        ('programs.allow = ["git status"]', "can look at arguments"),
        ('[[exceptions]]\nrule = "process"\nname = "git push"\nreason = "x"', "rule on programs"),
        (NO_PUSH + '\n[[exceptions]]\nrule = "no-push"\nname = "git*"\nreason = "x"', "a program"),
    ],
)
def test_a_mistake_is_named(text, complaint):
    with pytest.raises(PolicyError) as raised:
        policy(text)
    assert complaint in str(raised.value)


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        ("files.workspace = false", ["files.aliases", "files.metadata", "files.undo"]),
        ("runtime.rollback = false", ["files.undo"]),
    ],
)
def test_keys_that_cannot_hold_together_are_refused(line, keys):
    with pytest.raises(PolicyError) as raised:
        policy(line, extends="coding")
    assert [problem.split()[1] for problem in raised.value.problems] == keys


def test_rules_on_programs_are_explained_and_vetted():
    assert policy(NO_PUSH).explain("no-push").summary == "Applies to running git push."
    assert "without programs.allow" in policy(NO_PUSH).unmatched()[0]
    notebook = policy(NO_PUSH, extends="notebook")
    assert notebook.unmatched() == []
    assert notebook.explain("programs.allow").names == ("python",)
    assert notebook.explain("process").effect == "allow"
