"""`actwarden serve`, as a process."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support import eventually, is_alive, members, python

TOKEN = "correct-horse-battery-staple"
# No mistake in the product can make these tests listen anywhere.
UNABLE_TO_BIND = """
import sys
def refuse(event, _):
    if event == "socket.bind":
        raise SystemExit("it would bind")
sys.addaudithook(refuse)
from actwarden.cli import main
main()
"""


@contextlib.contextmanager
def served(folder, *options, **variables):
    (folder / "tmp").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "actwarden", "serve", "--port", "0", *options]
    environment = os.environ | {"TMPDIR": str(folder / "tmp")} | variables
    with subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Listening"))
            url = re.search(r"http://127\.0\.0\.1:\d+", line)[0]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield process, client
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_answers_the_running_action_and_leaves_nothing(tmp_path, number):
    with served(tmp_path) as (process, client), ThreadPoolExecutor() as threads:
        url = f"/sessions/{client.post('/sessions').json()['id']}"
        ids = {"code": "import os\nos.getpid(), os.getppid()"}
        worker, fork_server = client.post(f"{url}/run", json=ids).json()["value"]
        group = os.getpgid(worker)
        slow = {"code": "import time\nopen('started', 'w').close()\ntime.sleep(600)"}
        running = threads.submit(client.post, f"{url}/run", json=slow)
        eventually(lambda: list(tmp_path.glob("tmp/**/started")))
        process.send_signal(number)
        assert "stopped by its caller" in running.result().json()["observation"]
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert not members(group)
    assert not is_alive(fork_server)
    assert not list((tmp_path / "tmp").iterdir())


def test_the_token_comes_from_the_environment_and_no_action_sees_it(tmp_path):
    with served(tmp_path, "--max-body", "1 KiB", ACTWARDEN_TOKEN=TOKEN) as (_, client):
        body = {"convid": "a", "code": "import os\ndict(os.environ)"}
        assert client.post("/execute", json=body).status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        seen = client.post("/execute", json=body).json()["result"]
        assert ("HOME" in seen, TOKEN in seen) == (True, False)
        assert client.post("/execute", content=bytes(1025)).status_code == 413


def test_the_token_comes_from_a_file_as_windows_saves_it(tmp_path):
    (tmp_path / "token").write_bytes(f"{TOKEN}\r\n".encode("utf-16"))
    with served(tmp_path, "--token-file", "token", "--policy", "strict") as (_, client):
        assert client.post("/sessions").status_code == 401
        made = client.post("/sessions", headers={"Authorization": f"Bearer {TOKEN}"})
        assert "There are no files." in made.json()["instructions"]


@pytest.mark.parametrize(
    ("options", "token", "cause"),
    [
        (["--host", "0.0.0.0"], None, "needs a token"),
        (["--host", "0.0.0.0"], "", "16 or more"),
        (["--host", "gate.example"], TOKEN, "is not an IP address"),
        (["--token-file", "absent"], TOKEN, "absent cannot be read"),
        (["--allow-host", "*"], None, "is not a host name"),
        (["--max-body", "lots"], None, "--max-body: expected a size"),
    ],
)
def test_bad_options_are_named_before_anything_is_bound(host, tmp_path, options, token, cause):
    environment = {k: v for k, v in os.environ.items() if k != "ACTWARDEN_TOKEN"}
    environment |= {} if token is None else {"ACTWARDEN_TOKEN": token}
    records = "--audit-log", "log", "--trace-file", "spans"
    ran = host(UNABLE_TO_BIND, "serve", *options, *records, cwd=tmp_path, env=environment)
    assert (ran.returncode, cause in ran.stderr) == (2, True), ran.stderr
    assert not list(tmp_path.iterdir())


def test_a_port_that_is_taken_is_named(actwarden):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = actwarden("serve", "--port", taken.getsockname()[1])
    assert (ran.returncode, "Address already in use" in ran.stderr) == (2, True)


def test_a_missing_extra_is_named():
    ran = python("import sys; sys.modules['fastapi'] = None\n" + UNABLE_TO_BIND, "serve")
    assert (ran.returncode, "actwarden[server]" in ran.stderr) == (2, True)


ASKING = """
extends = "default"
budgets.session.actions = 4

[[rules]]
id = "maths"
effect = "ask"
import = "statistics"
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stored_session_and_its_pending_action_outlive_the_server(tmp_path, number):
    def run(code, session="order-7"):
        return client.post(f"/sessions/{session}/run", json={"code": code}).json()

    (tmp_path / "actwarden.toml").write_text(ASKING)
    options = "--store", "store", "--defer-approvals"
    with served(tmp_path, *options) as (process, client):
        for name in ("order-7", "busy", "unused"):
            client.post("/sessions", json={"id": name})
        run("values = [1, 3]\nopen('note', 'w').write('kept')")
        request = run("import statistics\nstatistics.mean(values)")["pending"]
        run("earlier = 1", "busy")
        with ThreadPoolExecutor() as threads:
            slow = "import time\nopen('started', 'w').close()\nearlier = 2\ntime.sleep(600)"
            threads.submit(run, slow, "busy")
            eventually(lambda: list(tmp_path.glob("**/started")))
            process.send_signal(number)
            assert process.wait(60) == (0 if number == signal.SIGTERM else -number)
    with served(tmp_path, *options) as (_, client):
        assert client.get("/sessions/unused/pending").json() == {"pending": None}
        assert client.get("/sessions/order-7/pending").json() == {"pending": request}
        assert client.get("/sessions/order-7/files/note").content == b"kept"
        decision = {"id": request["id"], "approved": True}
        assert client.post("/sessions/order-7/resume", json=decision).json()["value"] == 2
        assert [run("1")["status"] for _ in range(3)] == ["ok", "ok", "over_budget"]
        after = run("earlier", "busy")
        assert after["value"] == 1 or (number == signal.SIGKILL and "lost" in after["observation"])


def test_without_the_option_ask_is_a_refusal(tmp_path):
    (tmp_path / "actwarden.toml").write_text(ASKING)
    with served(tmp_path) as (_, client):
        url = f"/sessions/{client.post('/sessions').json()['id']}"
        result = client.post(f"{url}/run", json={"code": "import statistics"}).json()
    assert (result["status"], result["pending"]) == ("denied", None)


def test_a_store_that_is_no_folder_is_named(actwarden, tmp_path):
    (tmp_path / "file").touch()
    ran = actwarden("serve", "--port", "0", "--store", "file")
    assert (ran.returncode, "--store: " in ran.stderr) == (2, True), ran.stderr


def test_the_command_reads_tenants_from_a_file(tmp_path):
    def run(code):
        url = f"/sessions/{client.post('/sessions').json()['id']}"
        return client.post(f"{url}/run", json={"code": code}).json()

    (folder := tmp_path / "settings").mkdir()
    (folder / "acme.toml").write_text("extends = 'default'\nimports.deny = ['json']")
    (folder / "tenants.toml").write_text(
        "[tenants.acme]\ntoken_env = 'ACME'\npolicy = 'acme.toml'\n"
        "[tenants.globex]\ntoken_env = 'GLOBEX'\npolicy = 'default'\nmax_sessions = 1"
    )
    variables = {"ACME": TOKEN, "GLOBEX": TOKEN[::-1]}
    with served(tmp_path, "--tenants", "settings/tenants.toml", **variables) as (_, client):
        assert client.post("/sessions").status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert run("import json")["status"] == "denied"
        client.headers["Authorization"] = f"Bearer {TOKEN[::-1]}"
        seen = run("import json, os\njson.dumps(dict(os.environ))")["value"]
        assert ("HOME" in seen, TOKEN in seen) == (True, False)
        assert client.post("/sessions").status_code == 429
