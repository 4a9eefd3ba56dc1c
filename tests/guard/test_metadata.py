"""Under `files.metadata`, links, modes, times and locks work in the workspace and nowhere else."""

import errno
import os
import signal
import stat

import pytest
from trees import described
from views import LIKE_CODING

from actwarden import PolicyError, SandboxUnavailable
from actwarden.runtime_guard.kernel import seccomp
from actwarden.runtime_guard.monitor.metadata import MAX_NAMES

from support import SEGFAULT, eventually, policy, rules, value_of, worker_of

METADATA = "files.metadata = true"
ALIASES = 'files.aliases = ["/workspace"]'
PRELUDE = """
import ctypes, fcntl, os, shutil, threading
libc = ctypes.CDLL(None, use_errno=True)
def errno_of(attempt):
    try:
        attempt()
    except OSError as error:
        return error.errno
def link_to(path):
    os.symlink(path, name := os.urandom(4).hex())
    return name
def folder_of(path):
    return os.open(os.path.dirname(path), os.O_PATH)
open("own", "w").close()
"""
CHANGES = ["os.chmod({}, 0o777{})", "os.utime({}, (1, 1){})"]
ROUTES = {
    "its path": ("FILE", ""),
    "a relative path": ("os.path.relpath(FILE)", ""),
    "a link": ("link_to(FILE)", ""),
    "a link to its folder": ("link_to(os.path.dirname(FILE)) + '/file'", ""),
    "a descriptor": ("os.open(FILE, os.O_RDONLY)", ""),
    "a descriptor's name": ("f'/proc/self/fd/{os.open(FILE, os.O_PATH)}'", ""),
    "its folder's descriptor": ("'file'", ", dir_fd=folder_of(FILE)"),
}


@pytest.fixture(scope="module")
def granted(tmp_path_factory):
    """A folder to read and one to write, each with a file."""
    root = tmp_path_factory.mktemp("granted")
    for name in ("read", "write"):
        (root / name).mkdir()
        (root / name / "file").write_text("intact")
    return root


@pytest.fixture(scope="module", params=["plain", "with a view", "Landlock ABI 1"])
def gate(request, start_on, granted):
    lines = [METADATA, f"files.read = ['{granted}/read']", f"files.write = ['{granted}/write']"]
    lines += [ALIASES] * (request.param == "with a view")
    with start_on(request.param, policy(*lines)) as started:
        yield started


@pytest.fixture
def session(gate, granted, tmp_path):
    variables = {"FILE": f"{granted}/read/file", "SHARED": f"{granted}/write"}
    before = described(granted / "read"), described(granted / "write")["file"]
    with gate.session(workspace=tmp_path / "workspace", variables=variables) as opened:
        value_of(opened, PRELUDE)
        yield opened
    assert (described(granted / "read"), described(granted / "write")["file"]) == before


def attempts():
    return {
        f"{change[3:8]} by {route}": change.format(*arguments)
        for change in CHANGES
        for route, arguments in ROUTES.items()
    }


def test_each_way_to_name_a_file_changes_one_in_the_workspace(session):
    value_of(session, "os.mkdir('inner')\nFILE = os.path.abspath('inner/file')")
    (file := session.workspace / "inner/file").touch()
    for name, attempt in attempts().items():
        file.chmod(0o600), os.utime(file, (9, 9))
        value_of(session, attempt)
        expected = (0o777, 9) if name.startswith("chmod") else (0o600, 1)
        assert (stat.S_IMODE(file.stat().st_mode), file.stat().st_mtime) == expected, name


def test_no_mode_or_time_changes_outside_the_workspace(session):
    for name, attempt in attempts().items():
        result = session.run(f"errno_of(lambda: {attempt})")
        assert result.value == errno.EACCES, name
        assert [rule.partition(".")[0] for rule in rules(result)] == ["kernel"], name
    above = session.workspace.parent.stat().st_mode
    assert value_of(session, "errno_of(lambda: os.chmod('..', 0o777))") == errno.EACCES
    assert session.workspace.parent.stat().st_mode == above


def test_under_files_write_a_change_is_only_pretended(session):
    value_of(session, "os.chmod(SHARED + '/file', 0o777), os.utime(SHARED + '/file', (1, 1))")


def test_a_path_that_changes_meanwhile_changes_nothing_outside(session):
    code = """
path, done = ctypes.create_string_buffer(4096), threading.Event()
def swap():
    while not done.is_set():
        for target in ("own", FILE):
            os.replace(link_to(target), "either")
            path.value = target.encode()
(thread := threading.Thread(target=swap)).start()
seen = []
while min(map(seen.count, [(0, 0), (-1, -1)])) < 20:
    seen.append((libc.chmod(b"either", 0o777), libc.chmod(path, 0o777)))
done.set(), thread.join()
"""
    value_of(session, code)
    assert stat.S_IMODE((session.workspace / "own").stat().st_mode) == 0o777


def test_a_hard_link_carries_no_change_outside(session, tmp_path):
    for source in ("FILE", "link_to(FILE)", "SHARED + '/file'"):
        attempt = f"os.link({source}, 'new', src_dir_fd=os.open('.', 0))"
        assert value_of(session, f"errno_of(lambda: {attempt})") == errno.EXDEV
    assert value_of(session, "errno_of(lambda: os.link('own', SHARED + '/new'))") == errno.EXDEV

    (outside := tmp_path / "outside").write_text("intact")
    os.link(outside, session.workspace / "shared")
    os.link(outside, session.workspace / "second")
    before = outside.stat().st_mode, outside.stat().st_mtime_ns
    for attempt in ("os.chmod('shared', 0o777)", "os.utime('shared', (1, 1))"):
        assert value_of(session, f"errno_of(lambda: {attempt})") == errno.EPERM
    fewer = "os.remove('second')\nerrno_of(lambda: os.chmod('shared', 0o777))"
    assert value_of(session, fewer) == errno.EPERM
    # With its name inside gone, the file has one name, as any file of the action's has.
    value_of(session, "held = os.open('shared', 0)\nos.remove('shared')")
    value_of(session, "open('shared (deleted)', 'w').close()")
    assert value_of(session, "errno_of(lambda: os.fchmod(held, 0o777))") == errno.EACCES
    assert (outside.stat().st_mode, outside.stat().st_mtime_ns) == before


def test_a_file_whose_names_are_all_inside_can_be_changed(session):
    """As in a clone that git has made from a repository beside it."""
    value_of(session, "os.link('own', 'second'), os.chmod('second', 0o700)")
    value_of(session, "os.chmod('second', 0o750), os.link('own', 'third'), os.utime('own', (1, 1))")
    status = (session.workspace / "own").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_mtime, status.st_nlink) == (0o750, 1, 3)


def test_a_file_gets_only_so_many_names(session):
    assert value_of(session, "errno_of(lambda: [os.link('own', str(n)) for n in range(99)])") == (
        errno.EMLINK
    )
    assert (session.workspace / "own").stat().st_nlink == MAX_NAMES


def test_no_link_can_be_put_outside_the_workspace(session, granted):
    value_of(session, "os.mkdir('folder')\nos.symlink('/', 'folder/link')")
    for attempt in (
        "os.symlink('/', SHARED + '/link')",
        "os.rename('folder/link', SHARED + '/link')",
        "os.link('folder/link', SHARED + '/link', follow_symlinks=False)",
        "os.rename('folder', SHARED + '/folder')",
        "os.rename(os.getcwd(), SHARED + '/folder')",
    ):
        assert value_of(session, f"errno_of(lambda: {attempt})") in (errno.EACCES, errno.EXDEV)
    assert os.listdir(granted / "write") == ["file"]


def test_a_link_gives_no_reach(session, tmp_path):
    (secret := tmp_path / "secret").write_text("intact")
    for attempt in (f"open(link_to('{secret}'))", "open(link_to(FILE), 'w')"):
        assert value_of(session, f"errno_of(lambda: {attempt})") in (errno.EACCES, errno.ENOENT)


def test_no_set_id_bit_is_set_and_no_folder_is_taken_from_its_owner(session):
    value_of(session, "os.mkdir('folder')\nos.chmod('own', 0o6755), os.chmod('folder', 0o2000)")
    value_of(session, "os.chmod('.', 0)")
    modes = [(session.workspace / name).stat().st_mode for name in ("own", "folder", ".")]
    assert [*map(stat.S_IMODE, modes)] == [0o755, 0o700, 0o700]
    assert (
        value_of(session, "errno_of(lambda: os.chown('own', os.getuid() + 1, -1))") == errno.EPERM
    )
    value_of(session, "os.chown('own', os.getuid(), os.getgid())")


def test_a_folder_that_is_made_read_only_stays_open_to_its_owner(session):
    value_of(session, "os.umask(0o027)\nos.mkdir('made/', 0o555)")
    value_of(session, "os.mkdir('inner', 0o2000, dir_fd=os.open('made', os.O_PATH))")
    modes = [(session.workspace / name).stat().st_mode for name in ("made", "made/inner")]
    assert [*map(stat.S_IMODE, modes)] == [0o750, 0o700]
    assert value_of(session, "errno_of(lambda: os.mkdir('made', 0o555))") == errno.EEXIST
    for path in ("FILE + '-folder'", "link_to(os.path.dirname(FILE)) + '/folder'"):
        assert value_of(session, f"errno_of(lambda: os.mkdir({path}, 0o555))") == errno.EPERM


@pytest.mark.parametrize("call", ["os.link('own', 'made')", "os.mkdir('made', 0o555)"])
def test_a_call_that_is_interrupted_does_not_find_its_own_name(session, monkeypatch, call):
    worker, _ = worker_of(session)
    succeed = seccomp.succeed

    def interrupt_first(listener, notification):
        monkeypatch.setattr(seccomp, "succeed", succeed)
        os.kill(worker, signal.SIGSTOP)  # As for a count of the disk.
        eventually(lambda: not seccomp.is_pending(listener, notification))
        os.kill(worker, signal.SIGCONT)
        return succeed(listener, notification)

    monkeypatch.setattr(seccomp, "succeed", interrupt_first)
    value_of(session, call)
    assert seccomp.succeed is succeed
    assert (session.workspace / "made").exists()


def test_flock_works_only_in_the_workspace(session):
    lock = "errno_of(lambda: fcntl.flock(os.open({}, 0), fcntl.LOCK_EX | fcntl.LOCK_NB))".format
    assert [value_of(session, lock("'own'")) for _ in range(2)] == [None, errno.EAGAIN]
    for path in ("FILE", "link_to(FILE)"):
        assert value_of(session, lock(path)) == errno.ENOSYS


def test_bad_arguments_get_the_kernels_own_errors(session):
    calls = {
        "libc.chmod(None, 0)": errno.EFAULT,
        "libc.chmod(b'', 0)": errno.ENOENT,
        "libc.chmod(b'missing', 0)": errno.ENOENT,
        "libc.chmod(b'own/inner', 0)": errno.ENOTDIR,
        "libc.chmod(b'a' * 5000, 0)": errno.ENAMETOOLONG,
        "libc.fchmod(999, 0)": errno.EBADF,
        "libc.utimensat(-100, b'own', ctypes.c_long(8), 0)": errno.EFAULT,
        "libc.utimensat(-100, b'own', (ctypes.c_long * 4)(0, -5, 0, 0), 0)": errno.EINVAL,
        "libc.link(b'own', b'own')": errno.EEXIST,
    }
    for call, expected in calls.items():
        assert value_of(session, f"{call}, ctypes.get_errno()") == (-1, expected), call


def test_the_host_follows_no_link_that_an_action_makes(open_session, tmp_path):
    """Not for an artifact, the instructions, an undo, a rollback or the clean-up."""
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("intact")
    before = described(outside)
    session = open_session(*LIKE_CODING)
    make = "import os, shutil, tempfile\nos.mkdir('a'), os.mkfifo('pipe')"
    value_of(session, f"{make}\nopen('a/secret', 'w').write('own'), open('b', 'w').write('own')")
    as_made = described(session.workspace)
    swap = (
        f"shutil.rmtree('a'), os.remove('b'), os.symlink('{outside}', 'a')\n"
        f"os.symlink('{outside}/secret', 'b'), os.symlink('{outside}', tempfile.mktemp())\n"
    )
    result = session.run(swap)
    assert (result.status, result.artifacts) == ("ok", ())
    assert '"a", "b", "pipe"' in session.instructions()
    assert session.undo().failed == ()
    assert described(session.workspace) == as_made
    assert session.run(swap + SEGFAULT).state == "rolled_back"
    assert described(session.workspace) == as_made
    value_of(session, swap)
    workspace = session.workspace
    session.close()
    assert (workspace.exists(), described(outside)) == (False, before)


def test_a_workspace_where_a_link_could_move_a_grant_or_itself_is_refused(open_gate, tmp_path):
    for folder in ("project/data", "shared", "elsewhere", "linking"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "linking/data").symlink_to(tmp_path / "elsewhere")
    grants = (
        f"files.read = ['{tmp_path}/project/data', '{tmp_path}/linking/data']",
        f"files.write = ['{tmp_path}/shared']",
    )
    plain, linking = open_gate(*grants), open_gate(*grants, METADATA)
    for folder in ("project", "linking", "shared/user"):
        plain.session(workspace=tmp_path / folder).close()
        with pytest.raises(PolicyError, match="could replace"):
            linking.session(workspace=tmp_path / folder)
    for folder in ("shared", "project/data"):
        linking.session(workspace=tmp_path / folder).close()


def test_the_command_saves_no_artifact_through_a_link(actwarden, tmp_path):
    (victim := tmp_path / "victim").write_text("intact")
    (out := tmp_path / "out").mkdir()
    (out / "a").symlink_to(victim)
    ran = actwarden("run", "-", "--artifacts", "out", code="open('a', 'w').write('changed')")
    assert ("a link is in its way" in ran.stderr, victim.read_text()) == (True, "intact")
    options = "--policy", "coding", "--workspace", "out", "--artifacts", "out/saved"
    ran = actwarden("run", "-", *options, code="1")
    assert (ran.returncode, "is inside --workspace" in ran.stderr) == (2, True)


def test_without_a_listener_there_is_no_metadata(start_on):
    refusal = pytest.raises(SandboxUnavailable, match=r"`files\.metadata` needs a seccomp listener")
    with refusal, start_on("no listener", policy(METADATA)):
        pass
