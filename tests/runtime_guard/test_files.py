"""What an analyst and a coding agent do with files, with a private view and without one."""

import os
import py_compile
import stat
import textwrap

import pytest
from trees import described
from views import LIKE_CODING, gate_with_view

from support import SEGFAULT, policy, value_of


@pytest.fixture(scope="module")
def with_view():
    with gate_with_view(True, policy(*LIKE_CODING)) as gate:
        yield gate


@pytest.fixture(scope="module")
def without_view():
    with gate_with_view(False, policy(*LIKE_CODING)) as gate:
        yield gate


@pytest.fixture(params=["with_view", "without_view"])
def session(request):
    with request.getfixturevalue(request.param).session() as opened:
        yield opened


@pytest.fixture
def viewing(with_view):
    with with_view.session() as opened:
        yield opened


def printed(session, code):
    result = session.run(textwrap.dedent(code).strip())
    assert (result.status, result.findings, result.stderr) == ("ok", (), ""), result.observation
    return result.stdout.split()


def mode_of(path):
    return stat.S_IMODE(path.lstat().st_mode)


def test_a_file_in_an_alias_is_an_artifact_and_one_in_tmp_is_not(viewing):
    (viewing.workspace / "in.txt").write_text("given")
    result = viewing.run(
        "text = open('/mnt/data/in.txt').read()\n"
        "for path in ('/mnt/data/a.txt', '/workspace/b.txt', '/tmp/c.txt'):\n"
        "    open(path, 'w').write(text)"
    )
    assert [(each.name, each.data) for each in result.artifacts] == [
        ("a.txt", b"given"),
        ("b.txt", b"given"),
    ]
    assert viewing.undo().restored == ("a.txt", "b.txt")


def test_the_instructions_name_the_paths_that_work(with_view, open_gate):
    assert "The current folder is also /mnt/data and /workspace." in with_view.instructions()
    assert "/tmp is for scratch files" in with_view.instructions()
    assert "Do not use" not in with_view.instructions()
    one = open_gate('files.aliases = ["/workspace"]').instructions()
    assert ("is also /workspace." in one, "/mnt/data" in one) == (True, False)


def test_a_file_is_renamed_between_the_folders_of_a_view(viewing):
    code = """
        import os, pathlib, tempfile
        with tempfile.NamedTemporaryFile("w", delete=False) as file:
            file.write("moved")
        os.chmod(file.name, 0o750)
        os.rename(file.name, "/tmp/a")
        os.replace("/tmp/a", "/mnt/data/b")
        os.mkdir("old")
        pathlib.Path("/workspace/b").rename("old/c")
        os.rename("old", "/mnt/data/new")
        print(os.path.exists(file.name), os.path.exists("/tmp/a"), *os.listdir())
        """
    assert printed(viewing, code) == ["False", "False", "new"]
    moved = viewing.workspace / "new/c"
    assert (moved.read_text(), mode_of(moved)) == ("moved", 0o750)
    failed = viewing.run("open('/tmp/a', 'w').close()\nos.rename('/tmp/a', 'new')")
    assert failed.error.type == "IsADirectoryError"
    assert value_of(viewing, "os.path.exists('/tmp/a'), os.listdir()") == (True, ["new"])


def test_an_atomic_edit_keeps_the_executable_bit(session):
    (script := session.workspace / "run.sh").write_text("#!/bin/sh\necho old\n")
    script.chmod(0o755)
    code = """
        import os, shutil, tempfile
        with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
            file.write(open("run.sh").read().replace("old", "new"))
        shutil.copymode("run.sh", file.name)
        os.replace(file.name, "run.sh")
        !./run.sh && sed -i s/new/newer/ run.sh && ./run.sh
        """
    assert printed(session, code) == ["new", "newer"]
    assert mode_of(script) == 0o755


def test_a_program_is_built_and_run(session):
    (session.workspace / "a.c").write_text('#include <stdio.h>\nint main() { puts("built"); }')
    assert printed(session, "!gcc a.c -o a && ./a") == ["built"]


@pytest.mark.parametrize(
    "copy", ["cp -a tree copy", "mkdir copy && tar cf t.tar -C tree . && tar xpf t.tar -C copy"]
)
def test_a_copy_keeps_links_modes_and_times(session, copy):
    printed(
        session,
        "!mkdir -p tree/inner && cd tree && echo a > a && chmod 751 a && ln -s ../a inner/link"
        " && ln a second && touch -h -d @1000 a inner/link inner .",
    )
    printed(session, f"!{copy}")
    tree = described(session.workspace / "tree")
    assert tree["a"] == ("0o100751", 10**12, (b"a\n", {"a", "second"}))
    assert described(session.workspace / "copy") == tree


def test_a_lock_keeps_a_child_out(session):
    code = """
        import fcntl
        fcntl.flock(held := open("lock", "w"), fcntl.LOCK_EX)
        !flock -n lock echo early || echo busy
        held.close()
        !flock -n lock echo free
        """
    assert printed(session, code) == ["busy", "free"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_undo_restores_modes_times_and_links(session, is_killed):
    printed(session, "!echo a > a && chmod 755 a && ln -s a link && mkdir d && ln -s d gone")
    before = described(session.workspace)
    edits = "!touch -d @5 a && chmod 0 a && chmod 777 d && ln -sfn d link && rm gone && ln a b\n"
    if is_killed:
        assert session.run(edits + SEGFAULT).state == "rolled_back"
    else:
        printed(session, edits)
        assert session.undo().restored == ("a", "b", "d", "gone", "link")
    assert described(session.workspace) == before


# Each keeps the size and the time, which is all that Python's cache looks at.
EDITS = {
    "by a program": "!sed -i s/1/2/ inner.py && touch -d @9 inner.py",
    "in place": "open('inner.py', 'w').write('n = 2')\nos.utime('inner.py', (9, 9))",
    "atomic": "open('t', 'w').write('n = 2')\nos.utime('t', (9, 9))\nos.replace('t', 'inner.py')",
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_module_is_not_served_stale(viewing, edit):
    (viewing.workspace / "outer.py").write_text("from inner import n")
    (inner := viewing.workspace / "inner.py").write_text("n = 1")
    os.utime(inner, (9, 9))
    py_compile.compile(inner)
    show = "import os, outer\nprint(outer.n)\n!python -c 'import outer; print(outer.n)'"
    assert printed(viewing, show) == ["1", "1"]
    assert printed(viewing, f"{EDITS[edit]}\n{show}") == ["2", "2"]
    viewing.undo()
    assert printed(viewing, show) == ["1", "1"]


def test_a_module_that_is_not_edited_keeps_its_state(viewing):
    (viewing.workspace / "counter.py").write_text("seen = []")
    code = "import counter\ncounter.seen.append(1)\nopen('a.py', 'w').close()\nlen(counter.seen)"
    assert [value_of(viewing, code) for _ in range(2)] == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("run", ["!python -m pytest -q", "import pytest\npytest.main(['-q'])"])
def test_the_next_test_run_sees_an_edit(session, run):
    (session.workspace / "price.py").write_text("n = 1")
    (session.workspace / "test_price.py").write_text("from price import n\ndef test(): 1/(n==2)")
    assert "1 failed" in session.run(run).stdout
    assert "1 passed" in session.run(f"!sed -i s/1/2/ price.py\n{run}").stdout
    assert "1 failed" in session.run(f"!sed -i s/2/3/ test_price.py\n{run}").stdout
