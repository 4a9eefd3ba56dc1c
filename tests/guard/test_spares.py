"""The worker that a gate keeps ready."""

import os
import signal

from actwarden import Gate

from support import eventually, is_alive, policy, stat_fields, value_of


def workers_of(server):
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {pid for pid in pids if is_alive(pid) and (stat_fields(pid) or "00")[1] == str(server)}


def spare_of(gate):
    """And the fork server, which the first run gives away."""
    server = value_of(gate, "import os\nos.getppid()")
    gate.start()
    (spare,) = eventually(lambda: len(found := workers_of(server)) == 1 and found)
    return spare, server


def test_a_session_takes_the_spare_and_the_next_gets_another():
    with Gate("kernel-only") as gate:
        spare, server = spare_of(gate)
        with gate.session() as session:
            assert value_of(session, "import os\nx = open('f', 'w')\nos.getpid()") == spare
            assert session.run("os.listdir('/')").error.type == "PermissionError"
            (following,) = eventually(lambda: workers_of(server) - {spare})
            assert value_of(gate, "import os\n'x' in globals(), os.listdir()") == (False, [])
    assert not any(map(is_alive, (spare, following, server)))


def test_a_spare_that_has_died_costs_nothing():
    with Gate("kernel-only") as gate:
        spare, _ = spare_of(gate)
        os.kill(spare, signal.SIGKILL)
        eventually(lambda: not is_alive(spare))
        result = gate.run("1")
        assert (result.value, result.state) == (1, "kept")


def test_a_granted_file_that_was_replaced_can_be_read_by_a_new_session(tmp_path):
    data, newer = tmp_path / "data", tmp_path / "newer"
    data.write_text("old")
    with Gate(policy(f'files.read = ["{data}"]')) as gate:
        gate.start()
        newer.write_text("new")
        newer.replace(data)
        assert value_of(gate, f"open('{data}').read()") == "new"
