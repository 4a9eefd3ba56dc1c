"""Names the hosts that lack something that actions need, and says what to type there."""

import enum
import os
import sys
from pathlib import Path

from actwarden.errors import SandboxUnavailable

_KERNEL_ARGUMENTS = Path("/proc/cmdline")
# gVisor has given this date in every release, whichever version of Linux it claimed to be.
_GVISOR_BUILD = "#1 SMP Sun Jan 10 15:06:54 PST 2016"

_SYSTEMS = {"darwin": "macOS", "win32": "Windows"}
_BUILD = "docker build -t actwarden ."
_DOCKER = "docker run -i --rm actwarden"
_ELSEWHERE = (
    "Or run actions on another machine: `export ACTWARDEN_RUNNER='ssh HOST actwarden runner'`."
)


class Host(enum.StrEnum):
    """Something that Linux programs run in, and that has a remedy of its own."""

    GVISOR = "gVisor"
    APPLE = "Apple's containers"
    DOCKER_DESKTOP = "Docker Desktop"
    WSL1 = "WSL1"
    WSL2 = "WSL2"


_KERNEL_REMEDIES = {
    Host.GVISOR: (
        "This is gVisor, which has no Landlock. Start the container with `docker run "
        "--runtime=runc`, or take `runtimeClassName` out of the pod."
    ),
    Host.APPLE: (
        "This is one of Apple's containers, whose kernel has no Landlock. Use Docker in its place: "
        f"`{_BUILD}`, and then `{_DOCKER}`."
    ),
    Host.WSL1: (
        "This is WSL1, which has no Linux kernel. In PowerShell, run `wsl --set-version NAME 2` "
        "with the name that `wsl --list` gives."
    ),
}
# Their current kernels have what is needed, so the fault may also be a setting or a profile.
_UPDATES = {
    Host.DOCKER_DESKTOP: "This is Docker Desktop, so first update it: `docker desktop update`.",
    Host.WSL2: "This is WSL2, so first update its kernel: `wsl --update`, in PowerShell.",
}


def require_linux() -> None:
    if sys.platform == "linux":
        return
    if sys.platform == "win32":
        commands = f"In PowerShell, run `{_BUILD}; $env:ACTWARDEN_RUNNER = '{_DOCKER}'`"
    else:
        commands = f"Run `{_BUILD} && export ACTWARDEN_RUNNER='{_DOCKER}'`"
    raise SandboxUnavailable(
        f"Running actions needs Linux, and this is {_SYSTEMS.get(sys.platform, sys.platform)}.",
        f"{commands} in a clone of actwarden, and try again. Actions then run in a container. "
        "`check` works everywhere.",
    )


def host_of(release: str, build: str) -> Host | None:
    """Judges by what `uname -r` and `uname -v` print."""
    if build == _GVISOR_BUILD or "gvisor" in release:
        return Host.GVISOR
    if release.endswith("-Microsoft"):
        return Host.WSL1
    if "microsoft-standard" in release:
        return Host.WSL2
    return Host.DOCKER_DESKTOP if "linuxkit" in release else None


def this_host() -> Host | None:
    if host := host_of(os.uname().release, os.uname().version):
        return host
    try:
        return Host.APPLE if b"init=/sbin/vminitd" in _KERNEL_ARGUMENTS.read_bytes() else None
    except OSError:
        return None


def kernel_remedy(usual: str) -> str:
    """What to do about a feature that this kernel lacks. `usual` is for an ordinary Linux."""
    host = this_host()
    if host in _KERNEL_REMEDIES:
        return f"{_KERNEL_REMEDIES[host]} {_ELSEWHERE}"
    if host in _UPDATES:
        return f"{_UPDATES[host]} {usual} {_ELSEWHERE}"
    return f"{usual} {_ELSEWHERE}"


def listener_remedy(host: Host | None) -> str:
    """What to do where another program holds the one seccomp listener."""
    if host is Host.WSL2:
        return (
            "WSL2 holds it under mirrored networking: set `networkingMode=nat` in "
            "%UserProfile%\\.wslconfig, and run `wsl --shutdown`."
        )
    return "Run outside the sandbox or the container runtime that holds it."
