import asyncio
import contextvars
import os
import signal
import threading

import pytest

from support import SEGFAULT, eventually, is_alive, members, policy, value_of, worker_of

ENDINGS = {
    "time": ("while True: pass", "over_budget"),
    "memory": ("bytearray(2**40)", "over_budget"),
    "segfault": (SEGFAULT, "crashed"),
    "exit": ("import os\nos._exit(0)", "crashed"),
}
SET_UP = """
import itertools, random, sys
open('lines', 'w').write(''.join(f'{n}\\n' for n in range(100_000)))
squares, lines = (n * n for n in itertools.count()), (int(line) for line in open('lines'))
next(squares), next(squares), next(lines)
def counter():
    count = 0
    def step():
        nonlocal count
        count += 1
        return count
    return step
step, data = counter(), {'a': [1]}
random.seed(7)
random.random()
"""
DAMAGE = """
import wave
next(squares), list(lines), step(), random.random()
data['a'].append(2)
del counter
fresh = 1
"""
INSPECT = """
(next(squares), sum(lines), step(), random.random(), data, callable(counter),
 'fresh' in dir(), 'wave' in sys.modules)
"""


@pytest.fixture(autouse=True)
def keyboard():
    """A job in the background is started with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_session_is_exactly_as_before(open_session, ending):
    control, session = (open_session("budgets.action.cpu_time = '400ms'") for _ in range(2))
    for each in (control, session):
        value_of(each, SET_UP)
    code, status = ENDINGS[ending]
    result = session.run(DAMAGE + code)
    assert (result.status, result.state) == (status, "rolled_back")
    assert "back as they were" in result.observation
    assert value_of(session, INSPECT) == value_of(control, INSPECT)


@pytest.mark.slow
def test_dataframes_and_models_survive_and_scikit_learn_still_fits(open_session):
    session = open_session()
    before = value_of(
        session,
        """
        import numpy as np, pandas as pd
        from sklearn.cluster import KMeans
        np.random.seed(1)
        frame = pd.DataFrame(np.random.rand(600, 2), columns=['x', 'y'])
        model = KMeans(3, random_state=0).fit(frame)
        def state():
            return frame.to_json(), model.cluster_centers_.tolist(), np.random.get_state()[2]
        state()
        """,
    )
    for _ in range(3):
        damage = "frame['x'] = np.random.rand(600)\nmodel.set_params(n_clusters=5).fit(frame)\n"
        assert session.run(damage + SEGFAULT).state == "rolled_back"
        assert value_of(session, "state()") == before
    refit = "KMeans(3, random_state=0).fit(frame).cluster_centers_.tolist()"
    assert value_of(session, refit) == before[1]


def test_it_works_many_times_in_a_row_and_leaves_two_processes(open_session):
    session = open_session()
    _, group = worker_of(session)
    session.run("n = 0")
    for expected in range(1, 21):
        for _ in range(3):
            assert session.run(f"n = -1\n{SEGFAULT}").state == "rolled_back"
        assert value_of(session, "n += 1\nn") == expected
    eventually(lambda: len(members(group)) == 2)


def test_it_works_on_every_kernel_that_has_a_listener(kernel, start_on):
    with start_on(kernel, policy()) as gate, gate.session() as session:
        session.run("x = 1")
        result = session.run(f"x = 2\n{SEGFAULT}")
        if kernel == "no listener":
            assert (result.state, session.run("x").error.type) == ("lost", "NameError")
            assert "are lost" in result.observation
        else:
            assert (result.state, session.run("x").value) == ("rolled_back", 1)


def test_an_action_that_fails_is_kept_and_becomes_the_checkpoint(open_session):
    session = open_session()
    session.run("x = 1\n1 / 0")
    session.run(f"x = 2\n{SEGFAULT}")
    assert value_of(session, "x") == 1


def test_what_the_host_gave_survives(open_session):
    session = open_session(variables={"first": [1]}, tools={"tool": abs})
    assert session.run(f"first.clear()\n{SEGFAULT}").state == "rolled_back"
    session.run("pass")
    session.update(variables={"second": [2]})
    session.run(f"second.clear()\n{SEGFAULT}")
    assert value_of(session, "first, second, tool(-3)") == ([1], [2], 3)


def test_the_static_checks_memory_follows_a_rollback(open_session):
    session = open_session(extends="default")
    session.run("import os as o")
    assert session.run("o = None\ndef eval(x): pass\nbytearray(2**40)").state == "rolled_back"
    assert {f.name for f in session.check("o.system(eval)").findings} == {"os.system", "eval"}


def test_the_event_loop_works_afterwards(open_session):
    session = open_session()
    value_of(session, "import asyncio\nqueue = asyncio.Queue()\nawait asyncio.to_thread(int)")
    session.run(f"await queue.put(1)\nasyncio.get_running_loop().stop()\n{SEGFAULT}")
    assert value_of(session, "await asyncio.to_thread(queue.qsize)") == 0


def test_files_and_tool_calls_are_not_undone_and_the_model_is_told(open_session):
    session = open_session(tools={"send": lambda: None})
    result = session.run(f"open('f', 'w').close()\nsend()\n{SEGFAULT}")
    assert "already run and are not undone: send." in result.observation
    assert "SIGSEGV" in result.error.message
    assert (session.workspace / "f").exists()


def test_with_rollback_off_the_loss_is_stated(open_session):
    session = open_session("runtime.rollback = false", variables={"given": 1})
    _, group = worker_of(session)
    assert len(members(group)) == 1
    result = session.run(SEGFAULT)
    assert result.state == "lost"
    assert "from earlier actions are lost" in result.observation
    after = session.run("given, 'os' in dir()")
    assert (after.value, after.state) == ((1, False), "kept")


def test_it_works_with_memory_nearly_full(open_session):
    session = open_session("budgets.session.memory = '96MiB'")
    session.run("from concurrent.futures import ThreadPoolExecutor\nrows = []")
    batches = 0
    while (result := session.run("rows += [[n] for n in range(50_000)]")).status == "ok":
        batches += 1
    assert (result.status, result.state) == ("over_budget", "rolled_back")
    assert value_of(session, "len(rows)") == batches * 50_000


def test_a_file_open_for_writing_is_stated_and_rewound_only_if_unchanged(open_session):
    session = open_session()
    session.run(
        "read, written = open('a', 'wb+', buffering=0), open('b', 'wb', buffering=0)\n"
        "read.write(b'123'), read.seek(1), written.write(b'1')"
    )
    result = session.run(f"read.read(), written.write(b'2')\n{SEGFAULT}")
    assert "open for writing (2)" in result.observation
    assert value_of(session, "written.write(b'3')\nread.read(), open('b').read()") == (b"23", "123")


def test_a_half_read_folder_goes_on_from_where_it_was(open_session):
    session = open_session()
    # More than libc reads at once.
    names = [f"{n:0200}" for n in range(400)]
    for name in names:
        (session.workspace / name).touch()
    session.run("import os\nentries = os.scandir()\nseen = [next(entries).name]")
    assert session.run(f"list(entries)\n{SEGFAULT}").state == "rolled_back"
    assert value_of(session, "sorted(seen + [each.name for each in entries])") == names


def test_a_file_is_rewound_however_many_are_open(open_session):
    session = open_session("budgets.session.open_files = 1200")
    session.run("open('f', 'w').write('ab')\nfiles = [open('f', 'rb', 0) for _ in range(1100)]")
    session.run(f"files[-1].read()\n{SEGFAULT}")
    assert value_of(session, "files[-1].read()") == b"ab"


def test_an_anonymous_map_goes_back_too(open_session):
    session = open_session()
    session.run("import mmap\nm = mmap.mmap(-1, 2)\nm[:] = b'ab'")
    session.run(f"m[:] = b'xy'\n{SEGFAULT}")
    assert value_of(session, "m[:]") == b"ab"


def test_threads_that_cannot_be_kept_are_stated(open_session):
    session = open_session()
    session.run(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "pool = ThreadPoolExecutor(1)\nx = pool.submit(abs, -1).result()"
    )
    result = session.run(SEGFAULT)
    assert "Background threads from earlier actions (1) could not be kept" in result.observation
    assert "threads" not in session.run(SEGFAULT).observation
    assert value_of(session, "x, pool.submit(abs, -2).result()") == (1, 2)


async def cancel_midway(session, ending):
    started = asyncio.Event()
    loop = asyncio.get_running_loop()
    session.update(
        tools={
            "started": lambda: loop.call_soon_threadsafe(started.set) and None,
            "sleep": asyncio.sleep,
        }
    )
    task = asyncio.create_task(session.arun(f"x = 2\nstarted()\n{ending}"))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    return await session.arun("x")


@pytest.mark.parametrize("ending", ["9**9**9", "await sleep(1000)"])
def test_cancelling_arun_stops_the_action_and_rolls_back(open_session, ending):
    session = open_session("budgets.action = { wall_time = '1h', cpu_time = '1h' }")
    session.run("x = 1")
    worker, _ = worker_of(session)
    result = asyncio.run(cancel_midway(session, ending))
    assert (result.value, result.state) == (1, "kept")
    assert not is_alive(worker)


def test_a_loss_that_a_cancellation_caused_is_stated_by_the_next_action(open_session):
    session = open_session("runtime.rollback = false")
    session.run("x = 1")
    result = asyncio.run(cancel_midway(session, "9**9**9"))
    assert (result.error.type, result.state) == ("NameError", "lost")
    assert "restarted before this action" in result.observation


def test_so_is_a_loss_whose_result_was_cancelled_on_its_way(open_session):
    session = open_session("runtime.rollback = false")
    session.run("x = 1")

    async def main():
        before = set(threading.enumerate())
        task = asyncio.create_task(session.arun(SEGFAULT))
        await asyncio.sleep(0)
        for thread in set(threading.enumerate()) - before:
            thread.join()  # Blocks the loop, so the task cannot take its result.
        task.cancel()
        await asyncio.wait([task])
        return await session.arun("x")

    assert asyncio.run(main()).state == "lost"


def test_an_arun_that_is_cancelled_in_the_queue_spends_nothing(open_session):
    session = open_session("budgets.session.actions = 2")

    async def main():
        async def cancel_a_queued_action():
            task = asyncio.create_task(session.arun("1"), context=contextvars.Context())
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])

        session.update(tools=[cancel_a_queued_action])
        await session.arun("await cancel_a_queued_action()")
        eventually(lambda: all(each.name != "actwarden-run" for each in threading.enumerate()))
        return await session.arun("2")

    assert asyncio.run(main()).value == 2


def test_a_copy_that_hangs_does_not_replace_the_checkpoint(open_session):
    session = open_session("budgets.action.wall_time = '1s'")
    session.run("import os, time\nx = 1")
    result = session.run("x = 2\nos.register_at_fork(after_in_child=lambda: time.sleep(99))")
    assert (result.status, result.state) == ("over_budget", "rolled_back")
    assert session.run("x").value == 1


def test_ctrl_c_while_a_checkpoint_takes_over_loses_nothing(open_session):
    session = open_session()
    # Makes the checkpoint's own fork slow, once the marker is there.
    session.run(
        "import os, time\nx = 1\n"
        "os.register_at_fork(before=lambda: os.path.exists('slow') and not os.remove('slow') "
        "and not open('forking', 'w').close() and time.sleep(0.5))"
    )

    def press(thread):
        eventually((session.workspace / "forking").exists)
        signal.pthread_kill(thread, signal.SIGINT)

    threading.Thread(target=press, args=[threading.get_ident()]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(f"open('slow', 'w').close()\n{SEGFAULT}")
    result = session.run("x")
    assert (result.value, result.state) == (1, "kept")


@pytest.mark.parametrize("during", ["the action", "a tool"])
def test_ctrl_c_stops_the_action_and_rolls_back(open_session, during):
    def press():
        keyboard = threading.Timer(
            0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]
        )
        keyboard.start()
        if during == "a tool":
            threading.Event().wait(100)

    session = open_session(tools=[press])
    session.run("x = 1")
    worker, group = worker_of(session)
    with pytest.raises(KeyboardInterrupt):
        session.run("x = 2\npress()\n9**9**9")
    assert not is_alive(worker)
    assert value_of(session, "x") == 1
    # A terminal's Ctrl-C goes to the host's group, and must not reach the checkpoint.
    assert group != os.getpgid(0)
