"""Which refusals the model hears of."""

import pytest

from support import rules

PROBING_LIBRARY = """
import socket, subprocess
for probe in (socket.socket, lambda: subprocess.run(['true']), lambda: open({path!r})):
    try:
        probe()
    except OSError:
        pass
pair = socket.socketpair()
"""


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").write_text("x")
    return str(tmp_path / "outside")


@pytest.mark.parametrize(
    ("attempt", "rule"),
    [
        ("socket.socket()", "kernel.socket"),
        ("os.fork()", "kernel.clone"),
        ("os.kill(os.getpid(), 18)", "kernel.kill"),
        ("os.symlink('a', 'b', dir_fd=os.open('.', 0))", "kernel.symlinkat"),
        ("pathlib.Path(OUTSIDE).read_text()", "files.read"),
        ("os.listdir(os.path.dirname(OUTSIDE))", "files.read"),
        ("os.remove(OUTSIDE)", "files.write"),
        ("os.makedirs(OUTSIDE + '-folder/a')", "files.write"),
        ("shutil.copy(os.__file__, OUTSIDE)", "files.write"),
    ],
)
def test_a_refusal_is_reported_whether_or_not_it_is_caught(open_session, outside, attempt, rule):
    session = open_session(variables={"OUTSIDE": outside})
    session.run("import os, pathlib, shutil, socket")
    uncaught = session.run(attempt)
    assert (uncaught.status, rules(uncaught)) == ("denied", [rule])
    caught = session.run(f"try: {attempt}\nexcept OSError: pass")
    assert (caught.status, rules(caught)) == ("ok", [rule])
    failed_later = session.run(f"try: {attempt}\nexcept OSError: 1 / 0")
    assert (failed_later.status, rules(failed_later)) == ("error", [rule])


def test_a_refusal_that_a_library_wraps_is_still_a_refusal(shared_gate, outside):
    result = shared_gate().run(f"import urllib.request\nurllib.request.urlopen('file://{outside}')")
    assert (result.status, result.error.type) == ("denied", "URLError")


@pytest.mark.parametrize("code", ["open('/no/such/file')", "raise PermissionError(1, 'made up')"])
def test_other_errors_are_not_refusals(shared_gate, code):
    result = shared_gate().run(code)
    assert (result.status, result.findings) == ("error", ())


def test_a_flood_of_refusals_is_one_finding(shared_gate):
    code = "import socket\nfor _ in range(500):\n    try: socket.socket()\n    except OSError: pass"
    assert rules(shared_gate().run(code)) == ["kernel.socket"]


def test_a_librarys_probe_is_not_reported_and_spends_no_denials(open_session, tmp_path, outside):
    (library := tmp_path / "library").mkdir()
    (library / "probing.py").write_text(PROBING_LIBRARY.format(path=outside))
    session = open_session(f"files.read = ['{library}']", "budgets.session.denials = 1")
    for code in (
        f"import sys\nsys.path.append('{library}')\nimport probing",
        "import platform, uuid\nplatform.platform(), platform.processor(), uuid.uuid1()",
        "import ctypes.util, os\nctypes.util.find_library('m'), os.path.expanduser('~root')",
        "1",
    ):
        result = session.run(code)
        assert (result.status, result.findings) == ("ok", ()), result.observation


def test_a_file_name_stays_text(shared_gate, tmp_path):
    result = shared_gate().run(f"open('{tmp_path}/a\\n\\x1b[2J\\udcff', 'w')")
    assert rules(result) == ["files.write"]
    assert "\x1b" not in result.observation
    assert result.observation.encode()
