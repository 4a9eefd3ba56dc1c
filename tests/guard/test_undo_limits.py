"""Taking an action back follows no link, is stopped by no mode, and keeps to the disk budget."""

import errno
import os
import signal

import pytest
from trees import described

from actwarden import SandboxUnavailable
from actwarden.runtime_guard.monitor.files import index

from support import SEGFAULT, eventually, is_alive, members, rules, value_of, worker_of

UNDO = "files.undo = true", "budgets.session.disk = '4MiB'"


@pytest.fixture(params=["walked", "watched"])
def either_way(request, monkeypatch):
    if request.param == "watched":
        monkeypatch.setattr(index, "MIN_WATCHED_ENTRIES", 0)


@pytest.fixture
def workspace(tmp_path):
    (made := tmp_path / "workspace").mkdir()
    return made


@pytest.fixture
def session(open_session, workspace):
    return open_session(*UNDO, workspace=workspace)


def test_the_old_contents_are_out_of_an_actions_reach(session, workspace):
    (workspace / "file").write_text("old")
    home = value_of(session, "import os\nos.environ['HOME']")
    (name,) = os.listdir(copies := os.path.join(os.path.dirname(home), "copies"))
    for mode in "rw":
        assert session.run(f"open('{copies}/{name}', '{mode}')").status != "ok"
    session.run(f"open('file', 'w').write('new')\n{SEGFAULT}")
    assert (workspace / "file").read_text() == "old"


def test_no_link_is_followed_by_a_restore(open_session, workspace, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (workspace / "folder").mkdir()
    for file in (outside / "inner", workspace / "folder/inner", workspace / "a", workspace / "b"):
        file.write_text(str(file))
    (workspace / "link").symlink_to(outside / "inner")

    def swap():
        for name in ("a", "b", "link", "folder"):
            (workspace / name).rename(workspace / f"was-{name}")
        (workspace / "folder").symlink_to(outside)
        (workspace / "a").symlink_to(outside / "inner")
        os.link(outside / "inner", workspace / "b")

    before = described(workspace), described(outside)
    open_session(*UNDO, workspace=workspace, tools=[swap]).run(f"swap()\n{SEGFAULT}")
    assert (described(workspace), described(outside)) == before


def test_no_mode_stops_a_copy_a_restore_an_artifact_or_the_clean_up(open_session, either_way):
    session = open_session(*UNDO)
    write = "import os\nos.write(os.open('locked', os.O_WRONLY | os.O_CREAT, 0), b'old')"
    assert [each.data for each in session.run(write).artifacts] == [b"old"]
    assert session.undo().restored == ("locked",)
    value_of(session, f"{write}\nos.mkdir('folder')\nopen('folder/file', 'w').close()")
    value_of(session, "os.remove('locked'), os.remove('folder/file')")
    (workspace := session.workspace).joinpath("folder").chmod(0o755)
    assert session.undo().restored == ("folder/file", "locked")
    assert (workspace / "locked").stat().st_mode & 0o777 == 0
    (workspace / "locked").chmod(0o400)
    assert (workspace / "locked").read_bytes() == b"old"
    (workspace / "folder").chmod(0)
    session.close()
    assert not workspace.exists()


def test_files_that_come_back_are_charged_again(session, either_way):
    value_of(session, "import os\nopen('a', 'wb').write(bytes(3 * 2**20))")
    session.run(f"os.remove('a')\n{SEGFAULT}")
    value_of(session, "os.remove('a')")
    session.undo()
    assert rules(session.run("open('b', 'wb').write(bytes(2**21))")) == ["budgets.session.disk"]


def test_a_deleted_file_that_an_undo_opens_again_is_charged_again(session):
    value_of(session, "import tempfile\nf = tempfile.TemporaryFile()\nf.write(bytes(3 * 2**20))")
    value_of(session, "f.close()")
    session.undo()
    assert rules(session.run("open('b', 'wb').write(bytes(2**21))")) == ["budgets.session.disk"]


def test_what_is_taken_back_is_no_longer_charged(session, workspace, either_way):
    for _ in range(3):
        result = session.run("open('a', 'wb').write(bytes(5 * 2**20))")
        assert (result.status, os.listdir(workspace)) == ("over_budget", [])
        assert "remain" not in result.observation
        value_of(session, "open('a', 'wb').write(bytes(3 * 2**20))")
        session.undo()


@pytest.mark.parametrize(
    "write",
    [
        "for n in range(5): open(f'{n}', 'wb').write(bytes(2**20))",
        "os.makedirs('a/b')\nfor n in range(5): open(f'a/b/{n}', 'wb').write(bytes(2**20))",
        "for file in kept: file.write(bytes(2**20))",
        "os.rename('old', 'new')\nfor file in kept: file.truncate(2**20)",
        "for n in range(2000): open(os.path.expanduser(f'~/{n}'), 'w').close()",
    ],
)
def test_the_disk_budget_holds_in_a_watched_folder(open_session, monkeypatch, write):
    monkeypatch.setattr(index, "MIN_WATCHED_ENTRIES", 0)
    session = open_session("budgets.session.disk = '4MiB'")
    value_of(
        session, "import os\nos.mkdir('old')\nkept = [open(f'old/{n}', 'wb', 0) for n in range(5)]"
    )
    assert rules(session.run(write))[0] == "budgets.session.disk"


@pytest.mark.parametrize(
    ("earlier", "write"),
    [
        ("m = mmap.mmap(f.fileno(), 0); m[0] = m[0]", "m[:] = b'new'"),
        ("m = mmap.mmap(f.fileno(), 0); m[0] = m[0]", "m[:] = b'new'; m.close(); f.close()"),
        ("", "with mmap.mmap(f.fileno(), 0) as m: m[:] = b'new'"),
        ("", "f.write(b'new')"),
    ],
)
def test_writes_through_what_is_still_open_are_taken_back(
    session, workspace, either_way, earlier, write
):
    (file := workspace / "file").write_bytes(b"old")
    value_of(session, f"import mmap\nf = open('file', 'r+b', 0)\n{earlier}")
    session.run(f"{write}\n{SEGFAULT}")
    assert file.read_bytes() == b"old"
    value_of(session, write)
    assert (file.read_bytes(), session.undo().restored) == (b"new", ("file",))
    assert file.read_bytes() == b"old"


def test_an_open_file_goes_on_from_where_it_was(session, workspace):
    value_of(session, "import os\nlog = open('log', 'w', 1)\nprint(1, file=log)")
    value_of(session, "print(2, file=log)\nos.rename('log', 'log.1')")
    session.undo()
    value_of(session, "print(3, file=log)")
    assert {each.name: each.read_text() for each in workspace.iterdir()} == {"log": "1\n3\n"}


def test_the_current_folder_works_after_it_has_been_put_back(session, workspace):
    value_of(session, "import os\nos.mkdir('here')\nos.chdir('here')")
    session.run(f"os.rename('../here', '../there')\n{SEGFAULT}")
    value_of(session, "open('file', 'w').close()")
    assert os.listdir(workspace / "here") == ["file"]


@pytest.mark.slow
def test_a_tree_too_deep_for_any_path_is_put_back(open_session, either_way):
    session = open_session("files.undo = true")
    down = (
        "import os\nfor _ in range(1100):\n    os.makedirs('dir', exist_ok=True); os.chdir('dir')\n"
    )
    up = f"os.chdir('{session.workspace}')\n"
    value_of(session, f"{down}open('file', 'w').write('deep')\n{up}")
    value_of(session, "os.rename('dir', 'moved')")
    assert session.undo().failed == ()
    assert value_of(session, f"{down}open('file').read(), os.listdir('{session.workspace}')") == (
        "deep",
        ["dir"],
    )


def test_what_cannot_be_copied_is_named_if_it_is_lost(session, workspace):
    (workspace / "moved").mkdir()
    for name in ("moved/pipe", "removed"):
        os.mkfifo(workspace / name)
    result = session.run(f"import os\nos.rename('moved', 'x'), os.remove('removed')\n{SEGFAULT}")
    assert "could not be put back, so check them: removed." in result.observation
    assert (os.listdir(workspace), (workspace / "moved/pipe").is_fifo()) == (["moved"], True)


def test_no_action_runs_without_a_copy(session, workspace, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (workspace / "file").write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(os, "sendfile", full)
        with pytest.raises(SandboxUnavailable, match=r"could not be copied.*No space left"):
            session.run("open('file', 'w')")
    session.run(f"open('file', 'w')\n{SEGFAULT}")
    assert (workspace / "file").read_text() == "old"


def test_the_earlier_checkpoint_is_stopped_and_ends_with_the_session(session):
    for _ in range(3):
        _, group = worker_of(session)
    eventually(lambda: [*members(group).values()] == ["T"] * 3)
    session.close()
    eventually(lambda: not members(group))


def test_an_undo_with_no_checkpoint_left_restores_the_files_and_says_so(session, workspace):
    value_of(session, "x = 1")
    value_of(session, "open('new', 'w').close()\nimport os\npid = os.getpid()")
    worker, group = worker_of(session)
    value_of(session, "os.remove('new')")
    for pid in members(group).keys() - {worker}:
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_alive(pid))  # noqa: B023
    report = session.undo()
    assert (report.state, os.listdir(workspace)) == ("lost", ["new"])
    assert "are lost" in report.observation
    assert session.run("x").state == "lost"
