"""What every backend must do. These tests use the public API, and `--backend` chooses the gate.

A gate is slow to start on Ray, so the tests of a file share one and give tools to their sessions.
"""

import contextlib
import warnings

import pytest
from two_nodes import two_nodes

from actwarden import Gate, PolicyWarning

from support import policy


@pytest.fixture(scope="session")
def gate_class(request):
    if request.config.getoption("backend") == "local":
        yield Gate
        return
    with two_nodes():
        from actwarden.cluster import RayGate

        yield RayGate


@pytest.fixture(scope="session")
def gate(gate_class):
    with gate_class("default") as shared:
        yield shared


@pytest.fixture(scope="module")
def open_gate(gate_class):
    """Makes gates from lines of policy on top of `kernel-only`. They last for the whole file."""
    with contextlib.ExitStack() as stack:

        def make(*lines, extends="kernel-only", **options):
            return stack.enter_context(gate_class(policy(*lines, extends=extends), **options))

        yield make


@pytest.fixture(autouse=True)
def rules_may_be_idle():
    """A shared policy names tools that only some of its sessions have."""
    with warnings.catch_warnings(action="ignore", category=PolicyWarning):
        yield
