"""Gives CPython's tree for an action whose syntax is newer than this Python.

libcst reads every version. Each new construct that it finds is overwritten with old syntax that
keeps each expression in its place, so that the nesting limit, the compiler and bandit see them all:

    type A[T: int] = list[T]      _.   A[T: int] = list[T]
    def f[T: int](x): ...         def f        (x): ...       with the decorator _[T: int]
    except A, B:                  except A| B:
    f"a{b["c"]}"                  [0 ,b["c"] ]                which is then made an f-string again

Nothing has limited the nesting before libcst parses, so this is only for a helper process.
"""

import ast
import contextlib
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate, zip_longest
from typing import Any

import libcst as cst
from libcst.metadata import CodePosition, CodeRange, MetadataWrapper, PositionProvider

from actwarden.analyzers import source as sources
from actwarden.analyzers.nodes import children
from actwarden.analyzers.versions import OWN, PythonVersion
from actwarden.findings import Finding

_FIELDS = (cst.FormattedStringExpression, cst.TemplatedStringExpression)
_TEXTS = (cst.FormattedStringText, cst.TemplatedStringText)
_STRINGS = (cst.ConcatenatedString, cst.FormattedString, cst.TemplatedString)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_FRAMES_PER_LEVEL = 8
_MAY_BE_NEW = re.compile(
    r"""\btype\s|\b(def|class)\s+\w+\s*\[|\bexcept\b.*,|\br?[ft]r?['"]""", re.I
)
_NOT_A_LINE_END = re.compile(b"[^\n]")

_Place = tuple[int, int]
"""A line, and a column in bytes."""


def parse_newer(
    source: str, python: PythonVersion, refusal: Finding
) -> tuple[ast.Module, cst.Module]:
    """Both trees of a source for which this Python has given `refusal`. Raises SourceRejected."""
    with sources.judging(source):
        module = _read(source, python, refusal)
        with _room_for_deep_trees():
            _require_same(source, module.code)
            ranges = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
        text = _Overwritten(source, ranges, python)
        pending: list[cst.CSTNode] = [module]
        while pending:
            pending += text.overwrite(pending.pop())
        tree = text.tree()
        sources.vet(tree, text.decoded())
    return tree, module


def _read(source: str, python: PythonVersion, refusal: Finding) -> cst.Module:
    try:
        return cst.parse_module(source)
    except (cst.ParserSyntaxError, cst.CSTValidationError, cst.CSTLogicError) as error:
        stop = error.raw_line if isinstance(error, cst.ParserSyntaxError) else 0
    # CPython's words are better, but it may have stopped at syntax that is only too new for it.
    lines = source.split("\n")
    if refusal.line and _MAY_BE_NEW.search(lines[refusal.line - 1]):
        where = f"near line {stop}" if stop > refusal.line else "elsewhere"
        hint = (
            f"{refusal.hint} If that line is right in Python {python[0]}.{python[1]}, look "
            f"{where}, or use the syntax of Python {OWN[0]}.{OWN[1]}."
        )
        refusal = replace(refusal, hint=hint)
    raise sources.SourceRejected(refusal)


def _require_same(source: str, kept: str) -> None:
    """libcst drops a few spaces, as in f"{x!r }". Every place after one would then be wrong."""
    pairs = zip_longest(source.rstrip().split("\n"), kept.rstrip().split("\n"))
    if line := next((n for n, (given, read) in enumerate(pairs, 1) if given != read), None):
        version = f"Python {OWN[0]}.{OWN[1]}"
        raise sources.rejection(
            "analyzer",
            f"The check runs in {version}, and cannot read this line together with newer syntax.",
            f"Remove its unusual spaces, or use the syntax of {version}.",
            line,
        )


@contextlib.contextmanager
def _room_for_deep_trees() -> Iterator[None]:
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(usual + _FRAMES_PER_LEVEL * sources.MAX_NESTING)
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


class _Overwritten:
    """The bytes of a source, in which what `python` has and this Python lacks is replaced."""

    def __init__(
        self, source: str, ranges: Mapping[cst.CSTNode, CodeRange], python: PythonVersion
    ) -> None:
        self._ranges, self._python = ranges, python
        self._given = source.encode()
        self._data = bytearray(self._given)
        self._lines = source.split("\n")
        self._starts = [0, *accumulate(len(line.encode()) + 1 for line in self._lines)]
        self._parameters: list[tuple[int, cst.TypeParameters]] = []
        """Those of each function or class, with its line."""
        self._texts: dict[_Place, list[ast.expr]] = {}
        """For each string that has become a list, the text between its fields."""

    def overwrite(self, node: cst.CSTNode) -> list[cst.CSTNode]:
        """Gives the nodes within it that are still to do."""
        if isinstance(node, _STRINGS):
            return self._string(node)
        # Every version that is newer than another has these two.
        if isinstance(node, cst.TypeAlias):
            self._put(self._span(node)[0], b"_.  ")
        elif isinstance(node, cst.FunctionDef | cst.ClassDef) and node.type_parameters:
            self._parameters.append((self._ranges[node].start.line, node.type_parameters))
        elif isinstance(node, cst.TypeParam):
            self._type_parameter(node)
        elif isinstance(node, cst.ExceptHandler | cst.ExceptStarHandler):
            self._handler(node)
        return children(node)

    def tree(self) -> ast.Module:
        decorators = {line: self._take_out(each) for line, each in self._parameters}
        tree = sources.build_tree(self.decoded())
        for node in ast.walk(tree):
            if isinstance(node, _DEFINITIONS) and node.lineno in decorators:
                node.decorator_list.append(decorators.pop(node.lineno))
        # The inner ones first.
        for node in reversed([*ast.walk(tree)]):
            for name, value in ast.iter_fields(node):
                is_list = isinstance(value, list)
                setattr(node, name, [*map(self._back, value)] if is_list else self._back(value))
        if decorators or self._texts:
            raise ValueError("libcst and CPython read different statements")
        return tree

    def decoded(self) -> str:
        return self._data.decode().replace("\0", "\\\n")

    def _require(self, version: PythonVersion, what: str, node: cst.CSTNode) -> None:
        if self._python < version:
            message = f"{what} are only supported in Python {version[0]}.{version[1]} and greater"
            raise SyntaxError(message, (None, self._ranges[node].start.line, None, None))

    def _type_parameter(self, node: cst.TypeParam) -> None:
        if isinstance(node.equal, cst.AssignEqual):
            self._require((3, 13), "Type parameter defaults", node)
            self._put(self._span(node.equal)[0], b",")
        if isinstance(node.param, cst.ParamSpec):
            self._put(self._span(node.param)[0], b"  ")

    def _handler(self, node: cst.ExceptHandler | cst.ExceptStarHandler) -> None:
        kinds = node.type
        if isinstance(kinds, cst.Tuple) and not (kinds.lpar or node.name):
            self._require((3, 14), "Several exception types without parentheses", node)
            for each in kinds.elements:
                if isinstance(each.comma, cst.Comma):
                    self._put(
                        self._span(each.comma)[0], b" " if each is kinds.elements[-1] else b"|"
                    )

    def _string(self, node: cst.BaseExpression) -> list[cst.CSTNode]:
        pieces = []
        rest = node
        while isinstance(rest, cst.ConcatenatedString):
            pieces.append(rest.left)
            rest = rest.right
        start, end = self._span(node)
        is_template = isinstance(rest, cst.TemplatedString)
        if is_template:
            self._require((3, 14), "t-strings", node)
        if len(pieces) >= sources.MAX_NESTING:
            raise RecursionError
        parts = [*_parts([*pieces, rest])]
        fields = [each.expression for each in parts if isinstance(each, _FIELDS)]
        if not (fields or is_template) or _is_valid_here(self._given[start:end]):
            return []
        self._blank(start, end)
        self._put(start, b"[0")
        self._put(end - 1, b"]")
        for each in parts:
            if isinstance(each, _FIELDS):
                first, last = self._span_with_brackets(each.expression)
                self._put(self._span(each)[0], b",")
                self._put(first, self._given[first:last].removesuffix(b","))
        texts = (each for each in parts if not isinstance(each, _FIELDS))
        self._texts[self._place(node)] = [*map(self._constant, texts)]
        return [*fields]

    def _constant(self, node: Any) -> ast.expr:
        line, column = self._place(node)
        value = node.raw_value if isinstance(node, cst.SimpleString) else node.value
        return ast.Constant(
            value, lineno=line, col_offset=column, end_lineno=line, end_col_offset=column
        )

    def _back(self, node: Any) -> Any:
        """The f-string for a list that stands for one."""
        if not isinstance(node, ast.List):
            return node
        if (texts := self._texts.pop((node.lineno, node.col_offset), None)) is None:
            return node
        fields = [ast.copy_location(_field(each), each) for each in node.elts[1:]]
        values = sorted([*texts, *fields], key=lambda each: (each.lineno, each.col_offset))
        return ast.copy_location(ast.JoinedStr(values), node)

    def _take_out(self, node: cst.TypeParameters) -> ast.expr:
        start, end = self._span(node.lbracket)[0], self._span(node.rbracket)[1]
        line, column = self._place(node.lbracket)
        alone = "_".ljust(column) + self._data[start:end].decode()
        self._blank(start, end)
        # A NUL stands for a backslash and a line break, which would move all that follows.
        self._put(start, self._data[start:end].replace(b"\n", b"\0"))
        (statement,) = sources.build_tree("\n" * (line - 1) + alone).body
        assert isinstance(statement, ast.Expr)
        return statement.value

    def _put(self, start: int, data: bytes | bytearray) -> None:
        self._data[start : start + len(data)] = data

    def _blank(self, start: int, end: int) -> None:
        self._put(start, _NOT_A_LINE_END.sub(b" ", self._data[start:end]))

    def _span(self, node: cst.CSTNode) -> tuple[int, int]:
        return self._offset(self._ranges[node].start), self._offset(self._ranges[node].end)

    def _span_with_brackets(self, node: cst.BaseExpression) -> tuple[int, int]:
        if not node.lpar:
            return self._span(node)
        return self._span(node.lpar[0])[0], self._span(node.rpar[-1])[1]

    def _place(self, node: cst.CSTNode) -> _Place:
        start = self._ranges[node].start
        return start.line, self._offset(start) - self._starts[start.line - 1]

    def _offset(self, position: CodePosition) -> int:
        before = self._lines[position.line - 1][: position.column]
        return self._starts[position.line - 1] + len(before.encode())


def _parts(pieces: list[Any]) -> Iterator[Any]:
    """The texts and fields of strings, with those in their formats, each before those within it."""
    pending = pieces[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, (*_FIELDS, *_TEXTS, cst.SimpleString)):
            yield node
        pending += (getattr(node, "parts", None) or getattr(node, "format_spec", None) or ())[::-1]


def _field(value: ast.expr) -> ast.FormattedValue:
    if isinstance(value, ast.Starred):
        value = ast.copy_location(ast.Tuple([value], ast.Load()), value)
    return ast.FormattedValue(value, -1, None)


def _is_valid_here(string: bytes) -> bool:
    try:
        sources.build_tree(f"({string.decode()})")
    except SyntaxError:
        return False
    return True
