"""What a session's own policy cannot take from its gate. None of these starts a worker."""

import pytest

from actwarden import Gate, Policy, PolicyError, SavedSessionError, SessionPool

from support import policy

BEARER = "{ Authorization = 'Bearer ${API_TOKEN}' }"
API = "https://api.example.com"


def entry(url, headers=BEARER, methods="'GET'"):
    return f"[[network.http]]\nurl = '{url}'\nmethods = [{methods}]\nheaders = {headers}"


@pytest.fixture(scope="module")
def gate():
    entries = (
        entry(f"{API}/repos/*/issues/*", methods="'GET', 'POST'"),
        entry("https://*.files.example.com"),
        entry("https://scoped.example.com", "{ Key = '${OTHER_TOKEN}', Scope = 'acme' }"),
    )
    with Gate(policy(*entries).without_secrets()) as opened:
        yield opened


@pytest.mark.parametrize(
    "entries",
    [
        [entry(f"{API}/repos/*/issues/*", methods="'POST', 'GET'")],
        [entry(f"{API}/repos/acme/issues/7/*")],
        [entry(f"{API}:443/repos/acme-*/issues/7", BEARER.replace("Auth", "auth"))],
        [entry("https://*.files.example.com")],
        [entry("https://acme.files.example.com")],
        [entry(f"{API}/repos/a/issues/*"), entry(API, "{}", "'DELETE'")],
        [entry(f"{API}/repos/a/issues/*"), entry("https://other.example", "{ Accept = 'a/b' }")],
    ],
)
def test_a_secret_may_go_where_the_gate_sends_it(gate, entries):
    with gate.session(policy=policy(*entries)) as session:
        assert "Authorization added for you" in session.instructions().replace("auth", "Auth")


@pytest.mark.parametrize(
    "entries",
    [
        [entry("https://elsewhere.example/repos/a/issues/*")],
        [entry(f"{API}:8443/repos/a/issues/*")],
        [entry("https://*.example.com/repos/a/issues/*")],
        [entry(API)],
        [entry(f"{API}/repos/*")],
        [entry(f"{API}/repos/a/issues*")],
        [entry(f"{API}/repos/a/*/7")],
        [entry(f"{API}/repos/a%2Fb/issues/7")],
        [entry(f"{API}/repos/a/issues/*", methods="'DELETE'")],
        [entry(f"{API}/repos/a/issues/*", "{ User-Agent = 'Bearer ${API_TOKEN}' }")],
        [entry(f"{API}/repos/a/issues/*", "{ Authorization = 'Bearer ${OTHER_TOKEN}' }")],
        [entry("https://scoped.example.com", "{ Key = '${OTHER_TOKEN}' }")],
        [entry(f"{API}/repos/a/issues/*"), entry(API, "{ X-HTTP-Method-Override = 'DELETE' }")],
        [entry(f"{API}/repos/a/issues/*"), entry("https://*", "{ X-Original-URL = '/admin' }")],
    ],
)
def test_a_secret_may_go_nowhere_else_and_in_no_other_form(gate, entries):
    with pytest.raises(PolicyError, match=r"would send \w+_TOKEN otherwise than the gate's"):
        gate.session(policy=policy(*entries))


def test_no_other_variable_of_the_host_can_be_named(gate, monkeypatch):
    monkeypatch.setenv("HOSTS_OWN", "not for tenants")
    with pytest.raises(PolicyError, match="only the gate's secrets, not HOSTS_OWN"):
        gate.session(policy=policy(entry(f"{API}/repos/a/issues/*", "{ A = '${HOSTS_OWN}' }")))


def test_the_gates_policy_and_log_stay_out_of_reach(tmp_path):
    for name in ("policies", "logs"):
        (tmp_path / name).mkdir()
    (file := tmp_path / "policies/gate.toml").write_text("extends = 'default'")
    with Gate(file, audit_log=tmp_path / "logs/audit.jsonl") as gate:
        with pytest.raises(PolicyError, match="holds the policy file"):
            gate.session(policy=policy(f"files.write = ['{file.parent}']"))
        with pytest.raises(PolicyError, match="holds the policy file"):
            gate.session(policy="default", workspace=file.parent)
        with pytest.raises(PolicyError, match="holds the audit log"):
            gate.session(policy=policy(f"files.read = ['{tmp_path / 'logs'}']"))


def test_a_store_that_a_keys_policy_can_reach_is_refused(gate, tmp_path):
    policies = {"nosy": policy(f"files.read = ['{tmp_path}']")}
    with SessionPool(gate, store=tmp_path / "store", policy=policies.get) as pool:
        with pytest.raises(SavedSessionError, match="which actions can reach"), pool.use("nosy"):
            pass
        with pool.use("plain") as session:
            assert session.policy is gate.policy


def test_a_file_is_read_anew_for_each_session(gate, tmp_path):
    for depth in (1, 2):
        (tmp_path / "own.toml").write_text(f"loops.max_depth = {depth}")
        with gate.session(policy=tmp_path / "own.toml") as session:
            assert session.policy == Policy.load(tmp_path / "own.toml")


def test_what_is_no_policy_is_refused(gate):
    with pytest.raises(TypeError, match="a preset's name, a path or a Policy, not a dict"):
        gate.session(policy={"extends": "default"})
    with pytest.raises(PolicyError, match="no such preset"):
        gate.session(policy="defualt")
