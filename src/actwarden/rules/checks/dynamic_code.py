"""The `dynamic-code` check."""

from collections.abc import Iterator

import libcst as cst

from actwarden.analyzers import Code, literals
from actwarden.analyzers.nodes import argument
from actwarden.rules import remedies
from actwarden.rules.check import Check, Match


def _computed_imports(code: Code) -> Iterator[Match]:
    for call in code.nodes(cst.Call) if "__import__" in code.all_names else ():
        if "__import__" in code.names(call.func) and not literals.text(argument(call, 0, "name")):
            yield Match(
                call, "__import__ is given a name that the check cannot read.", "__import__"
            )


CHECK = Check(
    id="dynamic-code",
    summary="Running text as code",
    rationale="The check reads an action before it runs. Code that is built or fetched while it "
    "runs is read by nobody, and may be text that came from a tool or a web page.",
    remedy=remedies.NO_DYNAMIC_CODE,
    limits="A library that evaluates text, such as `sympy.sympify` or `DataFrame.eval`, passes. "
    "`__import__` of a constant is judged as that import.",
    names=(
        *("eval", "exec", "compile", "runpy.run_*", "code.interact", "code.Interactive*"),
        *("code.compile_command", "codeop.compile_command"),
    ),
    message="{name} runs or builds code that the check cannot read.",
    find=_computed_imports,
    accepted=(
        "import ast\nast.literal_eval('[1, 2]')",
        "import re\nre.compile('a+')",
        "frame.eval('price * count')",
        "def eval(expression): ...\neval('1 + 1')",
        "__import__('math').sqrt(2)",
    ),
    rejected=(
        "eval(text)",
        "exec('x = 1')",
        "import builtins\ngetattr(builtins, 'compile')(text, 'f', 'exec')",
        "__import__(name)",
    ),
)
