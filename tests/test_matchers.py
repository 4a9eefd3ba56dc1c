"""Each value matches, does not, or is odd. An odd one satisfies `when` and fails `unless`."""

import pytest

from actwarden import ObjectRepr

from support import policy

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
    "one_of = ['a', 1]": (["a", 1, ["a", 1]], ["b", 2], ["A", "1", True, NAN]),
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
