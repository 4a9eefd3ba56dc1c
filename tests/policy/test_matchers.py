"""Each value matches, does not, or is odd. An odd one satisfies `when` and fails `unless`."""

import datetime
import ipaddress
import itertools
import json
import uuid
from collections import deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import pytest

from actwarden import ObjectRepr, Record
from actwarden.runtime_guard.wire import values as wire

from support import policy, rules

NAN, INF = float("nan"), float("inf")
ALWAYS_ODD = [None, [], {"a": 1}, ObjectRepr("X", "x"), [[1]], b"a"]

CASES = {
    "equals = 1000": ([1000, 1000.0], [999], ["1000", True, NAN, 1000j]),
    "equals = false": ([False], [True], [0, "false"]),
    "equals = 'users'": (
        ["users"],
        ["orders", ""],
        ["Users", "users ", "\uff55sers", "users\0", 1],
    ),
    "one_of = ['a', 1]": (["a", 1, ["a", 1]], ["b", 2], ["A", "1", " 1.0", True, NAN]),
    "one_of = ['7', 1, false]": (["7", False], ["b", 2, ""], [7, 0, "False", True]),
    "one_of = ['a', 'c']": (["a", ["a", "c"]], ["b"], ["A", 1, True, NAN]),
    "one_of = [1, 2.5]": ([1, 1.0, Decimal("2.50")], [2, Decimal(2)], ["1", True, NAN]),
    "range.min = 999.99": (
        [999.99, 1000, Decimal("999.991"), np.float32(1000), np.float64(999.99), 10**400],
        [999.98, Decimal("999.98"), np.float32(999.98), np.float16(1), np.int8(1)],
        [
            *(Decimal("999.99"), Decimal("999.98" + "9" * 30), Decimal("sNaN")),
            *(np.float32(999.99), np.array(999.99, "f4"), np.float32("nan"), Fraction(99999, 100)),
        ],
    ),
    "range.max = 0.3": ([0.3, Decimal("0.29")], [Decimal("0.31")], [Decimal("0.3"), np.half(0.3)]),
    "range.max = 999.99": ([Decimal("999.99")], [Decimal(1000)], []),
    "equals = 0.1": ([0.1], [Decimal("0.2")], [Decimal("0.1"), np.float32(0.1), Fraction(1, 10)]),
    "one_of = [0.123456789, 1e23]": ([1e23], [10**22], [np.float32(0.123456789), 10**23]),
    "equals = 9007199254740993": ([2**53 + 1], [2**53, 1.5], [float(2**53 + 1)]),
    "equals = './a.txt'": (["./a.txt"], [Path("b.txt")], [Path("./a.txt")]),
    "glob = 'private/*'": (
        ["private/k.txt", Path("private/k.txt")],
        ["public/k.txt", Path("public/k.txt"), "public\\k.txt", "a..b/..c"],
        [PureWindowsPath("private/k.txt"), "private\\k.txt", Path("private/"), "a\\..", ".."],
    ),
    "glob = './private/*'": (["./private/k"], [Path("public/k")], [Path("./private/k")]),
    "regex = 'private/.*'": ([Path("private/k")], [Path("k")], [PureWindowsPath("private/k")]),
    "url_host = 'localhost'": (
        ["http://localhost:1/"],
        ["http://10.0.0.1/", "http://localhost.example.com/"],
        ["http://127.0.0.1/", "http://[::1]/", "http://0.0.0.0/", "http://a.localhost/"],
    ),
    "range = { min = 0, max = 1000 }": (
        [0, 1000, 0.5, (1, 2)],
        [-1, 1000.01, 10**400],
        ["1000", NAN, INF, -INF, True],
    ),
    "glob = 'reports/*.csv'": (
        ["reports/a.csv"],
        ["reports/a.txt", "x/reports/a.csv"],
        ["reports/../a.csv", "x/../reports/a.csv", "Reports/a.csv", "./reports/a.csv", 1],
    ),
    "glob = '*@example.com'": (
        ["a@example.com"],
        ["a@a.org"],
        [
            "e@a.org,a@example.com",
            "a@example.com, e@a.org",
            "root, a@example.com",
            "A <a@example.com>",
        ],
    ),
    "glob = 'a-*.csv'": (["a-1.csv"], ["b.csv"], ["a-/../../b.csv"]),
    "regex = '[0-9]+'": (["12"], ["ab"], [12, "a1", "12\n", "1\ud800"]),
    "regex = '(?i)^select .*'": (["SELECT 1"], ["drop; select 1"], ["select 1;\ndrop"]),
    "regex = '(?m)^[a-z]+$|b'": (["ok"], ["1"], ["ok\n1", "1b1"]),
    "regex = 'drop.table'": (["drop table"], ["table"], ["drop\ntable"]),
    "regex = '(a+)+b'": (["aab"], ["a" * 100_000], []),
    "email_domain = ['example.com', '*.corp.org']": (
        ["a@example.com", "A.b+c@EXAMPLE.com", "Ann Lee <a@example.com>", "a@x.corp.org"],
        ["a@notexample.com", "a@example.com.a.org", "a@x.example.com", "a@corp.org"],
        [
            *(f"e@a.org{between}a@example.com" for between in (",", ";", " ", "\n", "")),
            *("a@example.com,e@a.org", "a@example.com\n", "a@example.com\nBcc: e@a.org"),
            *("e@a.org <a@example.com>", "a@example.com <e@a.org>", '"e@a.org"@example.com'),
            *("e%a.org@example.com", "a.org!e@example.com", "a@example.com.", "example.com", ""),
            *("a@ex\u0430mple.com", "=?utf-8?q?e=40a.org?=@example.com", "a@x.\u212aorp.org"),
        ],
    ),
    "url_host = ['example.com', '127.0.0.1', '::1']": (
        [
            *("https://example.com", "HTTP://Example.com.:8080/a?b=http://a.org#c@d"),
            *("http://127.0.0.1/", "http://[0:0::1]/", "http://[::ffff:7f00:1]/"),
        ],
        ["https://a.org/example.com", "https://example.com.a.org", "https://a.org#@example.com"],
        [
            *("https://example.com@a.org", "https://a.org\\@example.com", "//example.com"),
            *("https://a:b@example.com", "example.com", " https://example.com", "http:example.com"),
            *(
                "https://example.com/ https://a.org",
                "https://exam\tple.com",
                "http://%65xample.com",
            ),
            *(
                "file://example.com/etc/passwd",
                "http://2130706433",
                "http://0x7f.1",
                "http://127.1",
            ),
            *("http://127.0.0.01", "https://example\u3002com", "https://example.com:80.a.org"),
        ],
    ),
    "path_under = '/srv/data'": (
        ["/srv/data", "/srv/data/a/b", "//srv/./data//a"],
        ["/srv/database", "/etc/passwd"],
        [
            *("/srv/data/../a", "/a/../srv/data", "data/a", "~/a", "", "/srv/data/a\0"),
            *("/srv/data/..\\a", "file:///srv/data/a", "/srv/data/%2e%2e/a", "/srv/data/$UP"),
        ],
    ),
    "path_under = 'data'": (["data/a", "./data/a"], ["database"], ["/data/a", "data/../a"]),
}


def matcher(text):
    rule = f"[[rules]]\nid = 'r'\neffect = 'deny'\ntool = 't'\nwhen.a = {{ {text} }}"
    return policy(rule).rules[0].when["a"]


def answers(text, value):
    return matcher(text).may_match(value), matcher(text).surely_matches(value)


@pytest.mark.parametrize("text", CASES)
def test_an_odd_value_satisfies_when_and_fails_unless(text):
    matching, other, odd = CASES[text]
    tested = matcher(text)
    for values, expected in [
        (matching, (True, True)),
        (other, (False, False)),
        ([*odd, *ALWAYS_ODD, [matching[0], other[0]]], (True, False)),
    ]:
        assert [
            v for v in values if (tested.may_match(v), tested.surely_matches(v)) != expected
        ] == []


@pytest.mark.parametrize(
    ("value", "by_length", "by_items"),
    [
        ("ab", 2, 1),
        ("abc", 0, 1),
        (["abc"], 0, 2),
        (["a"] * 3, 2, 0),
        ([], 1, 2),
        ({1: "abc"}, 1, 2),
    ],
)
def test_length_is_of_text_and_items_of_a_collection(value, by_length, by_items):
    assert sum(answers("length.max = 2", value)) == by_length
    assert sum(answers("items.max = 2", value)) == by_items


@pytest.mark.parametrize("value", [None, [], (), "", {}])
def test_an_optional_argument_that_is_absent_is_no_cause(value):
    assert answers("email_domain = 'a.org', optional = true", value) == (False, True)
    assert answers("email_domain = 'a.org', optional = true", 0) == (True, False)


def test_a_link_that_leads_out_of_a_folder_or_into_it_is_odd(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/out").symlink_to(tmp_path)
    (tmp_path / "in").symlink_to(tmp_path / "data")
    for path in ("data/out/secret", "in/a"):
        assert answers(f"path_under = '{tmp_path}/data'", f"{tmp_path}/{path}") == (True, False)


LISTS = {
    "one_of": ["a", "private", "users", "1"],
    "glob": ["private/*", "*@example.com", "/srv/*", "a"],
    "email_domain": ["example.com", "*.corp.org", "a.org"],
    "url_host": ["example.com", "localhost", "::1"],
    "path_under": ["private", "/srv/data", "data", "/etc"],
}


@pytest.mark.parametrize("key", LISTS)
def test_adding_to_a_list_in_when_never_lets_more_through(key):
    samples = [value for case in CASES.values() for kind in case for value in kind]

    def caught(*entries):
        tested = matcher(f"{key} = {json.dumps(entries)}")
        return {n for n, value in enumerate(samples) if tested.may_match(value)}

    alone = [caught(entry) for entry in LISTS[key]]
    assert all(0 < len(each) < len(samples) for each in alone)
    for first, second in itertools.combinations(range(len(alone)), 2):
        assert caught(LISTS[key][first], LISTS[key][second]) == alone[first] | alone[second]


def test_a_mixed_list_still_excuses_what_it_names():
    assert answers("one_of = ['a', 1]", ["a", 1]) == (True, True)
    assert answers("path_under = ['data', '/srv']", ["data/a", "/srv/a"]) == (True, True)
    assert answers("path_under = ['data', '/srv']", "/home/data/a") == (True, False)


def test_any_other_kind_of_value_that_crosses_is_odd():
    others = [
        *(Fraction(1000), 1000j, np.longdouble(1), np.complex64(1), np.timedelta64(1000, "s")),
        *(bytearray(b"users"), np.array(["users"]), np.array([1000]), np.ma.array(1000)),
        *(np.array("users", object), pd.Series([1000]), pd.Index(["users"]), pd.NA, pd.NaT),
        *(pd.DataFrame({"a": [1]}), deque(["users"]), range(1000, 1001), uuid.UUID(int=1000)),
        *(datetime.date.min, datetime.timedelta(1000), ipaddress.ip_address("127.0.0.1")),
        *(Record("R", {"a": 1}), PureWindowsPath("users")),
    ]
    crossed = [wire.decode(wire.encode(each)) for each in others]
    for text in [*CASES, "length.max = 2", "items.max = 0"]:
        tested = matcher(text)
        assert [v for v in crossed if not tested.may_match(v) or tested.surely_matches(v)] == []


def test_a_rule_judges_paths_and_decimals_as_the_tool_gets_them(open_gate):
    head = "[[rules]]\neffect = 'deny'\n"
    session = open_gate(
        f"{head}id = 'private'\ntool = 'read'\nwhen.path.glob = 'private/*'",
        f"{head}id = 'large'\ntool = 'pay'\nwhen.amount.range.min = 999.99",
        tools={"read": lambda path: 1, "pay": lambda amount: 1},
    ).session()
    session.run("from decimal import Decimal\nfrom pathlib import *")
    assert rules(session.run("read(PureWindowsPath('private/k.txt'))")) == ["private"]
    assert rules(session.run("pay(Decimal('999.99'))")) == ["large"]
    assert session.run("read(Path('public/k.txt')) + pay(Decimal('999.98'))").value == 2
