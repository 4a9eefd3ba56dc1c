"""Requests through the proxy: their approvals, their records, and the commands that read those."""

import json
import tomllib
from types import SimpleNamespace

import pytest
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from web import TOKEN, application_environment, grant, serving

from actwarden import AuditError, Gate, Policy, PolicyError
from actwarden.audit import History, learn, replay
from actwarden.policy.matching.urls import Url
from actwarden.telemetry.sanitizer import Sanitizer
from actwarden.testing import Suite

from support import policy, rules

SEND = """
import http.client
def send(method, target, **headers):
    c = http.client.HTTPSConnection('localhost', port)
    c.request(method, target, b'a body' if method == 'POST' else None, headers)
    return (r := c.getresponse()).status, r.read().decode()
"""
REQUESTS = [
    ("GET", "/api/a?email=ann%40example.com&n=1"),
    ("DELETE", "/api/a"),
    ("GET", "/api/%2e%2e/admin"),
    ("POST", "/api/yes"),
    ("POST", "/api/yes"),
    ("POST", "/api/no"),
]
MASK = "telemetry.mask = ['network.query.email']"


def rule(effect, condition, name="r"):
    return f"[[rules]]\nid = '{name}'\neffect = '{effect}'\nnetwork = '*'\n{condition}"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, asked, provider = tmp_path_factory.mktemp("http"), [], TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(folder / "trace")))

    def approver(request):
        asked.append((request.finding.rule, request.method, request.url))
        return not (request.url or "").endswith("no")

    with application_environment(folder) as authority, serving(authority) as server:
        under = policy(
            "mode = 'audit'",
            MASK,
            grant(f"{server.url}/api/*", "GET", "POST", "PUT", secret=True),
            grant("https://unused.example.com"),
            rule("ask", "when = { method = 'POST' }", "writes"),
            rule("ask", "", "host"),
        )
        options = {"audit_log": folder / "log", "tracer_provider": provider, "approver": approver}
        with Gate(under, **options) as gate:
            session = gate.session(variables={"port": server.server_port, "todo": REQUESTS})
            result = session.run(SEND + "[send(*each) for each in todo]")
            instructions = gate.instructions()
    return SimpleNamespace(**locals(), log=folder / "log", trace=folder / "trace")


def test_an_answer_covers_one_request_or_else_the_host_for_the_action(recorded):
    url = f"{recorded.server.url}/api"
    assert recorded.asked == [
        ("host", None, None),
        *(("writes", "POST", f"{url}/{name}") for name in ("yes", "yes", "no")),
    ]
    assert [status for status, _ in recorded.result.value] == [200, 403, 403, 200, 200, 403]
    assert "These HTTP requests can be made: GET/POST/PUT" in recorded.result.value[1][1]
    assert "It was not approved." in recorded.result.value[5][1]
    assert {"network.http", "writes"} <= {*rules(recorded.result)}


def test_audit_mode_sends_only_what_matches(recorded):
    assert [(each.method, each.target) for each in recorded.server.seen] == [
        REQUESTS[0],
        *REQUESTS[3:5],
    ]


def test_the_model_is_told_of_the_header_and_not_of_its_value(recorded):
    assert f"{recorded.server.url}/api/* (with Authorization added" in recorded.instructions
    assert "API_TOKEN" not in recorded.instructions


@pytest.mark.parametrize("file", ["log", "trace"])
def test_a_record_has_each_request_and_no_secret_body_or_masked_value(recorded, file):
    (action,) = History(path := getattr(recorded, file))
    assert [action.outcome(each) for each in action.http_requests] == [
        each.outcome for each in recorded.result.requests
    ]
    assert action.response(action.http_requests[3]) == "status 200, 6 bytes sent, 5 bytes received"
    query = "email=[redacted]&n=1" if file == "log" else "[redacted]"
    assert action.http_requests[0].url == f"{recorded.server.url}/api/a?{query}"
    text = path.read_text().replace("b'a body'", "")
    assert [each for each in (TOKEN, "ann%40", "ann@", "a body", "hello") if each in text] == []


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("a=1&%45mail=x&email[]=y", "a=1&%45mail=[redacted]&email[]=[redacted]"),
        ("a=1;email=x;y&b", "a=1;email=[redacted]&b"),
        ("key=x&u[password]=y&X-Amz-Signature=z", "key=?&u[password]=?&X-Amz-Signature=?"),
        ("next=https%3A%2F%2Fann%3Ahunter2%40a.io", "next=[redacted]"),
        pytest.param("a=1&b=" + "c" * 5000, "a=1&[redacted]", id="long"),
    ],
)
def test_what_is_kept_of_a_query(query, kept):
    url = Sanitizer(Policy.loads(MASK)).url(Url.parse(f"https://a.io/?{query}"))
    assert url == "https://a.io/?" + kept.replace("?", "[redacted]")


def changes(path, under):
    judged = [each for each in replay(History(path), under) if each.kind == "request"]
    return [each.change.removeprefix("newly ") for each in judged]


def test_replay_judges_each_request_again(recorded):
    same, api = "unchanged", grant(recorded.server.url, "GET", "POST", "DELETE")
    for path in (recorded.log, recorded.trace):
        assert changes(path, recorded.under) == [same] * 6
    assert changes(recorded.log, policy(api)) == ["allowed"] * 2 + [same] + ["allowed"] * 3
    assert changes(recorded.log, policy()) == ["refused", same, same] + ["refused"] * 3
    plain = policy(f"network.allow = ['localhost:{recorded.server.server_port}']")
    assert changes(recorded.log, plain)[1] == "allowed"
    for key, from_log in (("n", "refused"), ("email", "unknown")):
        under = policy(api, rule("deny", f"when = {{ 'query.{key}' = '1' }}"))
        assert changes(recorded.log, under)[0] == from_log
        assert changes(recorded.trace, under)[0] == "unknown"


def test_learn_keeps_what_was_used_and_its_tests_pass_without_the_secret(
    recorded, tmp_path, monkeypatch
):
    monkeypatch.delenv("API_TOKEN", raising=False)
    learned = learn(History(recorded.log))
    assert tomllib.loads(learned.policy)["network"]["http"] == [
        {
            "url": f"{recorded.server.url}/api/*",
            "methods": ["GET", "POST"],
            "headers": {"Authorization": "Bearer ${API_TOKEN}"},
        }
    ]
    assert changes(recorded.log, Policy.loads(learned.policy)) == ["unchanged"] * 6
    (tmp_path / "learned.toml").write_text(learned.policy)
    (tmp_path / "a.test.toml").write_text(learned.tests)
    with Suite(tmp_path / "a.test.toml") as suite:
        outcomes = [suite.run(case) for case in suite.cases if case.request]
    assert [(each.effect, each.passed) for each in outcomes] == [
        (effect, True) for effect in ("deny", "ask", "ask")
    ]


def test_a_credential_in_the_policy_itself_stays_out_of_the_log(tmp_path):
    under = policy(grant("https://a.example.com"), "headers = { X-Api-Key = 'hunter2' }")
    with Gate(under, audit_log=tmp_path / "log") as gate:
        gate.run("1")
    assert "hunter2" not in (tmp_path / "log").read_text()
    with pytest.raises(AuditError, match="headers only in part"):
        learn(History(tmp_path / "log"))


def test_the_commands_show_requests(recorded, actwarden, tmp_path):
    url = recorded.server.url
    shown = actwarden("audit", "show", recorded.log).stdout
    assert f"request completed (status 200, 5 bytes received): GET {url}/api/a?email=[" in shown
    assert f"request denied: DELETE {url}/api/a\n" in shown
    replayed = actwarden("audit", "replay", recorded.log, "--policy", "kernel-only")
    assert "6 HTTP requests" in replayed.stderr
    actwarden("audit", "report", recorded.log, "-o", "page")
    assert json.dumps(f"DELETE {url}/api/a") in (tmp_path / "page").read_text()


def test_only_a_gate_that_runs_actions_needs_the_secret(actwarden, tmp_path, monkeypatch):
    monkeypatch.delenv("API_TOKEN", raising=False)
    (tmp_path / "actwarden.toml").write_text(grant("https://a.example.com/*", "GET", secret=True))
    (tmp_path / "a.test.toml").write_text(
        "policy = 'actwarden.toml'\n"
        "[[cases]]\nname = 'a'\nrequest = 'GET https://a.example.com/b'\nexpect = 'allow'"
    )
    for command in (["validate"], ["test", "--fail-on-unexercised"], ["check", "-"]):
        assert actwarden(*command, code="import requests").returncode == 0, command
    assert "GET https://a.example.com/*" in actwarden("explain", "network.http").stdout
    ran = actwarden("run", "-", code="1")
    assert (ran.returncode, "API_TOKEN is not set" in ran.stderr) == (2, True)
    with pytest.raises(PolicyError, match="API_TOKEN is not set"):
        Gate(tmp_path / "actwarden.toml")


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        ("", "code: is required"),
        ("request = 'https://a.io'", "a method and a URL"),
        ("request = 'GET a.io'", "not a URL"),
        ("request = 'GET https://a.io'\ncode = '1'", "has no `code`"),
    ],
)
def test_a_mistake_in_a_case_is_named(tmp_path, case, problem):
    path = tmp_path / "a.test.toml"
    path.write_text(f"policy = 'default'\n[[cases]]\nname = 'a'\nexpect = 'allow'\n{case}")
    with pytest.raises(PolicyError, match=problem):
        Suite(path)
