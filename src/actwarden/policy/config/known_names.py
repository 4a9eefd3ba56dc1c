"""Tells why a dotted name in a policy stands for nothing in Python.

Only standard modules are imported. A package may be missing here and present where actions run,
so an unknown module is reported only if it is plainly a slip for another name.
"""

import builtins
import contextlib
import importlib
import importlib.util
import pkgutil
import re
import sys
import sysconfig
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from actwarden._util.text import did_you_mean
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
# Importing these does something.
_NOT_IMPORTED = ("antigravity", "this", "idlelib", "turtledemo", "__main__", "__hello__")


class KnownNames:
    """`expected` are the top modules that the policy allows, installed here or not."""

    def __init__(self, expected: Collection[str]) -> None:
        self._expected = expected

    def fault(self, pattern: str, *, is_call: bool, is_grant: bool = False) -> str | None:
        """Why `pattern` matches nothing; None if it may match."""
        top, *rest = pattern.split(".")
        if "*" in top:
            return self._wildcard_fault(top, is_call=is_call and not rest)
        if is_call and hasattr(builtins, top):
            return _member_fault(getattr(builtins, top), [top], rest)
        if top in sys.stdlib_module_names:
            return _member_fault(_standard_module(top), [top], rest) if rest else None
        if spec := _spec(top):
            return _package_fault(spec, [top], rest)
        if is_grant:  # It may be a module in the workspace, under any name.
            return _renamed_fault(top, rest)
        if top in self._expected:
            return None
        return _renamed_fault(top, rest) or self._unknown_top_fault(top, rest, is_call)

    def _unknown_top_fault(self, top: str, rest: list[str], is_call: bool) -> str | None:
        if is_call and rest and top in _ALIASES:
            return f"a pattern starts with a module's own name{_meant(_ALIASES[top], *rest)}"
        usual = {*sys.stdlib_module_names, *self._expected, *(dir(builtins) if is_call else ())}
        if name := _slip_for(top, usual - {top}):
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
        known = [*sys.stdlib_module_names, *self._expected, *_installed(), *dir(builtins)]
        if any(name.startswith(start) for name in known):
            return None
        if name := _in_other_case(start, known):
            return f"no module starts with {start}{_meant(name + top.removeprefix(start))}"
        return f"no builtin or module starts with {start}{_meant('*', top)}" if is_call else None


@cache
def _installed() -> list[str]:
    return [each.name for each in pkgutil.iter_modules()]


def _renamed_fault(top: str, rest: list[str]) -> str | None:
    """For a module that is written in another case, or by the name that installs it."""
    if name := _in_other_case(top, {*sys.stdlib_module_names, *_installed()} - {top}):
        return f"there is no {top}{_meant(name, *rest)}"
    if (module := _module_of(top)) and module != top:
        return f"{top} is the name of a distribution, not a module{_meant(module, *rest)}"
    return None


def _module_of(distribution: str) -> str | None:
    if known := _DISTRIBUTIONS.get(distribution.lower()):
        return known
    try:
        files = metadata.files(distribution) or ()
    except metadata.PackageNotFoundError:
        return None
    tops = Counter(each.parts[0].removesuffix(".py") for each in files if each.suffix == ".py")
    return next((top for top, _ in tops.most_common() if top.isidentifier()), None)


def _member_fault(value: object, seen: list[str], rest: list[str]) -> str | None:
    """For what lies under a standard module or a builtin."""
    is_module = isinstance(value, ModuleType)
    if not rest or not (is_module or isinstance(value, type)):
        return None
    owner, (part, *rest) = ".".join(seen), rest
    if is_module and (module := module_behind(owner, part)):
        return f"{owner}.{part} is judged as the module {module}{_meant(module, *rest)}"
    submodules = [each.name for each in pkgutil.iter_modules(vars(value).get("__path__", []))]
    names = [*dir(value), *submodules]
    if part in submodules:
        inner = _standard_module(f"{owner}.{part}") if rest else None
        return _member_fault(inner, [*seen, part], rest)
    if part in names:
        with warnings.catch_warnings(action="ignore"):
            return _member_fault(getattr(value, part, None), [*seen, part], rest)
    start, wildcard, _ = part.partition("*")
    if _ELSEWHERE.match(f"{owner}.{part}") or (
        wildcard and any(n.startswith(start) for n in names)
    ):
        return None
    close = _in_other_case(part, names) or _slip_for(part, names)
    if not close and not is_module:
        return None  # An instance, or a later Python, can have more.
    if close:
        advice = _meant(owner, close, *rest)
    elif other := _usual_owner(part):
        advice = _meant(other, part, *rest)
    else:
        advice = did_you_mean(part, names).replace("mean '", f"mean '{owner}.")
    return f"{owner} has no {part} in this Python{advice}"


def _package_fault(spec: ModuleSpec, seen: list[str], rest: list[str]) -> str | None:
    """For what lies under an installed package, by the names in its folder and its source."""
    if not rest or "*" in rest[0] or not (spec.origin or "").endswith(".py"):
        return None
    owner, (part, *rest) = ".".join(seen), rest
    folders = [*(spec.submodule_search_locations or ())]
    submodules = [each.name for each in pkgutil.iter_modules(folders)]
    if part in submodules and (inner := PathFinder.find_spec(part, folders)):
        return _package_fault(inner, [*seen, part], rest)
    try:
        source = Path(spec.origin or "").read_text("utf-8", "replace")
    except OSError:
        return None
    names = {*submodules, *re.findall(r"\w+", source)}
    if part in names or "import *" in source:
        return None
    close = _in_other_case(part, submodules) or _slip_for(part, names, any_case=False)
    return close and f"{owner} has no {part}{_meant(owner, close, *rest)}"


def _spec(top: str) -> ModuleSpec | None:
    """Finding a top module runs none of it."""
    try:
        return importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None


def _standard_module(name: str) -> ModuleType | None:
    """None if it is not safe to import, or is not available here."""
    spec = _spec(name.partition(".")[0])
    if spec is None or set(name.split(".")) & set(_NOT_IMPORTED):
        return None
    # A file in the current folder can have a standard module's name.
    origin, library = Path(spec.origin or ""), sysconfig.get_path("stdlib")
    if spec.has_location and not origin.resolve().is_relative_to(Path(library).resolve()):
        return None
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        return importlib.import_module(name)
    return None


def _usual_owner(name: str) -> str | None:
    return next((each for each in _USUAL_MODULES if name in dir(_standard_module(each))), None)


def _in_other_case(word: str, names: Iterable[str]) -> str | None:
    return min((name for name in names if name.lower() == word.lower()), default=None)


def _slip_for(word: str, names: Collection[str], *, any_case: bool = True) -> str | None:
    """A name from which `word` differs by its case, or by one letter dropped, added or swapped.

    Anything looser takes real names for mistakes: `ujson`, `scapy`, `pickle5`.
    """
    if any_case and (name := _in_other_case(word, names)):
        return name
    inner = range(1, len(word))
    swapped = {word[:i] + word[i + 1 : i + 2] + word[i] + word[i + 2 :] for i in inner}
    shorter = {word[:i] + word[i + 1 :] for i in inner if not word[i].isdigit()}
    for name in sorted(names) if len(word) >= 5 else ():
        if abs(len(name) - len(word)) > 1:
            continue
        dropped = (name[:i] + name[i + 1 :] for i in range(1, len(name)))
        if name in swapped or name in shorter or word in dropped:
            return name
    return None


def _meant(*parts: str) -> str:
    return f"; did you mean {'.'.join(parts)!r}?"
