"""What every backend must do. These tests use the public API, and `--backend` chooses the gate.

A gate is slow to start on Ray, so the tests of a file share one and give tools to their sessions.
"""

import contextlib
import socket
import tempfile
import warnings
from functools import partial
from pathlib import Path

import pytest
from runners import STDIO, listening
from two_nodes import two_nodes

from actwarden import Gate, PolicyWarning

from support import policy


@pytest.fixture(scope="session")
def servers():
    """For test_network.py. A listening runner must know their ports when it starts."""
    with contextlib.ExitStack() as stack:
        names = ("listed", "exempt", "unlisted")
        yield {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names}


def _ceiling(folder, servers):
    ports = [each.getsockname()[1] for each in servers.values()]
    hosts = [f"{host}:{port}" for host in ("127.0.0.1", "localhost") for port in ports]
    return (
        f"extends = 'coding'\nfiles.write = ['{folder}']\nnetwork.allow = {hosts}\n"
        "runtime = { env = { GIVEN = 'by the gate' }, preload = ['colorsys'] }\n"
    )


@pytest.fixture(scope="session")
def gate_class(request, tmp_path_factory, servers):
    backend = request.config.getoption("backend")
    if backend == "ray":
        with two_nodes():
            from actwarden.cluster import RayGate

            yield RayGate
    elif backend == "websocket":
        with tempfile.TemporaryDirectory() as folder:
            ceiling = Path(folder, "ceiling.toml")
            ceiling.write_text(_ceiling(tmp_path_factory.getbasetemp(), servers))
            wide = "--policy", ceiling, "--max-clients", "100", "--max-sessions", "200"
            with listening(Path(folder), *wide) as runner:
                yield partial(Gate, runner=runner.url)
    else:
        yield partial(Gate, runner=STDIO if backend == "stdio" else backend)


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
