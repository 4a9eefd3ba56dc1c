"""Saving and loading run the actions' code, and saved bytes may be anything. Both stay confined."""

import os
import pickle
import random
import tempfile
import textwrap

import pytest
from bank import ASK, Bank, defer
from saving import load, move, save

from actwarden.runtime_guard import CancelToken, Fault, Overrun, SavedPart

from support import value_of

# What the worker was given to write to, which is its newest pipe.
PIPE = """
import os, stat
def descriptors():
    return {n: os.fstat(n) for n in range(64) if os.path.exists(f'/proc/self/fd/{n}')}
before = {each.st_ino for each in descriptors().values()}
def pipe():
    fresh = [n for n, each in descriptors().items() if each.st_ino not in before]
    return next(n for n in fresh if stat.S_ISFIFO(os.fstat(n).st_mode))
"""
FORGED_CALL = """
import os
from actwarden.runtime_guard.wire import frames, messages, values
def forge():
    request = frames.frame(messages.ToolRequest(10**6, 'refund', values.encode(((), {}))))
    channel = next(n for n, each in descriptors().items() if stat.S_ISSOCK(each.st_mode))
    os.write(channel, request)
    raise ValueError(os.read(channel, 1000)[-70:])
"""


class Runs:
    """Pickles as a call of `exec`."""

    def __init__(self, code):
        self.code = code

    def __reduce__(self):
        return exec, (textwrap.dedent(self.code), {})


@pytest.fixture
def file():
    with tempfile.TemporaryFile() as opened:
        yield opened


def when_saved(session, body):
    value_of(session, f"class Odd:\n    def __reduce__(self): {body}\nodd = Odd()")


def test_hostile_bytes_run_only_in_the_confined_worker(open_session, file, tmp_path):
    session, outside = open_session(), tmp_path / "outside"
    code = f"import os\nopen('pid', 'w').write(str(os.getpid()))\nopen({str(outside)!r}, 'w')"
    pickle.dump(Runs(code), file)
    assert "PermissionError" in load(session, file).stop_reason.description
    assert int((session.workspace / "pid").read_text()) != os.getpid()
    assert not outside.exists()
    assert value_of(session, "1 + 1") == 2


@pytest.mark.parametrize(
    ("code", "budget"),
    [
        ("while True: pass", "action.wall_time"),
        ("bytearray(2**31)", "session.memory"),
        ("for n in range(99): open(f'{n}', 'wb').write(bytes(2**20))", "session.disk"),
    ],
)
def test_loading_is_under_the_budgets(open_session, file, code, budget):
    slow = ["budgets.action.wall_time = '1s'"] * (budget == "action.wall_time")
    session = open_session("budgets.session.disk = '4MiB'", *slow)
    pickle.dump(Runs(code), file)
    assert load(session, file).stop_reason.budget == budget
    assert value_of(session, "1 + 1") == 2


def test_what_saving_writes_to_the_workspace_is_charged(open_session, file):
    session = open_session("budgets.session.disk = '4MiB'")
    when_saved(session, "return int, (open('a', 'wb').write(bytes(3 * 2**20)),)")
    assert save(session, file).stop_reason is None
    assert session.run("open('b', 'wb').write(bytes(3 * 2**20))").status == "over_budget"


def test_restored_files_count_against_the_disk_budget(open_session, file):
    first, second = (open_session("budgets.session.disk = '4MiB'") for _ in range(2))
    value_of(first, "open('a', 'wb').write(b'x' * 3 * 2**20)")
    save(first, file, SavedPart.FILES)
    assert load(second, file, SavedPart.FILES).lost == {}
    assert second.run("open('b', 'wb').write(bytes(3 * 2**20))").status == "over_budget"


def test_a_save_cannot_fill_the_disk(open_session, file):
    session = open_session("budgets.session.memory = '64MiB'")
    value_of(session, PIPE)
    when_saved(session, "[os.write(pipe(), bytes(2**20)) for _ in range(200)]")
    assert save(session, file).stop_reason == Overrun("session.memory")
    assert (file.seek(0, 2), value_of(session, "bool(odd)")) == (0, True)


def test_the_worker_has_neither_the_file_nor_the_bytes_around_its_own(open_session, file):
    session = open_session()
    value_of(session, PIPE)
    inode = os.fstat(file.fileno()).st_ino
    when_saved(session, f"raise ValueError({inode} in [s.st_ino for s in descriptors().values()])")
    file.write(b"the host's record")
    assert save(session, file).lost == {"odd": "ValueError: False"}
    assert os.pread(file.fileno(), 17, 0) == b"the host's record"

    code = """
        import sys
        frame = sys._getframe()
        while 'file' not in frame.f_locals: frame = frame.f_back
        open('seen', 'wb').write(frame.f_locals['file'].read())
        """
    own = pickle.dumps(Runs(code)) + bytes(2**17) + b"its own"
    file.seek(0)
    file.write(b"before" + own + b"after")
    file.seek(6)
    session._sandbox.open().load(SavedPart.VARIABLES, file, len(own), CancelToken())
    assert (session.workspace / "seen").read_bytes().endswith(b"\0its own")


@pytest.mark.parametrize("call", ["refund", "forge"])
def test_neither_saving_nor_loading_calls_a_tool(open_session, call):
    calls = []

    def refund():
        calls.append(1)

    first, second = open_session(tools=[refund]), open_session(tools=[refund])
    value_of(first, PIPE + FORGED_CALL)
    when_saved(first, f"{call}()")
    value_of(first, f"class Later:\n    def __reduce__(self): return {call}, ()\nlater = Later()")
    in_saving, in_loading = move(first, second)
    assert "while variables are saved or loaded" in in_saving["odd"]
    assert "while variables are saved or loaded" in in_loading["later"]
    assert calls == []


def test_neither_saving_nor_loading_starts_a_program(open_session):
    first, second = (open_session('programs.allow = ["*"]') for _ in range(2))
    value_of(
        first, "import subprocess\ndef touch(): return subprocess.check_call(['touch', 'ran'])"
    )
    when_saved(first, "return int, (touch(),)")
    value_of(first, "class Later:\n    def __reduce__(self): return touch, ()\nlater = Later()")
    assert [[*each] for each in move(first, second)] == [["odd"], ["later"]]
    assert not any((each.workspace / "ran").exists() for each in (first, second))
    assert value_of(second, "touch()") == 0


def test_a_reduce_does_not_get_an_action_past_the_guardrail(open_session):
    first, second = (open_session('imports.deny = ["ftplib"]') for _ in range(2))
    value_of(first, "import importlib")
    when_saved(first, "return importlib.import_module, ('ftp' + 'lib',)")
    assert [[*each] for each in move(first, second)] == [[], ["odd"]]


def test_damaged_bytes_harm_only_the_worker_that_loads_them(open_session, file):
    lines = "budgets.action.wall_time = '2s'", "budgets.session.memory = '256MiB'"
    value_of(
        first := open_session(*lines), "class C:\n    def f(self): return 1\nc = [C(), {1: 2}]"
    )
    save(first, file)
    whole, chance = os.pread(file.fileno(), 2**20, 0), random.Random(1)
    session, reasons = open_session(*lines), set()
    for turn in range(12):
        damaged = bytearray(whole[: chance.randrange(len(whole))] if turn % 2 else whole)
        damaged[-chance.randrange(1, 500) % len(damaged)] ^= 0xFF
        file.truncate(file.seek(0))
        file.write(damaged)
        reasons.add(type(load(session, file).stop_reason))
        session.reset()
    assert Fault in reasons
    assert value_of(session, "1 + 1") == value_of(first, "c[1][1]") == 2


@pytest.mark.parametrize(
    "harm", ["ctypes.string_at, (0,)", "sum, (range(10**12),)", "os._exit, (0,)"]
)
def test_variables_that_harm_their_loader_leave_the_history_and_a_working_session(
    shared_gate, tmp_path, harm
):
    gate, tools = (
        shared_gate("budgets.action.wall_time = '1s'", "tools.max_calls.refund = 1"),
        Bank().tools(),
    )
    with gate.session(tools=tools) as session:
        value_of(session, "import ctypes, os\nrefund('o7', 1)")
        when_saved(session, f"return {harm}")
        assert session.save(tmp_path / "saved").lost == {}
    with gate.session(tools=tools, restore=tmp_path / "saved") as session:
        result = session.run("refund('o7', 1)")
        assert (result.status, result.state) == ("denied", "lost")
        assert "did not come back" in result.observation
        assert value_of(session, "1 + 1") == 2


@pytest.mark.parametrize("lines", [(), ("programs.allow = ['*']", "files.undo = true")])
def test_a_save_that_crashes_leaves_a_frozen_action_as_it_is(open_gate, tmp_path, lines):
    with open_gate(*lines, ASK, approver=defer).session(tools=Bank().tools()) as session:
        when_saved(session, "import ctypes; ctypes.string_at(0)")
        waiting = session.run("print('before')\nrefund('o7', 900)\nprint('after')")
        assert [*session.save(tmp_path / "saved").lost] == ["Odd", "odd"]
        result = session.resume(waiting.pending.id, True)
        assert (result.status, result.stdout) == ("ok", "before\nafter\n")


def test_saving_forgives_a_frozen_action_none_of_its_writing(open_gate, tmp_path):
    gate = open_gate("budgets.session.disk = '4MiB'", ASK, approver=defer)
    with gate.session(tools=Bank().tools()) as session:
        value_of(session, "def write(name): open(name, 'wb').write(bytes(3 * 2**20))")
        waiting = session.run("write('a')\nrefund('o7', 900)\nwrite('b')")
        assert session.save(tmp_path / "saved").lost == {}
        assert session.resume(waiting.pending.id, True).status == "over_budget"


def test_without_a_checkpoint_a_frozen_actions_variables_are_not_taken_for_the_earlier_ones(
    open_gate, tmp_path
):
    gate = open_gate("runtime.rollback = false", ASK, approver=defer)
    with gate.session(tools=Bank().tools()) as session:
        value_of(session, "n = 1")
        waiting = session.run("n = 2\nrefund('o7', 900)\nn")
        assert "no checkpoint" in session.save(tmp_path / "saved").lost["n"]
        assert session.resume(waiting.pending.id, True).value == 2


def test_the_hosts_own_file_is_not_charged_to_a_session_that_maps_a_deleted_one(
    open_session, tmp_path
):
    code = """\
import ctypes, os
with open("f", "w+b") as file:
    file.truncate(4096)
    ctypes.CDLL(None).mmap(None, 4096, 1, 1, file.fileno(), ctypes.c_long(0))
os.remove("f")
del file
data = os.urandom(48 * 2**20)"""

    def is_saved():
        value_of(session := open_session("budgets.session.disk = '32MiB'"), code)
        return session.save(tmp_path / "saved").lost == {}

    # Neighbours' writing can be taken for the session's, but not that much three times running.
    assert any(is_saved() for _ in range(3))
