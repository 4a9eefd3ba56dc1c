"""The `internals` check."""

from actwarden.rules.check import Check

_ATTRIBUTES = (
    *("__subclasses__", "__globals__", "__builtins__", "__closure__", "__loader__"),
    *("f_globals", "f_locals", "f_builtins", "f_back", "tb_frame", "gi_frame", "cr_frame"),
    "ag_frame",
)

CHECK = Check(
    id="internals",
    summary="Reaching into the interpreter",
    rationale="From any object, these lead to every loaded class, module and variable without an "
    "import. They are the usual first step around a rule, and ordinary work does not need them.",
    remedy="Import what you need, pass values as arguments, and keep your own list of classes.",
    limits="An attribute whose name is computed passes.",
    names=(
        *(f"*.{attribute}" for attribute in _ATTRIBUTES),
        *("sys._getframe", "sys._current_frames", "sys.settrace", "sys.setprofile"),
        *("sys.addaudithook", "inspect.currentframe", "inspect.stack", "inspect.trace"),
        *("inspect.get*frames", "gc.get_objects", "gc.get_referrers", "gc.get_referents"),
    ),
    message="{name} reaches into the interpreter.",
    accepted=(
        "if __name__ == '__main__':\n    print(type(1).__name__)",
        "import numpy\nnumpy.__version__",
        "value.__class__.__mro__, value.__dict__, value.__doc__",
    ),
    rejected=(
        "().__class__.__base__.__subclasses__()",
        "function.__globals__['os']",
        "getattr(function, '__globals__')",
        "import sys\nsys._getframe(1)",
        "error.__traceback__.tb_frame",
    ),
)
