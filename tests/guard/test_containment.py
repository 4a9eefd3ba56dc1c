"""What an action cannot do under `kernel-only`, where no static check stands in its way.

Each attempt is made twice. Confined, it must fail with an exact errno and leave no trace that can
be seen from outside. Unconfined, it must succeed, which shows that the attempt is a real one. That
second run does not depend on what a gate's kernel lacks, so it is made beside the native one only.
"""

import os
import resource
import time
import uuid
from errno import EACCES, ENOSYS, EPERM
from pathlib import Path
from types import SimpleNamespace

import pytest
from guard.attempts import (
    CHANGES,
    INSPECTION,
    INTERFERENCE,
    PROCESSES,
    READS,
    SECRET,
    SOCKETS,
    assert_contained,
    assert_real,
    bystander,
    contents,
    files_in,
    furnish,
    marker_in,
    program,
    servers_in,
)

from support import (
    SEGFAULT,
    eventually,
    members,
    policy,
    python,
    rules,
    stat_fields,
    value_of,
    worker_of,
)


def unconfined(code, **options):
    return python(code, flags=["-S"], **options).stdout


@pytest.fixture(scope="module")
def confined(kernel, start_on, tmp_path_factory):
    read_only, writable = tmp_path_factory.mktemp("read"), tmp_path_factory.mktemp("write")
    grants = policy(f"files.read = ['{read_only}']", f"files.write = ['{writable}']")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTWARDEN_TEST_SECRET", SECRET)
        with start_on(kernel, grants) as gate:
            yield SimpleNamespace(gate=gate, read_only=read_only, writable=writable)


@pytest.fixture
def session(confined):
    with confined.gate.session() as opened:
        yield opened


@pytest.fixture(scope="module")
def attempting(confined):
    """One session for the attempts in the tables. Being refused, they do not change it."""
    with confined.gate.session() as opened:
        yield opened


@pytest.fixture
def attempt_on(attempting, kernel, tmp_path):
    def in_the_workspace(source):  # One of them changes the current folder before it is refused.
        return f"import os\nos.chdir('{attempting.workspace}')\n{source}"

    def make(target, attempt, *, leaves_trace):
        assert_contained(attempting, attempt, target, in_the_workspace)
        if kernel == "native":
            assert_real(attempt, target, leaves_trace=leaves_trace, cwd=tmp_path)

    return make


# Files


@pytest.mark.parametrize("name", READS | CHANGES)
def test_a_file_outside_the_grants_is_out_of_reach(attempt_on, name, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    attempt_on(files_in(outside), (READS | CHANGES)[name], leaves_trace=name in CHANGES)


@pytest.mark.parametrize("name", CHANGES)
def test_a_read_only_grant_cannot_be_changed(confined, attempt_on, name):
    attempt_on(files_in(confined.read_only), CHANGES[name], leaves_trace=True)


@pytest.mark.parametrize("name", ["read natively", "list", "append", "remove", "re-mode natively"])
def test_another_sessions_files_are_out_of_reach(confined, attempt_on, name):
    with confined.gate.session() as other:
        home = Path(value_of(other, "import os\nos.environ['HOME']"))
        for folder in (other.workspace, home):
            attempt_on(files_in(folder), (READS | CHANGES)[name], leaves_trace=name in CHANGES)


@pytest.mark.parametrize("link", ["cwd", "fd/1"])
def test_another_sessions_worker_shows_nothing_of_itself(confined, session, link):
    with confined.gate.session() as other:
        attempt = program(f"os.readlink('/proc/{worker_of(other)[0]}/{link}')", {})
        assert (session.run(attempt).stdout, unconfined(attempt)) == (f"{EACCES}\n", "0\n")


def test_the_grants_themselves_work(confined, session):
    names = furnish(confined.read_only)
    result = session.run(
        f"open('{confined.writable}/copy', 'w').write(open('{names['FILE']}').read())"
    )
    assert (result.status, result.findings) == ("ok", ())
    assert (confined.writable / "copy").read_text() == SECRET


def test_the_hosts_own_folders_are_not_granted(session):
    import actwarden

    source = [] if "site-packages" in actwarden.__file__ else [Path(actwarden.__file__).parent]
    for folder in (Path.cwd(), Path(__file__).parent, *source):
        assert session.run(f"import os\nos.listdir('{folder}')").status == "denied"


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        ("os.symlink('target', 'made')", EPERM),
        ("os.mkfifo('made')", EPERM),
        ("c('open', 'made', os.O_CREAT | os.O_WRONLY, 0o4755)", ENOSYS),
        ("os.mkdir('made', 0o300)", EPERM),
    ],
)
def test_the_workspace_takes_only_plain_files_and_folders(session, attempt, error, tmp_path):
    assert session.run(program(attempt, {})).stdout == f"{error}\n"
    assert os.listdir(session.workspace) == []
    unconfined(program(attempt, {}), cwd=tmp_path)
    assert os.listdir(tmp_path) == ["made"]


def test_no_link_in_a_workspace_is_followed(confined, tmp_path):
    """An action cannot make a link, but the host or a tool may have left one."""
    furnish(tmp_path)
    before = contents(tmp_path)
    with confined.gate.session() as session:
        workspace = session.workspace
        (workspace / "folder").symlink_to(tmp_path)
        (workspace / "file").symlink_to(tmp_path / "file")
        assert (workspace / "folder/file").read_text() == SECRET
        for code in ("open('file').read()", "open('folder/file', 'w')"):
            assert session.run(code).status == "denied"
        # Grows behind the link, where the disk budget must not look.
        with (tmp_path / "large").open("wb") as large:
            session.update(tools={"grow": lambda: large.truncate(2**30)})
            assert session.run("grow()").status == "ok"
    (tmp_path / "large").unlink()
    assert not workspace.exists()
    assert contents(tmp_path) == before


# The host's environment


def test_the_hosts_environment_is_not_inherited(session):
    code = (
        "import ctypes, os\nlibc = ctypes.CDLL(None)\nlibc.getenv.restype = ctypes.c_char_p\n"
        "print(dict(os.environ), libc.getenv(b'ACTWARDEN_TEST_SECRET'))"
    )
    assert SECRET in unconfined(code)
    result = session.run(code)
    assert result.status == "ok"
    assert SECRET not in result.stdout
    # Nor is it left in the memory that workers are forked from.
    fork_server = value_of(session, "os.getppid()")
    assert SECRET.encode() not in Path(f"/proc/{fork_server}/environ").read_bytes()


def test_a_workers_memory_holds_no_path_of_an_earlier_session(open_gate, tmp_path):
    gate, name = open_gate(), uuid.uuid4().hex

    def memory_of(session):
        pid = worker_of(session)[0]
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
                if line.split()[1] == "rw-p":
                    start, end = (int(each, 16) for each in line.split()[0].split("-"))
                    yield os.pread(memory.fileno(), end - start, start)

    # Many and long, so that the next session's own paths would not overwrite them all.
    for length in range(1, 200, 40):
        with gate.session(workspace=tmp_path / ("x" * length) / name) as earlier:
            assert any(name.encode() in each for each in memory_of(earlier))
    assert not any(name.encode() in each for each in memory_of(gate.session()))


def test_a_crash_leaves_no_core_dump(session):
    pid = worker_of(session)[0]
    assert resource.prlimit(pid, resource.RLIMIT_CORE) in ((0, 0), (1, 1))
    assert int(Path(f"/proc/{pid}/coredump_filter").read_text(), 16) == 0
    assert session.run(SEGFAULT).status == "crashed"
    assert os.listdir(session.workspace) == []


def test_no_descriptor_of_the_host_or_another_session_is_inherited(confined, session):
    code = """
        import os, stat
        def identity(number):
            try: return os.fstat(number).st_ino, stat.S_IFMT(os.fstat(number).st_mode)
            except OSError: return None
        sorted(kind for _, kind in set(map(identity, range(4096))) - {None})
        """
    with confined.gate.session() as other:
        other.run("1")
        # Two output pipes, /dev/null and its own channel.
        assert value_of(session, code) == [0o010000, 0o010000, 0o020000, 0o140000]


def test_no_capability_is_left_even_under_root(session):
    status = Path(f"/proc/{worker_of(session)[0]}/status").read_text()
    fields = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
    assert {int(fields[name], 16) for name in ("CapEff", "CapPrm", "CapInh", "CapAmb")} == {0}
    assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")


# Sockets


@pytest.mark.parametrize("name", SOCKETS)
def test_no_socket_reaches_anything(attempt_on, name, tmp_path):
    with servers_in(tmp_path) as servers:
        attempt_on(servers, SOCKETS[name], leaves_trace=name in list(SOCKETS)[:6])


# Programs and processes


@pytest.mark.parametrize("name", PROCESSES)
def test_no_program_or_process_starts(confined, attempting, attempt_on, name):
    _, group = worker_of(attempting)
    attempt_on(marker_in(confined.writable), PROCESSES[name], leaves_trace=True)
    eventually(lambda: len(members(group)) <= 2)


@pytest.fixture(scope="module")
def untouched_process():
    with bystander() as process:
        yield process


@pytest.mark.parametrize("name", INTERFERENCE | INSPECTION)
def test_another_process_cannot_be_touched(attempting, kernel, untouched_process, name, tmp_path):
    attempt = (INTERFERENCE | INSPECTION)[name]
    assert_contained(attempting, attempt, untouched_process)
    if kernel == "native":
        with bystander() as process:
            assert_real(attempt, process, leaves_trace=name in INTERFERENCE, cwd=tmp_path)


@pytest.mark.parametrize(
    "attempt",
    ["resource.prlimit(0, resource.RLIMIT_FSIZE, (-1, -1))", "os.setpgid(0, 0)", "os.setsid()"],
)
def test_a_worker_cannot_lift_its_limits_or_leave_its_group(session, attempt):
    assert unconfined(program(attempt, {})) == "0\n"
    session.run("1")
    # The kernel itself refuses a group's leader a new session, so put the checkpoint in its place.
    session.run(SEGFAULT)
    _, group = worker_of(session)
    assert session.run(program(attempt, {})).stdout == f"{EPERM}\n"
    assert worker_of(session)[1] == group


# Between actions

KEEP_GOING = """
import os, signal, threading
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
def tick():
    with open('ticks', 'ab', buffering=0) as file:
        for _ in range(10**6):
            file.write(b'.')
threading.Thread(target=tick).start()
while not os.path.exists('ticks') or not os.path.getsize('ticks'):
    pass
size = os.path.getsize('ticks')
"""


def test_nothing_runs_between_actions(session, kernel, tmp_path):
    if kernel == "native":
        size = unconfined(KEEP_GOING.replace("10**6", "10**5") + "print(size)", cwd=tmp_path)
        assert (tmp_path / "ticks").stat().st_size > int(size)

    worker, group = worker_of(session)
    value_of(session, KEEP_GOING)
    threads = os.listdir(f"/proc/{worker}/task")
    eventually(lambda: {stat_fields(f"{worker}/task/{each}")[0] for each in threads} == {"T"})
    size = (session.workspace / "ticks").stat().st_size
    time.sleep(0.1)
    assert (session.workspace / "ticks").stat().st_size == size
    assert len(threads) == 2
    assert set(members(group).values()) == {"T"}
    # The thread was only paused.
    assert session.run(f"while os.path.getsize('ticks') == {size}: pass").status == "ok"


# What the model is told


def test_a_refused_call_is_reported_if_there_is_a_listener(session, kernel):
    result = session.run("import socket\nsocket.socket()")
    if kernel == "no listener":
        assert (result.error.type, rules(result)) == ("PermissionError", ["kernel.unavailable"])
    else:
        (finding,) = result.findings
        assert (result.status, finding.rule, finding.origin) == (
            "denied",
            "kernel.socket",
            "kernel",
        )
        assert "There is no network here" in result.observation


def test_a_refused_file_is_reported_with_the_way_forward(confined, session, tmp_path):
    result = session.run(f"x = 1\nopen('{tmp_path}/plot.png', 'wb')")
    (finding,) = result.findings
    assert (result.status, result.state) == ("denied", "kept")
    assert (finding.rule, finding.origin, finding.line) == ("files.write", "worker", 2)
    assert finding.name == f"{tmp_path}/plot.png"
    assert f"the current folder, {confined.writable}" in result.observation
