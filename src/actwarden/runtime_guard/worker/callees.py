"""Tells, from an audit event and the stack, what the action has called."""

import ast
import inspect
import itertools
import linecache
import opcode
import sys
from types import CodeType, FrameType
from typing import Any

_SAME_NAME = (
    *("os.system", "os.fork", "os.forkpty", "os.kill", "os.killpg", "os.listdir", "os.scandir"),
    *("os.mkdir", "os.rmdir", "os.putenv", "os.unsetenv", "os.utime", "os.link", "os.symlink"),
    *("os.lockf", "sqlite3.connect", "marshal.load", "marshal.loads", "signal.pthread_kill"),
    *("sys._getframe", "sys._current_frames", "sys.settrace", "sys.setprofile"),
    *("gc.get_objects", "gc.get_referrers", "gc.get_referents", "resource.setrlimit"),
    *("socket.gethostbyname", "socket.gethostbyaddr", "socket.gethostname", "compile"),
)
_RAISED_IN_PYTHON = (
    *("subprocess.Popen", "pty.spawn", "socket.__new__", "socket.getaddrinfo", "ctypes.dlopen"),
    *("shutil.copyfile", "shutil.copytree", "shutil.move", "shutil.rmtree", "shutil.chown"),
    *("shutil.make_archive", "shutil.unpack_archive", "glob.glob", "os.walk", "os.fwalk"),
    *("tempfile.mkstemp", "tempfile.mkdtemp", "pathlib.Path.glob", "pathlib.Path.rglob"),
    *("urllib.Request", "webbrowser.open"),
)
AUDITED: dict[str, tuple[str, ...]] = {
    **{event: (event,) for event in _SAME_NAME},
    **dict.fromkeys(_RAISED_IN_PYTHON, ()),
    "exec": ("exec", "eval"),
    "open": ("open", "io.open", "io.FileIO", "os.open"),
    "os.exec": ("os.execv", "os.execve"),
    "os.posix_spawn": ("os.posix_spawn", "os.posix_spawnp"),
    "os.remove": ("os.remove", "os.unlink"),
    "os.rename": ("os.rename", "os.replace"),
    "os.chdir": ("os.chdir", "os.fchdir"),
    "os.chmod": ("os.chmod", "os.fchmod"),
    "os.chown": ("os.chown", "os.fchown", "os.lchown"),
    "os.truncate": ("os.truncate", "os.ftruncate"),
    "mmap.__new__": ("mmap.mmap",),
    "pickle.find_class": ("pickle.loads", "pickle.load", "pickle.Unpickler"),
}
"""For each event, the native functions that raise it."""

# These call what they are given, so the callee in the source says nothing.
_PASS_ON = ("builtins", "functools", "_functools", "itertools", "operator", "_operator")
_UNKNOWN = object()
_LOADS_NONE = {opcode.opmap.get(name) for name in ("LOAD_CONST", "RETURN_CONST")}


def audited_as(event: str, arguments: tuple[Any, ...]) -> tuple[str, ...]:
    """The native functions that may have raised the event."""
    if event == "compile" and arguments[1] == "<string>":
        return ()  # `eval` and `exec` compile too, and their own event follows.
    if event == "open":
        return ("os.open",) if arguments[1] is None else AUDITED[event][:-1]
    return AUDITED[event]


def called_at(frame: FrameType, names: tuple[str, ...]) -> tuple[str, ...]:
    """Those of `names` that the frame may be calling, as far as its source tells.

    None of them if it is calling a native library, which raises events without a frame.
    """
    call = _call_at(frame)
    if call is None:
        return names
    callee = _looked_up(call.func, frame)
    if callee is _UNKNOWN and not isinstance(call.func, ast.Attribute):
        return names
    own_name = (
        getattr(call.func, "attr", None)
        if callee is _UNKNOWN
        else getattr(callee, "__name__", None)
    )
    alike = tuple(name for name in names if name.rpartition(".")[2] == own_name)
    if len(alike) > 1:  # `open` and `io.open` are one function.
        return (alike[ast.unparse(call.func) == "io.open"],)
    return alike or (names if getattr(callee, "__module__", None) in _PASS_ON else ())


def public_name(frame: FrameType) -> tuple[str, bool]:
    """The name of a library's function, and whether it is a plain one of the standard library."""
    module = frame.f_globals.get("__name__")
    if not isinstance(module, str) or module.startswith("actwarden."):
        return "", False
    path = frame.f_code.co_qualname.removesuffix(".__init__").removesuffix(".__new__")
    head, packages = path.partition(".")[0], module.split(".")
    defined = frame.f_globals.get(head, _UNKNOWN)
    # `pandas.io.pickle.read_pickle` is known as `pandas.read_pickle`.
    for package in itertools.accumulate(packages, "{}.{}".format):
        if getattr(sys.modules.get(package), "__dict__", {}).get(head) is defined:
            module = package
            break
    plain = path == frame.f_code.co_qualname == head and not head.startswith(("_", "<"))
    return f"{module}.{path}", plain and module == packages[0] in sys.stdlib_module_names


def is_statements(code: CodeType) -> bool:
    """Statements end by returning None, and an expression rarely does."""
    ending = code.co_code[-4:]
    return any(
        operation in _LOADS_NONE and code.co_consts[index : index + 1] == (None,)
        for operation, index in (ending[:2], ending[2:])
    )


def _call_at(frame: FrameType) -> ast.Call | None:
    positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    first, last, start, end = next(positions, (None,) * 4)
    lines = linecache.getlines(frame.f_code.co_filename)
    if not first or not last or start is None or end is None or last > len(lines):
        return None
    data = "".join(lines[first - 1 : last]).encode()
    segment = data[start : len(data) - len(lines[last - 1].encode()) + end]
    # In a chain over several lines, the position of a method's call starts at its name.
    on_value = data[:start].rstrip().endswith(b".")
    try:
        node = ast.parse(b"(%s%s)" % (b"_()." if on_value else b"", segment), mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return node if isinstance(node, ast.Call) else None


def _looked_up(node: ast.expr, frame: FrameType) -> object:
    """The value of `a.b.c`, found without running any code."""
    if isinstance(node, ast.Attribute):
        owner = _looked_up(node.value, frame)
        return owner if owner is _UNKNOWN else inspect.getattr_static(owner, node.attr, _UNKNOWN)
    if isinstance(node, ast.Name):
        scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
        return next((scope[node.id] for scope in scopes if node.id in scope), _UNKNOWN)
    return _UNKNOWN
