"""A URL has one spelling, or is refused; and what a pattern covers."""

import posixpath
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actwarden.policy.matching.urls import Url, UrlPattern


def at(target):
    return Url.of("https", "API.example.com.", 443, target)


@pytest.mark.parametrize(
    "target",
    [
        "/",
        "/simple/scikit-learn/",
        "/packages/ab/torch-2.1.0%2Bcpu-cp312-cp312-linux_x86_64.whl.metadata",
        "/acme/app.git/info/refs?service=git-upload-pack",
        "/@types%2Fnode",
        "/@types/node/-/node-20.1.0.tgz",
        "/api/v4/projects/acme%2Fapp/repository/files/src%2Fmain.py/raw?ref=main",
        "/repos/acme/app/compare/main...dev",
        "/.well-known/openid-configuration",
        "/v1/models/m:predict",
        "/People('ann')/Trips?$top=2&$filter=a%20eq%201",
        "/wiki/C%23",
        "/wiki/100%25_(song)",
        "/wiki/%E6%9D%B1%E4%BA%AC",
        "/a?next=https://b/../c;d&e=%252e&f[]=%zz",
        "/a?",
    ],
)
def test_an_ordinary_url_is_sent_as_it_came(target):
    assert at(target).fault is None
    assert str(at(target)) == f"https://api.example.com{target}"


@pytest.mark.parametrize(
    ("target", "fault"),
    [
        *((f"/a/{dots}/b", '".."') for dots in (".", "..", "%2e%2E", ".%2e", "..%20", "...")),
        ("/a/..", '".."'),
        ("/a/..%2fb", '".."'),
        ("/a/b%2f..%2Fc", '".."'),
        ("/a/..%3Fb", '".."'),
        ("/a/%EF%BC%8E%EF%BC%8E/b", '".."'),
        ("//a", "doubled"),
        ("/a/%2Fb", "doubled"),
        ("/a\\b", "backslash"),
        ("/a%5cb", "backslash"),
        ("/a;x/b", "semicolon"),
        ("/a/..%3b/b", "semicolon"),
        ("/a%00", "control"),
        ("/a%0d%0aX:1", "control"),
        ("/%252e%252e/", "twice"),
        ("/%25%32%65", "twice"),
        ("/%u002e", "no escape"),
        ("/%%32%65", "no escape"),
        ("/%c0%ae", "UTF-8"),
        ("/a#b", "percent-encoded"),
        ("/a?b c", "percent-encoded"),
        ("/a\n", "percent-encoded"),
        ("/\ud800", "percent-encoded"),
        ("*", "slash"),
        ("", "slash"),
        ("https://other/a", "slash"),
        pytest.param("/" + "a" * 16_384, "longer", id="long"),
    ],
)
def test_an_ambiguous_url_says_why_and_matches_nothing(target, fault):
    assert fault in at(target).fault
    assert str(at(target)).isascii()
    assert str(at(target)).isprintable()
    assert not UrlPattern("https://*").covers(at(target))


def test_escapes_get_one_spelling_in_the_path_only():
    assert at("/%61dmin/%7e%2f%c3%a9?%61=%2f").target == "/admin/~%2F%C3%A9?%61=%2f"


@pytest.mark.parametrize("host", ["", "a b", "0x7f.1", "é.example", "a..b"])
def test_an_odd_host_is_a_fault(host):
    assert "host" in Url.of("https", host, 443, "/").fault


@pytest.mark.parametrize(
    ("pattern", "url", "expected"),
    [
        ("https://a.io", "https://a.io/x/y?z", True),
        ("https://a.io/", "https://a.io/x", False),
        ("HTTPS://A.io:443/x", "https://a.io/x?y", True),
        ("https://a.io", "http://a.io:443/", False),
        ("https://a.io", "https://a.io:8443/", False),
        ("https://*.a.io", "https://b.a.io/", True),
        ("https://*.a.io", "https://ba.io/", False),
        ("http://[::1]:81", "http://[0::1]:81/", True),
        ("https://a.io/x/*", "https://a.io/x/", True),
        ("https://a.io/x/*", "https://a.io/%78/y/z", True),
        ("https://a.io/x/*", "https://a.io/x", False),
        ("https://a.io/x/*", "https://a.io/xy/z", False),
        ("https://a.io/x/*", "https://a.io/X/y", False),
        ("https://a.io/*/issues", "https://a.io/x/issues", True),
        ("https://a.io/*/issues", "https://a.io/x/y/issues", False),
        ("https://a.io/x/*", "https://a.io/x/y%2Fz", False),
        ("https://a.io/@*%2f*", "https://a.io/@types%2Fnode", True),
        ("https://a.io/p/acme%2F*", "https://a.io/p/acme%2fapp/files/a%2Fb", True),
        ("https://a.io/p/acme%2F*", "https://a.io/p/other%2Fapp", False),
        ("https://a.io/p/acme%2F*", "https://a.io/p/acme/app", False),
        ("https://a.io/[ab]/%2A", "https://a.io/[ab]/*", True),
        ("https://a.io/[ab]", "https://a.io/a", False),
        ("https://a.io/%2A", "https://a.io/a", False),
        ("https://a.io/é x", "https://a.io/%c3%a9%20x", True),
    ],
)
def test_what_a_pattern_covers(pattern, url, expected):
    assert UrlPattern(pattern).covers(Url.parse(url)) is expected


PIECES = ["/", ".", "..", "a", "%", "2", "e", "f", "5", "%2e", "%2f", "%25", "%5c", ";", "%20"]


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_no_way_of_reading_a_covered_path_leaves_its_folder(rest):
    url = at(f"/open%2Fa/b{rest}")
    if UrlPattern("https://api.example.com/open%2Fa/*").covers(url):
        assert at(url.target) == url
        for read in (unquote(url.path), unquote(unquote(url.path))):
            assert posixpath.normpath(read.replace("\\", "/")) == read.removesuffix("/")
