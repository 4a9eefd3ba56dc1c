"""The disk budget counts files without a name, and holds however many files there are."""

import itertools
import math
import os
import threading
import time

import pyseccomp
import pytest

from actwarden.runtime_guard.monitor.disk import DiskAccount
from actwarden.runtime_guard.monitor.process import Process

from support import SEGFAULT, eventually, rules, stat_fields, value_of, worker_of

SET_UP = """
import ctypes, os, tempfile, threading, time
libc, kept, block = ctypes.CDLL(None), [], bytes(2**20)
def named():
    file = tempfile.NamedTemporaryFile(dir='.', delete=False, buffering=0)
    file.write(block)
    return file
def temporary():
    kept.append(tempfile.TemporaryFile(buffering=0))
    kept[-1].write(block)
def deleted():
    kept.append(named())
    os.remove(kept[-1].name)
def replaced():
    kept.append(named())
    os.replace(tempfile.mkstemp(dir='.')[1], kept[-1].name)
def by_path():
    with named() as file:
        kept.append(os.open(file.name, os.O_PATH))
        os.remove(file.name)
def mapped():
    with named() as file:
        libc.mmap(None, 4096, 1, 1, file.fileno(), ctypes.c_long(0))
        os.remove(file.name)
def folders():
    os.makedirs(path := 'd/' * 256)
    kept.append(os.open(path, os.O_RDONLY))
    os.removedirs(path)
"""
WAYS = ["temporary", "deleted", "replaced", "by_path", "folders"]


@pytest.fixture
def session(open_session):
    opened = open_session("budgets.session.disk = '4MiB'")
    value_of(opened, SET_UP)
    return opened


def assert_over(result):
    assert (result.status, rules(result)[0]) == ("over_budget", "budgets.session.disk")


@pytest.mark.parametrize("way", WAYS)
def test_what_is_deleted_and_still_held_is_counted(session, way):
    assert session.run(f"{way}(), {way}()").status == "ok"
    assert_over(session.run(f"{way}(), {way}(), {way}()"))
    # The rollback has let go of those three, and of no more.
    assert session.run(f"{way}()").status == "ok"
    assert_over(session.run(f"{way}(), {way}()"))


@pytest.mark.parametrize("way", [*WAYS, "mapped"])
def test_it_is_counted_while_the_action_runs(session, way):
    assert_over(session.run(f"for _ in range(200): {way}()\ntime.sleep(20)"))


def test_no_thread_can_hold_files_apart_from_the_others(session):
    number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "close_range")
    plain, on_exec, unshared = (f"libc.syscall({number}, 900, 900, {n})" for n in (0, 4, 2))
    assert value_of(session, f"{plain}, {on_exec}, {unshared}") == (0, 0, -1)


def test_a_deleted_file_that_is_only_mapped_stays_charged(session):
    """Deleting it in a later action, when the file system does not grow, must give nothing back."""
    session.run(
        "with named() as file:\n    file.write(block * 2)\n"
        "    libc.mmap(None, 4096, 1, 1, file.fileno(), ctypes.c_long(0))"
    )
    session.run("os.remove(file.name)")
    assert_over(session.run("named(), named()"))


def test_temporary_files_that_are_closed_cost_nothing(session):
    code = "for _ in range(10):\n    temporary(), temporary(), temporary(), kept.clear()"
    assert session.run(code).status == "ok"
    value_of(session, "temporary(), temporary(), temporary()")
    assert session.run("kept.clear(), named(), named(), named(), time.sleep(0.1)").status == "ok"
    session.reset()
    assert_over(session.run("open('f', 'wb').write(bytes(2**21))"))


def test_a_temporary_file_can_be_mapped(session):
    code = "import mmap\ntemporary()\nm = mmap.mmap(kept[0].fileno(), 0)\nkept.clear()\nm[0] = 1"
    assert session.run(code).status == "ok"


def test_files_that_only_the_checkpoint_holds_are_counted(session):
    value_of(session, "kept += [tempfile.TemporaryFile(buffering=0) for _ in range(200)]")
    assert_over(session.run("while kept: kept.pop().write(block)\ntime.sleep(20)"))


def test_files_are_counted_after_the_main_thread_has_ended(session):
    writer = "lambda: (time.sleep(0.05), [temporary() for _ in range(200)], time.sleep(20))"
    leave = f"libc.syscall({pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, 'exit')}, 0)"
    assert_over(session.run(f"threading.Thread(target={writer}).start()\n{leave}"))


@pytest.mark.parametrize("when", ["before", "after_in_child"])
def test_what_a_fork_hook_writes_during_recovery_is_charged(session, when):
    hook = "lambda: os.path.exists('go') and (os.remove('go'), named(), named(), named())"
    value_of(session, f"os.register_at_fork({when}={hook})")
    assert session.run(f"open('go', 'w').close()\n{SEGFAULT}").state == "rolled_back"
    assert len(os.listdir(session.workspace)) == 3
    assert_over(session.run("named(), named()"))


def test_what_others_write_during_recovery_does_not_cost_the_variables(session, monkeypatch):
    """A file that is only mapped is charged with growth that nothing else explains."""
    value_of(session, "mapped()")
    used = itertools.count(step=2**30)
    monkeypatch.setattr(DiskAccount, "_used", lambda _: next(used))
    assert session.run("named(), named(), named(), named()").state == "rolled_back"


def test_a_fork_hook_that_keeps_writing_is_stopped(session):
    hook = "lambda: ([temporary() for _ in range(200)], time.sleep(20))"
    result = session.run(f"os.register_at_fork(after_in_child={hook})")
    # Ending the copy that writes is enough.
    assert result.usage.wall_seconds < 20
    assert value_of(session, "len(kept)") == 0


@pytest.fixture
def slow_walks(monkeypatch):
    """Walks that start while it is clear wait until it is set, as if among countless files."""
    release = threading.Event()
    release.set()

    def delayed(walk):
        return lambda *arguments: release.wait(60) and walk(*arguments)

    for name in ("seems_overdrawn", "is_overdrawn"):
        monkeypatch.setattr(DiskAccount, name, delayed(getattr(DiskAccount, name)))
    yield release
    release.set()


def test_nothing_is_written_while_the_files_are_counted(open_gate, slow_walks):
    session = open_gate("budgets.session.disk = '4MiB'", tools={"go": slow_walks.clear}).session()
    value_of(session, SET_UP)
    worker, _ = worker_of(session)
    counts = []

    def watch():
        eventually(lambda: not slow_walks.is_set() and stat_fields(worker)[0] == "T")
        for _ in range(2):
            counts.append(len(os.listdir(session.workspace)))
            time.sleep(0.1)
        slow_walks.set()

    threading.Thread(target=watch).start()
    assert_over(session.run("go()\nfor _ in range(1000): named(), time.sleep(0.002)"))
    assert counts[0] == counts[1]


@pytest.fixture
def busy_disk(monkeypatch):
    """Each look finds the file system a gigabyte fuller, as beside a neighbour that writes hard."""
    looks = itertools.count()
    monkeypatch.setattr(DiskAccount, "_used", lambda _: next(looks) * 2**30)


def test_a_neighbours_writing_suspends_no_action_that_writes_nothing(
    open_session, busy_disk, monkeypatch
):
    # Each tick in the kernel counts as 2 MiB that may have been written, and a few always pass.
    value_of(session := open_session("budgets.session.disk = '32MiB'"), SET_UP)
    suspensions, suspended = [], Process.suspended
    monkeypatch.setattr(Process, "suspended", lambda own: suspensions.append(1) or suspended(own))
    value_of(session, "time.sleep(0.1)")
    assert suspensions == []
    value_of(session, "for _ in range(60): temporary(), kept.clear(), time.sleep(0.002)")
    assert suspensions != []


def test_a_count_during_a_checkpoint_costs_neither_it_nor_a_refusal(
    session, busy_disk, monkeypatch
):
    monkeypatch.setattr(DiskAccount, "written_by", lambda *_: math.inf)
    value_of(session, "x = 0\nos.register_at_fork(after_in_child=lambda: time.sleep(0.03))")
    for expected in range(1, 6):
        result = session.run("x += 1\nx")
        assert (result.value, result.findings) == (expected, ())
        assert session.run(SEGFAULT).state == "rolled_back"


def test_a_fork_that_has_left_no_process_may_be_tried_again(session):
    """As when a signal makes the kernel start it again."""
    hook = "lambda: kept or (kept.append(1), os.fork() or os._exit(0), time.sleep(0.2))"
    assert session.run(f"os.register_at_fork(before={hook})").findings == ()
    assert session.run(SEGFAULT).state == "rolled_back"


def test_a_small_deleted_mapping_is_charged_neither_deletions_nor_neighbours(open_gate, busy_disk):
    session = open_gate("budgets.session.disk = '64MiB'").session()
    value_of(session, SET_UP), value_of(session, "mapped()")
    for _ in range(4):
        value_of(session, "with named() as file: file.truncate(24 * 2**20)")
        value_of(session, "os.remove(file.name)")
