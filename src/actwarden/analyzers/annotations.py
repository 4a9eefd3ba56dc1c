"""Reads from an annotation's text which literals it rules out. Nothing is evaluated."""

import ast
from typing import NamedTuple

import libcst as cst

from actwarden.analyzers import literals
from actwarden.analyzers.source import parse_fragment

# Code that is written for one of these nearly always takes the others.
_COLLECTIONS = frozenset({"list", "tuple", "set"})
_TYPES = {
    **{name: frozenset({name}) for name in ("str", "bool", "None")},
    "NoneType": frozenset({"None"}),
    "bytes": frozenset({"bytes"}),
    "int": frozenset({"int", "bool"}),
    "float": frozenset({"float", "int", "bool"}),
    **dict.fromkeys(["dict", "Dict", "Mapping"], frozenset({"dict"})),
    **dict.fromkeys(["list", "List", "tuple", "Tuple", "set", "Set", "frozenset"], _COLLECTIONS),
    "Sequence": _COLLECTIONS | {"str", "bytes"},
    **dict.fromkeys(["Iterable", "Collection"], _COLLECTIONS | {"str", "bytes", "dict"}),
}
_NODE_TYPES: dict[type, str] = {
    cst.Integer: "int",
    cst.Float: "float",
    cst.FormattedString: "str",
    cst.Tuple: "tuple",
    **dict.fromkeys([cst.List, cst.ListComp], "list"),
    **dict.fromkeys([cst.Set, cst.SetComp], "set"),
    **dict.fromkeys([cst.Dict, cst.DictComp], "dict"),
}
_WORD_TYPES = {"True": "bool", "False": "bool", "None": "None"}
_MODULES = ("typing", "typing_extensions", "collections.abc")


class Accepted(NamedTuple):
    """The literals that a parameter takes."""

    types: frozenset[str]
    """Any literal of one of these."""
    values: tuple[object, ...]

    def rules_out(self, node: cst.BaseExpression) -> bool:
        kind = literal_type(node)
        if kind is None or kind in self.types:
            return False
        if not self.values or kind not in ("str", "int", "float", "bool"):
            return True
        value = literals.text(node) if kind == "str" else literals.number(node)
        if value is None:  # An f-string, or a number that is too long to work out.
            return not any(type(each).__name__ == kind for each in self.values)
        return value not in self.values


def accepted_by(annotation: str) -> Accepted | None:
    """None if any part of it is unknown, as a class of the application's own is."""
    types: set[str] = set()
    values: list[object] = []
    pending: list[ast.expr | None] = [ast.Constant(annotation)]
    while pending:
        match node := pending.pop():
            case ast.Constant(str(text)):
                pending.append(_expression(text))
            case ast.Constant(None):
                types.add("None")
            case ast.BinOp(left, ast.BitOr(), right):
                pending += [left, right]
            case ast.Subscript(head, inner):
                name, items = _name(head), inner.elts if isinstance(inner, ast.Tuple) else [inner]
                if name == "Literal":
                    constants = [each.value for each in items if isinstance(each, ast.Constant)]
                    if len(constants) < len(items) or bytes in map(type, constants):
                        return None
                    values += constants
                    types.update(["None"] * (None in constants))
                elif name in ("Union", "Optional"):
                    pending += [*items, *[ast.Constant(None)] * (name == "Optional")]
                else:
                    pending += items[:1] if name == "Annotated" else [head]
            case _ if node is not None and (known := _TYPES.get(_name(node))):
                types |= known
            case _:
                return None
    return Accepted(frozenset(types), (*values, *(0, 1) * ("bool" in types)))


def literal_type(node: cst.BaseExpression) -> str | None:
    """None unless it is written out."""
    if type(node) is cst.Name:
        return _WORD_TYPES.get(node.value)
    if type(node) is cst.ConcatenatedString:
        node = node.left
    elif type(node) is cst.UnaryOperation and type(node.operator) is cst.Minus:
        is_number = type(node.expression) in (cst.Integer, cst.Float)
        return _NODE_TYPES[type(node.expression)] if is_number else None
    if type(node) is cst.SimpleString:
        return "bytes" if "b" in node.prefix else "str"
    return _NODE_TYPES.get(type(node))


def _expression(text: str) -> ast.expr | None:
    match parse_fragment(text):
        case [ast.Expr(value)]:
            return value
    return None


def _name(node: ast.expr) -> str:
    module, _, name = ast.unparse(node).rpartition(".")
    return name if not module or module in _MODULES else ""
