"""Programs and child processes, as a model writes them."""

import pytest
from views import LIKE_CODING, gate_with_view

from support import policy, rules, value_of

ANY = 'programs.allow = ["*"]'
PRELUDE = "import asyncio, multiprocessing as mp, os, signal, subprocess, sys, time\n"
SQUARE = "def square(x):\n    return x * x\n"


@pytest.fixture
def session(open_session):
    opened = open_session(ANY, "files.metadata = true")
    value_of(opened, PRELUDE + SQUARE)
    return opened


WORK = {
    "an exit code": ("subprocess.run('exit 3', shell=True).returncode", 3),
    "os.system": ("os.system('echo a > f') + os.system('grep -q b f')", 256),
    "os.popen": ("os.popen('echo a').read()", "a\n"),
    "posix_spawn": ("os.waitpid(os.posix_spawnp('true', ['true'], {}), 0)[1]", 0),
    "a pipeline": ("subprocess.getoutput('seq 20 | grep 1 | sort -rn | head -1')", "19"),
    "bash": ("subprocess.getoutput(\"bash -c 'cat <(echo a) <<< b; [[ 1 ]]'\")", "a"),
    "a fifo": ("subprocess.getoutput('mkfifo p; echo a > p & cat p')", "a"),
    "a missing program": (
        "try:\n    subprocess.run(['no-such'])\nexcept FileNotFoundError:\n    x = 1\nx",
        1,
    ),
    "python": ("subprocess.getoutput('python -c \"import msgspec; print(6 * 7)\"')", "42"),
    "a file's owner": (
        "import pathlib\n(p := pathlib.Path('f')).touch()\n"
        "p.owner(), p.group(), os.path.expanduser('~agent') == os.environ['HOME']",
        ("agent", "agent", True),
    ),
    "users, in a child Python": (
        "subprocess.getoutput('python -c \"import pwd; print(*(u[0] for u in pwd.getpwall()))\"')",
        "agent root nobody",
    ),
    "asyncio": (
        "p = await asyncio.create_subprocess_shell('echo a; exit 2', stdout=subprocess.PIPE)\n"
        "(await p.communicate())[0], p.returncode",
        (b"a\n", 2),
    ),
    "fork": (
        "if not os.fork():\n    sys.exit(7)\nos.waitstatus_to_exitcode(os.wait()[1])",
        7,
    ),
    "no child to wait for": (
        "try:\n    os.wait()\nexcept ChildProcessError:\n    x = 1\nx",
        1,
    ),
    "a shared mapping": (
        "import mmap\nm = mmap.mmap(-1, 1)\nif not os.fork():\n    m[0] = 5\n    os._exit(0)\n"
        "os.wait()\nm[0]",
        5,
    ),
    "a pool": ("with mp.Pool(2) as pool:\n    x = pool.map(square, [1, 2, 3])\nx", [1, 4, 9]),
    "a pool of threads": ("import multiprocessing.pool as p\np.ThreadPool(2).map(abs, [-1])", [1]),
    "spawn": ("with mp.get_context('spawn').Pool(1) as pool:\n    x = pool.map(abs, [-1])\nx", [1]),
    "a lock, a value and a queue": (
        "lock, n, queue = mp.Lock(), mp.Value('i', 0), mp.Queue()\n"
        "def add():\n    for _ in range(200):\n        with lock:\n            n.value += 1\n"
        "    queue.put('done')\n"
        "ps = [mp.Process(target=add) for _ in range(3)]\n"
        "[p.start() for p in ps], [p.join() for p in ps]\nn.value, queue.get()",
        (600, "done"),
    ),
    "shared memory": (
        "from multiprocessing.shared_memory import SharedMemory as S\n"
        "a = S(create=True, size=1)\na.buf[0] = 9\nb = S(a.name)\nx = b.buf[0]\na.unlink()\nx",
        9,
    ),
    "ProcessPoolExecutor": (
        "from concurrent.futures import ProcessPoolExecutor\n"
        "with ProcessPoolExecutor() as pool:\n    x = list(pool.map(square, [2]))\nx",
        [4],
    ),
    "a timeout": (
        "try:\n    subprocess.run(['sleep', '99'], timeout=0.01)\n"
        "except subprocess.TimeoutExpired:\n    x = 1\nx",
        1,
    ),
    "killing a group": (
        "other = subprocess.Popen(['sleep', '99'])\n"
        "p = subprocess.Popen('sleep 99 & echo; wait', shell=True, stdout=subprocess.PIPE,\n"
        "                     start_new_session=True)\n"
        "p.stdout.readline()\nos.killpg(os.getpgid(p.pid), signal.SIGTERM)\n"
        "p.stdout.read(), p.wait(), other.poll()",
        (b"", -15, None),
    ),
    "abort": ("subprocess.run([sys.executable, '-Sc', 'import os; os.abort()']).returncode", -6),
    "git": (
        "open('a', 'w').write('1\\n')\n"
        "subprocess.run('git init -q && git add a && git commit -qm one', shell=True, check=True)\n"
        "open('a', 'w').write('2\\n')\nsubprocess.getoutput('git diff --stat').split()[:3]",
        ["a", "|", "2"],
    ),
    "a program's own name for itself": (
        "subprocess.getoutput('/proc/self/exe -c \"echo a\"; /dev/fd/3 b 3< /bin/echo')",
        "a\nb",
    ),
    "the system's name": ("os.system('grep -q ^ID= /etc/os-release')", 0),
    "a C compiler": (
        "open('a.c', 'w').write('#include <stdio.h>\\nint main() { puts(\"hi\"); }')\n"
        "subprocess.getoutput('gcc a.c -o a && ./a')",
        "hi",
    ),
}
SLOW_WORK = {
    "coreutils' timeout": ("subprocess.run('timeout 1 sleep 99', shell=True).returncode", 124),
    "joblib": (
        "from joblib import Parallel, delayed\n"
        "os.getpid() in Parallel(2)(delayed(os.getpid)() for _ in 'ab'), "
        "Parallel(2)([delayed(square)(3)])",
        (False, [9]),
    ),
    "pytest": (
        "open('test_a.py', 'w').write('def test_a(tmp_path): assert 1 == 2')\n"
        "subprocess.getoutput('pytest -q').splitlines()[-1].split(' in ')[0]",
        "1 failed",
    ),
}


@pytest.mark.parametrize(
    "name", [*WORK, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW_WORK)]
)
def test_it_works_with_no_finding(session, name):
    code, expected = (WORK | SLOW_WORK)[name]
    result = session.run(code)
    assert (result.status, result.value, rules(result)) == ("ok", expected, []), result.observation


def test_a_pipeline_starts_whole_though_its_first_program_has_ended(session):
    code = "subprocess.getoutput('for i in $(seq 60); do : | : | : | : || echo $i; done')"
    assert value_of(session, code) == ""


def test_a_program_is_found_through_a_link_to_a_path_of_the_view():
    line = "cp /bin/echo . && ln -s /workspace/echo link && ./link a"
    with gate_with_view(True, policy(*LIKE_CODING)) as gate:
        assert gate.run(f"import os; os.system({line!r})").stdout == "a\n"


def test_a_childs_output_is_the_actions(session):
    result = session.run("print('a'); os.system('echo b; echo c >&2'); print('d')")
    assert (result.stdout, result.stderr) == ("a\nb\nd\n", "c\n")


def test_a_child_lasts_from_action_to_action_and_sees_its_input_end(session):
    value_of(session, "p = subprocess.Popen('sort', stdin=subprocess.PIPE, stdout=subprocess.PIPE)")
    assert value_of(session, "p.communicate(b'b\\na\\n')[0]") == b"a\nb\n"


def test_a_forked_child_is_told_that_it_cannot_call_tools(open_session):
    session = open_session(ANY, tools={"price": lambda: 70})
    code = "def ask(_):\n    return price()\nmp.Pool(1).map(ask, [0])"
    assert "a child process cannot call tools" in session.run(PRELUDE + code).observation
    assert value_of(session, "price()") == 70


def test_after_a_rollback_nothing_waits_for_the_processes_that_it_ended(session):
    value_of(session, "pool, p = mp.Pool(1), subprocess.Popen(['sleep', '99'])")
    result = session.run("os._exit(1)")
    assert result.state == "rolled_back"
    assert "processes" in result.observation
    assert value_of(session, "p.wait(), mp.active_children()") == (-9, [])
    assert session.run("pool.map(abs, [1])").error.message == "Pool not running"
    assert value_of(session, "mp.Pool(1).map(square, [3])") == [9]


@pytest.mark.parametrize(
    "code",
    [
        "import mmap; mmap.mmap(-1, 1)[0] = 1",
        "import uuid; assert uuid.uuid1().node == uuid.getnode()",
        "import os; assert os.sendfile(1, os.open(os.__file__, os.O_RDONLY), 0, 1) == 1",
        "import urllib3",
    ],
    ids=["mmap", "uuid", "sendfile", "urllib3"],
)
def test_a_child_python_has_the_workers_shims(session, code):
    for action in (code, f"subprocess.run(['python', '-c', {code!r}], check=True)"):
        result = session.run(action)
        assert (result.status, rules(result)) == ("ok", []), result.observation
