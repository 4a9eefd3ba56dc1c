"""A policy entry that can match nothing is reported, and one that can is not."""

import json
import re
import sys

import pytest
from release.command_line import call
from release.comparison import STORED
from release.formats import PRESETS

from actwarden import Gate, Policy, PolicyError

from support import ROOT, policy


def listing(key, *names):
    if key in ("import", "call"):
        return f"rules = [{{ id = 'mine', effect = 'deny', {key} = {json.dumps(names)} }}]"
    return f"{key} = {json.dumps(names)}"


@pytest.mark.parametrize(
    ("key", "written", "meant", "code"),
    [
        ("imports.deny", "SQLite3", "sqlite3", "import sqlite3"),
        ("imports.deny", "sqlite", "sqlite3", "import sqlite3"),
        ("imports.deny", "SQLite3*", "sqlite3*", "import sqlite3"),
        ("imports.deny", "Pillow", "PIL", "import PIL"),
        ("imports.deny", "opencv_python", "cv2", "import cv2"),
        ("imports.deny", "markdown_it_py", "markdown_it", "import markdown_it"),
        ("imports.deny", "Rich.console", "rich.console", "import rich.console"),
        ("imports.deny", "urllib.requests", "urllib.request", "import urllib.request"),
        ("import", "subproces", "subprocess", "import subprocess"),
        ("calls.deny", "rmtree", "shutil.rmtree", "from shutil import rmtree\nrmtree('a')"),
        ("calls.deny", "os.rmtree", "shutil.rmtree", "import shutil\nshutil.rmtree('a')"),
        ("calls.deny", "os.sytem", "os.system", "import os\nos.system('a')"),
        ("calls.deny", "shutil.os.remove", "os.remove", "import shutil\nshutil.os.remove('a')"),
        (
            "calls.deny",
            "subprocess.popen",
            "subprocess.Popen",
            "from subprocess import Popen\nPopen",
        ),
        ("calls.deny", "Eval", "eval", "eval('1')"),
        ("calls.deny", "np.load", "numpy.load", "import numpy as np\nnp.load('a')"),
        ("calls.deny", "df.to_sql", "*.to_sql", "df.to_sql('a')"),
        ("calls.deny", "to_sql", "*.to_sql", "df.to_sql('a')"),
        ("calls.deny", "to_*", "*.to_*", "df.to_sql('a')"),
        ("call", "Path.unlink", "pathlib.Path.unlink", "from pathlib import Path\nPath().unlink()"),
        (
            "call",
            "pathlib.Path.unlnik",
            "pathlib.Path.unlink",
            "import pathlib\npathlib.Path.unlink",
        ),
    ],
)
def test_an_entry_that_refuses_nothing_is_reported_with_one_that_does(key, written, meant, code):
    wrong, right = policy(listing(key, written)), policy(listing(key, meant))
    (warning,) = wrong.unmatched()
    assert f"{written!r} matches nothing" in warning
    assert repr(meant) in warning
    assert right.unmatched() == []
    assert (Gate(wrong).check(code).allowed, Gate(right).check(code).allowed) == (True, False)


MODULES = """
boto3 paramiko psutil scapy simpy ujson orjson pickle5 urllib2 httplib2 dill regex tomli numba torch
multiprocess websocket Crypto OpenSSL win32api winreg msvcrt telnetlib imp distutils compression
google.cloud os.system xml.etree.ElementTree http.server importlib.util concurrent.futures.process
pandas.io.clipboard matplotlib.pyplot scipy.io.matlab six.moves.urllib our_* *.tests _* ctypes.*
"""
CALLS = """
eval open exit __import__ exec* subprocess str.format os.exec* os.spawn* os.startfile os.path.join
os.environ.get sys.stdout.write sys.monitoring ctypes.windll ctypes.CDLL pathlib.Path.copy
subprocess.Popen.stdin socket.socket.connect datetime.datetime.now urllib.request.urlopen
concurrent.futures.ProcessPoolExecutor pandas.read_pickle pandas.DataFrame.to_sql pandas.read_*
numpy.load numpy.random.seed matplotlib.pyplot.show yaml.load requests.post torch.load boto3.client
*.to_sql *.__class__ asyncio*.create_subprocess_* scipy.io.loadmat PIL.Image.open joblib.load
"""


def test_ordinary_policies_get_no_warning():
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = [t for t in re.findall(r"```toml\n(.*?)```", pages, re.S) if "[[cases]]" not in t]
    files = [STORED / "policy-v1.toml", *ROOT.glob("src/**/starter/actwarden.toml")]
    lists = listing("imports.deny", *MODULES.split()), listing("calls.deny", *CALLS.split())
    policies = [*map(Policy.load, [*PRESETS, *files]), *map(Policy.loads, examples)]
    policies.append(policy(*lists, extends="default"))
    assert [warning for each in policies for warning in each.unmatched()] == []


def test_nothing_is_imported_that_could_act(tmp_path, monkeypatch, capsys):
    (tmp_path / "ours").mkdir()
    for name in ("ours/__init__.py", "ours/inner.py", "tabnanny.py"):
        (tmp_path / name).write_text("def upload(): ...\nprint('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tabnanny", raising=False)
    names = "ours.inner.upload", "tabnanny.check", "this.s", "unittest.__main__.main"
    assert policy(listing("calls.deny", *names)).unmatched() == []
    assert capsys.readouterr() == ("", "")


def test_validate_prints_the_warning_and_the_policy_still_loads(tmp_path):
    (tmp_path / "p.toml").write_text("imports.deny = ['SQLite3']")
    ran = call("validate", "--quiet", tmp_path / "p.toml")
    assert (ran.status, ran.stdout) == (0, "")
    assert "p.toml: warning: imports.deny: 'SQLite3' matches nothing" in ran.stderr


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text("import os")
    return tmp_path


@pytest.mark.parametrize("beside", ["", "[tool.actwarden]\nextends = 'default'\n"])
@pytest.mark.parametrize(
    "table",
    ["tool.ActWarden", "tool.act-warden", "tool.actwardn", "tools.actwarden", "actwarden"],
)
def test_a_misnamed_table_is_not_passed_over(project, table, beside):
    (project / "pyproject.toml").write_text(f"{beside}[{table}.imports]\ndeny = ['os']")
    says = f"[{table}] is not read; write [tool.actwarden]"
    for command in (["check", "a.py"], ["validate"]):
        ran = call(*command)
        assert (ran.status, ran.stdout, says in ran.stderr) == (2, "", True)
    with pytest.raises(PolicyError, match=re.escape(says)):
        Gate("pyproject.toml")


@pytest.mark.parametrize("name", ["ActWarden.toml", ".actwarden.toml", "actwarden.toml.txt"])
def test_nor_is_a_misnamed_file(project, name):
    (project / name).write_text("imports.deny = ['os']")
    ran = call("check", "a.py")
    assert (ran.status, f"{name}: name it actwarden.toml" in ran.stderr) == (2, True)
    assert call("check", "a.py", "--policy", "default").status == 0


def test_other_tables_and_files_leave_the_default(project):
    (project / "pyproject.toml").write_text("[tool.warden]\n[tool.actwarden-ui]\n[tool.ruff]")
    (project / "actwarden.test.toml").touch()
    assert call("check", "a.py") == (0, "a.py: allowed\n", "Policy: the default preset\n")
