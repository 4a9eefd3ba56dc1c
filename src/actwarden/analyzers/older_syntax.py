"""Finds the f-strings that need Python 3.12, which CPython's `feature_version` lets through."""

import io
import re
import tokenize
from itertools import accumulate

# Until 3.12, an f-string ended where a plain string would.
_STRING = re.compile(
    r"""[a-zA-Z]*+(?: ('{3}|"{3})(?:\\.|(?!\1)[^\\])*+\1 | (['"])(?:\\.|(?!\2)[^\\\n])*+\2 )""",
    re.VERBOSE | re.DOTALL,
)
_START = re.compile(r"""[fF][rR]?['"]""")
_DEEPEST_FIELD = 2


def refuse_newer_f_strings(source: str) -> None:
    """Raises SyntaxError. It needs Python 3.12 or later, and a source that is valid there."""
    if not _START.search(source):
        return
    line_starts = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
    # For each f-string that is open: where the old rules end it, and its open brackets.
    strings: list[tuple[int | None, list[str]]] = []
    previous = ""
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        kind, fault = tokenize.tok_name[token.type], None
        if kind == "FSTRING_START":
            old = _STRING.match(source, line_starts[token.start[0] - 1] + token.start[1])
            strings.append((old and old.end(), []))
        elif not strings:
            continue
        elif kind == "FSTRING_END":
            if strings.pop()[0] != line_starts[token.end[0] - 1] + token.end[1]:
                fault = "its own quote or a line break in a field"
        elif kind == "COMMENT":
            fault = "a comment in a field"
        elif "\\" in token.string and (kind != "FSTRING_MIDDLE" or len(strings) > 1):
            fault = "a backslash in a field"
        elif kind == "OP":
            fault = _follow(strings[-1][1], token.string)
        elif previous == "!" and source[line_starts[token.end[0] - 1] + token.end[1]].isspace():
            fault = "a space after a conversion"
        if fault:
            message = f"An f-string with {fault} is only supported in Python 3.12 and greater"
            raise SyntaxError(message, (None, token.start[0], None, None))
        previous = token.string if kind == "OP" else ""


def _follow(opened: list[str], operator: str) -> str | None:
    """`opened` has "field" for a field's expression, "format" for its format, or a bracket."""
    if operator == "{" and opened[-1:] in ([], ["format"]):
        opened.append("field")
        return "fields nested three deep" if len(opened) > _DEEPEST_FIELD else None
    if operator in ("(", "[", "{"):
        opened.append(operator)
    elif operator in (")", "]", "}"):
        opened.pop()
    elif operator == ":" and opened[-1] == "field":
        opened[-1] = "format"
    return None
