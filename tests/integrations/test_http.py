"""The HTTP application, under a real uvicorn on loopback."""

import asyncio
import base64
import contextlib
import json
import os
import re
import socket
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import pytest
import uvicorn
from integration_support import ASK_FOR_REFUNDS

from actwarden import DEFER, Gate, SandboxUnavailable, Session
from actwarden.integrations.http import Limits, bind, create_app

from support import eventually, is_alive, policy

TOKEN = "correct-horse-battery-staple"
PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"


@contextlib.contextmanager
def serving(gate, *, token=None, allowed_hosts=(), store=None, **limits):
    options = {"token": token, "allowed_hosts": allowed_hosts, "store": store}
    app = create_app(gate, limits=Limits(**limits), **options)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with bind("127.0.0.1", 0, has_token=False) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


class Connection:
    """Stands for an object that a tool hands out."""

    def __repr__(self):
        return "Connection(password='hunter2')"


def connect(password="hunter2"):
    return Connection()


@pytest.fixture(scope="module")
def client():
    with Gate("default", tools=[connect]) as gate, serving(gate, max_sessions=200) as opened:
        yield opened


@pytest.fixture
def url(client):
    yield (made := opened(client))
    client.delete(made)


def opened(client):
    answer = client.post("/sessions")
    assert answer.status_code == 201, answer.text
    return f"/sessions/{answer.json()['id']}"


def run(client, url, code):
    answer = client.post(f"{url}/run", json={"code": code})
    assert answer.status_code == 200, answer.text
    return json.loads(answer.content.decode(), parse_constant=pytest.fail)


def execute(client, code, convid="one"):
    answer = client.post("/execute", content=json.dumps({"convid": convid, "code": code}))
    assert "content-type" not in answer.request.headers
    assert answer.status_code == 200, answer.text
    return answer.json()


def workspace_of(client, url):
    return run(client, url, "import os\nos.getcwd()")["value"]


def raw(client, request):
    """The status line for bytes that httpx would tidy up or refuse to send."""
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as connection:
        connection.sendall(request.encode())
        return connection.makefile().readline().strip()


class Hold:
    """A tool that keeps an action running until the test lets it go."""

    def __init__(self):
        self.entered, self.released = [], False

    async def __call__(self):
        self.entered.append(True)
        while not self.released:
            await asyncio.sleep(0.005)


def test_a_session_keeps_its_own_variables_until_it_is_closed(client):
    first, second = opened(client), opened(client)
    assert re.fullmatch("/sessions/[0-9a-f]{32}", first)
    pid = run(client, first, "import os\nx = 6\nos.getpid()")["value"]
    folder = workspace_of(client, first)
    result = run(client, first, "print('hi')\nfinal_answer(x * 7)")
    assert (result["stdout"], result["value"], result["finished"]) == ("hi\n", 42, True)
    assert run(client, second, "x")["error"]["type"] == "NameError"
    assert client.delete(first).status_code == 204
    assert not is_alive(pid)
    assert not os.path.exists(folder)
    assert client.post(f"{first}/run", json={"code": "x"}).status_code == 404
    assert client.delete(first).status_code == 404


def test_a_check_runs_nothing_and_knows_the_sessions_imports(client, url):
    run(client, url, "import os as o")
    body = {"code": "open('made', 'w')\no.system('true')"}
    assert client.post("/check", json=body).json()["allowed"] is True
    verdict = client.post(f"{url}/check", json=body).json()
    assert (verdict["effect"], verdict["findings"][0]["line"]) == ("deny", 2)
    assert run(client, url, body["code"])["status"] == "denied"
    assert client.get(f"{url}/files").json() == {"files": []}


def test_a_client_cannot_choose_the_policy(client, url):
    wish = {"policy": "kernel-only"}
    assert client.post("/sessions", json=wish).status_code == 422
    refused = client.post(f"{url}/run", json={"code": "1", **wish})
    assert (refused.status_code, refused.json()["detail"][:11]) == (422, "body.policy")
    body = {"convid": "wish", "code": "import subprocess", **wish}
    assert "Refused" in client.post("/execute", params=wish, json=body).json()["result"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("[float('nan'), -float('inf')]", ["nan", "-inf"]),
        ("10**5000", hex(10**5000)),
        ("import fractions\n{fractions.Fraction(10**5000): 1}", {"<Fraction>": 1}),
        ("print('a\\ud800')\n{'\\udc80': 'b\\ud800'}", {"?": "b?"}),
        ("{1: b'a', '1': {2}}", [[1, "b'a'"], ["1", [2]]]),
        ("import pandas as pd\npd.DataFrame({'a': [1]})", "   a\n0  1"),
        (
            "import numpy as np\n[np.int8(3), np.float32('nan'), np.ones(1)]",
            [3, "nan", "array([1.])"],
        ),
        ("raise ValueError('\\ud800')", None),
        ("x = []\nfor _ in range(98): x = [x]\nx", json.loads("[" * 99 + "]" * 99)),
    ],
    ids=lambda each: str(each)[:30],
)
def test_any_value_has_a_form_in_strict_json(client, url, code, expected):
    assert run(client, url, code)["value"] == expected


def test_text_within_text_does_not_double_at_each_level(client, url):
    code = "from collections import deque\nx = '\"'\nfor _ in range(18): x = deque([x])\nx"
    assert len(run(client, url, code)["value"]) < 1000


def test_a_mapping_behind_a_handle_stays_in_the_host():
    tools = {"settings": lambda: types.MappingProxyType({"password": "hunter2"})}
    code = "import numpy as np\ns = settings()\nfinal_answer([s, np.array([s]), {'a': 1}])"
    with Gate(tools=tools) as gate, serving(gate) as client:
        url = f"/sessions/{client.post('/sessions').json()['id']}"
        assert run(client, url, code)["value"] == ["<mappingproxy>", "<ndarray>", {"a": 1}]


def test_a_tools_object_and_defaults_stay_in_the_host(client, url):
    result = run(client, url, "from collections import deque\nc = connect()\n[c, deque([c])]")
    assert result["value"] == ["<Connection>", '["<Connection>"]']
    assert [(call["name"], call["outcome"]) for call in result["tool_calls"]] == [("connect", "ok")]
    assert "hunter2" not in json.dumps(result)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff\xfe\xfd", b'{"code": NaN}', b'{"\\ud800": 1}', b"[" * 100_000],
    ids=lambda each: repr(each[:12]),
)
def test_a_bad_body_is_explained(client, url, body):
    for path in (f"{url}/run", "/execute"):
        answer = client.post(path, content=body)
        assert answer.status_code in (400, 422)
        assert "body" in answer.json()["detail"]


def test_code_that_is_not_text_is_an_error_of_the_action(client, url):
    for body in (b'{"code": "\'\\ud800\'"}', b'{"code": "1\\u0000"}'):
        assert client.post(f"{url}/run", content=body).json()["status"] == "error"


def test_answers_fit_the_openapi_description_and_no_page_is_served(client, url):
    described = client.get("/openapi.json").json()
    ran = run(client, url, "open('a.txt', 'w').write('a')\nconnect()\nopen('/etc/shadow')")
    assert ran["findings"] and ran["error"] and ran["tool_calls"]  # noqa: PT018
    assert base64.b64decode(ran["artifacts"][0]["data"]) == b"a"
    for path, method, body in [
        ("/sessions/{session_id}/run", "post", ran),
        ("/check", "post", client.post("/check", json={"code": "eval('1')"}).json()),
        ("/execute", "post", execute(client, "1", "described")),
        ("/sessions/{session_id}/files", "get", client.get(f"{url}/files").json()),
        ("/health", "get", client.get("/health").json()),
    ]:
        content = described["paths"][path][method]["responses"]["200"]["content"]
        reference = content["application/json"]["schema"]["$ref"]
        jsonschema.validate(body, {"$ref": reference, "components": described["components"]})
    assert [client.get(page).status_code for page in ("/docs", "/redoc")] == [404, 404]


def test_execute_answers_as_codeact_does(client):
    nothing = "[Code executed successfully with no output]"
    assert execute(client, " x = 6\n") == {"result": nothing, "new_kernel_created": True}
    assert execute(client, "print(x)") == {"result": "6\n", "new_kernel_created": False}
    assert execute(client, "print(x)\n'a' * 2")["result"] == "6\n'aa'"
    assert execute(client, "print()")["result"] == "\n"
    assert execute(client, "")["result"] == nothing
    failed = execute(client, "print(x)\n1 / 0")["result"]
    assert re.fullmatch(r"6\nTraceback.*ZeroDivisionError: division by zero", failed, re.DOTALL)
    assert "No line of the action was run" in execute(client, "!pip install x")["result"]
    assert "NameError" in execute(client, "x", 7)["result"]
    image = re.fullmatch(
        r"!\[image\]\(data:image/png;base64,(.+)\)", execute(client, PLOT)["result"]
    )
    assert base64.b64decode(image[1]).startswith(b"\x89PNG")


def test_a_conversation_and_a_session_never_meet(client, url):
    run(client, url, "secret = 1")
    assert "NameError" in execute(client, "secret", url.rpartition("/")[2])["result"]
    execute(client, "1", "guessable")
    assert client.post("/sessions/guessable/run", json={"code": "1"}).status_code == 404
    assert client.post("/execute", json={"code": "1"}).status_code == 422


def test_execute_words_a_timeout_as_codeact_does(open_gate):
    with serving(open_gate('budgets.action.wall_time = "500ms"')) as client:
        execute(client, "x = 1")
        timed_out = execute(client, "import time\nx = 2\ntime.sleep(60)")
        assert timed_out["result"] == "[Execution timed out (0.5 seconds).]"
        assert execute(client, "x")["result"] == "1"


def test_an_idle_session_ends_and_a_conversation_keeps_its_variables_and_spent_budget(open_gate):
    with serving(
        open_gate("budgets.session.actions = 2"), idle_seconds=1, max_sessions=2
    ) as client:
        url = opened(client)
        pid = int(execute(client, "import os\nos.getpid()")["result"])
        eventually(lambda: not is_alive(pid))
        assert client.get(f"{url}/files").status_code == 404
        again = execute(client, "os.sep")
        assert (again["new_kernel_created"], "'/'" in again["result"]) == (False, True)
        assert "all of its 2 actions" in execute(client, "1")["result"]
        opened(client)


def test_files_go_in_and_out(client, url):
    data = os.urandom(3 * 2**20)
    assert client.put(f"{url}/files/in/é 1.bin", content=data).status_code == 204
    result = run(client, url, "open('out.html', 'wb').write(open('in/é 1.bin', 'rb').read()[::-1])")
    assert [each["name"] for each in result["artifacts"]] == ["out.html"]
    download = client.get(f"{url}/files/out.html")
    assert download.content == data[::-1]
    assert download.headers["content-type"] == "application/octet-stream"
    assert download.headers["x-content-type-options"] == "nosniff"
    assert client.put(f"{url}/files/in", content=b"").status_code == 409
    assert client.get(f"{url}/files/in").status_code == 409
    assert client.delete(f"{url}/files/out.html").status_code == 204
    assert client.get(f"{url}/files/out.html").status_code == 404
    listed = {"path": "in/é 1.bin", "url_path": "in/%C3%A9%201.bin", "size": len(data)}
    assert client.get(f"{url}/files").json()["files"] == [listed]


@pytest.mark.parametrize("name", [b"\xff.txt", b"a\nb", b"a\n", b"%ff?#", b"\xe9/\xe9"])
def test_a_file_of_any_name_can_be_fetched_replaced_and_removed(client, url, name):
    folder = os.path.dirname(name) or "."
    make = f"import os\nos.makedirs({folder!r}, exist_ok=True)\nopen({name!r}, 'w').write('hi')"
    assert run(client, url, make)["status"] == "ok"
    (listed,) = client.get(f"{url}/files").json()["files"]
    file = f"{url}/files/{listed['url_path']}"
    assert client.get(file).text == "hi"
    assert client.put(file, content="ho").status_code == 204
    assert run(client, url, f"open({name!r}).read()")["value"] == "ho"
    assert [client.delete(file).status_code for _ in range(2)] == [204, 404]


@pytest.mark.parametrize(
    "path",
    ["../home/x", "%2e%2e%2fhome%2fx", "/x", "a/./b", "a%00b", "", "n" * 256, "d/" * 64 + "x"],
)
def test_a_path_cannot_leave_the_workspace(client, url, path):
    for method in ("PUT", "GET", "DELETE"):
        request = f"{method} {url}/files/{path} HTTP/1.1\r\nHost: localhost\r\n\r\n"
        assert raw(client, request) == "HTTP/1.1 400 Bad Request"


def test_the_host_follows_no_link(client, url, tmp_path):
    # The kernel lets no action make these, so the test does.
    (outside := tmp_path / "outside.txt").write_text("private")
    folder = workspace_of(client, url)
    os.symlink(outside, f"{folder}/soft")
    os.link(outside, f"{folder}/hard")
    os.symlink(tmp_path, f"{folder}/folder")
    os.mkfifo(f"{folder}/pipe")
    for name in ("soft", "hard", "folder/outside.txt", "pipe"):
        answer = client.get(f"{url}/files/{name}")
        assert (answer.status_code, folder in answer.text) == (409, False)
    assert [each["path"] for each in client.get(f"{url}/files").json()["files"]] == ["hard"]
    assert client.put(f"{url}/files/folder/new.txt", content=b"new").status_code == 409
    assert client.delete(f"{url}/files/folder/outside.txt").status_code == 409
    for name in ("soft", "hard", "pipe"):
        assert client.put(f"{url}/files/{name}", content=b"new").status_code == 204
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [
        ("outside.txt", "private")
    ]


def test_uploads_are_held_to_the_disk_budget(open_gate):
    with serving(open_gate('budgets.session.disk = "100KiB"')) as client:
        url, data = opened(client), bytes(60 * 1024)
        run(client, url, "open('own', 'wb').write(bytes(60 * 1024))")
        refused = client.put(f"{url}/files/a", content=data)
        assert (refused.status_code, "budgets.session.disk" in refused.text) == (413, True)
        client.delete(f"{url}/files/own")
        assert client.put(f"{url}/files/a", content=data).status_code == 204
        moved = run(client, url, "import os\nos.rename('a', os.path.expanduser('~/a'))")
        assert moved["status"] == "ok"
        assert client.put(f"{url}/files/a", content=data).status_code == 413
        assert client.put(f"{url}/files/{'d/' * 10}a").status_code == 413
        empty = [client.put(f"{url}/files/{n}").status_code for n in range(11)]
        assert empty == [204] * 10 + [413]


def test_a_policy_without_files_takes_no_upload(open_gate):
    with serving(open_gate(extends="strict")) as client:
        assert client.put(f"{opened(client)}/files/a", content=b"a").status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example:8000"},
        {"Host": "rebound.example@localhost"},
        {"Host": "192.0.2.1"},
        {"Host": ""},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Origin": "https://page.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
    ids=str,
)
def test_a_web_page_can_run_nothing(client, headers):
    body = json.dumps({"convid": str(headers), "code": "1"})
    refused = client.post("/execute", content=body, headers=headers)
    assert refused.status_code == 403
    assert "access-control-allow-origin" not in refused.headers
    assert execute(client, "1", str(headers))["new_kernel_created"] is True


def test_the_servers_own_names_are_taken(gate):
    with serving(gate, allowed_hosts=["Gate.Internal"]) as client:
        for host in ("localhost", "LOCALHOST:9", "[::1]:8000", "gate.internal:443"):
            headers = {"Host": host, "Origin": f"http://{host}"}
            assert client.get("/health", headers=headers).status_code == 200


def test_only_the_health_route_needs_no_token(gate):
    with serving(gate, token=TOKEN) as client:
        right = {"Authorization": f"bearer {TOKEN}"}
        described = client.get("/openapi.json", headers=right).json()
        assert described["paths"]["/execute"]["post"]["security"] == [{"HTTPBearer": []}]
        for path, methods in described["paths"].items():
            for method in methods:
                assert client.request(method, path).status_code == (
                    200 if "health" in path else 401
                )
        for wrong in (f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xff"):
            assert client.post("/sessions", headers={"Authorization": wrong}).status_code == 401
        assert client.post("/sessions", headers=right).status_code == 201


def test_another_address_needs_a_token(gate, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would bind"))
    for host in ("0.0.0.0", "::", "192.0.2.1", "::ffff:192.0.2.1"):
        with pytest.raises(ValueError, match="needs a token"):
            bind(host, 0, has_token=False)

    async def status_at(address):  # In process: nothing is sent.
        transport = httpx.ASGITransport(create_app(gate))
        async with httpx.AsyncClient(transport=transport, trust_env=False) as inner:
            return (await inner.get(f"http://{address}/health")).status_code

    assert [asyncio.run(status_at(each)) for each in ("127.0.0.1", "192.0.2.1")] == [200, 403]


def test_the_body_cap_holds_however_the_body_comes(gate):
    with serving(gate, max_body=1000, stall_seconds=1) as client:
        url = opened(client)
        assert client.put(f"{url}/files/fits", content=iter([bytes(500)] * 2)).status_code == 204
        chunked = client.put(f"{url}/files/a", content=iter([bytes(500), bytes(501)]))
        assert chunked.request.headers["transfer-encoding"] == "chunked"
        assert chunked.status_code == 413
        assert client.post("/execute", content=iter([b" " * 600] * 2)).status_code == 413
        start = f"PUT {url}/files/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: "
        assert " 413 " in raw(client, f"{start}1001\r\n\r\n")
        assert " 408 " in raw(client, f"{start}10\r\n\r\nhalf")
        (listed,) = client.get(f"{url}/files").json()["files"]
        assert (listed["path"], listed["size"]) == ("fits", 1000)


def test_a_full_server_refuses_a_session_and_evicts_none(gate):
    with serving(gate, max_sessions=2) as client:
        url = opened(client)
        execute(client, "x = 1")
        full = client.post("/sessions")
        assert (full.status_code, "retry-after" in full.headers) == (429, True)
        assert client.post("/execute", json={"convid": "two", "code": "1"}).status_code == 429
        client.delete(url)
        opened(client)
        assert execute(client, "x")["result"] == "1"


def test_a_full_queue_refuses_and_a_close_gets_through(open_gate):
    gate = open_gate(tools={"hold": (hold := Hold())})
    with serving(gate, max_running=1, max_queue=1) as client, ThreadPoolExecutor() as threads:
        first, second = opened(client), opened(client)
        try:
            running = threads.submit(run, client, first, "await hold()")
            eventually(lambda: hold.entered)
            others = [
                threads.submit(client.post, f"{second}/run", json={"code": "2"}) for _ in "ab"
            ]
            (refused,) = eventually(lambda: [each for each in others if each.done()])
            assert refused.result().status_code == 429
            assert client.get("/health").status_code == 200
            assert client.delete(first).status_code == 204
        finally:
            hold.released = True
        assert "stopped by its caller" in running.result()["observation"]
        assert sorted(each.result().status_code for each in others) == [200, 429]


def test_what_waits_for_a_closed_session_does_not_reopen_it(open_gate):
    gate = open_gate(tools={"hold": (hold := Hold())})
    with serving(gate, max_running=2, max_queue=0) as client, ThreadPoolExecutor() as threads:
        url = opened(client)
        try:
            threads.submit(run, client, url, "await hold()")
            eventually(lambda: hold.entered)
            uploads = [threads.submit(client.put, f"{url}/files/a", content=b"a") for _ in "ab"]
            eventually(lambda: any(each.done() for each in uploads))
            client.delete(url)
        finally:
            hold.released = True
        assert sorted(each.result().status_code for each in uploads) == [404, 429]


def test_a_host_that_cannot_confine_is_a_503(client, url, monkeypatch):
    async def unavailable(*_):
        raise SandboxUnavailable("No descriptor is left.", "Raise the limit.")

    monkeypatch.setattr(Session, "arun", unavailable)
    answer = client.post(f"{url}/run", json={"code": "1"})
    assert (answer.status_code, "SandboxUnavailable" in answer.text) == (503, True)


def test_an_answer_lists_the_programs():
    rules = policy("programs.allow = ['ls']", extends="default")
    with Gate(rules) as gate, serving(gate) as client:
        path = f"/sessions/{client.post('/sessions').json()['id']}/run"
        ran = client.post(path, json={"code": "import subprocess\nsubprocess.run(['ls', '-a'])"})
    assert ran.json()["programs"] == [{"name": "ls", "arguments": ["-a"], "allowed": True}]


def test_a_session_can_have_the_callers_own_id(client):
    assert client.post("/sessions", json={"id": "order-7"}).json()["id"] == "order-7"
    run(client, "/sessions/order-7", "kept = 1")
    assert client.post("/sessions", json={"id": "order-7"}).status_code == 409
    assert run(client, "/sessions/order-7", "kept")["value"] == 1
    for bad in ("", "..", "a/b", "a\n", "x" * 129, 7):
        assert client.post("/sessions", json={"id": bad}).status_code == 422
    assert client.delete("/sessions/order-7").status_code == 204
    assert client.post("/sessions", json={"id": "order-7"}).status_code == 201
    assert run(client, "/sessions/order-7", "kept")["error"]["type"] == "NameError"


@pytest.fixture
def deferring(shop, open_gate, tmp_path):
    options = {"tools": shop.tools, "approver": lambda _: DEFER, "audit_log": tmp_path / "log"}
    return open_gate(*ASK_FOR_REFUNDS, **options)


def test_a_client_reads_what_is_pending_and_decides(shop, deferring, tmp_path):
    with serving(deferring, token=TOKEN) as client:
        for answer in (client.get("/sessions/a/pending"), client.post("/sessions/a/resume")):
            assert answer.status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        url = opened(client)
        assert client.get(f"{url}/pending").json() == {"pending": None}
        result = run(client, url, f"{shop.SET_UP}\n{shop.REFUND}\nrefund(amount=1)")
        request = result["pending"]
        assert (result["status"], request["arguments"]) == ("pending", {"amount": 40})
        api = client.get("/openapi.json").json()
        jsonschema.validate(result, api | {"$ref": "#/components/schemas/Ran"})
        assert client.get(f"{url}/pending").json() == {"pending": request}
        assert run(client, url, "look_up(order=1)")["status"] == "denied"
        yes = {"id": request["id"], "approved": True, "by": "kim@example.com"}
        for wrong in ({"approved": "false"}, {"approved": 1}, {"amount": 1}):
            assert client.post(f"{url}/resume", json=yes | wrong).status_code == 422
        assert client.post(f"{opened(client)}/resume", json=yes).status_code == 409
        second = client.post(f"{url}/resume", json=yes).json()["pending"]
        assert client.post(f"{url}/resume", json=yes).status_code == 409
        no = {"id": second["id"], "approved": False, "reason": "One is enough."}
        result = client.post(f"{url}/resume", json=no).json()
    assert (result["pending"], "One is enough." in result["observation"]) == (None, True)
    shop.assert_refunded(result["stdout"])
    assert "kim@example.com" in (tmp_path / "log").read_text()


def test_sessions_that_wait_take_no_place_and_do_not_expire(shop, deferring):
    with serving(deferring, max_sessions=1, idle_seconds=1) as client:
        waiting = {}
        for amount in (1, 2):
            waiting[url] = run(client, url := opened(client), f"refund(amount={amount})")["pending"]
        pid = run(client, idle := opened(client), "import os\nos.getpid()")["value"]
        eventually(lambda: not is_alive(pid))
        assert client.get(f"{idle}/pending").status_code == 404
        for url, request in waiting.items():
            client.post(f"{url}/resume", json={"id": request["id"], "approved": True})
    assert shop.calls == [("refund", 1), ("refund", 2)]


def test_codeacts_route_cannot_wait_so_it_refuses(shop, deferring):
    with serving(deferring) as client:
        assert "nobody here to approve" in execute(client, "refund(amount=1)")["result"]
        assert execute(client, "1")["result"] == "1"
    assert shop.calls == []


def test_with_a_store_a_session_gives_way_and_comes_back(gate, tmp_path):
    with serving(gate, store=tmp_path, max_sessions=1) as client:
        client.put(f"{(first := opened(client))}/files/note", content=b"uploaded")
        run(client, second := opened(client), "kept = 2")
        assert client.get(f"{first}/files/note").content == b"uploaded"
        assert run(client, second, "kept")["value"] == 2
        with serving(gate, store=tmp_path) as other:
            for answer in (other.get(f"{second}/pending"), other.delete(second)):
                assert (answer.status_code, "Another process" in answer.text) == (409, True)
            assert other.delete(first).status_code == 204
        assert client.get(f"{first}/files").status_code == 404
        urls = [second, opened(client), opened(client)]
        with ThreadPoolExecutor() as threads:
            assert [*threads.map(lambda url: run(client, url, "1")["value"], urls)] == [1] * 3


def test_a_random_id_is_in_no_record_and_a_given_one_is(open_gate, tmp_path):
    gate = open_gate(audit_log=tmp_path / "log")
    with serving(gate, store=tmp_path / "store") as client:
        name = run(client, url := opened(client), "1")["session_id"]
        client.post("/sessions", json={"id": "order-7"})
        assert run(client, "/sessions/order-7", "1")["session_id"] == "order-7"
        assert client.get(f"/sessions/{name}/pending").status_code == 404
        secret = url.rpartition("/")[2]
        assert client.post("/sessions", json={"id": secret}).status_code == 409
    log = (tmp_path / "log").read_text()
    assert (json.dumps(name) in log, '"order-7"' in log, secret in log) == (True, True, False)
    assert not list(tmp_path.glob(f"store/*{secret[:16]}*"))
