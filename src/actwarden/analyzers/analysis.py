"""Takes cleaned source through both parsers to its facts."""

import ast
from collections.abc import Iterator

import libcst as cst

from actwarden.analyzers.facts import Bindings, Facts, Statement
from actwarden.analyzers.source import parse
from actwarden.analyzers.walk import Walk


def analyze(source: str, bindings: Bindings) -> Facts:
    """Raises `SourceRejected` for text that is not Python or is over a limit."""
    walk = Walk(bindings)
    for statement in _statements(source, parse(source)):
        walk.statement(statement)
    return walk.facts()


def _statements(source: str, tree: ast.Module) -> Iterator[Statement]:
    try:
        module, verbatim = cst.parse_module(source), True
    except (cst.ParserSyntaxError, cst.CSTValidationError):
        # libcst rejects a few valid spellings, such as `(x): int = 1`.
        module, verbatim = cst.parse_module(_respelled(tree)), False
    index = 0
    for node in module.body:
        yield Statement(node, tree.body[index].lineno, module if verbatim else None)
        index += len(node.body) if isinstance(node, cst.SimpleStatementLine) else 1
    if index != len(tree.body):
        raise ValueError("libcst and CPython read different statements")


def _respelled(tree: ast.Module) -> str:
    for node in ast.walk(tree):
        if isinstance(node, ast.AnnAssign):
            node.simple = 1
    return ast.unparse(tree)
