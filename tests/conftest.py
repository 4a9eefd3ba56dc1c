import contextlib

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
