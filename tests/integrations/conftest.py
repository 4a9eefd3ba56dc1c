import atexit
import os
import shutil
import tempfile

import pytest
from integration_support import ASK_FOR_REFUNDS, POLICY, QUIET, Shop

from actwarden import DEFER

# Before any framework is imported, as some read these only then.
os.environ.update(QUIET)
os.environ["DSPY_CACHEDIR"] = tempfile.mkdtemp(prefix="dspy-cache-")
atexit.register(shutil.rmtree, os.environ["DSPY_CACHEDIR"], ignore_errors=True)


@pytest.fixture
def scenario_gate(open_gate):
    """The gate for SCENARIO. It has no tools: `price` comes through the framework."""
    return open_gate(*POLICY, extends="default")


@pytest.fixture
def actwarden(actwarden_process):
    """The servers take over their process: its signals, its logging and its descriptors."""
    return actwarden_process


@pytest.fixture
def shop(open_gate, tmp_path):
    gate = open_gate(*ASK_FOR_REFUNDS, extends="default", approver=lambda _: DEFER)
    made = Shop(gate, tmp_path / "store")
    yield made
    made.pool.close()
