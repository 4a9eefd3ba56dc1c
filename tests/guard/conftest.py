"""Guard tests use the real kernel, on files, processes and loopback servers of their own."""

import contextlib
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from actwarden import Gate
from actwarden.runtime_guard.kernel import landlock, libc, seccomp

KERNELS = ["native", "Landlock ABI 1", "Landlock ABI 3", "Landlock ABI 6", "no listener"]
ALLOW_EVERYTHING = struct.pack("=HBBI", 0x06, 0, 0, 0x7FFF0000)
SET_NO_NEW_PRIVS = 38


def never_skipped():
    """A promise that was not tested has not been kept."""
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"A guard test was skipped: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


pytest_runtest_makereport = pytest_make_collect_report = pytest.hookimpl(wrapper=True)(
    never_skipped
)


@contextlib.contextmanager
def started_on(kernel, policy, **options):
    """A gate whose fork server is running, on a kernel that has been made to lack something."""
    with Gate(policy, **options) as gate, contextlib.ExitStack() as stack:

        def start():
            if kernel == "no listener":
                # A filter belongs to its thread and that thread's children, and a chain of them
                # takes one listener. So the kernel itself refuses the worker's.
                libc.prctl(SET_NO_NEW_PRIVS, 1)
                stack.callback(os.close, seccomp.load_with_listener(ALLOW_EVERYTHING))
            assert gate.run("1").value == 1

        with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as thread:
            if kernel.startswith("Landlock"):
                capped = min(int(kernel.split()[-1]), landlock.abi_version())
                patch.setattr(landlock, "abi_version", lambda: capped)
            thread.submit(start).result()
        yield gate


@pytest.fixture(scope="module", params=KERNELS)
def kernel(request):
    return request.param


@pytest.fixture(scope="session")
def start_on():
    return started_on
