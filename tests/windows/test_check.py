"""The check and its helper processes, with Windows's stacks and its standard library."""

from actwarden.analyzers.source import MAX_SOURCE_BYTES

from support import policy, rules


def test_a_source_of_the_largest_size_is_checked(gate):
    code = "x = 1\n" * 3000 + "import socket\n#"
    verdict = gate.check(code.ljust(MAX_SOURCE_BYTES, "#"))
    assert [(each.name, each.line) for each in verdict.findings] == [("socket", 3001)]


def test_a_source_that_is_too_deep_is_refused(gate):
    assert rules(gate.check("1+" * 100_000 + "1")) == ["source.nesting"]


def test_a_rule_on_what_only_linux_has_is_no_mistake():
    denied = "calls.deny = ['os.fork', 'signal.alarm', 'json.laods']"
    (warning,) = policy(denied, extends="notebook").unmatched()
    assert "json.laods" in warning
