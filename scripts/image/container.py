"""Runs the image that `check` has unpacked in $IMAGE, much as `docker run` would. Needs root.

The process has the image's user, environment and entry point, process ids of its own, no
capabilities, a read-only root, and Docker's default seccomp profile. It shares the network.
"""

import argparse
import errno
import json
import os
import tempfile
from pathlib import Path

import pyseccomp

IMAGE = Path(os.environ["IMAGE"])
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]


def write_filter(file) -> None:
    """Docker's profile, as it applies to a process that has no capabilities."""
    profile = json.loads((IMAGE / "seccomp.json").read_text())
    program = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    for rule in profile["syscalls"]:
        only, unless = rule.get("includes") or {}, rule.get("excludes") or {}
        is_for_others = ARCHITECTURE not in only.get("arches", [ARCHITECTURE])
        if "caps" in only or is_for_others or ARCHITECTURE in unless.get("arches", []):
            continue
        is_allowed = rule["action"] == "SCMP_ACT_ALLOW"
        action = pyseccomp.ALLOW if is_allowed else pyseccomp.ERRNO(rule["errnoRet"])
        conditions = [
            pyseccomp.Arg(
                each["index"],
                getattr(pyseccomp, each["op"].removeprefix("SCMP_CMP_")),
                each["value"],
                each.get("valueTwo", 0),
            )
            for each in rule.get("args") or []
        ]
        for name in rule["names"]:
            if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) >= 0:
                program.add_rule(action, name, *conditions)
    program.export_bpf(file)
    file.seek(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", action="append", default=[], help="A variable to pass on.")
    parser.add_argument("--volume", action="append", default=[], nargs=2)
    parser.add_argument("--entrypoint", nargs=1)
    parser.add_argument("arguments", nargs="*")
    given = parser.parse_args()

    image = json.loads((IMAGE / "config.json").read_text())
    user, group = image["User"].split(":")
    environment = dict(each.split("=", 1) for each in image["Env"]) | {"HOME": image["WorkingDir"]}
    environment |= {name: os.environ[name] for name in given.env}
    with tempfile.TemporaryFile(buffering=0) as program:
        write_filter(program)
        os.set_inheritable(program.fileno(), True)
        command = [
            *("bwrap", "--unshare-pid", "--as-pid-1", "--seccomp", str(program.fileno())),
            # A root of its own, where a volume's folder can be made.
            *(
                n
                for each in (IMAGE / "root").iterdir()
                for n in ("--ro-bind", each, f"/{each.name}")
            ),
            *("--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp"),
            *(word for volume in given.volume for word in ("--bind", *volume)),
            *("--remount-ro", "/", "--chdir", image["WorkingDir"]),
            *("setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"),
            *("--bounding-set=-all", "--inh-caps=-all"),
            *(given.entrypoint or image["Entrypoint"]),
            *given.arguments,
        ]
        os.execvpe("bwrap", command, environment)


if __name__ == "__main__":
    main()
