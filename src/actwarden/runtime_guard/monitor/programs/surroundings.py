"""The files and the environment variables that programs need."""

import importlib.resources
import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
# Not all of /usr: applications are often kept in /usr/src or /usr/local.
_SYSTEM_FOLDERS = (
    *("/bin", "/etc/alternatives", "/etc/fonts", "/etc/os-release"),
    *(f"/usr/{name}" for name in ("bin", "libexec", "share", "include")),
    *(f"/usr/local/{name}" for name in ("bin", "libexec", "share", "include")),
)
# A child Python cannot import actwarden, which may be unreadable, so it gets copies.
_COPIED = (
    "compat/kernel_copies.py",
    "compat/kernel_objects.py",
    "compat/on_import.py",
    "compat/own_process.py",
    "compat/stale_bytecode.py",
    "children/proxied.py",
    "children/sharing.py",
    "children/users.py",
)
_AT_START = """\
import _kernel_copies, _kernel_objects, _on_import, _own_process, _sharing, _stale_bytecode, _users
_kernel_copies.install()
_kernel_objects.install(has_children=True)
_on_import.when_imported("uuid", _own_process.make_up_a_hardware_address)
# A child has no IPv6, and urllib3 would open a socket to find that out.
_on_import.when_imported("socket", lambda socket: setattr(socket, "has_ipv6", False))
_own_process.install(_on_import.when_imported)
_sharing.install(_on_import.when_imported)
_stale_bytecode.install()
_users.install()
"""
_WITH_PROXY = f"import _proxied\n_proxied.prepare_child({sys.prefix!r}, _on_import.when_imported)\n"
_PIP_WITH_PROXY = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",  # It would count against the disk budget.
    "PIP_NO_INPUT": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
}
_GIT_SETTINGS = "[user]\nname = Agent\nemail = agent@localhost\n"


class Surroundings:
    """The files and variables for a gate's programs. `folder` is new, and actions only read it."""

    def __init__(self, folder: Path, given: Mapping[str, str], *, has_proxy: bool) -> None:
        self.has_proxy = has_proxy
        folder.mkdir()
        worker = importlib.resources.files("actwarden") / "runtime_guard" / "worker"
        for source in map(worker.joinpath, _COPIED):
            (folder / f"_{source.name}").write_bytes(source.read_bytes())
        (folder / "sitecustomize.py").write_text(_AT_START + _WITH_PROXY * has_proxy)
        (folder / "gitconfig").write_text(_GIT_SETTINGS)
        # For a system that has only `python3`. A virtual environment has its own, which is earlier.
        (folder / "python").symlink_to(sys.executable)
        own = [os.path.dirname(sys.executable), sysconfig.get_path("scripts")]
        self.environment = {
            "PATH": os.pathsep.join(dict.fromkeys([*own, str(folder), *_SYSTEM_PATH])),
            "PYTHONPATH": str(folder),
            "PYTHONUNBUFFERED": "1",
            "GIT_CONFIG_SYSTEM": str(folder / "gitconfig"),
            "GIT_ATTR_NOSYSTEM": "1",
            "JOBLIB_MULTIPROCESSING": "1",
            # With no proxy, it would try the network for several seconds.
            **(_PIP_WITH_PROXY if has_proxy else {"PIP_NO_INDEX": "1"}),
            "PYTEST_ADDOPTS": "-p no:actwarden",  # Policy tests could not run in there.
            "TAR_OPTIONS": "--no-same-owner",  # Root would otherwise try to give files away.
            "USER": "agent",
            **given,
        }
        self.search_path = [*filter(os.path.isabs, self.environment["PATH"].split(os.pathsep))]
        python = [
            os.path.realpath(sys.executable),
            os.path.join(sys.prefix, "pyvenv.cfg"),
            sysconfig.get_path("include"),
        ]
        wanted = [str(folder), *own, *python, *_SYSTEM_FOLDERS]
        self.readable = [Path(each) for each in wanted if os.path.exists(each)]
        self.names = [*wanted, *self.search_path]
        """Links on the way to these must be kept in a private view."""
