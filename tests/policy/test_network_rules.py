"""Where a connection may go. The resolver is a fake, and nothing is sent."""

import pytest

from actwarden.policy.decide.network import Destinations
from actwarden.runtime_guard.monitor.connections import Connections

from support import rules

PUBLIC, PUBLIC_V6 = "93.184.215.14", "2606:2800:21f:cb07::1"
INWARD = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
    *("169.254.169.254", "168.63.129.16", "192.0.0.192", "198.18.0.1", "224.0.0.1", "240.0.0.1"),
    *("255.255.255.255", "::", "::1", "fe80::1", "fe80::1%eth0", "fd00:ec2::254", "fec0::1"),
    *("ff02::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "2001::1"),
]


@pytest.mark.parametrize("address", INWARD)
def test_an_inward_address_is_unusable_even_among_public_ones(address):
    anywhere = Destinations(["*", "*.example.com"])
    assert anywhere.usable([address], 443) == anywhere.usable([PUBLIC, address], 443) == []


def test_unless_that_address_is_listed_for_that_port():
    listed = Destinations(["db.example.com:5432", "10.0.0.1:5432", "[::1]"])
    assert listed.usable(["10.0.0.2", "10.0.0.1", PUBLIC], 5432) == ["10.0.0.1"]
    assert listed.usable(["10.0.0.1", "::1"], 80) == ["::1"]
    assert listed.usable([PUBLIC_V6, PUBLIC, "64:ff9b::808:808"], 80) == [
        PUBLIC_V6,
        PUBLIC,
        "64:ff9b::808:808",
    ]


@pytest.fixture
def attempt(monkeypatch, shared_gate):
    """Runs a connection as far as the host's choice of address, and gives what was asked."""
    asked = []

    def resolve(_self, host, _port):
        asked.append(host)
        return ["10.0.0.1"] if host.startswith("inner") or asked.count(host) > 1 else [PUBLIC]

    def connect(_self, candidates, port, _deadline):
        asked.append((candidates, port))
        raise ConnectionRefusedError(111, "not really tried")

    monkeypatch.setattr(Connections, "resolve", resolve)
    monkeypatch.setattr(Connections, "connect", connect)
    lines = (
        "mode = 'audit'\nnetwork.allow = ['api.example.com:8443', "
        "'*.example.org', 'xn--bcher-kva.example']"
    )
    gate = shared_gate(lines)
    return lambda host, port: (
        rules(gate.run(f"import socket\nsocket.create_connection(({host!r}, {port}))")),
        asked,
    )


@pytest.mark.parametrize(
    ("host", "port", "resolved"),
    [
        ("API.example.com.", 8443, "api.example.com"),
        ("a.b.example.org", 80, "a.b.example.org"),
        ("bücher.example", 443, "xn--bcher-kva.example"),
    ],
)
def test_a_listed_name_is_resolved_once_and_that_address_is_used(attempt, host, port, resolved):
    assert attempt(host, port) == ([], [resolved, ([PUBLIC], port)])


@pytest.mark.parametrize(
    ("host", "port"),
    [
        *(("api.example.com", 443), ("a.example.org", 22), ("example.org", 443)),
        *(("notexample.org", 443), ("a.example.org.a.test", 443), (PUBLIC, 443)),
        *(("a.test\0.example.org", 443), ("a.test/.example.org", 443), ("a b.example.org", 443)),
    ],
)
def test_any_other_name_is_not_even_resolved(attempt, host, port):
    assert attempt(host, port) == (["network.allow"], [])


def test_a_listed_name_that_leads_inward_is_refused(attempt):
    assert attempt("inner.example.org", 443) == (["network.allow"], ["inner.example.org"])


@pytest.mark.parametrize("code", ["import httpx", "import asyncio\nasyncio.start_server"])
def test_a_hint_denies_that_there_is_a_network_only_if_there_is_none(open_gate, code):
    def hint(allowed):
        lines = f"imports.deny = ['httpx']\nnetwork.allow = {allowed}"
        return open_gate(lines, extends="default").check(code).findings[0].hint

    assert hint([]).startswith("There is no network here")
    assert hint(["example.com"]) == "TCP connections can be made to: example.com."
