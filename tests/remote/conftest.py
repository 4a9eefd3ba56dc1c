import contextlib

import pytest
from runners import STDIO, listening

from actwarden import Gate

from support import policy


@pytest.fixture
def stack():
    with contextlib.ExitStack() as closing:
        yield closing


@pytest.fixture
def gate_on(stack):
    def make(runner, *lines, extends="kernel-only", **options):
        return stack.enter_context(Gate(policy(*lines, extends=extends), runner=runner, **options))

    return make


@pytest.fixture(scope="session")
def plain_runner(tmp_path_factory):
    """It listens with the default ceiling."""
    with listening(folder := tmp_path_factory.mktemp("runner")) as runner:
        runner.folder = folder / "tmp"
        yield runner


@pytest.fixture(scope="session")
def owned_gate():
    with Gate("kernel-only", runner=STDIO) as gate:
        yield gate
