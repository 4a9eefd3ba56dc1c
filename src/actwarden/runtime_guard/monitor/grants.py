"""Which paths a worker may use, and which grants would undo the confinement."""

import functools
import importlib.util
import mimetypes
import os
import site
import sys
import sysconfig
import tempfile
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import actwarden
from actwarden.errors import PolicyError, SavedSessionError
from actwarden.runtime_guard.wire.protocol import Paths, Settings

_SYSTEM_READABLE = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/usr/share/zoneinfo", "/etc/localtime", "/usr/share/locale"),
    *("/usr/share/fonts", "/usr/local/share/fonts", "/usr/share/matplotlib", "/etc/matplotlibrc"),
    *("/dev/urandom", "/dev/random", "/dev/zero"),
    *mimetypes.knownfiles,
)
_CERTIFICATES = (
    *("/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/usr/share/ca-certificates"),
    *("/usr/local/share/ca-certificates", "/etc/ca-certificates/extracted"),
    *("/etc/pki/ca-trust/extracted", "/etc/crypto-policies", "/usr/share/crypto-policies"),
)
ALWAYS_WRITABLE = (Path("/dev/null"),)


def libraries() -> list[Path]:
    """The standard library and site-packages; not the current folder or an editable source."""
    return _existing(_library_names())


def _library_names() -> list[str]:
    base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    standard = [sysconfig.get_path(name, vars=base) for name in ("stdlib", "platstdlib")]
    installed = [p for p in sys.path if os.path.basename(p) in ("site-packages", "dist-packages")]
    return [*standard, *installed, *site.getsitepackages()]


@functools.cache
def system_readable() -> list[Path]:
    """What the libraries need in turn. conda keeps shared libraries and zones in its prefix."""
    beside_python = [Path(sys.base_prefix, name) for name in ("lib", "share/zoneinfo")]
    return _existing([*_SYSTEM_READABLE, *beside_python])


def certificates() -> list[Path]:
    """What TLS needs to read, wherever this system keeps it. Never a folder of private keys."""
    return _existing(_certificate_names())


def _certificate_names() -> list[str]:
    import ssl

    paths = ssl.get_default_verify_paths()
    return [paths.openssl_cafile, paths.openssl_capath, *_CERTIFICATES]


def usual_names(*, network: bool) -> list[str]:
    """The names by which programs reach all of the above, which may lead through links."""
    names = [*map(str, _SYSTEM_READABLE), *_library_names(), sys.executable]
    return [*names, *(_certificate_names() if network else ())]


def links_on(names: Iterable[str | Path]) -> dict[bytes, bytes]:
    """Each link that is followed on the way to one of these paths, and its target."""
    links: dict[bytes, bytes] = {}
    pending = [os.path.abspath(os.fsencode(name)) for name in names if os.path.exists(name)]
    while pending:
        folder, name = os.path.split(pending.pop())
        pending += [folder] if name else []
        path = os.path.join(os.path.realpath(folder), name)
        if path not in links and os.path.islink(path):
            links[path] = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
            pending.append(links[path])
    return links


def package_locations() -> list[Path]:
    """The folders from which the fork server imports our own code and the wire's."""
    specs = [importlib.util.find_spec(name) for name in ("actwarden", "msgspec")]
    return [Path(spec.origin).parent.parent for spec in specs if spec and spec.origin]


class Grants:
    """A policy's `[files]`, resolved once so that no later change of a link moves them."""

    def __init__(self, paths: Paths, *, links: bool, on_runner: bool = False) -> None:
        """`links` says whether actions can make symbolic links in their workspace.

        `on_runner` says that the paths are another machine's, which vets them itself. Those that
        exist here are vetted here too, as the two machines may share them.
        """
        self._on_runner = on_runner
        self._links = links
        self._names = [*paths.read, *paths.write]
        self._policy_files = paths.policy_files
        self._audit_log = paths.audit_log
        self.readable = [*map(_real, paths.read)]
        self.writable = [*map(_real, paths.write)]
        problems = [
            f"{origin}: {_real(path)} {problem}"
            for granted in (paths.read, paths.write)
            for path, origin in granted.items()
            for problem in (
                *self._drive_problems(path),
                *self._problems(_real(path), writable=granted is paths.write),
            )
        ]
        if problems:
            raise PolicyError(*problems)

    @staticmethod
    def of(settings: Settings) -> "Grants":
        """Those of these settings, on this machine."""
        return Grants(settings.paths, links=settings.features.metadata)

    def workspace(
        self, given: str | os.PathLike[str], vet: Callable[[Path], None] | None = None
    ) -> Path:
        """Vet a caller's own folder as a workspace, and create it if need be.

        `vet` is given its real path first, and may raise.
        """
        path = _real(given)
        named = _on_runner(given) if self._on_runner else path
        if vet is not None:
            vet(path)
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"The workspace {path} is not a folder.")
        if not self._on_runner:
            path.mkdir(parents=True, exist_ok=True)
        problems = [*self._problems(path, writable=True), *self._link_problems(path)]
        if problems := [*self._drive_problems(named), *problems]:
            raise PolicyError(*(f"the workspace {path} {each}" for each in problems))
        return named

    def require_out_of_reach(self, saved: Path, workspace: Path | None) -> None:
        """For saved sessions, which have the host's own record. Raises SavedSessionError."""
        writable = [*self.writable, *filter(None, [workspace])]
        for folder in (*writable, *self.readable, *libraries()):
            is_inside = any(s.is_relative_to(folder) for s in _steps(saved, folder in writable))
            if is_inside or folder.is_relative_to(_real(saved)):
                raise SavedSessionError(
                    f"{saved} overlaps {folder}, which actions can reach. A saved session has its "
                    "history and its context, so keep it outside every workspace and grant."
                )

    def _drive_problems(self, path: Path) -> Iterator[str]:
        if self._on_runner and path.drive:
            yield "names nothing on a runner; use a path there, such as /srv/data, or session.files"

    def _link_problems(self, workspace: Path) -> Iterator[str]:
        if not self._links:
            return
        remedy = "with a link under `files.metadata`; keep the two apart"
        for folder in self.writable:
            if folder in workspace.parents:
                yield f"is inside {folder} of `files.write`, so an action could replace it {remedy}"
        # The next gate would follow that link, and grant whatever it leads to.
        for name in self._names:
            steps = [_real(name), *(Path(os.fsdecode(link)) for link in links_on([name]))]
            if any(workspace in step.parents for step in steps):
                yield f"holds the granted path {name}, which an action could replace {remedy}"

    def _problems(self, path: Path, *, writable: bool) -> Iterator[str]:
        if not os.path.exists(path):
            yield from () if self._on_runner else ["does not exist"]
            return
        if _real(tempfile.gettempdir()).is_relative_to(path):
            yield (
                "holds the temporary folder, and so every session's files; "
                "use a narrower path, or set TMPDIR to a folder outside it"
            )
            return
        if self._audit_log and any(
            step.is_relative_to(path) for step in _steps(self._audit_log, writable)
        ):
            harm = "rewrite" if writable else "read, with every session's code and arguments"
            yield f"holds the audit log {self._audit_log}, which an action could then {harm}"
        if not writable:
            return
        if any(path.is_relative_to(kernel) for kernel in ("/proc", "/sys")):
            yield "belongs to the kernel, and must not be writable"
        for source in self._policy_files:
            if any(step.is_relative_to(path) for step in _steps(source, writable)):
                yield f"holds the policy file {source}, which an action could then rewrite"
        if exposed := next(_code_in_reach(path), None):
            yield (
                f"overlaps {exposed}, from which the host loads code that an action could then "
                "rewrite; use a folder that holds only data"
            )


def _code_in_reach(writable: Path) -> Iterator[Path]:
    """The files and folders that decide what this Python runs. Some need not exist yet."""
    base = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    programs = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", vars=base)]
    programs += [
        os.path.dirname(each) for each in (sys.executable, os.path.realpath(sys.executable))
    ]
    whole = [*libraries(), *system_readable(), *map(_real, programs), _real(actwarden.__path__[0])]
    yield from (each for each in whole if each.is_relative_to(writable))
    yield from (each for each in whole if writable.is_relative_to(each))
    searched = [*(entry or "." for entry in sys.path), os.path.join(sys.prefix, "pyvenv.cfg")]
    searched += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    yield from (each for each in map(_real, searched) if each.is_relative_to(writable))
    # A package of the application's own, or one that is installed as editable.
    inside = os.path.join(writable, "")
    for module in sys.modules.copy().values():
        # Not by getattr, which would load a lazy one.
        is_module = issubclass(type(module), types.ModuleType)
        file = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
        if isinstance(file, str) and f"{file}/".startswith(inside):
            yield Path(file)


def _steps(file: Path, writable: bool) -> list[Path]:
    """Where there is writing, a link on the way to the file could be replaced as well."""
    return [_real(file), *(map(_real, file.parents) if writable else ())]


def _on_runner(given: str | os.PathLike[str]) -> Path:
    """This machine's links mean nothing there, and on Windows /srv must not gain a drive."""
    path = Path(given)
    return Path(os.path.normpath(path if path.root else path.absolute()))


def _real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(path))


def _existing(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    return list(dict.fromkeys(_real(path) for path in paths if os.path.exists(path)))
