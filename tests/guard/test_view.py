"""A private view gives a session its own /tmp and aliases, and no further reach."""

import errno
import json
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from guard.test_spares import spare_of
from guard.test_unavailable import WITHOUT_CALL

from actwarden.runtime_guard.monitor import grants

from support import SEGFAULT, policy, rules, value_of

VIEW = 'files.aliases = ["/mnt/data", "/workspace"]', "budgets.session.disk = '4MiB'"
SCRATCH = ["/tmp", "/dev/shm"]
ERRNO_OF = """
import os, shutil
def errno_of(attempt, *arguments):
    try:
        attempt(*arguments)
    except OSError as error:
        return error.errno
"""


@pytest.fixture
def name():
    """One that no folder of this machine holds."""
    return f"actwarden-test-{uuid.uuid4().hex}"


@pytest.fixture
def under_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def session(open_session):
    value_of(opened := open_session(*VIEW), ERRNO_OF)
    return opened


@pytest.mark.parametrize("folder", [*SCRATCH, "/mnt/data", "/workspace"])
def test_a_views_folders_are_the_sessions_own(open_session, session, folder, name):
    path = f"{folder}/{name}"
    assert session.run(f"open({path!r}, 'w').write('mine')").findings == ()
    assert value_of(session, f"open({path!r}).read()") == "mine"
    assert not os.path.exists(path)
    assert value_of(open_session(*VIEW), f"import os\nos.path.exists({path!r})") is False


def test_a_view_shows_only_the_grants(kernel, start_on, under_tmp):
    (secret := under_tmp / "secret").write_text("intact")
    code = f"{ERRNO_OF}[errno_of(os.stat, p) for p in ({str(secret)!r}, {__file__!r}, '/tmp')]"
    with start_on(kernel, policy(*VIEW)) as gate:
        assert value_of(gate, code) == [errno.ENOENT, errno.ENOENT, None]


def test_a_view_opens_no_other_process_and_keeps_no_capability(session):
    for path in (f"/proc/{os.getpid()}/environ", f"/proc/{os.getpid()}/root{__file__}"):
        assert value_of(session, f"errno_of(open, {path!r})") == errno.EACCES
    status = Path(f"/proc/{value_of(session, 'os.getpid()')}/status").read_text()
    held = [line.split()[1] for line in status.splitlines() if line.startswith("Cap")]
    assert {*held} == {"0" * 16}


def test_a_spare_worker_has_a_view(open_gate):
    spare, _ = spare_of(gate := open_gate(*VIEW))
    code = "import os\nos.getpid(), os.path.samefile('/mnt/data', '.')"
    assert value_of(gate, code) == (spare, True)


def test_no_mount_of_a_view_reaches_the_host(open_session):
    before = Path("/proc/self/mountinfo").read_text()
    value_of(open_session(*VIEW), "1")
    assert Path("/proc/self/mountinfo").read_text() == before


@pytest.mark.parametrize("path", ["/new", "/mnt/new", "/dev/new"])
def test_the_rest_of_a_view_cannot_be_written(session, path, name):
    result = session.run(f"open('{path}-{name}', 'w')")
    assert (result.status, rules(result)) == ("denied", ["files.write"])


def test_a_read_only_grant_under_tmp_stays_read_only(open_gate, under_tmp):
    (data := under_tmp / "data").mkdir()
    (file := data / "a").write_text("intact")
    (under_tmp / "link").symlink_to("data")
    gate = open_gate(*VIEW, f"files.read = ['{under_tmp}/link']")
    with gate.session() as session:
        value_of(session, ERRNO_OF)
        for path in (file, under_tmp / "link/a"):
            assert value_of(session, f"open('{path}').read()") == "intact"
            result = session.run(f"open('{path}', 'w')")
            assert (result.status, rules(result)) == ("denied", ["files.write"])
            assert value_of(session, f"errno_of(os.remove, '{path}')") == errno.EACCES
        assert value_of(session, f"errno_of(os.rename, '{under_tmp}', '/tmp/moved')")
    assert file.read_text() == "intact"


def test_clearing_tmp_spares_a_workspace_below_it(open_session, under_tmp):
    (under_tmp / "kept").write_text("intact")
    session = open_session(*VIEW, workspace=under_tmp / "project")
    value_of(session, f"{ERRNO_OF}open('/mnt/data/a', 'w').close(), open('/tmp/b', 'w').close()")
    assert value_of(session, "os.getcwd()") == str(under_tmp / "project")
    assert session.run("[*os.walk('/tmp')]").findings == ()
    value_of(session, "shutil.rmtree('/tmp', ignore_errors=True)")
    assert value_of(session, "os.listdir(), os.path.exists('/tmp/b')") == (["a"], False)
    session.reset()
    assert value_of(session, "import os\nos.listdir('/workspace')") == ["a"]
    assert sorted(os.listdir(under_tmp)) == ["kept", "project"]


@pytest.mark.parametrize("folder", [*SCRATCH, "/mnt/data"])
@pytest.mark.parametrize("opened", ["open(f'{}/{{n}}', 'wb')", "tempfile.TemporaryFile(dir='{}')"])
def test_the_disk_budget_counts_a_views_folders(session, folder, opened):
    value_of(session, f"import tempfile\nkept = [{opened.format(folder)} for n in range(3)]")
    result = session.run("for file in kept:\n    file.write(bytes(2**21))\n    file.flush()")
    assert (result.status, rules(result)) == ("over_budget", ["budgets.session.disk"])


def test_what_is_in_tmp_outlasts_a_rollback_and_a_reset_but_not_the_session(session):
    home = Path(value_of(session, "open('/tmp/a', 'w').write('kept')\nos.environ['HOME']"))
    assert session.run(SEGFAULT).state == "rolled_back"
    assert value_of(session, "open('/tmp/a').read()") == "kept"
    session.reset()
    assert value_of(session, "open('/tmp/a').read()") == "kept"
    session.close()
    assert not home.parent.exists()


def test_an_action_cannot_choose_what_the_next_workers_tmp_is(open_session, under_tmp):
    (under_tmp / "secret").write_text("intact")
    session = open_session(*VIEW, "files.metadata = true")
    value_of(session, f"{ERRNO_OF}os.chdir(os.environ['HOME'])\nos.symlink('{under_tmp}', 'link')")
    attempts = (
        "errno_of(os.rmdir, '.shm'), errno_of(os.rename, '.tmp', 'old'), "
        "errno_of(os.rename, 'link', '.shm')"
    )
    assert all(value_of(session, attempts))
    session.reset()
    assert value_of(session, "import os\n'secret' in os.listdir('/tmp')") is False


@pytest.mark.parametrize(
    "preset", ["default", "kernel-only", pytest.param("data-science", marks=pytest.mark.slow)]
)
def test_a_released_preset_gets_no_view(open_session, preset, name):
    session = open_session(extends=preset)
    for folder in SCRATCH:
        assert session.run(f"open('{folder}/{name}', 'w')").status == "denied"
    assert "/tmp" not in session.instructions()


@pytest.mark.slow
def test_a_python_and_a_temporary_folder_under_tmp_work(under_tmp):
    """The environment is reached through a link, and finds this one's packages by a .pth file."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", under_tmp / "env"], check=True)
    (under_tmp / "current").symlink_to("env")
    (packages,) = (under_tmp / "env").glob("lib/*/site-packages")
    found = [*grants.package_locations(), *grants.libraries()]
    (packages / "outer.pth").write_text("\n".join(map(str, found)))
    (packages / "installed.py").write_text("answer = 42")
    (under_tmp / "temporary").mkdir()
    action = (
        "import installed\nopen('/tmp/a', 'w').write(str(installed.answer))\n"
        "!python -c 'import installed; print(installed.answer, open(\"/tmp/a\").read())'\n"
        "open(installed.__file__, 'w')"
    )
    program = (
        "import sys\nfrom actwarden import Gate\nwith Gate('coding') as gate:\n"
        "    result = gate.run(sys.argv[1])\nprint(result.status, result.stdout)"
    )
    ran = subprocess.run(
        [under_tmp / "current/bin/python", "-c", program, action],
        env={**os.environ, "TMPDIR": str(under_tmp / "temporary")},
        capture_output=True,
        text=True,
    )
    assert ran.stdout.split() == ["denied", "42", "42"], ran.stderr
    assert (packages / "installed.py").read_text() == "answer = 42"


WITHOUT_NAMESPACES = """
import json, sys
from actwarden import Gate, Policy, diagnose
policy = Policy.loads('files.aliases = ["/mnt/data", "/workspace"]')
with Gate(policy) as gate, gate.session() as session:
    results = [session.run(code) for code in sys.argv[1:]]
    (view,) = [each for each in diagnose() if not each.holds]
    said = [(each.status, each.observation) for each in results]
    print(json.dumps([said, session.instructions(), view.name, view.essential]))
"""


def test_without_namespaces_the_paths_are_refused_with_advice(host, name):
    advice = {
        f"open('/mnt/data/{name}/a.csv')": f"use '{name}/a.csv'",
        f"open('/workspace/{name}', 'w')": f"use '{name}'",
        f"open('/tmp/{name}', 'w')": "tempfile.gettempdir()",
        f"open('/dev/shm/{name}', 'w')": "tempfile.gettempdir()",
    }
    ran = host(WITHOUT_CALL.format("errno.EPERM", "unshare") + WITHOUT_NAMESPACES, *advice, "1")
    assert ran.returncode == 0, ran.stderr
    (*refused, last), instructions, *diagnosis = json.loads(ran.stdout)
    for (status, observation), expected in zip(refused, advice.values(), strict=True):
        assert (status, expected in observation) == ("denied", True), observation
    assert last == ["ok", "1"]
    assert "Do not use /mnt/data or /workspace or /tmp" in instructions
    assert diagnosis == ["private view", False]
