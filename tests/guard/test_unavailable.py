"""Where a protection is missing, checking works, nothing runs, and the cause is named."""

import json

import pytest
from release.command_line import Ran

from support import ROOT, python

WITHOUT_CALL = """
import errno, pyseccomp
program = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
program.add_rule(pyseccomp.ERRNO({}), {!r})
program.load()
"""
HOSTS = {
    "no Landlock": (WITHOUT_CALL.format("errno.ENOSYS", "landlock_create_ruleset"), "Linux 5.13"),
    "Landlock off": (WITHOUT_CALL.format("errno.EOPNOTSUPP", "landlock_create_ruleset"), "lsm="),
    "Landlock that does nothing": (
        WITHOUT_CALL.format(0, "landlock_restrict_self"),
        "Landlock is loaded but does not refuse",
    ),
    "no seccomp": (WITHOUT_CALL.format("errno.EINVAL", "seccomp"), "CONFIG_SECCOMP_FILTER"),
    "no pidfds": (WITHOUT_CALL.format("errno.ENOSYS", "pidfd_open"), "pidfd_open"),
    "no libseccomp": (
        "import ctypes.util\nctypes.util.find_library = lambda name: None",
        "apt-get install libseccomp2",
    ),
    "no pyseccomp": ("import sys\nsys.modules['pyseccomp'] = None", "pip install pyseccomp"),
    "not Linux": (
        "import sys\nfrom actwarden import Gate, cli\nsys.platform = 'darwin'",
        "needs Linux",
    ),
}
COMMAND = "\nfrom actwarden.cli import main\nmain()"
THREE_COMMANDS = f"""
import json, sys
sys.path.append({str(ROOT / "tests")!r})
from release.command_line import call
commands = [("check", "-"), ("run", "-"), ("doctor", "--format", "json")]
print(json.dumps([call(*each, stdin=sys.argv[1]) for each in commands]))
"""


@pytest.mark.parametrize("lack", HOSTS)
def test_nothing_runs_unconfined(host, lack, tmp_path):
    set_up, says = HOSTS[lack]
    action = f"open('{tmp_path}/ran', 'w')"
    process = host(set_up + THREE_COMMANDS, action, cwd=tmp_path)
    assert (process.returncode, process.stderr) == (0, "")
    checked, ran, doctor = (Ran(*each) for each in json.loads(process.stdout))
    assert checked.status == 0

    assert (ran.status, ran.stdout) == (3, "")
    assert says in ran.stderr
    assert ("libseccomp" in ran.stderr) == (lack == "no libseccomp")
    assert "Traceback" not in ran.stderr
    assert not (tmp_path / "ran").exists()

    (failed,) = [check for check in json.loads(doctor.stdout)["checks"] if not check["holds"]]
    assert doctor.status == 3
    assert says in failed["detail"] + failed["remedy"]


def test_a_python_built_against_an_old_libc_runs():
    ran = python(
        """
        import os, signal
        for name in ("memfd_create", "pidfd_open", "pidfd_send_signal", "P_PIDFD"):
            vars(os).pop(name, None), vars(signal).pop(name, None)
        from actwarden import Gate
        with Gate() as gate:
            print(gate.run("6 * 7").value)
        """
    )
    assert ran.stdout == "42\n", ran.stderr


def test_doctor_explains_a_missing_listener(host):
    hold_listener = (
        "import pyseccomp\nprogram = pyseccomp.SyscallFilter(pyseccomp.ALLOW)\n"
        "program.add_rule(pyseccomp.NOTIFY, 'acct')\nprogram.load()"
    )
    doctor = host(hold_listener + COMMAND, "doctor")
    assert doctor.returncode == 0
    assert "off  rollback" in doctor.stdout
    assert "notification listener" in " ".join(doctor.stdout.split())


def test_checking_loads_nothing_that_only_linux_has():
    ran = python(
        """
        import sys
        sys.modules["resource"] = sys.modules["pyseccomp"] = None
        from actwarden import Gate
        print(Gate().session().check("import socket").allowed)
        print([name for name in sys.modules if name.endswith(("kernel.libc", "wire.channel"))])
        """
    )
    assert ran.stdout == "False\n[]\n", ran.stderr
