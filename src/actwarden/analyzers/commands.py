"""Finds the commands that an action writes out for the standard library to start."""

import shlex
from collections.abc import Iterator

import libcst as cst

from actwarden.analyzers import literals
from actwarden.analyzers.code import Code
from actwarden.analyzers.facts import CommandLine
from actwarden.analyzers.nodes import argument
from actwarden.analyzers.shell import UNKNOWN, started_by

_LIKE_POPEN = {
    f"subprocess.{name}" for name in ("Popen", "run", "call", "check_call", "check_output")
}
_WITH_A_SHELL = {
    *("os.system", "os.popen", "subprocess.getoutput", "subprocess.getstatusoutput"),
    *("asyncio.create_subprocess_shell", "asyncio.subprocess.create_subprocess_shell"),
}
_WORD_BY_WORD = {"asyncio.create_subprocess_exec", "asyncio.subprocess.create_subprocess_exec"}
_STARTERS = _LIKE_POPEN | _WITH_A_SHELL | _WORD_BY_WORD


def literal_commands(code: Code) -> Iterator[tuple[cst.Call, CommandLine]]:
    """Each with its call. What is in doubt is left out, as it is judged when it starts."""
    for call in code.nodes(cst.Call) if code.all_names & _STARTERS else ():
        names = code.names(call.func)
        keywords = {each.keyword.value: each.value for each in call.args if each.keyword}
        is_plain = "executable" not in keywords and all(each.star != "**" for each in call.args)
        if len(names) == 1 and names <= _STARTERS and is_plain:
            for command in started_by(_words(call, names, keywords.get("shell"), code)):
                yield call, command


def _words(
    call: cst.Call, names: frozenset[str], shell: cst.CSTNode | None, code: Code
) -> list[str]:
    if names <= _WORD_BY_WORD:
        return [UNKNOWN if a.star else _text(a.value, code) for a in call.args if not a.keyword]
    if names <= _WITH_A_SHELL:
        return ["sh", "-c", _text(argument(call, 0, "cmd") or argument(call, 0, "command"), code)]
    words = _listed(argument(call, 0, "args"), code)
    if (uses_shell := 0 if shell is None else literals.number(shell)) is None:
        return []
    return ["sh", "-c", *words] if uses_shell else words


def _listed(node: cst.CSTNode | None, code: Code) -> list[str]:
    if isinstance(node, cst.List | cst.Tuple):
        return [
            _text(e.value, code) if isinstance(e, cst.Element) else UNKNOWN for e in node.elements
        ]
    if isinstance(node, cst.Call) and isinstance(method := node.func, cst.Attribute):
        if method.attr.value == "split" and not node.args:
            return _text(method.value, code).split()
        if code.names(method) == {"shlex.split"} and len(node.args) == 1:
            try:
                return shlex.split(_text(node.args[0].value, code))
            except ValueError:
                return []
    return [_text(node, code)]


def _text(node: cst.CSTNode | None, code: Code) -> str:
    if node is not None and code.names(node) == {"sys.executable"}:
        return "python"
    return UNKNOWN if (text := literals.text(node, field=UNKNOWN)) is None else text
