"""Decides where an action may connect. Nothing here resolves a name or opens a socket."""

import ipaddress
from collections.abc import Collection, Iterable, Iterator, Sequence

from actwarden.policy.config.schema import Network, PolicySettings, Rule
from actwarden.policy.decide.violations import ExceptionFilter, Violation, is_due, of_rule
from actwarden.policy.matching import addresses
from actwarden.rules import remedies

WEB_PORTS = (80, 443)
_UNSEEN = ", as it cannot see the requests on a plain connection"
# Special ranges that some supported Pythons call global, or that lead to an IPv4 address.
_NOT_PUBLIC = [
    ipaddress.ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2002::/16")
]
_UNICAST_V6 = ipaddress.ip_network("2000::/3")


# A grant of hosts, or of programs, would be of no use without these.
_CLIENTS = ("urllib", "http", "ssl", "socket", "requests", "httpx", "aiohttp", "urllib3", "certifi")
_STARTERS = ("subprocess", "multiprocessing", "shlex")


def with_clients(policy: PolicySettings) -> tuple[str, ...]:
    """What may be imported: `imports.allow`, and the usual ways to any network or programs."""
    clients = _CLIENTS if policy.network.is_on else ()
    return (*policy.imports.allow, *clients, *(_STARTERS if policy.programs.allow else ()))


def network_hint(network: Network) -> str:
    return remedies.for_network(network.allow, [*map(str, network.http)])


class Destinations:
    """Entries such as `*.example.com:443`."""

    def __init__(self, entries: Iterable[str], *, any_port: bool = False) -> None:
        self._entries = {entry: addresses.destination(entry) for entry in entries}
        self._any_port = any_port

    def __iter__(self) -> Iterator[tuple[str, int | None]]:
        return iter(self._entries.values())

    def covering(self, host: str, port: int) -> list[str]:
        return [
            entry
            for entry, pattern in self._at(port).items()
            if pattern == "*" or addresses.host_matches(host, pattern)
        ]

    def concern(self, host: str, port: int) -> bool:
        """Whether they cover it in any spelling. That is for rules: a grant is read as written."""
        machines = map(addresses.machine, self._at(port).values())
        return bool(self.covering(host, port)) or addresses.machine(host) in machines

    def overlap(self, other: "Destinations", but: "Destinations | None" = None) -> bool:
        """Whether some host and port is under both, and not under `but`."""
        entries = [*self, *other]
        return any(
            self.concern(pattern, port) and other.concern(pattern, port)
            for port in {*WEB_PORTS, *(port for _, port in entries if port)}
            for pattern, _ in entries
            if not (but and but.concern(pattern, port))
        )

    def names(self, port: int) -> list[str]:
        """Those that can be resolved: no wildcards and no addresses."""
        patterns = self._at(port).values()
        return [each for each in patterns if "*" not in each and not addresses.ip_address(each)]

    def usable(self, resolved: Sequence[str], port: int) -> list[str]:
        """Those of a name's addresses that may be connected to."""
        named = {address: addresses.host_name(address) for address in resolved}
        listed = [
            address
            for address, name in named.items()
            if name and any(self._entries[each][0] == name for each in self.covering(name, port))
        ]
        # One inward address among public ones is a trick, not a spare.
        return list(named) if all(map(is_public, named.values())) else listed

    def _at(self, port: int) -> dict[str, str]:
        return {
            entry: pattern
            for entry, (pattern, listed_port) in self._entries.items()
            if listed_port == port
            or (listed_port is None and (self._any_port or port in WEB_PORTS))
        }


def proxied_destinations(network: Network) -> Destinations:
    """Those under `network.http`. Ask with `concern`.

    A server answers alike at 80 and 443, so an entry for either keeps plain connections from both.
    """
    return Destinations(
        addresses.spelled(pattern.host, port)
        for pattern in (entry.pattern for entry in network.http)
        for port in (WEB_PORTS if pattern.port in WEB_PORTS else [pattern.port])
    )


def reachable(network: Network, *, proxied: bool) -> Destinations:
    """What decides which of a name's addresses are `usable`."""
    if not proxied:
        return Destinations(network.allow)
    patterns = [entry.pattern for entry in network.http]
    local = (each.port for each in patterns if each.host == "localhost")
    loopback = (f"{address}:{port}" for port in local for address in ("127.0.0.1", "[::1]"))
    return Destinations([*network.allow, *(each.destination for each in patterns), *loopback])


def is_public(text: str | None) -> bool:
    if (address := addresses.ip_address(text)) is None:
        return False
    if address.version == 6 and address not in _UNICAST_V6:
        return False
    return (
        address.is_global
        and not address.is_multicast
        and all(address not in n for n in _NOT_PUBLIC)
    )


class NetworkJudge:
    """Holds a destination against `network.allow` and the rules on hosts."""

    def __init__(self, policy: PolicySettings, exception_filter: ExceptionFilter) -> None:
        self._exception_filter = exception_filter
        self._network = policy.network
        self._listed = {each: reachable(policy.network, proxied=each) for each in (False, True)}
        self._proxied = proxied_destinations(policy.network)
        self._rules = [
            (r, Destinations(r.network, any_port=True)) for r in policy.rules if r.network
        ]

    def is_proxied(self, host: str, port: int) -> bool:
        """Whether it is under `network.http`, and so gets no plain connection."""
        return self._proxied.concern(addresses.host_name(host) or "", port)

    def destination(
        self, host: str, port: int, called: Collection[str], *, proxied: bool = False
    ) -> list[Violation]:
        """Before the name is resolved, as even the question would carry it out.

        A `proxied` connection is the host's own, and each request on it is judged by itself.
        """
        where = addresses.spelled(host, port)
        if not proxied and self.is_proxied(host, port):
            return [self._only_by_proxy(where, where)]
        listed = self._proxied if proxied else self._listed[False]
        if addresses.host_name(host) != host or not listed.covering(host, port):
            message = f"The policy does not allow connecting to {where}."
            key = (
                "network.allow" if self._network.allow or not self._network.http else "network.http"
            )
            return [Violation(key, where, message, network_hint(self._network))]
        found = (
            of_rule(rule, where, host, "connecting to", _UNSEEN * bool(rule.conditions))
            for rule, covered in self._rules
            if covered.concern(host, port) and is_due(rule, called)
            if not (proxied and rule.conditions)
        )
        return [*self._exception_filter.standing(found)]

    def resolution(
        self, host: str, port: int, resolved: Sequence[str], *, proxied: bool = False
    ) -> list[Violation]:
        if self._listed[proxied].usable(resolved, port):
            return []
        where = addresses.spelled(host, port)
        # Which address, the action need not learn.
        message = f"{where} leads to a private or local address, which the policy does not list."
        return [Violation("network.allow", where, message, remedies.DO_WITHOUT)]

    def names_to_resolve(
        self, host: str, port: int, usable: Sequence[str], *, proxied: bool = False
    ) -> list[str]:
        """The names under a rule or `network.http` that `host` could be standing in for.

        For rules, public names are taken to be different hosts, since a CDN serves many at one
        address. But a plain connection to that address could send anything to any of them.
        """
        names = [] if proxied else self._proxied.names(port)
        rules, listed = [*self._other_rules(host, port)], self._listed[proxied]
        if addresses.ip_address(host) or not all(map(is_public, usable)):
            names += [
                name
                for each in (listed, *(covered for _, covered in rules))
                for name in each.names(port)
                if listed.covering(name, port)
                if any(covered.concern(name, port) for _, covered in rules)
            ]
        # The addresses of localhost are known.
        return [name for name in dict.fromkeys(names) if addresses.machine(name) != "localhost"]

    def aliases(
        self,
        host: str,
        port: int,
        aliases: Sequence[str],
        called: Collection[str],
        *,
        proxied: bool = False,
    ) -> list[Violation]:
        """For what covers only an address of `host`, or another name for one.

        A rule with conditions then applies whatever is sent, as it has seen no request.
        """
        where, found = addresses.spelled(host, port), []
        for alias in () if proxied else aliases:
            if self.is_proxied(alias, port):
                other = addresses.spelled(alias, port)
                return [self._only_by_proxy(where, f"{where} may lead to {other}, which")]
        for rule, covered in self._other_rules(host, port):
            for alias in aliases if is_due(rule, called) else ():
                # An exception may name either of the two.
                if covered.concern(alias, port) and any(
                    self._exception_filter.standing([of_rule(rule, alias, alias, "connecting to")])
                ):
                    doing = f"connecting to {addresses.spelled(alias, port)}, and so to"
                    found.append(of_rule(rule, where, host, doing))
                    break
        return [*self._exception_filter.standing(found)]

    def _only_by_proxy(self, where: str, subject: str) -> Violation:
        message = f"{subject} takes only the HTTP requests that the policy lists."
        return Violation("network.http", where, message, network_hint(self._network))

    def _other_rules(self, host: str, port: int) -> Iterator[tuple[Rule, Destinations]]:
        """Those that `destination` does not judge."""
        return ((r, covered) for r, covered in self._rules if not covered.concern(host, port))
