"""No argument or name that an action chooses can hold up the host."""

import itertools
import random
import re
import time
import tracemalloc
import unicodedata
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actwarden.rules.patterns import NamePatterns

from support import policy, rules

MATCHERS = [
    *("equals = 'users'", "one_of = ['a', 0.1]", "range.min = 0.1", "glob = '*a*b*.csv'"),
    *("regex = '(a+)+b'", "email_domain = 'a.org'", "url_host = 'a.org'", "path_under = '/a'"),
]
SHAPES = {
    "marks": lambda n: "a" + "\u0315" * (n // 2) + "\u0316" * (n // 2),
    "marks that decompose": lambda n: "\u0f73" * n,
    "runs of marks": lambda n: ("a" + "\u0315" * 50 + "\u0316" * 50) * (n // 100),
    "ligatures": lambda n: "\ufdfa" * (n // 8),
    "mixed": lambda n: "".join(random.Random(n).choices("ab/.\\ @\u0315\u1100\u1161\xe9", k=n)),
    "steps": lambda n: "/a" * (n // 2),
    "labels": lambda n: "http://" + "a." * (n // 2),
    "int": lambda n: 1 << 8 * n,
    "decimal": lambda n: Decimal("0." + "1" * n),
    "items": lambda n: ["b"] * (n // 200),
}


def rule(text, tool="t"):
    return f"[[rules]]\nid = '{tool}'\neffect = 'deny'\ntool = '{tool}'\nwhen.a = {{ {text} }}"


def matcher(text):
    return policy(rule(text)).rules[0].when["a"]


@pytest.fixture(scope="module")
def judge():
    matchers = [matcher(text) for text in MATCHERS]
    return lambda value: [(each.may_match(value), each.surely_matches(value)) for each in matchers]


def cpu_seconds(work, *arguments):
    began = time.thread_time()
    work(*arguments)
    return time.thread_time() - began


def peak_bytes(work, *arguments):
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", SHAPES)
def test_time_and_memory_grow_no_faster_than_the_value(judge, shape):
    small, large = SHAPES[shape](1000), SHAPES[shape](16_000)
    # Sixteen times the size would take 256 times as long if the work were quadratic.
    assert cpu_seconds(judge, large) < 64 * cpu_seconds(judge, small) + 0.1
    assert peak_bytes(judge, large) < 64 * 16_000


def test_a_text_over_the_limit_is_not_read_and_makes_the_rule_apply(judge):
    text = "b" * (2**22 + 1)
    assert set(judge(text)) == {(True, False)}
    assert peak_bytes(judge, text) < 2**16
    assert not matcher("length.max = 9").may_match(text)


@pytest.mark.parametrize(
    "text", ["glob = '*secret*'", "regex = '(?i)top.{0,200}secret'", r"regex = '\bsecret\b'"]
)
def test_a_long_mail_is_still_judged(text):
    body = "Dear Zoë, the café opens at nine.\n" * 30_000
    assert not matcher(text).may_match(body)
    assert matcher(text).may_match(f"{body}top secret")
    assert not matcher("equals = 'users'").may_match(body)


def test_a_long_text_matches_in_any_unicode_form():
    rng = random.Random(0)
    letters = (
        "aA \xe9\u0301\u0316\u0315\u1100\u1161\u11a8\uac00\u0b47\u0b3e\uff76\uff9e\u0f73\ufb01"
    )
    for _ in range(30):
        text = "".join(rng.choices(letters, k=2000))
        tested = matcher(f"equals = '{unicodedata.normalize('NFKC', text)}'")
        assert (tested.may_match(text), tested.may_match(f"{text}x")) == (True, False)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("path_under = '/b'", "['/a' * 2000] * 2000"),
        ("regex = 'a.{0,900}[cd]'", "''.join(random.choices('ab', k=40_000)) * 100"),
    ],
)
def test_the_deadline_ends_a_long_judgement_before_the_tool_runs(open_gate, tmp_path, text, value):
    called = []
    gate = open_gate(
        "budgets.action.total_time = '500ms'",
        rule(text),
        tools={"t": lambda a: called.append(a)},
        audit_log=tmp_path / "log",
    )
    began = time.thread_time()
    result = gate.run(f"import random\nt({value})")
    assert (rules(result), called) == (["budgets.action.total_time"], [])
    assert time.thread_time() - began < 3


def test_a_pattern_with_many_stars_is_quick_on_a_long_name():
    patterns = NamePatterns(["*a*a*a*b"])
    assert cpu_seconds(patterns.match, "a" * 300) < 0.1
    assert patterns.match("a" * 300 + "b.c") == "a" * 300 + "b"


@settings(max_examples=50)
@given(st.text("ab.*", min_size=1, max_size=7))
def test_a_pattern_covers_what_trying_every_place_would(pattern):
    every_place = re.compile(".*?".join(map(re.escape, pattern.split("*"))) + r"(?=\.|\Z)")
    patterns = NamePatterns([pattern])
    for name in map("".join, itertools.product("ab.", repeat=4)):
        found = every_place.match(name)
        assert patterns.match(name) == (found and (found[0] or name))
