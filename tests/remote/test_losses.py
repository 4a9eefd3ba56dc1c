"""A cut connection, a killed runner and a killed client."""

import asyncio
import contextlib
import gc
import io
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from runners import STDIO, listening

from actwarden import DEFER, Gate, SandboxUnavailable, SessionPool
from actwarden.remote.client import runner as client
from actwarden.remote.pipes import PipeTransport
from actwarden.remote.runner.service import Service

from support import eventually, is_alive, policy, python, rules, stat_fields, value_of

pytestmark = pytest.mark.slow  # Most start a runner of their own.

TRACES = "import os\nx = 1\n[os.getpid(), os.getppid(), os.getcwd()]"


class Cable:
    """Passes TCP on to a runner, until it is cut or stalls."""

    def __init__(self, url):
        self._port = int(url.rpartition(":")[2])
        self._listening = socket.create_server(("127.0.0.1", 0))
        self.url = f"ws://127.0.0.1:{self._listening.getsockname()[1]}"
        self._sockets, self._stalled = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            with self._sockets.pop() as each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def stall(self):
        self._stalled |= {*self._sockets}

    def close(self):
        self._sockets.append(self._listening)
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listening.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += near, far
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(2**16)) and source not in self._stalled:
                target.sendall(data)
            if source not in self._stalled:
                target.shutdown(socket.SHUT_WR)


@pytest.fixture
def cable(plain_runner):
    with contextlib.closing(Cable(plain_runner.url)) as made:
        yield made


def nothing_is_left(worker, server, folder):
    gate_folder = Path(folder).parents[1]
    return eventually(lambda: not (is_alive(worker) or is_alive(server) or gate_folder.exists()))


def test_a_cut_during_a_tool_call_never_repeats_it(cable, gate_on):
    paid = []

    def pay():
        paid.append(1)
        cable.cut()

    gate = gate_on(cable.url, "tools.max_calls.pay = 1", tools=[pay])
    busy, idle = gate.session(variables={"given": 5}), gate.session()
    traces = value_of(busy, TRACES)
    value_of(idle, "x = 1")
    result = busy.run("pay()\npay()")
    assert (result.status, result.state) == ("crashed", "lost")
    assert "lost with the connection to its runner" in result.observation
    assert "already run and are not undone: pay" in result.observation
    assert nothing_is_left(*traces)
    later = idle.run("x")
    assert (later.state, later.error.type) == ("lost", "NameError")
    assert "The connection to the runner that held this session was lost." in later.observation
    assert "new, empty folder" in later.observation
    assert value_of(busy, "given") == 5
    assert (rules(busy.run("pay()")), paid) == (["tools.max_calls"], [1])


def test_files_can_be_given_again_after_a_cut(cable, gate_on):
    session = gate_on(cable.url).session()
    session.files.write("old", b"1")
    cable.cut()

    def is_empty():
        with contextlib.suppress(SandboxUnavailable):  # The cut may be noticed during the call.
            return session.files.list() == {}

    eventually(is_empty)
    session.files.write("new", b"2")
    result = session.run("open('new').read()")
    assert (result.value, "runner that held this session" in result.observation) == ("2", True)


def test_a_save_that_meets_a_cut_leaves_the_earlier_file(cable, gate_on, tmp_path):
    session = (gate := gate_on(cable.url)).session()
    value_of(session, "x = 1")
    session.save(path := tmp_path / "saved")
    cable.cut()
    with pytest.raises(SandboxUnavailable, match="runner was lost"):
        session.save(path)
    assert value_of(gate.session(restore=path), "x") == 1
    assert session.run("1").state == "lost"


def test_a_pools_store_brings_back_what_a_lost_runner_held(cable, gate_on, tmp_path):
    gate, kept = gate_on(cable.url, tools={"cut": cable.cut}), "x, given, open('f').read()"
    with SessionPool(gate, store=tmp_path) as pool, pool.use("a") as session:
        session.update(variables={"given": 1})
        value_of(session, "x = 1\ngiven += 1\nopen('f', 'w').write('a')")
        cable.cut()
        result = session.run(kept)
        assert (result.value, result.state) == ((1, 2, "a"), "kept")
        assert "restored from when it was last saved" in result.observation
        assert session.run("x = 2\ncut()").status == "crashed"
        session.update(variables={"given": 7})
        assert value_of(session, kept) == (1, 7, "a")
        cable.cut()
    with SessionPool(gate, store=tmp_path) as pool, pool.use("a") as session:
        result = session.run(kept)
    assert (result.value, result.state) == ((1, 7, "a"), "kept")


def test_no_file_is_taken_while_a_lost_action_still_waits(cable, gate_on):
    ask = "rules = [{ id = 'r', effect = 'ask', tool = 'pay' }]"
    gate = gate_on(cable.url, ask, tools={"pay": pytest.fail}, approver=lambda _: DEFER)
    (session := gate.session()).run("pay()")
    cable.cut()
    for _ in range(2):
        with pytest.raises(SandboxUnavailable, match="runner was lost"):
            session.files.write("a", b"1")
    assert session.resume(session.pending.id, True).status == "crashed"
    session.files.write("a", b"1")
    assert value_of(session, "open('a').read()") == "1"


def test_a_file_that_cannot_be_read_does_not_cost_the_session(owned_gate):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError(5, "bad disk")
            return super().read(size)

    with owned_gate.session() as session:
        value_of(session, "x = 1")
        with pytest.raises(OSError, match="bad disk"):
            session.files.write("a", Failing(bytes(2**20)))
        assert (value_of(session, "x"), session.files.list()) == (1, {})


def test_a_file_over_the_disk_budget_is_refused_without_being_sent(owned_gate):
    with owned_gate.session(policy=policy("budgets.session.disk = '1MB'")) as session:
        with pytest.raises(OSError, match=r"budgets\.session\.disk"):
            session.files.write("a", file := io.BytesIO(bytes(2_000_000)))
        assert (file.tell(), session.files.list()) == (0, {})


def test_a_runner_that_never_answers_holds_up_no_cancellation_and_no_close(tmp_path):
    mute = ["sh", "-c", f"echo $$ >> {tmp_path}/pids; while read line; do :; done"]

    async def give_up(gate):
        waits = [asyncio.ensure_future(gate.arun("1")) for _ in range(3)]
        await asyncio.to_thread(eventually, (tmp_path / "pids").exists)
        for each in waits:
            each.cancel()

    gate = Gate("kernel-only", runner=mute)
    asyncio.run(give_up(gate))
    (closing := threading.Thread(target=gate.close, daemon=True)).start()
    eventually(lambda: not closing.is_alive())
    (pid,) = (tmp_path / "pids").read_text().split()
    eventually(lambda: not is_alive(pid))


def test_a_cut_ends_the_wait_for_an_approver(cable, gate_on):
    gave_up = threading.Event()

    def approver(_):
        cable.cut()
        return gave_up.wait(60)

    ask, paid = "rules = [{ id = 'r', effect = 'ask', tool = 'pay' }]", []
    gate = gate_on(cable.url, ask, tools={"pay": lambda: paid.append(1)}, approver=approver)
    result = gate.run("pay()")
    gave_up.set()
    assert (result.status, paid) == ("crashed", [])


def test_a_connection_that_goes_silent_is_given_up(cable, gate_on, monkeypatch):
    monkeypatch.setattr(client, "_SILENT_SECONDS", 3)
    session = gate_on(cable.url, tools={"stall": cable.stall}).session()
    assert value_of(session, "import time\ntime.sleep(5)\n1") == 1  # A quiet action is no silence.
    result = session.run("print('begun')\nstall()", on_output=lambda _: None)
    assert (result.status, result.state) == ("crashed", "lost")
    assert "silent for 3 s" in result.observation
    assert value_of(session, "6 * 7") == 42


def test_a_runner_gives_up_a_client_that_goes_silent():
    near, far = socket.socketpair()
    with near, far:
        service = Service(PipeTransport(far.fileno(), far.fileno()), patience=1)
        service.run()
        near.shutdown(socket.SHUT_RDWR)
    assert service.connection.loss == "the other end was silent for 1 s"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_runner_leaves_nothing_and_is_started_again(gate_on, number):
    started = threading.Event()
    session = gate_on(STDIO, tools={"started": started.set}).session()
    traces = value_of(session, TRACES)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.run, "started()\nwhile True: pass")
        assert started.wait(60)
        os.kill(int(stat_fields(traces[1])[1]), number)
        result = running.result()
    assert (result.status, result.state) == ("crashed", "lost")
    assert nothing_is_left(*traces)
    assert value_of(session, "6 * 7") == 42


def test_while_a_runner_is_down_nothing_runs_and_the_loss_is_told_later(tmp_path, gate_on):
    with listening(tmp_path) as runner:
        session = gate_on(runner.url).session()
        traces = value_of(session, TRACES)
    assert (runner.process.returncode, nothing_is_left(*traces)) == (0, True)
    with pytest.raises(SandboxUnavailable, match=f"The runner at {runner.url} cannot be used"):
        session.run("1")
    with listening(tmp_path, port=runner.url.rpartition(":")[2]):
        result = session.run("6 * 7")
    assert (result.value, result.state) == (42, "lost")


@pytest.mark.parametrize("listens", [False, True])
def test_a_killed_client_leaves_nothing(plain_runner, listens):
    program = (
        "import os, actwarden\n"
        f"gate = actwarden.Gate('kernel-only', runner={plain_runner.url if listens else STDIO!r})\n"
        "session = gate.session(tools={'die': lambda: os.kill(os.getpid(), 9)})\n"
        f"print(*session.run({TRACES!r}).value, flush=True)\n"
        "session.run('die()')"
    )
    ran = python(program)
    assert ran.returncode == -signal.SIGKILL, ran.stderr
    assert nothing_is_left(*ran.stdout.split())


def test_a_gate_or_a_session_that_is_dropped_leaves_nothing(plain_runner):
    gate = Gate("kernel-only", runner=plain_runner.url)
    worker, server, folder = value_of(gate.session(), TRACES)
    gc.collect()
    eventually(lambda: not is_alive(worker) and not Path(folder).exists())
    del gate
    gc.collect()
    assert nothing_is_left(worker, server, folder)


@pytest.mark.parametrize("listens", [False, True])
def test_a_forked_host_gets_a_connection_of_its_own(gate_on, plain_runner, listens):
    gate = gate_on(plain_runner.url if listens else STDIO)
    with gate.session() as session:
        value_of(session, "x = 1")
        with pytest.warns() if sys.version_info >= (3, 12) else contextlib.nullcontext():
            child = os.fork()
        if child == 0:
            try:
                result = session.run("6 * 7")
                gate.close()
                gc.collect()
                os._exit(0 if (result.value, result.state) == (42, "lost") else 1)
            finally:
                os._exit(2)
        assert (os.waitpid(child, 0)[1], value_of(session, "x")) == (0, 1)


def test_ctrl_c_stops_the_action_and_keeps_the_session():
    program = (
        "import os, signal, actwarden\n"
        f"session = actwarden.Gate('kernel-only', runner={STDIO!r}).session()\n"
        "session.update(tools={'press': lambda: os.killpg(0, signal.SIGINT)})\n"
        "session.run('x = 1')\n"
        "try:\n    session.run('x = 2; press(); import time; time.sleep(25)')\n"
        "except KeyboardInterrupt:\n    print(session.run('x').value)"
    )
    ran = subprocess.run(
        [
            sys.executable,
            "-c",
            f"import signal; signal.signal(2, signal.default_int_handler)\n{program}",
        ],
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert (ran.stdout, ran.stderr) == ("1\n", "")
