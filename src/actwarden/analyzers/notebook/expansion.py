"""Writes the text of a magic as a Python string, with `{expression}` and `$name` filled in."""

import ast
import keyword
import re
from collections.abc import Container

from actwarden.analyzers.source import parse_fragment

_PIECE = re.compile(
    r"""\{(?P<escaped>\{[^{}]*+\})\}
    | \$(?P<dollar>\$)(?=[^\W\d])
    | \$(?:(?P<name>[^\W\d]\w*+)|\{(?P<braced>[^\W\d]\w*+)\})
    | \$\{[^{}]*+\}
    | \{(?P<field>[^{}\\\#]{1,200}+)\}
    | \\[$'"] | ['"]""",
    re.VERBOSE,
)
_FORMAT = re.compile(r"(?:![rs])?(?::[\w.,<>^%+-]+)?\Z")


def expanded(text: str, variables: Container[str]) -> str:
    """What names no variable is left for the shell, as are `$HOME` and `awk '{print $1}'`.

    So the string is a plain literal, which the check can read, unless it must be an f-string.
    """
    literals, fields, at, quote = [""], [], 0, ""
    for piece in _PIECE.finditer(text):
        literals[-1] += text[at : piece.start()]
        at, name = piece.end(), piece["name"] or piece["braced"]
        if piece[0] in ("'", '"') and quote in ("", piece[0]):
            quote = "" if quote else piece[0]
        if name and _is_field(name, variables) and quote != "'":
            fields.append(f'__notebook__.variable(lambda: {name}, "{piece[0]}")')
            literals.append("")
        elif piece["field"] and _is_field(piece["field"].strip(), variables):
            fields.append(piece["field"].strip())
            literals.append("")
        else:
            literals[-1] += piece["escaped"] or piece["dollar"] or piece[0]
    literals[-1] += text[at:]
    if not fields:
        return repr(literals[0])
    parts = (f"{_escaped(each)}{{{field}}}" for each, field in zip(literals, fields, strict=False))
    return f"f'''{''.join(parts)}{_escaped(literals[-1])}'''"


def _is_field(text: str, variables: Container[str]) -> bool:
    if text.isidentifier():
        return text in variables and not keyword.iskeyword(text)
    if "'''" in text or not any(word in variables for word in re.findall(r"\w+", text)):
        return False
    match parse_fragment(_FORMAT.sub("", text, count=1)):
        case [ast.Expr(value)] if not isinstance(value, ast.Tuple):  # `{a,b}` is the shell's.
            return any(isinstance(n, ast.Name) and n.id in variables for n in ast.walk(value))
    return False


def _escaped(literal: str) -> str:
    # With both kinds of quote in it, `repr` escapes the single ones.
    return repr(f'{literal}"')[1:-2].replace("{", "{{").replace("}", "}}")
