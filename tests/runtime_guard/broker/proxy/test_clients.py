"""Real libraries and programs, unchanged, through the proxy."""

import gzip
import io
import subprocess
import zipfile

import pytest
from web import TOKEN, Handler, application_environment, grant, serving

from actwarden import Gate

from support import policy, rules, value_of

CLIENTS = {
    "urllib": "import urllib.request, urllib.error\n"
    "try: r = urllib.request.urlopen(url)\n"
    "except urllib.error.HTTPError as error: r = error\n"
    "answer = r.status, r.read().decode()",
    "requests": "import requests, certifi\nr = requests.get(url, verify=certifi.where())\n"
    "answer = r.status_code, r.text",
    "httpx": "import httpx\nr = httpx.get(url, follow_redirects=True, trust_env=False)\n"
    "answer = r.status_code, r.text",
    "async httpx": "import httpx\nasync with httpx.AsyncClient(follow_redirects=True) as c:\n"
    "    r = await c.get(url)\nanswer = r.status_code, r.text",
    "aiohttp": "import aiohttp\nasync with aiohttp.ClientSession() as s, s.get(url) as r:\n"
    "    answer = r.status, await r.text()",
}
GIT = ["git", "-c", "user.name=a", "-c", "user.email=a@localhost"]


class WithGit(Handler):
    def at_refs(self):
        head = b"001e# service=git-upload-pack\n0000"
        self.upload_pack("advertisement", head, "--advertise-refs")

    def upload_pack(self, kind="result", head=b"", *options):
        body = gzip.decompress(self.body) if "Content-Encoding" in self.headers else self.body
        command = ["git", "upload-pack", "--stateless-rpc", *options, self.server.repository]
        output = subprocess.check_output(command, input=body)
        self.answer(head + output, **{"Content-Type": f"application/x-git-upload-pack-{kind}"})


setattr(WithGit, "at_git-upload-pack", WithGit.upload_pack)


def publish(server, name, version):
    wheel, about = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr(f"{name}.py", f"VERSION = {version!r}\ndef main(): print(VERSION)")
        files.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        files.writestr(
            f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        files.writestr(f"{about}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main")
        files.writestr(f"{about}/RECORD", "")
    file = f"{name}-{version}-py3-none-any.whl"
    server.files[f"/api/simple/{name}/"] = f'<a href="{file}">{file}</a>'.encode()
    server.files[f"/api/simple/{name}/{file}"] = wheel.getvalue()


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with (
        application_environment(tmp_path_factory.mktemp("tls")) as authority,
        serving(handler=WithGit) as plain,
        serving(authority, handler=WithGit) as secure,
    ):
        yield {"http": plain, "https": secure}


def gate_for(servers, *lines, extends):
    grants = [grant(f"{each.url}/api/*", secret=True) for each in servers.values()]
    grants += [grant(f"{each.url}/api/*/git-upload-pack", "POST") for each in servers.values()]
    return Gate(policy(*lines, *grants, extends=extends))


@pytest.fixture(scope="module")
def session(servers):
    with gate_for(servers, extends="default") as gate:
        yield gate.session()


@pytest.fixture(scope="module")
def coding(servers):
    index = f"runtime.env = {{ PIP_INDEX_URL = '{servers['https'].url}/api/simple' }}"
    with gate_for(servers, index, extends="coding") as gate:
        yield gate


@pytest.fixture(params=["http", "https"])
def server(request, servers):
    servers[request.param].seen.clear()
    return servers[request.param]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_library_works_unchanged_and_each_redirect_is_judged(session, server, client):
    code = f"url = '{server.url}/api/redirect?{{}}'\n{CLIENTS[client]}\nanswer".format
    result = session.run(code("/api/x"))
    assert (result.value, result.findings, result.stderr) == ((200, "hello"), (), "")
    assert [each.headers["authorization"] for each in server.seen] == [f"Bearer {TOKEN}"] * 2
    result = session.run(code("/admin"))
    assert (result.value[0], rules(result), len(server.seen)) == (403, ["network.http"], 3)
    assert f"{server.url}/api/*" in result.value[1]
    raising = "raise r" if client == "urllib" else "r.raise_for_status()"
    assert session.run(f"{code('/admin')}\n{raising}").status == "denied"
    assert session.run(f"{code('/admin')}\n1 / 0").status == "error"


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "!curl -sS {url}",
        "import os\nos.system(f'curl -sS {url}')",
        "import subprocess\nsubprocess.run(['/usr/bin/env', 'curl', '-sS', url], env={})",
        "import multiprocessing, urllib.request\n"
        "def get(url): return urllib.request.urlopen(url).read().decode()\n"
        "with multiprocessing.get_context('fork').Pool(1) as p: print(p.apply(get, [url]), end='')",
    ],
    ids=["magic", "system", "own environment", "fork"],
)
def test_a_child_works_however_it_is_started(coding, server, code):
    result = coding.run(f"url = '{server.url}/api/x'\n{code}")
    assert (result.stdout, result.stderr, result.findings) == ("hello", "", ())
    assert server.seen[0].headers["authorization"] == f"Bearer {TOKEN}"


@pytest.mark.slow
def test_the_libraries_work_in_a_child_python(coding, servers):
    script = (
        f"import aiohttp, asyncio, httpx, requests\nurl = '{servers['https'].url}/api/x'\n"
        "async def get():\n"
        "    async with aiohttp.ClientSession() as s: return await (await s.get(url)).text()\n"
        "print(asyncio.run(get()), httpx.get(url).text, requests.get(url).text)"
    )
    result = coding.run(f"import subprocess\nsubprocess.run(['python', '-c', {script!r}])")
    assert (result.stdout, result.stderr, result.findings) == ("hello hello hello\n", "", ())


@pytest.mark.parametrize(
    "script",
    [
        "import http.client, urllib.parse\nparts = urllib.parse.urlsplit(url)\n"
        "c = getattr(http.client, f'{parts.scheme.upper()}Connection')(parts.netloc, timeout=30)\n"
        "c.request('GET', parts.path)\nprint(c.getresponse().read().decode())",
        "import asyncio, httpx\nc = httpx.AsyncClient(trust_env=False)\n"
        "print(asyncio.run(c.get(url)).text)",
    ],
    ids=["http.client", "async httpx"],
)
def test_in_a_child_python_a_client_need_not_know_of_the_proxy(coding, server, script):
    script = f"url = '{server.url}/api/x'\n{script}"
    result = coding.run(f"import subprocess\nsubprocess.run(['python', '-c', {script!r}])")
    assert (result.stdout, result.stderr, result.findings) == ("hello\n", "", ())


def test_curl_shows_why_a_host_is_refused(coding):
    result = coding.run("!curl -sS https://elsewhere.test/")
    assert "does not allow the request GET https://elsewhere.test/" in result.stdout


def test_git_clones_and_cannot_push(coding, server, tmp_path):
    (tmp_path / "file").write_text("text")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*GIT, *command], cwd=tmp_path, check=True)
    server.repository = tmp_path
    with coding.session() as session:
        result = session.run(f"!git clone -q {server.url}/api/repo\nopen('repo/file').read()")
        assert (result.value, result.stderr, result.findings) == ("text", "", ())
        result = session.run(f"!git -C repo push {server.url}/other/repo")
        assert (rules(result), "403" in result.stderr) == (["network.http"], True)


@pytest.mark.slow
def test_pip_installs_for_the_session_alone(coding, servers):
    publish(servers["https"], "gadget", "1.0")
    publish(servers["https"], "iniconfig", "99.0")  # The application has another version.
    with coding.session() as session:
        assert session.run("import gadget").error.type == "ModuleNotFoundError"
        result = session.run("import os\nos.system('pip install -q gadget iniconfig==99.0')")
        assert (result.value, result.stderr, result.findings) == (0, "", ())
        code = "import gadget, iniconfig\ngadget.VERSION, iniconfig.VERSION"
        assert value_of(session, code) == ("1.0", "99.0")
        assert session.run("!gadget").stdout == "1.0\n"
        result = session.run("!pip uninstall -qy gadget\n!python -c 'import gadget' 2>&1 | tail -1")
        assert (result.stdout.split(":")[0], result.stderr) == ("ModuleNotFoundError", "")
        assert [*session.workspace.iterdir()] == []
    assert coding.run("import gadget").error.type == "ModuleNotFoundError"


@pytest.mark.slow
@pytest.mark.parametrize("where", ["--user", "--target ."])
def test_pip_can_be_told_where_to_install(coding, servers, where):
    publish(servers["https"], "gadget", "1.0")
    result = coding.run(
        f"import os\nos.system('pip install -q {where} gadget')\nimport gadget\ngadget.VERSION"
    )
    assert (result.value, result.stderr, result.findings) == ("1.0", "", ())


@pytest.mark.slow
def test_the_pip_magic_installs_where_only_python_may_start(servers):
    publish(servers["https"], "gadget", "1.0")
    with gate_for(servers, extends="notebook") as gate:
        index = f"{servers['https'].url}/api/simple"
        result = gate.run(f"%pip install -q -i {index} gadget\nimport gadget\ngadget.VERSION")
    assert (result.value, result.stderr, result.findings) == ("1.0", "", ()), result.observation
