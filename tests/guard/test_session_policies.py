"""Sessions with different policies share a fork server, and nothing else."""

import contextlib
import os
from pathlib import Path

import pytest

from actwarden import PolicyError, SavedSessionError

from support import policy, value_of, worker_of


def holds(pid, text):
    """Whether the text is anywhere in the writable memory of a process of ours."""
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(each, 16) for each in span.split("-"))
            with contextlib.suppress(OSError):
                if "w" in rights and text in os.pread(memory.fileno(), end - start, start):
                    return True
    return False


def test_a_sessions_policy_reaches_neither_the_fork_server_nor_another_worker(open_gate, tmp_path):
    (folder := tmp_path / "of_first_tenant").mkdir()
    lines = f"files.read = ['{folder}']", "programs.allow = ['ls']"
    own = policy(*lines, "calls.deny = ['of_first_tenant']")
    gate, parent = open_gate(), "import os\nos.getppid()"
    with gate.session(policy=own) as first, gate.session(policy="kernel-only") as second:
        workers = [worker_of(each)[0] for each in (first, second)]
        (server,) = {value_of(each, parent) for each in (first, second, gate)}
        assert [holds(each, b"of_first_tenant") for each in (*workers, server)] == [1, 0, 0]
        programs = value_of(first, "os.environ['PYTHONPATH']")
        assert second.run(f"os.listdir({programs!r})").status == "denied"
    assert not Path(programs).parent.exists()


def test_a_tenant_can_reach_nothing_by_which_it_could_change_the_gates_sessions(
    open_gate, tmp_path
):
    (granted := tmp_path / "workspace/granted").mkdir(parents=True)
    gate = open_gate(f"files.read = ['{granted}']")
    with pytest.raises(PolicyError, match="holds the granted path"):
        gate.session(policy=policy("files.metadata = true"), workspace=granted.parent)
    with gate.session(policy="default") as session, pytest.raises(SavedSessionError, match="reach"):
        session.save(granted / "saved")


@pytest.mark.slow
@pytest.mark.parametrize(("gates", "own"), [("notebook", "data-science"), ("default", "notebook")])
def test_a_preloaded_library_works_under_the_sessions_policy(open_gate, gates, own):
    gate = open_gate("runtime.preload = ['joblib', 'pandas']", extends=gates)
    with gate.session(policy=policy("imports.allow = ['joblib']", extends=own)) as session:
        jobs = "import joblib\njoblib.Parallel(2)(joblib.delayed(abs)(-n) for n in range(3))"
        assert value_of(session, jobs) == [0, 1, 2]
        wide = value_of(session, "import pandas\npandas.get_option('display.max_columns')")
        assert (wide == 500) == (own == "notebook")
