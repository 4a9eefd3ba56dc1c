"""Runs chosen tests of bandit's on an action.

bandit's own driver is not used: it recurses, logs a test that crashes and carries on, honours
`# nosec`, and keeps the choice of tests in globals that two gates would share.
"""

import ast
import importlib
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from actwarden.analyzers.bandit_loading import Context, blacklisting, extension_loader, utils
from actwarden.analyzers.facts import Bindings, Root

_Test = Callable[[Context], Any]
_NOT_LINE_ENDS = re.compile("[\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")
_RIGHT_TO_LEFT_MARK = "\u200f"


@dataclass(frozen=True, slots=True)
class Issue:
    test: str
    text: str
    name: str | None
    """The callable or module concerned."""
    is_import: bool
    line: int
    column: int


@cache
def titles() -> Mapping[str, str]:
    """The name of each test, by its id."""
    manager = extension_loader.MANAGER
    plugins = {test: each.name for test, each in manager.plugins_by_id.items()}
    listed = {test: each["name"] for test, each in manager.blacklist_by_id.items()}
    return dict(sorted((plugins | listed).items()))


class Scanner:
    def __init__(self, chosen: Collection[str]) -> None:
        if missing := sorted(set(chosen) - titles().keys()):
            raise LookupError(f"bandit could not load its test {missing[0]}")
        manager = extension_loader.MANAGER
        self._tests: dict[str, list[tuple[str, _Test]]] = {}
        for test in chosen:
            if test in manager.plugins_by_id:
                plugin = manager.plugins_by_id[test].plugin
                for kind in plugin._checks:
                    self._tests.setdefault(kind, []).append((test, _configured(plugin)))
        for kind, entries in manager.blacklist.items():
            # One at a time: a list gives only its first match, which may be the weakest.
            for entry in entries:
                if entry["id"] in chosen:
                    listed = partial(blacklisting.blacklist, config={kind: [entry]})
                    self._tests.setdefault(kind, []).append((entry["id"], listed))

    def scan(self, source: str, syntax: ast.Module, bindings: Bindings) -> Iterator[Issue]:
        aliases = {
            name: meaning.name
            for name, meanings in bindings.names.items()
            for meaning in sorted(meanings)
            if meaning.root is Root.MODULE
        }
        shared = {"imports": set(aliases.values()), "import_aliases": aliases, "filename": "action"}
        lines = source.split("\n")
        for node in _linked(syntax):
            _note_import(node, aliases, shared["imports"])
            kind = _kind(node)
            if kind in self._tests:
                details = _details(node, aliases)
                context = Context({**shared, **details})
                for test, run in self._tests[kind]:
                    if (found := run(context)) is not None:
                        yield _issue(test, found.text, node, details, lines)
        for test, run in self._tests.get("File", ()):
            # The first lines keep a coding line, which CPython ignores in text, from being read.
            text = _NOT_LINE_ENDS.sub(" ", "\n".join(map(_without_harmless_marks, lines)))
            data = io.BytesIO(f"\n\n{text}".encode())
            if (found := run(Context({**shared, "file_data": data}))) is not None:
                yield Issue(test, found.text, None, False, found.lineno - 2, found.col_offset)


def _without_harmless_marks(line: str) -> str:
    """A right-to-left mark orders text just as a Hebrew or Arabic letter beside it does."""
    if _RIGHT_TO_LEFT_MARK not in line:
        return line
    unmarked = line.replace(_RIGHT_TO_LEFT_MARK, " ")
    letters = (each for each in {*unmarked} if each.isalpha())
    return unmarked if {"R", "AL"} & {*map(unicodedata.bidirectional, letters)} else line


def _configured(plugin: Any) -> _Test:
    if not hasattr(plugin, "_takes_config"):
        return partial(plugin)
    config = importlib.import_module(plugin.__module__).gen_config(plugin._takes_config)
    return lambda context: plugin(context, config)


def _linked(syntax: ast.Module) -> Iterator[Any]:
    """Each node in source order, with the link to its parent that bandit's tests follow."""
    pending: list[Any] = [syntax]
    while pending:
        node = pending.pop()
        for child in reversed([*ast.iter_child_nodes(node)]):
            # CPython shares one node for each operator and context among all trees.
            if child._fields or child._attributes:
                child._bandit_parent = node  # type: ignore[attr-defined]
                pending.append(child)
        yield node


def _kind(node: Any) -> str:
    if isinstance(node, ast.Constant) and not isinstance(node._bandit_parent, ast.Expr):  # type: ignore[attr-defined]
        return type(node.value).__name__.title()  # Tests ask for "Str" and "Bytes".
    if isinstance(node, ast.ImportFrom) and node.module is None:
        return "Import"
    return type(node).__name__


def _note_import(node: ast.AST, aliases: dict[str, str], imported: Any) -> None:
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) and node.module else ""
        for alias in node.names:
            imported.add(prefix + alias.name)
            if alias.asname or prefix:
                aliases[alias.asname or alias.name] = prefix + alias.name


def _details(node: Any, aliases: dict[str, str]) -> dict[str, Any]:
    details = {"node": node, "lineno": node.lineno, "linerange": [node.lineno]}
    if isinstance(node, ast.Call):
        called = utils.get_call_name(node, aliases)
        details |= {"call": node, "qualname": called, "name": called.rpartition(".")[2]}
    elif isinstance(node, ast.FunctionDef):
        details |= {"function": node, "qualname": f".{node.name}", "name": node.name}
    elif isinstance(node, ast.Constant):
        details[type(node.value).__name__] = node.value
    elif isinstance(node, ast.Import | ast.ImportFrom):
        details["module"] = getattr(node, "module", None) or node.names[-1].name
    return details


def _issue(test: str, text: str, node: Any, details: dict[str, Any], lines: list[str]) -> Issue:
    name = details["qualname"].lstrip(".") if "call" in details else None
    if isinstance(node, ast.Import | ast.ImportFrom):
        quoted = (alias.name for alias in node.names if alias.name in text)
        name = getattr(node, "module", None) or next(quoted, details["module"])
    column = len(lines[node.lineno - 1].encode()[: node.col_offset].decode(errors="ignore")) + 1
    return Issue(test, text, name or None, "module" in details, node.lineno, column)
