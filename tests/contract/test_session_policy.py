"""A session with a policy of its own is held to that one, on the gate's fork server."""

import json

import pytest
from web import TOKEN, grant, trusted_server

from actwarden import Policy, PolicyError, SessionPool

from support import policy, rules, value_of

GET = """
import http.client
c = http.client.HTTPSConnection('localhost', port)
c.request('GET', path)
(r := c.getresponse()).status, r.read().decode()
"""
SPAWN = "import subprocess\nsubprocess.run(['true']).returncode"
NOTED = "import os\n{*os.environ} & {'GIVEN', 'PYTHONPATH', 'ACTWARDEN_AUTHORITY'}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with trusted_server(tmp_path_factory.mktemp("tls")) as started:
        yield started


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "audit.jsonl"


@pytest.fixture(scope="module")
def gate(open_gate, log):
    lines = "runtime.env = { GIVEN = 'by the gate' }", "runtime.preload = ['colorsys']"
    return open_gate(*lines, extends="default", audit_log=log, tools={"pay": lambda: "paid"})


@pytest.fixture(scope="module")
def generous(open_gate, server):
    """Its fork server is prepared for everything that `gate`'s is not."""
    return open_gate(
        "programs.allow = ['*']\nfiles.metadata = true\nbudgets.session.processes = 4",
        grant(f"{server.url}/api/*", "GET", secret=True),
    )


def test_the_check_the_rules_and_the_instructions_are_the_sessions_own(gate):
    own = policy("imports.deny = ['json']", "tools.deny = ['pay']", extends="default")
    with gate.session(policy=own) as session, gate.session() as plain:
        assert (session.policy, plain.policy) == (own, gate.policy)
        assert rules(session.check("import json")) == ["imports.deny"]
        assert [session.run(each).status for each in ("import json", "pay()")] == ["denied"] * 2
        assert rules(session.run("__import__('js' + 'on'[:])")) != []
        assert value_of(plain, "import json\npay()") == "paid"
        assert ("pay(" in session.instructions(), "pay(" in plain.instructions()) == (False, True)


def test_the_budgets_are_the_sessions_own(gate):
    own = policy("budgets.session = { memory = '64MiB', actions = 1 }")
    with gate.session(policy=own) as session, gate.session() as plain:
        assert rules(session.run("len(bytes(2**27))")) == ["budgets.session.memory"]
        assert rules(session.run("1")) == ["budgets.session.actions"]
        assert value_of(plain, "len(bytes(2**27))") == 2**27


def test_all_sessions_have_the_gates_environment_and_preloads(gate):
    seen = "import os, sys\nos.environ['GIVEN'], {'colorsys', 'wave'} & {*sys.modules}"
    own = policy("runtime.env = { GIVEN = 'by the gate' }", "runtime.preload = ['wave']")
    with gate.session(policy=own) as first, gate.session(policy="kernel-only") as second:
        assert value_of(first, seen) == ("by the gate", {"colorsys"})
        assert value_of(second, seen) == ("by the gate", {"colorsys"})
    for variables in ("GIVEN = 'other'", "LD_PRELOAD = 'x.so'"):
        with pytest.raises(PolicyError, match=r"runtime\.env\.\w+: .* set it in the gate's policy"):
            gate.session(policy=policy(f"runtime.env = {{ {variables} }}"))


def test_a_grant_is_the_sessions_own_and_the_spare_is_not_used(open_gate, tmp_path):
    for name in ("gates", "own"):
        (tmp_path / name).write_text(name)
    gate = open_gate(f"files.read = ['{tmp_path / 'gates'}']")
    gate.start()

    def readable(**options):
        with gate.session(variables={"folder": str(tmp_path)}, **options) as session:
            return [
                session.run(f"open(folder + '/{name}').read()").value for name in ("gates", "own")
            ]

    assert readable(policy=policy(f"files.read = ['{tmp_path / 'own'}']")) == [None, "own"]
    assert readable(policy="kernel-only") == [None, None]
    assert readable() == ["gates", None]


def test_a_session_can_have_features_that_its_gate_lacks(gate):
    with gate.session(policy="coding") as session, gate.session(policy="kernel-only") as other:
        value_of(session, "import os, shutil\n!echo hi > a\nos.symlink('a', 'b')")
        assert value_of(session, "open(shutil.copy('b', 'c')).read()") == "hi\n"
        session.undo()
        assert session.files.list() == {"a": 3}
        pool = "import multiprocessing\nwith multiprocessing.Pool(2) as p: r = p.map(abs, [-1])\nr"
        assert value_of(session, pool) == [1]
        assert value_of(session, NOTED) == {"GIVEN", "PYTHONPATH"}
        assert other.run(SPAWN).status == "denied"
        assert value_of(other, NOTED) == {"GIVEN"}


def test_a_session_lacks_the_features_that_only_its_gate_has(gate, generous, server):
    server.seen.clear()
    given, cpus = {"port": server.server_port, "path": "/api/x"}, "import os\nos.cpu_count()"
    with (
        generous.session(policy="kernel-only", variables=given) as session,
        gate.session(policy="kernel-only") as elsewhere,
    ):
        for code in (SPAWN, "import os\nos.symlink('a', 'b')", GET):
            assert session.run(code).status == "denied", code
        # A listening runner gives its own variables to every client.
        assert (value_of(session, NOTED) - {"GIVEN"}, server.seen) == (set(), [])
        assert value_of(session, cpus) == value_of(elsewhere, cpus)
    assert [value_of(generous, each) for each in (SPAWN, cpus)] == [0, 1]


def test_a_secret_is_sent_only_for_a_session_whose_policy_names_it(generous, server):
    def get(path, *lines):
        given = {"port": server.server_port, "path": path}
        with generous.session(policy=policy(*lines), variables=given) as session:
            return session.run(GET).value

    server.seen.clear()
    narrow = grant(f"{server.url}/api/acme/*", "GET", secret=True)
    status, echoed = get("/api/acme/echo", narrow)
    assert (status, TOKEN in echoed, "****" in echoed) == (200, False, True)
    assert get("/api/other/x", narrow)[0] == 403
    assert get("/api/other/x", grant(server.url)) == (200, "hello")
    assert [each.headers.get("authorization") for each in server.seen] == [f"Bearer {TOKEN}", None]


def test_a_session_can_make_requests_though_its_gate_cannot(gate, server):
    given = {"port": server.server_port, "path": "/x"}
    with gate.session(policy=policy(grant(server.url)), variables=given) as session:
        assert value_of(session, GET) == (200, "hello")
    with pytest.raises(PolicyError, match="only the gate's secrets, not API_TOKEN"):
        gate.session(policy=policy(grant(server.url, secret=True)))


def test_the_log_has_each_policy_once_and_each_action_names_its_own(gate, log):
    text = 'extends = "default"\nloops.max_depth = 2\ntelemetry.code = "hash"'
    for name, own in [("a", Policy.loads(text)), ("b", None), ("c", Policy.loads(text))]:
        with gate.session(policy=own, id=f"logged-{name}") as session:
            value_of(session, f"'said by {name}'")
    records = [json.loads(line) for line in log.read_text().splitlines()]
    digest = Policy.loads(text).digest()
    named = [r["policy"] for r in records if "policy" in r and r["session"].startswith("logged")]
    assert named == [digest, gate.policy.digest(), digest]
    assert [r.get("sha256") for r in records].count(digest) == 1
    assert [f"said by {name}" in log.read_text() for name in "abc"] == [False, True, False]


def test_a_saved_session_has_the_policy_that_it_is_restored_with(gate, tmp_path):
    own = policy("budgets.session.actions = 2")
    with gate.session(policy=own) as session:
        value_of(session, "x = 7")
        session.save(tmp_path / "saved")
    with gate.session(policy=own, restore=tmp_path / "saved") as restored:
        assert value_of(restored, "x") == 7
        assert rules(restored.run("x")) == ["budgets.session.actions"]


def test_a_pool_gives_each_key_its_policy_after_an_eviction_too(gate):
    policies = {"small": policy("budgets.session.actions = 2"), "plain": None}
    with SessionPool(gate, max_sessions=1, policy=policies.__getitem__) as pool:
        found = []
        for code in ("x = 7", "x", "x"):
            for key in policies:
                with pool.use(key) as session:
                    found.append(session.run(code).value)
    assert found == [None, None, 7, 7, None, 7]
