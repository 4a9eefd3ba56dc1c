"""A runner behind a real ssh, to an sshd on loopback. Needs openssh-client and openssh-server."""

import os
import socket
import subprocess
import sysconfig
from types import SimpleNamespace

import pytest

from actwarden import Gate, SandboxUnavailable

from support import eventually, is_alive, policy, value_of

SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
AuthenticationMethods publickey
StrictModes no
PidFile none
PermitUserRC no
DisableForwarding yes
SetEnv HOME={folder} TMPDIR={folder}/tmp PATH={programs}:/usr/bin:/bin
ForceCommand . {folder}/login; eval "exec $SSH_ORIGINAL_COMMAND"
"""
CLIENT = """
Host box
HostName 127.0.0.1
Port {port}
HostKeyAlias box
UserKnownHostsFile {folder}/known_hosts
IdentityFile {folder}/user
IdentityAgent none
BatchMode yes
"""
TRACES = "import os\nx = 1\nos.getpid(), os.getcwd()"


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    """Gives its folder. It takes one key, which is made here."""
    folder = tmp_path_factory.mktemp("ssh")
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "known_hosts").write_text(f"box {(folder / 'host.pub').read_text()}")
    (folder / "tmp").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name, text in (("sshd_config", SERVER), ("ssh_config", CLIENT)):
        filled = text.format(port=port, folder=folder, programs=sysconfig.get_path("scripts"))
        (folder / name).write_text(filled)
    if os.getuid() == 0:  # Its service makes this, where there is one.
        os.makedirs("/run/sshd", 0o755, exist_ok=True)
    (log := folder / "log").touch()
    with subprocess.Popen(["/usr/sbin/sshd", "-Df", folder / "sshd_config", "-E", log]) as server:
        try:
            eventually(lambda: server.poll() is not None or "listening" in log.read_text())
            assert server.poll() is None, log.read_text()
            yield folder
        finally:
            server.terminate()


@pytest.fixture
def box(sshd):
    (login := sshd / "login").write_text("")
    ssh = ["ssh", "-F", sshd / "ssh_config", "box"]
    return SimpleNamespace(ssh=ssh, runner=[*ssh, "actwarden", "runner"], login=login, folder=sshd)


def test_tools_state_and_files_work_and_nothing_is_left(box):
    box.login.write_text("echo 'Welcome to the box' >&2")
    with Gate(policy(), runner=box.runner, tools={"echo": lambda data: data}) as gate:
        session = gate.session()
        worker, workspace = value_of(session, TRACES)
        assert workspace.startswith(f"{box.folder}/tmp/")
        # With a terminal, ssh would take a tilde at a line's start for a command.
        result = session.run("x += 1\nopen('f', 'wb').write(echo(b'\\n~.' + bytes(range(256))))")
        assert [each.data for each in result.artifacts] == [b"\n~." + bytes(range(256))]
        assert value_of(session, "x, len(echo(bytes(5_000_000)))") == (2, 5_000_000)
    eventually(lambda: not is_alive(worker) and not os.listdir(box.folder / "tmp"))


def test_a_killed_ssh_repeats_no_call_and_the_next_action_reconnects(box, monkeypatch):
    started, start, calls = [], subprocess.Popen, []
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )

    def pay():
        calls.append("pay")
        started[0].kill()

    with Gate(policy(), runner=box.runner, tools=[pay]) as gate, gate.session() as session:
        worker, workspace = value_of(session, TRACES)
        result = session.run("pay()\nwhile x: pass")
        assert (result.status, result.state) == ("crashed", "lost")
        assert "already run and are not undone: pay" in result.observation
        eventually(lambda: not is_alive(worker) and not os.path.exists(workspace))
        assert (value_of(session, "'x' in dir()"), calls, len(started)) == (False, ["pay"], 2)


@pytest.mark.parametrize("words", ["Welcome to the box", "Hi"])
def test_a_login_script_that_prints_is_quoted(box, words):
    box.login.write_text(f"echo {words}")
    with Gate(policy(), runner=box.runner) as gate, pytest.raises(SandboxUnavailable, match=words):
        gate.run("1")


def test_what_ssh_or_the_shell_says_is_in_the_error(box):
    stranger = ["ssh", "-l", "no-such-user", *box.runner[1:]]
    for command, said in (([*box.ssh, "absent"], "absent: not found"), (stranger, "denied")):
        with Gate(policy(), runner=command) as gate, pytest.raises(SandboxUnavailable, match=said):
            gate.run("1")
