"""Puts a rule's condition on an argument into words, for a rule that has no message."""

from collections.abc import Iterator

from actwarden._util.text import one_line
from actwarden.policy.matching.matchers import Bounds, Matcher

_LISTS = {
    "one_of": "be",
    "glob": "match",
    "email_domain": "be an address at",
    "url_host": "be a URL at",
    "path_under": "be a path under",
}
_BOUNDS = {"range": "be {}", "length": "have a length of {}", "items": "have {} items"}


def in_words(matcher: Matcher) -> str:
    """What follows "must" or "seems to", such as "be at most 100"."""
    return one_line(" and ".join(_tests(matcher)), 200 + sum(map(len, matcher.sources)))


def sources_in_words(matcher: Matcher) -> str:
    """The same, for `from` and `in_every` alone."""
    tests = [f"come from {' or '.join(matcher.from_)}"] * bool(matcher.from_)
    if matcher.in_every:
        tool, _, field = matcher.in_every.partition(".")
        tests.append(f"be {f'the {field} of' if field else 'in'} every result of {tool} so far")
    return " and ".join(tests)


def _tests(matcher: Matcher) -> Iterator[str]:
    if matcher.equals is not None:
        yield f"be {matcher.equals!r}"
    for name, verb in _LISTS.items():
        if choices := getattr(matcher, name):
            yield f"{verb} {' or '.join(map(repr, choices))}"
    if matcher.regex is not None:
        yield f"match the regex {matcher.regex!r}"
    for name, phrase in _BOUNDS.items():
        if (bounds := getattr(matcher, name)) is not None:
            yield phrase.format(_between(bounds))
    if matcher.sources:
        yield sources_in_words(matcher)
    if matcher.total:
        per = f" for each {matcher.total.per}" if matcher.total.per else ""
        yield f"add up to at most {matcher.total.max}{per}, with the earlier calls"


def _between(bounds: Bounds) -> str:
    if bounds.min is None or bounds.max is None:
        return f"at most {bounds.max}" if bounds.min is None else f"at least {bounds.min}"
    return f"{bounds.min} to {bounds.max}"
