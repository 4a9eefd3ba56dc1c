"""A rule covers a server under each of its names. The resolver is a fake."""

import select
import socket
import threading

import pytest

from actwarden import Policy
from actwarden.audit import History, learn, replay
from actwarden.policy.decide.network import NetworkJudge
from actwarden.policy.decide.violations import ExceptionFilter
from actwarden.runtime_guard.monitor.connections import Connections

from support import eventually, policy, rules, value_of

PUBLIC = "93.184.215.14"
ZONE = {
    **dict.fromkeys(["localhost", "db.test", "mirror.test"], "127.0.0.1"),
    **dict.fromkeys(["a.cdn.test", "b.cdn.test"], PUBLIC),
    "inner.test": "10.0.0.7",
}
PAIRS = [
    *(("localhost", "127.0.0.1"), ("127.0.0.1", "localhost")),
    *(("127.0.0.1", "db.test"), ("db.test", "mirror.test")),
]


@pytest.fixture(autouse=True)
def resolved(monkeypatch):
    asked, connect = [], Connections.connect

    def resolve(_self, host, _port):
        asked.append(host)
        if host.endswith(".test") and host not in ZONE:
            raise socket.gaierror(socket.EAI_AGAIN if "flaky" in host else socket.EAI_NONAME, "")
        return [ZONE.get(host, host)]

    def only_to_loopback(self, candidates, *rest):
        if candidates != ["127.0.0.1"]:
            raise ConnectionRefusedError(111, "not really tried")
        return connect(self, candidates, *rest)

    monkeypatch.setattr(Connections, "resolve", resolve)
    monkeypatch.setattr(Connections, "connect", only_to_loopback)
    return asked


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(30)
        yield listening


@pytest.fixture
def port(server):
    return server.getsockname()[1]


def allow(port, *more):
    return f"network.allow = {[f'{host}:{port}' for host in {*ZONE, *ZONE.values(), *more}]}"


def rule(effect, host, port, name="r"):
    return f"[[rules]]\nid = '{name}'\neffect = '{effect}'\nnetwork = '{host}:{port}'"


def connect(host, port):
    return f"import socket\ns = socket.create_connection(('{host}', {port}))\n"


def changes(path, under):
    return [each.change for each in replay(History(path), under) if each.kind == "connection"]


@pytest.mark.parametrize(("named", "used"), PAIRS)
def test_a_rule_on_one_name_of_a_server_covers_the_others(
    open_gate, server, port, tmp_path, named, used
):
    answers = [False, True]
    gate = open_gate(
        allow(port),
        rule("warn", named, port, "noted"),
        rule("ask", named, port, "asked"),
        rule("deny", named, port, "denied") + "\nafter = 'secret'",
        rule("deny", named, port - 1, "elsewhere"),
        tools={"secret": int},
        approver=lambda _: answers.pop(0),
        audit_log=tmp_path / "log",
    )
    session = gate.session()
    refused = session.run(connect(used, port))
    assert (refused.status, rules(refused)) == ("denied", ["noted", "asked"])
    assert not select.select([server], [], [], 0)[0]
    approved = session.run(connect(used, port))
    assert (approved.status, rules(approved), answers) == ("ok", ["noted", "asked"], [])
    closed = session.run("secret()\ns.send(b'secret')")
    assert (closed.error.type, rules(closed)) == ("BrokenPipeError", ["denied"])
    again = session.run(connect(used, port))
    assert (again.status, rules(again)[0]) == ("denied", "denied")
    assert changes(tmp_path / "log", gate.policy) == ["unchanged"] * 3
    assert changes(tmp_path / "log", policy(allow(port))) == ["newly allowed"] * 3


def test_every_spelling_of_a_machine_is_that_machine():
    local = ["localhost", "a.localhost", "127.0.0.1", "127.0.0.2", "0.0.0.0", "[::1]", "[::]"]
    for same in (local, [PUBLIC, "[64:ff9b::5db8:d70e]"]):
        for named in same:
            under = policy("network.allow = ['*:1', '*:2']", rule("deny", named, 1))
            judge = NetworkJudge(under, ExceptionFilter(under))
            hosts = [each.strip("[]") for each in (*same, "10.0.0.1", "localhost.test")]
            assert [bool(judge.destination(each, 1, ())) for each in hosts] == [
                *[True] * len(same),
                *(False, False),
            ]
            assert not any(judge.destination(each, 2, ()) for each in hosts)


@pytest.mark.parametrize(
    ("named", "used", "applies"),
    [
        ("a.cdn.test", "b.cdn.test", False),
        ("a.cdn.test", PUBLIC, True),
        (PUBLIC, "b.cdn.test", True),
        ("*.cdn.test", PUBLIC, True),
        ("inner.test", "10.0.0.7", True),
        ("gone.test", "10.0.0.7", False),
        ("flaky.test", "10.0.0.7", True),
    ],
)
def test_where_aliasing_ends(open_gate, port, named, used, applies):
    gate = open_gate(allow(port, "gone.test", "flaky.test"), rule("deny", named, port))
    assert rules(gate.run(connect(used, port))) == ["r"] * applies


def test_no_other_name_is_resolved_without_need(open_gate, port, resolved):
    gate = open_gate(
        allow(port), rule("deny", "inner.test", port), rule("warn", "x.test", port, "x")
    )
    gate.run(connect("a.cdn.test", port))
    gate.run(connect("127.0.0.1", port) * 2)
    assert resolved == ["a.cdn.test", "127.0.0.1", "inner.test", "127.0.0.1"]


@pytest.mark.parametrize("excepted", ["db.test", "mirror.test"])
def test_an_exception_can_name_either_host(open_gate, port, excepted):
    waiver = f"[[exceptions]]\nrule = 'r'\nname = '{excepted}'\nreason = 'Another site'"
    gate = open_gate(allow(port), rule("deny", "db.test", port), waiver)
    assert rules(gate.run(connect("mirror.test", port))) == []


def test_replay_and_learning_know_of_aliases(open_gate, port, tmp_path):
    log = tmp_path / "log"
    value_of(open_gate(allow(port), audit_log=log), connect("db.test", port))
    for named, change in [
        *(("localhost", "newly refused"), ("127.0.0.1", "newly refused")),
        *(("10.0.0.7", "unchanged"), ("mirror.test", "unknown")),
    ]:
        assert changes(log, policy(allow(port), rule("deny", named, port))) == [change]
    learned = learn(History(log), policy(allow(port), rule("warn", "mirror.test", port)))
    assert Policy.loads(learned.policy).network.allow == tuple(
        f"{host}:{port}" for host in ("127.0.0.1", "db.test", "mirror.test")
    )


def test_a_connection_that_a_tool_call_overtakes_is_a_refusal_that_counts(
    open_gate, port, monkeypatch
):
    resolving, called = threading.Event(), threading.Event()

    def resolve(*_):
        resolving.set()
        eventually(called.is_set)
        return ["127.0.0.1"]

    monkeypatch.setattr(Connections, "resolve", resolve)
    session = open_gate(
        f"budgets.session.denials = 1\n{allow(port)}",
        rule("deny", "127.0.0.1", port) + "\nafter = 'secret'",
        tools={"wait": lambda: resolving.wait(30), "secret": lambda: called.set()},
    ).session()
    result = session.run(
        "import threading\nthread = threading.Thread(target=lambda: (wait(), secret()))\n"
        f"thread.start()\n{connect('db.test', port)}"
    )
    assert (result.status, rules(result)) == ("denied", ["r"])
    assert rules(session.run("1")) == ["budgets.session.denials"]
