"""Memory that the address-space limit would not see, and address space that holds no memory."""

import errno
import textwrap

import pytest

from actwarden.runtime_guard.monitor import kernel_memory

from support import python, rules, value_of

NATIVE = """
import ctypes, fcntl, mmap, os, select, socket
libc, long = ctypes.CDLL(None, use_errno=True), ctypes.c_long
libc.mmap.restype = long
def map_at(address, size, flags):
    result = libc.mmap(long(address), long(size), 3, flags, -1, long(0))
    return -ctypes.get_errno() if result == -1 else result
"""


@pytest.fixture
def session(open_session):
    opened = open_session("budgets.session.memory = '64MiB'")
    value_of(opened, NATIVE)
    return opened


def assert_out_of_memory(result):
    assert (result.status, result.state) == ("over_budget", "rolled_back")
    assert rules(result)[0] == "budgets.session.memory"


@pytest.mark.parametrize(
    "options", ["", "access=mmap.ACCESS_WRITE", "flags=mmap.MAP_SHARED | mmap.MAP_ANONYMOUS"]
)
def test_a_map_that_is_shrunk_gives_its_memory_back(options, session):
    """A shared one would keep its pages, and show them again when it grows."""
    code = textwrap.dedent(f"""
        import mmap
        m = mmap.mmap(-1, 2**20, {options})
        m[-1] = 7
        m.resize(4096), m.resize(2**20)
        print(m[-1])
        """)
    assert session.run(code).stdout == "0\n"
    # Later Pythons refuse to grow a shared one.
    assert (control := python(code)).stdout == "7\n" or "ValueError" in control.stderr


def test_native_code_gets_no_shared_anonymous_memory(session):
    code = "print(map_at(0, 4096, 0x22) > 0, min(map_at(0, 4096, 0x21), 0))"
    assert session.run(code).stdout == f"True {-errno.ENOSYS}\n"
    assert python(NATIVE + code).stdout == "True 0\n"
    # The other way to ask for it.
    assert session.run("os.open('/dev/zero', os.O_RDWR)").status == "denied"


def test_maps_work_as_they_do_unconfined(session, tmp_path):
    code = textwrap.dedent("""
        import mmap
        with mmap.mmap(-1, 13) as m:
            m.write(b'Hello\\nworld!\\n'), m.seek(0)
            print(m.readline(), m.find(b'w'), len(m), isinstance(m, mmap.mmap), type(m))
        for access in (mmap.ACCESS_READ, mmap.ACCESS_COPY, mmap.ACCESS_WRITE):
            try: print(mmap.mmap(-1, length=4, access=access).write(b'a'))
            except TypeError as error: print(error)
        with open('f', 'w+b') as file:
            file.truncate(4)
            with mmap.mmap(file.fileno(), 0) as m:
                m[:2] = b'ab'
                m.resize(8)
        print(open('f', 'rb').read())
        """)
    assert session.run(code).stdout == python(code, cwd=tmp_path).stdout != ""


def test_a_denial_of_mmap_holds_while_the_action_runs(shared_gate):
    gate = shared_gate("calls.deny = ['mmap.mmap']")
    result = gate.run("import mmap\ngetattr(mmap, 'mm' + str('ap'))(-1, 1)")
    assert (result.status, rules(result)) == ("denied", ["calls.deny"])


def test_no_page_of_a_file_can_be_kept_in_a_sockets_buffer(session, tmp_path):
    code = textwrap.dedent("""
        import os, shutil, socket
        near, far = socket.socketpair()
        open('f', 'w').write('ab')
        near.sendfile(open(shutil.copy('f', 'g'), 'rb'))
        print(far.recv(9))
        try: print(os.sendfile(near.fileno(), os.open('f', os.O_RDONLY), 0, 1))
        except OSError: print('refused')
        """)
    assert session.run(code).stdout == "b'ab'\nrefused\n"
    assert python(code, cwd=tmp_path).stdout == "b'ab'\n1\n"


@pytest.mark.parametrize(("stride", "fits"), [(2**12, True), (2**30, False)])
def test_page_tables_are_counted(session, stride, fits):
    touch = f"ctypes.memset(map_at(2**44 + n * {stride}, 4096, 0x32), 1, 1)"
    result = session.run(f"for n in range(4000): {touch}")
    assert rules(result) == ([] if fits else ["budgets.session.memory"])


def test_epoll_watches_are_counted(session, monkeypatch):
    monkeypatch.setattr(kernel_memory, "MAX_WATCHES", 50)
    watch = "for _ in range(30): poll.register(os.eventfd(0), select.EPOLLOUT)\nlen(poll.poll(0))"
    assert value_of(session, f"poll = select.epoll()\n{watch}") == 30
    assert_out_of_memory(session.run(watch))
    loops = "import asyncio\nfor _ in range(60): asyncio.run(asyncio.sleep(0))"
    assert session.run(loops).status == "ok"


def test_file_locks_are_counted(session, monkeypatch):
    monkeypatch.setattr(kernel_memory, "MAX_LOCKS", 50)
    monkeypatch.setattr(kernel_memory, "_CPU_SECONDS_BETWEEN_LOCK_COUNTS", 0)
    lock = "for n in range({}): fcntl.lockf(file, fcntl.LOCK_EX, 1, 2 * n)\ntime.sleep({})".format
    value_of(session, "import time\nfile = open('f', 'w')\n" + lock(50, 0.1))
    assert_out_of_memory(session.run(lock(51, 20)))


SMALL_WORK = """
import pandas as pd, pyarrow
cities = pd.DataFrame({'city': ['Oslo', 'Rio']}).city.str.upper()
cities.dtype.storage, cities.tolist(), pyarrow.table({'city': cities}).num_rows
"""


@pytest.mark.slow
@pytest.mark.parametrize("preload", [[], ["pandas"]], ids=["cold", "preloaded"])
@pytest.mark.parametrize("mebibytes", [256, 512, 1024, 1280, 4096])
def test_small_work_fits_any_budget_and_leaves_the_rest_of_it_free(open_gate, mebibytes, preload):
    gate = open_gate(f"budgets.session.memory = '{mebibytes}MiB'", f"runtime.preload = {preload}")
    session = gate.session()
    assert value_of(session, SMALL_WORK) == ("pyarrow", ["OSLO", "RIO"], 2)
    # Neither takes any memory, as nothing is written.
    libraries = 16 if preload else 255
    assert session.run(f"x = bytes({mebibytes - libraries} * 2**20)\ndel x").status == "ok"
    assert_out_of_memory(session.run(f"x = bytes({mebibytes + 16} * 2**20)"))
