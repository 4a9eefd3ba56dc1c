import contextlib
import functools
import gc
import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest
from hypothesis import HealthCheck, settings
from release.command_line import call

from actwarden import Gate

from support import ROOT, policy, python

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# Under nohup or `&` these are ignored, which the commands under test would inherit and respect.
for name, handler in (("SIGINT", signal.default_int_handler), ("SIGHUP", lambda *_: 0)):
    if (number := getattr(signal, name, None)) and signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, handler)


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        default="local",
        help="Where tests/contract runs its actions: local, stdio, websocket, ray or the URL of a "
        "runner. Ray needs scripts/loopback-only.",
    )


def pytest_collection_finish():
    """Spares each full collection the imported libraries and the thousands of collected tests."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def gate():
    with Gate("default") as shared:
        yield shared


@pytest.fixture
def session(gate):
    with gate.session() as opened:
        yield opened


@pytest.fixture
def open_gate():
    """Makes gates from lines of policy on top of `kernel-only`, and closes them afterwards."""
    with contextlib.ExitStack() as stack:

        def make(*lines, extends="kernel-only", **options):
            return stack.enter_context(Gate(policy(*lines, extends=extends), **options))

        yield make


@pytest.fixture(scope="session")
def kernel_only_gate():
    with Gate(policy()) as shared:
        yield shared


@pytest.fixture(scope="module")
def shared_gate(kernel_only_gate):
    """Like `open_gate`, but tests share one gate for each policy, so none may harm it."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def made(lines, extends):
            if (lines, extends) == ((), "kernel-only"):
                return kernel_only_gate
            return stack.enter_context(Gate(policy(*lines, extends=extends)))

        yield lambda *lines, extends="kernel-only": made(lines, extends)


@pytest.fixture
def open_session(shared_gate):
    """Makes sessions of a `shared_gate`, and closes them afterwards."""
    with contextlib.ExitStack() as stack:

        def make(*lines, extends="kernel-only", **options):
            return stack.enter_context(shared_gate(*lines, extends=extends).session(**options))

        yield make


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """Like `python`, in a process that has imported actwarden already, which saves over a second.

    Use `python` where the imports themselves are under test.
    """
    command, pipe = [sys.executable, "-P", ROOT / "tests/warm_python.py"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as warm:

        def run(code, *arguments, cwd=".", env=os.environ, input=""):
            folder = tmp_path_factory.mktemp("host")
            streams = [folder / name for name in ("stdin", "stdout", "stderr")]
            for path, text in zip(streams, [input, "", ""], strict=True):
                path.write_text(text)
            job = (
                textwrap.dedent(code),
                [*map(str, arguments)],
                os.path.abspath(cwd),
                {**env},
                streams,
            )
            print(json.dumps(job, default=str), file=warm.stdin, flush=True)
            status = int(warm.stdout.readline())
            return subprocess.CompletedProcess(
                code, status, *(path.read_text() for path in streams[1:])
            )

        yield run


@pytest.fixture
def actwarden(tmp_path):
    """Runs the command in this process, in `tmp_path`. `code` is its standard input."""

    def run(*arguments, code=""):
        with contextlib.chdir(tmp_path):
            return subprocess.CompletedProcess(arguments, *call(*arguments, stdin=code))

    return run


@pytest.fixture
def actwarden_process(tmp_path):
    """Like `actwarden`, for when the process is the point: its start, its threads or its exit."""

    def run(*arguments, code=""):
        return python(
            "from actwarden.cli import main; main()", *arguments, input=code, cwd=tmp_path
        )

    return run
