"""`[[network.http]]`, its secrets, and the rules on requests."""

import pickle

import pytest

from actwarden import Policy, PolicyError
from actwarden.policy.decide.network import reachable
from actwarden.policy.engine import PolicyEngine
from actwarden.policy.matching.urls import Url
from actwarden.policy.secrets import Secrets

API = '[[network.http]]\nurl = "https://api.example.com"\n'
TOKEN = 'headers = { Authorization = "Bearer ${API_TOKEN}" }\n'
RULE = '[[rules]]\nid = "r"\neffect = "deny"\nnetwork = "api.example.com"\n'


def engine(text):
    return PolicyEngine(Policy.loads(text))


def rules(violations):
    return [each.rule for each in violations]


def judged(text, request, called=(), headers=()):
    method, target = request.split()
    url = Url.of("https", "api.example.com", 443, target)
    return engine(text).requests.violations(method, url, called, headers)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('[network]\nhttp = "https://a.io"', "each start with [[http]]"),
        ("[[network.http]]", "network.http[1].url: is required"),
        ('[[network.http]]\nurl = "a.io/x"', 'starts with "https://"'),
        ('[[network.http]]\nurl = "https://a.io*"', "followed by a slash"),
        ('[[network.http]]\nurl = "https://a.io/x?y=1"', "can look at the query"),
        ('[[network.http]]\nurl = "https://a.io/x/../y"', "would match no request"),
        ('[[network.http]]\nurl = "https://a.io/${KEY}/x"', "only `headers`"),
        ('[[network.http]]\nurl = "https://ann:hunter2@a.io"', "must not have a user"),
        (API + 'method = "GET"', "did you mean 'methods'"),
        (API + 'methods = ["DELET"]', "did you mean 'DELETE'"),
        (API + 'methods = ["TRACE"]', "not a method that can be allowed"),
        (API + "methods = []", "would match nothing"),
        (API + 'headers = "hunter2"', "expected a table"),
        (API + 'headers = { host = "b" }', "cannot be set"),
        (API + 'headers = { A = "b", a = "c" }', "given twice"),
        (API + 'headers = { A = "hunter2\\nB: c" }', "one line of ASCII"),
        (API + 'headers = { A = "hunter2 $TOKEN" }', "write ${NAME}"),
        ('[[network.http]]\nurl = "https://*"\n' + TOKEN, "any host"),
        *(
            (f'[[network.http]]\nurl = "http://{host}"\n{TOKEN}', "unencrypted")
            for host in ("a.io", "10.0.0.1", "a.localhost", "[64:ff9b::7f00:1]")
        ),
        (API + TOKEN + '[runtime.env]\nAPI_TOKEN = "x"', "keeps this variable secret"),
        (API + RULE + 'when = { methods = "GET" }', "did you mean 'method'"),
        (API + RULE + 'when = { path = { from = "context.a" } }', "only a rule on a tool"),
        (API + RULE + 'when = { path = { path_under = "/a" } }', "use glob"),
        ('network.allow = ["*"]\n' + RULE + 'when = { method = "GET" }', "plain connections"),
    ],
)
def test_a_mistake_is_named_and_no_credential_is_quoted(text, problem):
    with pytest.raises(PolicyError) as raised:
        Policy.loads(text)
    assert problem in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_entries_accumulate_and_can_be_written_out(tmp_path):
    (tmp_path / "parent.toml").write_text(API + TOKEN + 'methods = "get"')
    (tmp_path / "child.toml").write_text('extends = "./parent.toml"\n' + API)
    policy = Policy.load(tmp_path / "child.toml")
    origins = {each.item: each.origin for each in policy.entries() if each.key == "network.http"}
    assert origins == {
        "GET https://api.example.com": str(tmp_path / "parent.toml"),
        "https://api.example.com": str(tmp_path / "child.toml"),
    }
    assert policy.as_table()["network"]["http"][1] == {"url": "https://api.example.com"}
    assert pickle.loads(pickle.dumps(policy)).digest() == policy.digest()


def test_a_refusal_says_what_is_allowed_and_leaves_out_the_query():
    (found,) = judged(API + 'methods = ["GET", "HEAD"]', "DELETE /a?b=c")
    assert (
        found.message == "The policy does not allow the request DELETE https://api.example.com/a."
    )
    assert found.hint == "These HTTP requests can be made: GET/HEAD https://api.example.com."


@pytest.mark.parametrize(
    ("request_", "headers"),
    [
        ("get /", []),
        ("TRACE /", []),
        ("GET /a/../b", []),
        ("POST /?_method=DELETE", []),
        ("POST /?a=1;%5FMethod=DELETE", []),
        ("POST /?.method=DELETE", []),
        ("POST /", ["X-HTTP-Method-Override"]),
        ("GET /", ["x_original_url"]),
    ],
)
def test_what_could_mean_another_request_is_refused(request_, headers):
    assert judged(API, "POST /?method=a", headers=["Accept"]) == []
    assert rules(judged(API, request_, headers=headers)) == ["network.http"]


@pytest.mark.parametrize(
    ("condition", "applies", "passes"),
    [
        ('when = { method = "DELETE" }', ["DELETE /"], ["GET /"]),
        ('unless = { method = ["GET", "HEAD"] }', ["PUT /"], ["HEAD /"]),
        (
            'when = { path = "/admin" }',
            ["GET /admin", "GET /%61dmin/", "GET /ADMIN", "GET /admin.?a"],
            ["GET /admins", "GET /"],
        ),
        (
            'when = { method = "PUT", path = { glob = "/p/a/*" } }',
            ["PUT /p/a/b/c", "PUT /p/a", "PUT /p/a%2Fb"],
            ["GET /p/a/b", "PUT /p/ab"],
        ),
        ('when = { path = { glob = "/p/a%2Fb/*" } }', ["GET /p/a%2fb/c"], ["GET /p/a%2Fc/c"]),
        ('unless = { path = { glob = "/p/a/*" } }', ["GET /p/a", "GET /p/a%2Fb"], ["GET /p/a/b"]),
        (
            'when = { "query.force" = true }',
            [f"GET /?{q}" for q in ("force=true", "force=false&force=true", "%46orce[]=1")]
            + ["GET /?a=1;force=true", "GET /?force"],
            ["GET /", "GET /?force=false", "GET /?forced=true"],
        ),
        (
            'unless = { "query.n" = { range = { max = 9 } } }',
            [f"GET /?{q}" for q in ("", "n=10", "n=1&n=10", "N=1", "n=1&N=10", "n=1e9", "a=;n=1")],
            ["GET /?n=9", "GET /?n=1.5&n=2"],
        ),
        (
            'unless = { "query.n" = { one_of = ["a"], optional = true } }',
            ["GET /?n=b", "GET /?n[0]=b"],
            ["GET /", "GET /?n=a"],
        ),
        ('when = { "query.f[a]" = "1" }', ["GET /?f%5Ba%5D=1"], ["GET /?f[b]=1"]),
        ('when = { query = { regex = "a b" } }', ["GET /?q=a+b", "GET /?q=%61%20b"], ["GET /"]),
        ('unless = { query = "a=1&b=2" }', ["GET /?a=1%26b=2"], ["GET /?a=%31&b=2"]),
    ],
)
def test_conditions_hold_however_a_request_is_spelled(condition, applies, passes):
    text = API + '[[network.http]]\nurl = "https://api.example.com/p/*%2F*"\n' + RULE + condition
    found = {each: rules(judged(text, each)) for each in applies + passes}
    assert found == {each: ["r"] * (each in applies) for each in applies + passes}


def test_after_and_exceptions_hold_for_requests():
    text = API + RULE + 'when = { method = "PUT" }\nafter = "read"\n'
    assert judged(text, "PUT /") == []
    assert rules(judged(text, "PUT /", ["read"])) == ["r"]
    lifted = text + '[[exceptions]]\nrule = "r"\nreason = "x"\nname = '
    assert judged(lifted + '"*.example.com"', "PUT /", ["read"]) == []
    assert rules(judged(lifted + '"*.example.org"', "PUT /a.example.org", ["read"])) == ["r"]


def test_a_rule_with_conditions_covers_a_plain_connection_whole():
    rule = RULE.replace("api.example.com", "*") + 'when = { method = "PUT" }'
    judge = engine('network.allow = ["db.example.com:5432"]\n' + API + rule).network
    assert "cannot see the requests" in judge.destination("db.example.com", 5432, ())[0].message
    assert judge.destination("api.example.com", 443, (), proxied=True) == []


def test_a_destination_under_http_gets_no_plain_connection_by_any_name():
    local = '[[network.http]]\nurl = "http://localhost:81"\n'
    judge = engine('network.allow = ["*", "*:81", "*:82", "127.0.0.2:81"]\n' + API + local).network
    for host, port in [("api.example.com", 443), ("api.example.com", 80), ("127.0.0.2", 81)]:
        assert rules(judge.destination(host, port, ())) == ["network.http"]
    assert judge.destination("api.example.com", 82, ()) == []
    for host in ("93.184.216.34", "other.example.org"):
        assert judge.names_to_resolve(host, 443, ["93.184.216.34"]) == ["api.example.com"]
        assert rules(judge.aliases(host, 443, ["api.example.com"], ())) == ["network.http"]
    assert judge.aliases("localhost", 81, ["127.0.0.1"], (), proxied=True) == []
    assert rules(judge.destination("other.example.org", 443, (), proxied=True)) != []


def test_the_checks_on_addresses_hold_for_the_proxy():
    text = 'network.allow = ["10.0.0.7"]\n' + API + '[[network.http]]\nurl = "http://localhost:81"'
    listed = reachable(Policy.loads(text).network, proxied=True)
    assert listed.usable(["10.0.0.8", "10.0.0.7", "127.0.0.1"], 443) == ["10.0.0.7"]
    assert listed.usable(["::1", "127.0.0.1"], 81) == ["::1", "127.0.0.1"]
    assert engine(text).network.resolution("api.example.com", 443, ["10.0.0.8"], proxied=True)


def test_a_secret_is_read_once_and_not_shown(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter$2\n")
    secrets = Secrets.read(Policy.loads(API + TOKEN))
    monkeypatch.delenv("API_TOKEN")
    assert secrets.filled_in("$$ ${API_TOKEN}") == "$ hunter$2"
    assert secrets.values == ("hunter$2",)
    assert "hunter" not in repr(secrets)
    with pytest.raises(TypeError):
        pickle.dumps(secrets)


@pytest.mark.parametrize(
    ("value", "problem"),
    [("", "not set"), ("hunter\n2", "one line"), ("abc", "short"), ("hunter2", "runtime.env.A")],
)
def test_an_unusable_secret_is_an_error_except_in_a_check(monkeypatch, value, problem):
    monkeypatch.setenv("API_TOKEN", value)
    policy = Policy.loads(API + TOKEN + '[runtime.env]\nA = "is hunter2"')
    with pytest.raises(PolicyError, match=f"API_TOKEN .*{problem}") as raised:
        Secrets.read(policy)
    assert "hunter" not in str(raised.value)
    assert Secrets.read(policy.without_secrets()).values == ("placeholder-for-API_TOKEN",)
    assert policy.without_secrets().digest() == policy.digest()


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (RULE + 'when = { method = "PUT" }', "none of its hosts"),
        (API + RULE + 'when = { method = "DELET" }', "not a method"),
        (API + RULE + 'when = { path = "/a/*" }', 'write { glob = "/a/*" }'),
        (API + RULE + 'when = { path = { glob = "a/*" } }', "starts with a slash"),
        ('network.allow = ["api.example.com"]\n' + API, "gets no plain connection"),
        ('network.allow = ["*:22"]\n' + API + RULE + 'when = { method = "PUT" }', "the whole of"),
    ],
)
def test_an_entry_that_does_not_do_what_it_seems_to_gets_a_warning(text, warning):
    sound = RULE.replace(".com", ".com:443") + 'when = { method = "PUT", path = "/a" }'
    assert Policy.loads('network.allow = ["*"]\n' + API + sound).unmatched() == []
    (found,) = Policy.loads(text).unmatched()
    assert warning in found
