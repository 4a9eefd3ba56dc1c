"""Finds the Python in a model's reply. The code is always a slice of the reply, never an edit."""

import re
from dataclasses import dataclass

_PYTHON = {"python", "python3", "py", "py3", "ipython", "ipython3", "tool_code"}

_REASONING = re.compile(r"\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
_MARK = re.compile(
    r"""
      (?P<fence>`{3,}|~{3,}) [ \t]* (?P<language>[\w+-]*)
      (?: :[\w./-]+ | [ \t]+ (?:title|filename)="[^"\n]*" )?
    | <(?P<tag>execute|code)>
    | (?P<reasoning_end></think>)
    | `[^`\n]+`(?!`)  # Inline code, in which a tag is only mentioned.
    """,
    re.VERBOSE,
)
_LINE_END = re.compile(r"[ \t]*\r?(?:\n|\Z)")
_CLOSED_ON_ITS_LINE = re.compile(r"(?:(?!<execute>).)*?</execute>")
# A quote that is never closed matches nothing here, so it cannot hide the end of its block.
_LITERAL = "|".join(
    [
        r"\\[\\'\"]",
        *(rf"{quote * 3}(?:[^\\]|\\.)*?{quote * 3}" for quote in "'\""),
        *(rf"{quote}(?:[^\\\n{quote}]|\\\r\n|\\.)*{quote}" for quote in "'\""),
    ]
)


@dataclass(frozen=True, slots=True)
class CodeBlock:
    """`closed` is false if the closing fence or tag is missing."""

    code: str
    closed: bool = True


def code_blocks(reply: str) -> list[CodeBlock]:
    """The Python in fences, `<execute>` and `<code>`, in order, without a model's reasoning.

    A fence that names no language counts only if there is no other block, as it often holds output.
    """
    return _blocks(reply, unwrap=True)


def without_reasoning(reply: str) -> str:
    """What a reply that has no code says to the user."""
    return reply[_after_reasoning(reply) :].rpartition("</think>")[2].strip()


def _after_reasoning(reply: str) -> int:
    reasoning = _REASONING.match(reply)
    return reasoning.end() if reasoning else 0


def _blocks(reply: str, *, unwrap: bool) -> list[CodeBlock]:
    named: list[CodeBlock] = []
    unnamed: list[CodeBlock] = []
    position = _after_reasoning(reply)
    while mark := _MARK.search(reply, position):
        position = mark.end()
        if mark["reasoning_end"]:  # Some chat templates put the opening tag in the prompt.
            named, unnamed = [], []
        if not _opens_a_block(mark):
            continue
        language = "python" if mark["tag"] else mark["language"].lower()
        if language and language not in _PYTHON:
            end = re.compile(rf"{mark['fence']}{_LINE_END.pattern}").search(reply, position)
            position = end.end() if end else len(reply)
            continue
        block, position = _read_block(mark)
        # A fence inside a tag, or the other way round.
        if unwrap and block.code.lstrip().startswith(("```", "<execute>", "<code>")):
            inner = _blocks(block.code, unwrap=False)
            named += [CodeBlock(each.code, each.closed or block.closed) for each in inner]
        elif block.code.strip():
            (named if language else unnamed).append(block)
    return named or unnamed


def _opens_a_block(mark: re.Match[str]) -> bool:
    """In the middle of a sentence, a fence or a tag is only mentioned."""
    if not (mark["fence"] or mark["tag"]):
        return False
    before = mark.string[max(0, mark.start() - 80) : mark.start()].rstrip(" \t")
    if not before or before[-1] in "\n.:!?>" or _LINE_END.match(mark.string, mark.end()):
        return True
    # Unlike <code>, this tag has no use in prose once it is closed.
    return mark["tag"] == "execute" and bool(_CLOSED_ON_ITS_LINE.match(mark.string, mark.end()))


def _read_block(mark: re.Match[str]) -> tuple[CodeBlock, int]:
    """The block that `mark` opens, and where the reply goes on."""
    reply = mark.string
    line_end = _LINE_END.match(reply, mark.end())
    start = line_end.end() if line_end else mark.end()
    opening, closing = _delimiters(mark)
    pieces = re.compile(
        rf"{_LITERAL}|(?P<comment>#[^\n]*)|(?P<next>^[ \t]*{opening})|(?P<end>{closing})",
        re.DOTALL | re.MULTILINE,
    )
    end, in_comment, limit = None, None, len(reply)
    for piece in pieces.finditer(reply, start):
        if piece["end"]:
            end = piece
            break
        if piece["next"]:
            limit = piece.start()
            break
        if piece["comment"] and not in_comment:
            in_comment = re.compile(rf"{closing}[ \t\r]*\Z").search(reply, *piece.span())
    # `f()  # done </execute>` ends the block only if nothing else does.
    if not (end := end or in_comment):
        return CodeBlock(reply[start:limit], closed=False), limit
    code = reply[start : end.start()]
    # What indents the closing mark belongs to the mark.
    trimmed = code.rstrip(" \t")
    return CodeBlock(trimmed if trimmed.endswith("\n") else code), end.end()


def _delimiters(mark: re.Match[str]) -> tuple[str, str]:
    """Patterns for the start of another such block, and for the end of this one."""
    if tag := mark["tag"]:
        return f"<{tag}>", f"</{tag}>"
    fence = mark["fence"]
    if fence[0] == "~":  # Unlike a backtick, a tilde is an operator.
        return rf"{fence}python\b", rf"^[ \t]*{fence}+(?=[ \t\r]*$)"
    return rf"{fence}[a-z]", f"(?<!`){fence}+"
