"""Finds the imports that an action is prepared to do without."""

from collections.abc import Iterator

import libcst as cst

from actwarden.analyzers.nodes import chain

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_ANY_ERROR = {"Exception", "BaseException"}
_IMPORTS = (cst.Import, cst.ImportFrom)


def optional_imports(block: cst.Try | cst.With) -> list[cst.CSTNode]:
    """The import statements directly in it, if it catches their failure."""
    body = [*_statements(block.body)]
    if not (imports := [each for each in body if type(each) in _IMPORTS]):
        return []
    caught = {*_caught_by(block)}
    # Around other work, a catch-all is there to report an error, and offers no other way.
    only_imports = all(type(each) in (*_IMPORTS, cst.Assign) or _prints(each) for each in body)
    return imports if caught & _IMPORT_ERRORS or (caught & _ANY_ERROR and only_imports) else []


def _prints(node: cst.CSTNode) -> bool:
    call = node.value if type(node) is cst.Expr else None
    return type(call) is cst.Call and _last_name(call.func) == "print"


def _statements(suite: cst.BaseSuite) -> Iterator[cst.CSTNode]:
    for each in suite.body:
        yield from each.body if type(each) is cst.SimpleStatementLine else [each]


def _caught_by(block: cst.Try | cst.With) -> Iterator[str]:
    if isinstance(block, cst.With):
        for call in (each.item for each in block.items):
            if type(call) is cst.Call and _last_name(call.func) == "suppress":
                yield from (_last_name(each.value) for each in call.args)
        return
    for caught in (handler.type for handler in block.handlers):
        if type(caught) is cst.Tuple:
            yield from (_last_name(each.value) for each in caught.elements)
        else:
            yield "BaseException" if caught is None else _last_name(caught)


def _last_name(node: cst.BaseExpression) -> str:
    base, path = chain(node)
    return path[-1] if path else base.value if type(base) is cst.Name else ""
