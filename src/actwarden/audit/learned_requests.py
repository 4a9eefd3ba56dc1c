"""Narrows `network.http` to the requests that a history shows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from actwarden.audit.actions import RecordedAction
from actwarden.findings import Effect, strength
from actwarden.policy import Policy
from actwarden.policy.decide.requests import WITHHELD_TEXT
from actwarden.policy.engine import PolicyEngine
from actwarden.policy.matching import addresses
from actwarden.policy.matching.urls import Url

# An action can make up any number of paths.
_MAX_REQUESTS = 20_000
_MAX_EXAMPLES = 20


@dataclass(slots=True)
class SeenRequests:
    """The HTTP requests of a history."""

    sent: set[tuple[str, Url]] = field(default_factory=set)
    """Without their queries."""
    is_whole: bool = True
    examples: dict[tuple[str, str, bool], str] = field(default_factory=dict)
    """A URL for each method, origin and outcome."""

    def note(self, action: RecordedAction) -> None:
        self.is_whole &= not action.lacks_requests
        for each in action.http_requests:
            was_sent, url = action.outcome(each) != "denied", each.parsed_url
            if url is None or WITHHELD_TEXT in url.path or len(self.sent) >= _MAX_REQUESTS:
                self.is_whole &= not was_sent
                continue
            if was_sent:
                self.sent.add((each.method, Url(url.scheme, url.host, url.port, url.path)))
            if WITHHELD_TEXT not in each.url and len(self.examples) < _MAX_EXAMPLES:
                self.examples.setdefault((each.method, url.origin, was_sent), each.url)

    def narrow(self, table: dict[str, Any], base: Policy) -> None:
        """`table` is `[network]`, with `allow` already narrowed to the plain connections."""
        named_ports = {url.port for _, url in self.sent if not addresses.ip_address(url.host)}
        for entry in base.network.allow if base.network.http else ():
            # It may be the private address of a name under `network.http`.
            host, port = addresses.destination(entry)
            is_needed = not self.is_whole or named_ports & ({port} if port else {80, 443})
            if addresses.ip_address(host) and is_needed and entry not in table["allow"]:
                table["allow"].append(entry)
        if not self.is_whole:
            return
        narrowed = []
        for grant, written in zip(base.network.http, table["http"], strict=True):
            used = [
                (m, url) for m, url in self.sent if m in grant.methods and grant.pattern.covers(url)
            ]
            # An entry also keeps plain connections from its hosts, so beside those it must stay.
            if table["allow"]:
                methods = {method for method, _ in used} or grant.methods
                narrowed.append(written | {"methods": [m for m in grant.methods if m in methods]})
                continue
            path = "".join(grant.url.partition("://")[2].partition("/")[1:])
            for origin in sorted({url.origin for _, url in used}):
                methods = {method for method, url in used if url.origin == origin}
                listed = [method for method in grant.methods if method in methods]
                narrowed.append(written | {"url": origin + path, "methods": listed})
        table["http"] = narrowed

    def cases(self, engine: PolicyEngine) -> Iterator[dict[str, Any]]:
        """Those that go as they did, as a session's first request."""
        for (method, origin, was_sent), text in self.examples.items():
            found = engine.requests.violations(method, Url.parse(text), ())
            strongest = max(found, key=lambda each: strength(each.effect), default=None)
            effect = strongest.effect if strongest else Effect.ALLOW
            if method.isalpha() and (
                effect is Effect.ASK or was_sent == (effect is not Effect.DENY)
            ):
                yield {
                    "name": f"{'sent' if was_sent else 'refused'}: {method} to {origin}",
                    "request": f"{method} {text}",
                    "expect": effect.value,
                    **({"rule": strongest.rule} if strongest else {}),
                }
