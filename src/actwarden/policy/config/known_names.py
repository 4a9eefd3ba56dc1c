"""Tells why a dotted name in a policy stands for nothing in Python.

Only standard modules are imported. A package may be missing here and present where actions run,
so an unknown module is reported only if it is plainly a slip for another name.
"""

import builtins
import contextlib
import difflib
import fnmatch
import importlib
import importlib.util
import pkgutil
import re
import sys
import sysconfig
import warnings
from collections import Counter
from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from types import ModuleType

from actwarden._util.installed import is_importable
from actwarden.rules.modules_within import module_behind
from actwarden.rules.patterns import NamePatterns

# Well-known packages whose module has another name. Those that are installed say so themselves.
_DISTRIBUTIONS = {
    "pillow": "PIL",
    "pyyaml": "yaml",
    "beautifulsoup4": "bs4",
    "beautifulsoup": "bs4",
    "scikit_learn": "sklearn",
    "scikit_image": "skimage",
    "opencv": "cv2",
    "pytorch": "torch",
    "opencv_python": "cv2",
    "python_dateutil": "dateutil",
    "pycryptodome": "Crypto",
    "gitpython": "git",
    "pyopenssl": "OpenSSL",
    "pyjwt": "jwt",
    "pyzmq": "zmq",
    "websocket_client": "websocket",
}
_ALIASES = {
    "np": "numpy",
    "pd": "pandas",
    "plt": "matplotlib.pyplot",
    "sns": "seaborn",
    "nx": "networkx",
    "tf": "tensorflow",
    "df": "*",
    "DataFrame": "*",
    "Series": "*",
}
# Where to look for a function or a class that was written without its module.
_USUAL_MODULES = (
    *("os", "shutil", "subprocess", "pathlib", "os.path", "pickle", "importlib", "socket", "sys"),
    *("tempfile", "time", "threading", "urllib.request"),
)
# These exist on another system, in another release of Python, or only at times.
_ELSEWHERE = NamePatterns(
    [
        *("os.startfile", "os.add_dll_directory", "os.setns", "os.unshare", "os.*fd_*", "os.lch*"),
        *("os.chflags", "os.plock", "ctypes.win*", "ctypes.Win*", "ctypes.oledll", "ctypes.OleDLL"),
        *("sys.monitoring", "sys.remote_exec", "sys.last_*", "sys.ps*", "sys.tracebacklimit"),
        *("concurrent.futures.Interpreter*", "concurrent.interpreters", "string.templatelib"),
        *("asyncio.Proactor*", "asyncio.Windows*", "asyncio.*ChildWatcher", "subprocess.STARTUP*"),
    ]
)
# Actions run on Linux, where these have names that they lack on Windows or macOS.
_RICHER_ON_LINUX = (
    *("_thread", "asyncio", "ctypes", "errno", "faulthandler", "fcntl", "locale", "mmap"),
    *("multiprocessing", "os", "posix", "resource", "select", "selectors", "signal", "socket"),
    *("socketserver", "sys", "termios", "time"),
)
# Importing these does something.
_NOT_IMPORTED = ("antigravity", "this", "idlelib", "turtledemo", "__main__", "__hello__")


class KnownNames:
    """`expected` are the top modules that the policy allows, installed here or not."""

    def __init__(self, expected: Collection[str]) -> None:
        self._expected = expected
        installed = (each.name for each in pkgutil.iter_modules())
        self._modules = {*sys.stdlib_module_names, *expected, *installed}

    def fault(self, pattern: str, *, is_call: bool) -> str | None:
        """Why `pattern` matches nothing; None if it may match."""
        top, *rest = pattern.split(".")
        if "*" in top:
            return self._wildcard_fault(top, is_call=is_call and not rest)
        if is_call and hasattr(builtins, top):
            return _member_fault(getattr(builtins, top), top, rest)
        if top in sys.stdlib_module_names:
            return _member_fault(_standard_module(top), top, rest) if rest else None
        if top in self._expected or top in _DISTRIBUTIONS.values() or is_importable(top):
            return None
        return self._unknown_top_fault(top, rest, is_call)

    def _unknown_top_fault(self, top: str, rest: list[str], is_call: bool) -> str | None:
        if (module := _module_of(top)) and module != top:
            return f"{top} is the name of a distribution, not a module{_meant(module, *rest)}"
        if is_call and rest and top in _ALIASES:
            return f"a pattern starts with a module's own name{_meant(_ALIASES[top], *rest)}"
        if name := _slip_for(top, self._modules.union(dir(builtins) if is_call else ()) - {top}):
            return f"there is no {top}{_meant(name, *rest)}"
        owner = _usual_owner(top) if is_call and (not rest or top[0].isupper()) else None
        if owner:
            return f"{top} is neither a builtin nor a module{_meant(owner, top, *rest)}"
        if is_call and not rest:
            return (
                f"{top} is neither a builtin nor a module that is installed here; put its module "
                f"first, or write '*.{top}' for a method, or name a tool under [tools]"
            )
        return None

    def _wildcard_fault(self, top: str, *, is_call: bool) -> str | None:
        start = top.partition("*")[0]
        known = [*self._modules, *dir(builtins)]
        if any(name.startswith(start) for name in known):
            return None
        if name := _slip_for(start, known):
            return f"no module starts with {start}{_meant(name + top.removeprefix(start))}"
        return f"no builtin or module starts with {start}{_meant('*', top)}" if is_call else None


def _module_of(distribution: str) -> str | None:
    if known := _DISTRIBUTIONS.get(distribution.lower()):
        return known
    try:
        files = metadata.files(distribution) or ()
    except metadata.PackageNotFoundError:
        return None
    tops = Counter(each.parts[0].removesuffix(".py") for each in files if each.suffix == ".py")
    return next((top for top, _ in tops.most_common() if top.isidentifier()), None)


def _member_fault(value: object, owner: str, path: list[str]) -> str | None:
    """For what lies under a standard module or a builtin, whose name is `owner`."""
    is_module = isinstance(value, ModuleType)
    if not path or not (is_module or isinstance(value, type)):
        return None
    (part, *rest), name = path, f"{owner}.{path[0]}"
    if is_module and (module := module_behind(owner, part)):
        return f"{name} is judged as the module {module}{_meant(module, *rest)}"
    submodules = [each.name for each in pkgutil.iter_modules(vars(value).get("__path__", []))]
    names = [*dir(value), *submodules]
    if part in submodules:
        return _member_fault(_standard_module(name), name, rest) if rest else None
    if part in names:
        with warnings.catch_warnings(action="ignore"):
            return _member_fault(getattr(value, part, None), name, rest)
    if _ELSEWHERE.match(name) or fnmatch.filter(names, re.sub(r"\*.*", "*", part)):
        return None
    if sys.platform != "linux" and owner.partition(".")[0] in _RICHER_ON_LINUX:
        return None
    close = difflib.get_close_matches(part, names, 1, cutoff=0.8)
    if not close and not is_module:
        return None  # An instance, or a later Python, can have more.
    home = owner if close else _usual_owner(part)
    advice = _meant(home, *close or [part], *rest) if home else ""
    return f"{owner} has no {part} in this Python{advice}"


def _standard_module(name: str) -> ModuleType | None:
    """None if it is not safe to import, or is not available here."""
    if not is_importable(name) or set(name.split(".")) & set(_NOT_IMPORTED):
        return None
    spec = importlib.util.find_spec(name.partition(".")[0])
    assert spec is not None
    # A file in the current folder can have a standard module's name.
    origin, library = Path(spec.origin or ""), sysconfig.get_path("stdlib")
    if spec.has_location and not origin.resolve().is_relative_to(Path(library).resolve()):
        return None
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        return importlib.import_module(name)
    return None


def _usual_owner(name: str) -> str | None:
    return next((each for each in _USUAL_MODULES if name in dir(_standard_module(each))), None)


def _slip_for(word: str, names: Collection[str]) -> str | None:
    """A name from which `word` differs by its case, or a long one of which it lacks a letter.

    Anything looser takes real names for mistakes: `ujson`, `scapy`, `pickle5`.
    """
    same = [name for name in names if name.lower() == word.lower()]
    longer = [name for name in names if len(name) > len(word) and name[0] != "_"]
    return min(same or difflib.get_close_matches(word, longer, 1, cutoff=0.92), default=None)


def _meant(*parts: str) -> str:
    return f"; did you mean {'.'.join(parts)!r}?"
