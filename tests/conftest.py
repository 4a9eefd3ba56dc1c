import contextlib
import signal

import pytest
from hypothesis import HealthCheck, settings

from actwarden import Gate

from support import policy, python

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# Under nohup or `&` these are ignored, which the commands under test would inherit and respect.
for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, lambda *_: 0)):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, handler)


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=["local", "ray"],
        default="local",
        help="Where tests/contract runs its actions. Ray needs scripts/loopback-only.",
    )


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


@pytest.fixture
def actwarden(tmp_path):
    def run(*arguments, code=""):
        return python(
            "from actwarden.cli import main; main()", *arguments, input=code, cwd=tmp_path
        )

    return run
