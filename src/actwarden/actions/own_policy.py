"""What a session's own policy cannot change about its gate: its environment, secrets and files."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from actwarden.errors import PolicyError
from actwarden.policy import Policy
from actwarden.policy.config.http_grants import HttpGrant
from actwarden.policy.engine import PolicyEngine
from actwarden.policy.matching.urls import Url
from actwarden.policy.secrets import Secrets
from actwarden.runtime_guard import Grants, protocol


class OwnGrants(Grants):
    """A session's own. Its workspace and its saved files are vetted against the gate's too."""

    def __init__(
        self, paths: protocol.Paths, gates: protocol.Paths, *, links: bool, on_runner: bool
    ) -> None:
        super().__init__(paths, links=links, on_runner=on_runner)
        existing = replace(gates, read=_still_there(gates.read), write=_still_there(gates.write))
        self._gates = Grants(existing, links=links, on_runner=on_runner)

    def workspace(
        self, given: str | os.PathLike[str], vet: Callable[[Path], None] | None = None
    ) -> Path:
        self._gates.workspace(given, vet)
        return super().workspace(given, vet)

    def require_out_of_reach(self, saved: Path, workspace: Path | None) -> None:
        super().require_out_of_reach(saved, workspace)
        self._gates.require_out_of_reach(saved, None)


def engine_for(policy: Policy, gates: PolicyEngine) -> PolicyEngine:
    """It reads nothing from the host's environment. Raises PolicyError."""
    problems = [*_environment(policy, gates.policy), *_secrets(policy, gates.policy)]
    if problems:
        label = f"{policy.layers[-1].label}: " if policy.layers else ""
        raise PolicyError(*(label + each for each in dict.fromkeys(problems)))
    if not policy.needs_secrets:
        return PolicyEngine(policy, Secrets.read(policy))
    names = policy.network.secret_names
    values = {name: gates.secrets.filled_in(f"${{{name}}}") for name in names}
    return PolicyEngine(policy, Secrets(values))


def _still_there(granted: dict[Path, str]) -> dict[Path, str]:
    return {path: origin for path, origin in granted.items() if os.path.exists(path)}


def _environment(policy: Policy, gates: Policy) -> Iterator[str]:
    """A variable can make the fork server load code, and that is shared and not confined."""
    for name, value in policy.runtime.env.items():
        if gates.runtime.env.get(name) != value:
            yield (
                f"runtime.env.{name}: a session's policy cannot set a variable, as all sessions "
                "start from one fork server; set it in the gate's policy"
            )


def _secrets(policy: Policy, gates: Policy) -> Iterator[str]:
    if unknown := [n for n in policy.network.secret_names if n not in gates.network.secret_names]:
        for name in unknown:
            yield f"network.http: a session's policy may name only the gate's secrets, not {name}"
        return
    with_secrets = [each for each in policy.network.http if each.secret_names]
    for entry in policy.network.http:
        # The headers of all entries that cover a request are added, so another's could redirect it.
        beside = [each for each in with_secrets if entry.headers and _may_meet(entry, each)]
        if beside and not any(_is_within(entry, each) for each in gates.network.http):
            name = (entry.secret_names or beside[0].secret_names)[0]
            yield (
                f"network.http: {entry} would send {name} otherwise than the gate's policy does; "
                "that needs an entry with the same headers, which covers this URL and these methods"
            )


def _may_meet(entry: HttpGrant, other: HttpGrant) -> bool:
    one, two = entry.pattern, other.pattern
    return one.port == two.port and (one.host == two.host or "*" in one.host + two.host)


def _is_within(entry: HttpGrant, gates: HttpGrant) -> bool:
    return (
        _headers(entry) == _headers(gates)
        and {*entry.methods} <= {*gates.methods}
        and (entry.url == gates.url or _covers(gates, entry))
    )


def _covers(outer: HttpGrant, inner: HttpGrant) -> bool:
    """The inner pattern is read as a URL. Only a `*` of the outer one then matches each `*`."""
    has_plain_star = "%2a" in outer.url.lower()
    if "*" in inner.pattern.host or has_plain_star:
        return False
    url = inner.url if inner.url.count("/") > 2 else f"{inner.url}/*"
    return outer.pattern.covers(Url.parse(url))


def _headers(entry: HttpGrant) -> dict[str, str]:
    return {name.lower(): text for name, text in entry.headers.items()}
