"""Decides on one HTTP request, from its method and its URL."""

import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import parse_qsl

from actwarden._util.text import one_line
from actwarden.findings import Effect, Finding
from actwarden.policy.config.http_grants import HttpGrant
from actwarden.policy.config.schema import PolicySettings, Rule
from actwarden.policy.decide.conditions import in_words
from actwarden.policy.decide.network import Destinations, network_hint
from actwarden.policy.decide.violations import ExceptionFilter, Violation, is_due, of_rule
from actwarden.policy.matching import addresses
from actwarden.policy.matching.folding import folded
from actwarden.policy.matching.matchers import MISSING, Matcher
from actwarden.policy.matching.urls import ENCODED_SLASH, Url
from actwarden.rules import remedies
from actwarden.rules.patterns import NamePatterns

RULE = "network.http"
MASK_PREFIX = "network.query"
"""What `telemetry.mask` has before the name of a query's parameter."""
WITHHELD_TEXT = "[redacted]"
"""Stands in a recorded URL for a part that was not kept."""

# With any of these, a server acts on another method, path or host than the one that was judged.
_OVERRIDING_HEADERS = (
    *("x-http-method-override", "x-http-method", "x-method-override"),
    *("x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-host"),
)
_OVERRIDING_PARAMETERS = ("_method", "$httpmethod", "$method", *_OVERRIDING_HEADERS[:3])
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(\.\d{1,15})?", re.ASCII)


class RequestJudge:
    """Holds a request against `network.http` and the rules on hosts."""

    def __init__(self, policy: PolicySettings, exception_filter: ExceptionFilter) -> None:
        self._exception_filter = exception_filter
        self._network = policy.network
        self._mask = NamePatterns(policy.telemetry.mask)
        self._rules = [
            (r, Destinations(r.network, any_port=True)) for r in policy.rules if r.network
        ]
        self.rules_on_requests = {rule.id for rule, _ in self._rules if rule.conditions}
        """The others are about the destination, whatever is sent there."""

    def entries(self, method: str, url: Url) -> list[HttpGrant]:
        """Those that allow it."""
        return [e for e in self._network.http if method in e.methods and e.pattern.covers(url)]

    def violations(
        self,
        method: str,
        url: Url,
        called: Collection[str],
        header_names: Iterable[str] = (),
        *,
        if_withheld: bool | None = None,
    ) -> list[Violation]:
        """For a recorded URL, `if_withheld` is whether a part that it lacks makes a rule apply."""
        where = addresses.spelled(url.host, url.port)
        # Without the query, whose values the log may have to mask.
        request = one_line(f"{method} {url.origin}{url.path}", 300)
        if unclear := url.fault or _override(url, header_names):
            return [unsendable(where, f"The request {request} is ambiguous: {unclear}.")]
        if not (entries := self.entries(method, url)):
            return [self._unlisted(request, where, url)]
        for entry in entries:
            self._exception_filter.note(RULE, str(entry))
        found = []
        for rule, covered in self._rules:
            if not (covered.concern(url.host, url.port) and is_due(rule, called)):
                continue
            if not rule.conditions:
                found.append(of_rule(rule, where, url.host, "connecting to"))
            elif (causes := _causes(rule, method, url, if_withheld)) is not None:
                why = "; ".join(self._reason(rule, *cause) for cause in causes)
                message = of_rule(rule, request, url.host, "the request", f": {why}").message
                found.append(Violation(rule.id, where, message, rule.hint, rule.effect, url.host))
        return [*self._exception_filter.standing(found)]

    def _unlisted(self, request: str, where: str, url: Url) -> Violation:
        there = [each for each in self._network.http if each.pattern.is_at(url)]
        hint = (
            remedies.for_network((), [*map(str, there)]) if there else network_hint(self._network)
        )
        message = f"The policy does not allow the request {request}."
        if ENCODED_SLASH in url.path and not any(e.pattern.takes_encoded_slashes for e in there):
            message += " An encoded slash is allowed only where the policy's URL has one."
        return Violation(RULE, where, message, hint)

    def _reason(self, rule: Rule, key: str, in_when: bool) -> str:
        """It quotes the rule and never the request. A test can give away a value, so not always."""
        part, _, name = key.partition(".")
        subject = f"the query's {name}" if name else f"the {part}"
        if part == "query" and self._mask.match(f"network.{key}"):
            return f"the rule tests {subject}"
        if not in_when:
            return f"{subject} must {in_words(rule.unless[key])}"
        if rule.effect is Effect.DENY and len(rule.conditions) == 1:
            return f"{subject} must not {in_words(rule.when[key])}"
        return f"{subject} seems to {in_words(rule.when[key])}"


def unsendable(where: str, message: str) -> Violation:
    """For a request whose form no policy allows."""
    return Violation(RULE, where, message, remedies.PLAIN_REQUEST)


def is_ambiguous(finding: Finding) -> bool:
    """Whether it refuses a request for its form."""
    return finding.rule == RULE and finding.hint == remedies.PLAIN_REQUEST


def loose_name(parameter: str) -> str:
    """One name for those that some server takes for the same: `a.b`, `A_B` and `a_b[]`."""
    return re.sub(r"[. ]", "_", folded(parameter).strip("[]").partition("[")[0])


def _override(url: Url, header_names: Iterable[str]) -> str | None:
    for name in (each.lower().replace("_", "-") for each in header_names):
        if name in _OVERRIDING_HEADERS:
            return f"its header {name} could change what the server does"
    for name in (loose_name(each) for each, _ in url.parameters):
        if name in _OVERRIDING_PARAMETERS:
            return f"its parameter {name} could change the method"
    return None


def _causes(
    rule: Rule, method: str, url: Url, if_withheld: bool | None
) -> list[tuple[str, bool]] | None:
    """The keys that make it apply, each with whether it is in `when`. None if it does not apply."""

    def applies(key: str, matcher: Matcher, in_when: bool) -> bool:
        values = [*_readings(key, method, url, loosely=in_when)]
        lacks = [v for v in values if if_withheld is not None and WITHHELD_TEXT in str(v)]
        is_cut = key.startswith("query") and (WITHHELD_TEXT, "") in url.parameters
        if if_withheld is not None and (is_cut or (lacks and if_withheld)):
            return if_withheld
        known = [_typed(each, matcher) for each in values if each not in lacks]
        if in_when:
            return any(matcher.may_match(each) for each in known if each is not MISSING)
        return not all(map(matcher.surely_matches, known))

    if not all(applies(key, matcher, True) for key, matcher in rule.when.items()):
        return None
    failed = [key for key, matcher in rule.unless.items() if applies(key, matcher, False)]
    if rule.unless and not failed:
        return None
    return [*((key, True) for key in rule.when), *((key, False) for key in failed)]


def _readings(key: str, method: str, url: Url, *, loosely: bool) -> Iterator[object]:
    """Each value that a server may see. One of them satisfies `when`, and `unless` needs all."""
    if key == "method":
        yield method
    elif key == "path":
        yield "/".join(each.replace("/", ENCODED_SLASH) for each in url.segments)
        yield (path := "/".join(url.segments))
        if loosely:
            bare = "/".join(each.rstrip(". ") for each in path.split("/")).removesuffix("/")
            yield from filter(None, (bare, f"{bare}/"))
    elif key == "query":
        pairs = parse_qsl(url.query or "", keep_blank_values=True)
        yield "&".join(f"{_escaped(n).replace('=', '%3D')}={_escaped(v)}" for n, v in pairs)
    else:
        name = key.removeprefix("query.")
        loose = loose_name(name)
        # `filter[a]` is not `filter[b]`, though each is a part of `filter`.
        related = (
            (each, value)
            for each, value in url.parameters
            if loose_name(each) == loose and ("[" not in name or folded(name) in folded(each))
        )
        yield from (value for _, value in related)
        if all(each != name for each, _ in parse_qsl(url.query or "", keep_blank_values=True)):
            yield MISSING


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("&", "%26")


def _typed(value: object, matcher: Matcher) -> object:
    """A query has only text, which is read as the kind of value that the matcher asks for."""
    kinds = {type(each) for each in (matcher.equals, *matcher.one_of)}
    if not isinstance(value, str) or str in kinds:
        return value
    if bool in kinds and value in ("true", "false"):
        return value == "true"
    if (matcher.range or kinds & {int, float}) and (number := _PLAIN_NUMBER.fullmatch(value)):
        return float(value) if number[1] else int(value)
    return value
