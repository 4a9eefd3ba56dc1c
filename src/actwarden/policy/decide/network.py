"""Decides where an action may connect. Nothing here resolves a name or opens a socket."""

import ipaddress
from collections.abc import Collection, Iterable, Iterator, Sequence

from actwarden.policy.config.schema import PolicySettings, Rule
from actwarden.policy.decide.violations import ExceptionFilter, Violation, is_due, of_rule
from actwarden.policy.matching import addresses
from actwarden.rules import remedies

_WEB_PORTS = (80, 443)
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
    clients = _CLIENTS if policy.network.allow else ()
    return (*policy.imports.allow, *clients, *(_STARTERS if policy.programs.allow else ()))


class Destinations:
    """Entries such as `*.example.com:443`."""

    def __init__(self, entries: Iterable[str], *, any_port: bool = False) -> None:
        self._entries = {entry: addresses.destination(entry) for entry in entries}
        self._any_port = any_port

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
            or (listed_port is None and (self._any_port or port in _WEB_PORTS))
        }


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
        self._allow = policy.network.allow
        self._listed = Destinations(self._allow)
        self._rules = [
            (r, Destinations(r.network, any_port=True)) for r in policy.rules if r.network
        ]

    def destination(self, host: str, port: int, called: Collection[str]) -> list[Violation]:
        """Before the name is resolved, as even the question would carry it out."""
        where = addresses.spelled(host, port)
        if addresses.host_name(host) != host or not self._listed.covering(host, port):
            message = f"The policy does not allow connecting to {where}."
            return [Violation("network.allow", where, message, remedies.for_network(self._allow))]
        due = (r for r, covered in self._rules if covered.concern(host, port) and is_due(r, called))
        return [
            *self._exception_filter.standing(of_rule(r, where, host, "connecting to") for r in due)
        ]

    def resolution(self, host: str, port: int, resolved: Sequence[str]) -> list[Violation]:
        if self._listed.usable(resolved, port):
            return []
        where = addresses.spelled(host, port)
        # Which address, the action need not learn.
        message = f"{where} leads to a private or local address, which the policy does not list."
        return [Violation("network.allow", where, message, remedies.DO_WITHOUT)]

    def names_to_resolve(self, host: str, port: int, usable: Sequence[str]) -> list[str]:
        """The allowed names that a rule covers, and that `host` could be standing in for.

        Public names are taken to be different hosts, since a CDN serves many at one address.
        """
        rules = [*self._other_rules(host, port)]
        if not rules or (not addresses.ip_address(host) and all(map(is_public, usable))):
            return []
        named = [self._listed, *(covered for _, covered in rules)]
        return [
            name
            for name in dict.fromkeys(name for each in named for name in each.names(port))
            if self._listed.covering(name, port)
            if any(covered.concern(name, port) for _, covered in rules)
            if addresses.machine(name) != "localhost"  # Its addresses are known.
        ]

    def aliases(
        self, host: str, port: int, aliases: Sequence[str], called: Collection[str]
    ) -> list[Violation]:
        """For the rules that cover only an address of `host`, or another name for one."""
        where, found = addresses.spelled(host, port), []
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

    def _other_rules(self, host: str, port: int) -> Iterator[tuple[Rule, Destinations]]:
        """Those that `destination` does not judge."""
        return ((r, covered) for r, covered in self._rules if not covered.concern(host, port))
