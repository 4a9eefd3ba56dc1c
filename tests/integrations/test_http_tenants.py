"""A server whose tokens have policies and sessions of their own."""

import asyncio
import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from runners import STDIO

from actwarden import DEFER, Gate, PolicyError
from actwarden.cli.tenants_file import read_tenants
from actwarden.cli.terminal import UsageError
from actwarden.integrations.http import Limits, Tenant, bind, create_app
from actwarden.integrations.http.serving import create_server

from support import eventually, policy

ASK = "[[rules]]\nid = 'maths'\neffect = 'ask'\nimport = 'statistics'"
TOKENS = {name: f"the-long-token-of-{name}" for name in ("acme", "globex", "initech", "owner")}
POLICIES = {
    "acme": policy("budgets.session.disk = '16KiB'", ASK, extends="default"),
    "globex": policy("imports.deny = ['json']", ASK, extends="default"),
    "initech": "strict",
}
entered, release = [], threading.Event()


async def hold():
    entered.append(True)
    while not release.is_set():
        await asyncio.sleep(0.005)


@pytest.fixture(scope="module")
def gate():
    with Gate("kernel-only", tools=[hold], approver=lambda _: DEFER) as shared:
        yield shared


@contextlib.contextmanager
def serving(gate, *, store=None, token=TOKENS["owner"], shares=None, **limits):
    """Gives a client for each token."""
    tenants = {n: Tenant(TOKENS[n], p, **(shares or {}).get(n, {})) for n, p in POLICIES.items()}
    app = create_app(gate, token=token, tenants=tenants, limits=Limits(**limits), store=store)
    server = create_server(app)
    with bind("127.0.0.1", 0, has_token=True) as listener, contextlib.ExitStack() as stack:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        entered.clear()
        release.clear()
        options = {"base_url": url, "timeout": 60, "trust_env": False, "verify": False}
        yield [
            stack.enter_context(httpx.Client(headers={"Authorization": f"Bearer {t}"}, **options))
            for t in TOKENS.values()
        ]


@contextlib.contextmanager
def holding():
    with ThreadPoolExecutor(20) as threads:
        try:
            yield threads
        finally:
            release.set()


@pytest.fixture(scope="module")
def clients(gate):
    with serving(gate) as opened:
        yield opened


def opened(client, id=None):
    answer = client.post("/sessions", json={"id": id})
    assert answer.status_code == 201, answer.text
    return f"/sessions/{answer.json()['id']}"


def run(client, url, code):
    return client.post(f"{url}/run", json={"code": code}).json()


def test_each_token_has_its_own_policy_on_every_route(clients):
    def refusals(client):
        url, code = opened(client), {"code": "import json"}
        text = client.post("/execute", json=code | {"convid": "c"}).json()["result"]
        return {
            not client.post("/check", json=code).json()["allowed"],
            not client.post(f"{url}/check", json=code).json()["allowed"],
            run(client, url, code["code"])["status"] == "denied",
            "imports.deny" in text,
        }

    assert [*map(refusals, clients)] == [{False}, {True}, {False}, {False}]
    uploads = [each.put(f"{opened(each)}/files/a", content=bytes(2**15)) for each in clients]
    assert [each.status_code for each in uploads] == [413, 204, 403, 204]
    texts = [each.post("/sessions").json()["instructions"] for each in clients]
    assert ["There are no files" in each for each in texts] == [False, False, True, False]


@pytest.mark.parametrize("own_id", [None, "order-7"])
def test_no_route_reaches_anothers_session(clients, own_id):
    acme, globex, _, owner = clients
    for holder, stranger in ((acme, globex), (acme, owner), (owner, acme)):
        url = opened(holder, own_id)
        holder.put(f"{url}/files/note", content=b"private")
        result = run(holder, url, "import statistics\n7")
        decision = {"id": (result["pending"] or {"id": "none"})["id"], "approved": True}
        recorded = result["session_id"].replace("/", "%2F")
        for guess in (url, f"/sessions/{recorded}"):
            for method, route, body in [
                ("POST", "/run", {"code": "1"}),
                ("POST", "/check", {"code": "1"}),
                ("GET", "/pending", None),
                ("POST", "/resume", decision),
                ("GET", "/files", None),
                ("GET", "/files/note", None),
                ("PUT", "/files/note", "changed"),
                ("DELETE", "/files/note", None),
                ("DELETE", "", None),
            ]:
                assert stranger.request(method, guess + route, json=body).status_code == 404, route
        assert holder.get(f"{url}/files/note").content == b"private"
        if holder is acme:
            assert acme.post(f"{url}/resume", json=decision).json()["value"] == 7
        assert holder.delete(url).status_code == 204


def test_tenants_can_use_the_same_names_across_a_restart(gate, tmp_path):
    def say(client, code):
        conversed = client.post("/execute", json={"convid": 7, "code": code}).json()["result"]
        return run(client, "/sessions/same", code), conversed

    with serving(gate, store=tmp_path) as (acme, globex, *_):
        for number, client in enumerate((acme, globex)):
            opened(client, "same")
            assert say(client, f"x = {number}")[0]["session_id"] == f"{[*TOKENS][number]}/same"
    with serving(gate, store=tmp_path) as (acme, globex, initech, _):
        assert initech.delete("/sessions/same").status_code == 404
        for number, client in enumerate((acme, globex)):
            result, conversed = say(client, "x")
            assert (result["value"], conversed) == (number, str(number))
        assert run(globex, "/sessions/same", "import json")["status"] == "denied"


def test_with_only_tenants_nobody_gets_the_gates_policy(gate):
    with serving(gate, token=None) as (acme, *_, owner):
        assert acme.post("/sessions").status_code == 201
        assert owner.post("/sessions").status_code == 401
        del owner.headers["Authorization"]
        assert owner.post("/sessions").status_code == 401


def test_a_tenant_cannot_take_every_session(gate):
    with serving(gate, max_sessions=4, shares={"globex": {"max_sessions": 1}}) as (a, b, c, _):
        assert [a.post("/sessions").status_code for _ in range(3)] == [201, 201, 429]
        assert a.post("/execute", json={"convid": "c", "code": "1"}).status_code == 429
        assert [b.post("/sessions").status_code for _ in range(2)] == [201, 429]
        assert run(c, opened(c), "7")["value"] == 7


def test_with_a_store_a_tenant_cannot_have_every_session_in_use(gate, tmp_path):
    limits = {"max_sessions": 2, "store": tmp_path}
    with serving(gate, **limits) as (acme, globex, *_), holding() as threads:
        first, *_ = (opened(acme) for _ in range(3))
        threads.submit(run, acme, first, "await hold()")
        eventually(lambda: entered)
        assert acme.post("/sessions").status_code == 429
        assert run(globex, opened(globex), "7")["value"] == 7


def test_a_runner_has_each_tenants_policy_and_files_across_a_restart(tmp_path):
    data = bytes(range(256)) * 20_000
    with Gate(runner=STDIO) as remote:
        with serving(remote, store=tmp_path) as (acme, globex, *_):
            assert acme.put(f"{opened(acme)}/files/a", content=data).status_code == 413
            assert globex.put(f"{(url := opened(globex))}/files/d/a", content=data).is_success
        with serving(remote, store=tmp_path) as (_, globex, *_):
            assert run(globex, url, "import json")["status"] == "denied"
            assert run(globex, url, "open('b', 'wb').write(open('d/a', 'rb').read())")["value"]
            assert globex.get(f"{url}/files/b").content == data
            assert [globex.delete(f"{url}/files/b").status_code for _ in "12"] == [204, 404]
            assert [globex.get(f"{url}/files/{p}").status_code for p in ("d", "d//a")] == [409, 400]
            assert [each["path"] for each in globex.get(f"{url}/files").json()["files"]] == ["d/a"]


def test_a_tenant_cannot_take_every_turn_or_every_place_in_the_queue(gate):
    with serving(gate, max_running=2, max_queue=2) as (acme, globex, *_), holding() as threads:
        urls, other = [opened(acme) for _ in range(4)], opened(globex)
        held = [threads.submit(run, acme, url, "await hold()") for url in urls]
        eventually(lambda: entered and sum(each.done() for each in held) == 2)
        assert (run(globex, other, "7")["value"], len(entered)) == (7, 1)
        release.set()
        assert sorted(each.result().get("status", "full") for each in held) == [
            *["full"] * 2,
            *["ok"] * 2,
        ]


def test_tenants_that_fill_the_queue_together_make_room_for_another(gate):
    with serving(gate, max_running=2, max_queue=2) as (*busy, third, _), holding() as threads:
        sessions, url = [(each, opened(each)) for each in busy * 3], opened(third)
        held = [threads.submit(run, *each, "await hold()") for each in sessions]
        eventually(lambda: len(entered) == 2 and sum(each.done() for each in held) == 2)
        late = threads.submit(run, third, url, "7")
        eventually(lambda: sum(each.done() for each in held) == 3)
        release.set()
        assert late.result()["value"] == 7


def test_a_tenants_stalled_bodies_end_only_its_own(gate):
    with serving(gate, max_running=2, max_queue=0) as (acme, *_), contextlib.ExitStack() as stack:

        def stalled(name):
            address = "127.0.0.1", acme.base_url.port
            connection = stack.enter_context(socket.create_connection(address, timeout=60))
            head = f"Host: localhost\r\nAuthorization: Bearer {TOKENS[name]}\r\nContent-Length: 13"
            connection.sendall(f"POST /check HTTP/1.1\r\n{head}\r\n\r\n".encode())
            acme.get("/health")
            return connection

        oldest, flood = stalled("globex"), [stalled("acme") for _ in range(40)]
        assert b" 408 " in flood[0].recv(100)
        oldest.sendall(b'{"code": "1"}')
        assert b" 200 " in oldest.recv(100)


def test_mistakes_are_named_before_anything_is_served(gate, tmp_path):
    token, other = TOKENS["acme"], TOKENS["globex"]
    (file := tmp_path / "b.toml").write_text("extends = 'default'")
    writes = Tenant(token, policy(f"files.write = ['{tmp_path}']"))
    sets = Tenant(token, policy("runtime.env = { A = 'b' }"))
    plain = {"a": Tenant(token, "default"), "b": Tenant(other, "default")}
    for options, kind, cause in [
        ({"tenants": {}}, ValueError, "anyone could run actions"),
        ({"tenants": {"a/b": plain["a"]}}, ValueError, "cannot be a tenant's name"),
        ({"tenants": {"a": (token, "default")}}, TypeError, "not a Tenant"),
        ({"tenants": {"a": Tenant("short", "default")}}, ValueError, "a: .* must be 16 or more"),
        ({"tenants": plain | {"c": plain["a"]}}, ValueError, "c: .* is also that of a"),
        ({"tenants": plain, "token": other}, ValueError, "also that of the server"),
        ({"tenants": plain, "limits": Limits(max_sessions=1)}, ValueError, "at least 2"),
        ({"tenants": {"a": sets}}, PolicyError, "tenant a: .*runtime.env.A"),
        (
            {"tenants": {"a": writes, "b": Tenant(other, file)}},
            PolicyError,
            "a: .*holds the policy",
        ),
    ]:
        with pytest.raises(kind, match=cause) as raised:
            create_app(gate, **options)
        assert token not in f"{raised.value} {options}" or kind is TypeError


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (None, "has no table such as [tenants.acme]"),
        ("token_env = ", "Invalid value"),
        ("token_env = 'ACME'", "tenants.acme: Object missing required field `policy`"),
        (f"token = '{TOKENS['acme']}'", "unknown field `token`"),
        (
            f"token_env = '{TOKENS['acme']}'\npolicy = 'default'",
            "must name an environment variable",
        ),
        ("token_env = 'NOT_SET'\npolicy = 'default'", "is not set"),
        ("token_env = 'ACME'\npolicy = 'default'\nmax_running = 0", "max_running must be above 0"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_no_token_is_shown(tmp_path, monkeypatch, entry, cause):
    monkeypatch.setenv("ACME", TOKENS["acme"])
    (file := tmp_path / "t.toml").write_text(f"[tenants.acme]\n{entry}" if entry else "[tenants]")
    with pytest.raises(UsageError) as raised:
        read_tenants(file)
    assert (cause in str(raised.value), TOKENS["acme"] in str(raised.value)) == (True, False)


def test_no_tenant_may_write_to_the_file_of_tenants(actwarden, tmp_path, monkeypatch):
    monkeypatch.setenv("ACME", TOKENS["acme"])
    (folder := tmp_path / "settings").mkdir()
    (tmp_path / "acme.toml").write_text("files.write = ['settings']")
    (folder / "t.toml").write_text("[tenants.acme]\ntoken_env = 'ACME'\npolicy = '../acme.toml'")
    ran = actwarden("serve", "--port", "0", "--tenants", "settings/t.toml")
    assert (ran.returncode, f"holds the policy file {folder}/t.toml" in ran.stderr) == (2, True)
