"""Finds the programs that a shell script plainly starts. It stops at the first thing in doubt."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence

from actwarden.analyzers.facts import CommandLine

UNKNOWN = "\0"
"""Stands for text that only a run can tell, such as a field of an f-string."""

_SHELL = re.compile(r"(/usr)?(/bin/)?(ba|da)?sh")
_SYSTEM_FOLDER = re.compile(r"\A/(usr/(local/)?)?s?bin/")
_NAME = re.compile(r"[\w.+-]+")
_TOKEN = re.compile(
    r"""(?P<blank>[ \t]++|\\\n|\#[^\n]*+)
    |(?P<redirection>\d*+(?:&>>?|[<>]&|>[>|]?|<(?!<))(?!\())
    |(?P<separator>[;&|\n)]|\((?![()]))
    |(?P<word>(?:[^ \t\n;&|()<>'"\\`]|\\.|'[^']*+'|"(?:[^"\\`$]|\$(?!\()|\\.)*+")++(?![("'`]))""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\$]|\\.)*+["]""", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*+\+?=")
_BEFORE_A_COMMAND = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "time", "exec"}
# These have a syntax of their own, or can give a name another meaning.
_BEYOND_US = {
    "case",
    "function",
    "select",
    "coproc",
    "[[",
    "alias",
    "eval",
    "source",
    ".",
    "enable",
}
_NO_PROGRAM = frozenset(
    """: [ } bg break builtin caller cd command compgen continue declare dirs disown done echo exit
    export false fc fg fi for getopts hash help history jobs kill let local logout mapfile popd
    printf pushd pwd read readarray readonly return set shift shopt test times trap true type
    typeset ulimit umask unalias unset wait""".split()  # noqa: SIM905
)


def started_by(words: Sequence[str]) -> Iterator[CommandLine]:
    """The program that these words start, and for `sh -c` those of its script."""
    known = [*itertools.takewhile(lambda word: UNKNOWN not in word, words)]
    # Any other path may lead anywhere.
    if not known or not _NAME.fullmatch(name := _SYSTEM_FOLDER.sub("", known[0])):
        return
    yield CommandLine(name, tuple(known[1:]), len(known) == len(words))
    if (place := script_place(name, words[1:])) is not None and place + 1 < len(words):
        for each in _commands(words[place + 1]):
            yield from started_by(each)


def is_shell(name: str) -> bool:
    return _SHELL.fullmatch(name) is not None


def script_place(name: str, arguments: Sequence[str]) -> int | None:
    """Where the script is among the arguments of `sh -c`, `bash -lc` and the like."""
    place, has_script = 0, False
    while is_shell(name) and place < len(arguments) and arguments[place].startswith("-"):
        option, place = arguments[place], place + 1
        if option in ("-", "--"):
            break
        if not option.startswith("--"):
            has_script |= "c" in option
            place += option.endswith(("o", "O"))  # As in `-o pipefail`.
    return place if has_script else None


def _commands(script: str) -> Iterator[list[str]]:
    """The words of each command that is not built into the shell."""
    words: list[str] = []
    position, is_target, script = 0, False, script + "\n"
    while token := _TOKEN.match(script, position):
        position, text = token.end(), token[0]
        if token.lastgroup == "separator":
            if text == "(" and words:  # A function's definition.
                return
            if words and words[0] not in _NO_PROGRAM:
                yield words
            words = []
        elif token.lastgroup == "redirection":
            is_target = True
        elif token.lastgroup == "word" and is_target:
            is_target = False
        elif token.lastgroup == "word":
            if not words and (text in _BEYOND_US or text.startswith("-")):
                return
            if words or not (text in _BEFORE_A_COMMAND or _ASSIGNMENT.match(text)):
                words.append(_value(text))
    # What is left is a here-document, a substitution or a mistake.
    if words and words[0] not in _NO_PROGRAM and not script.startswith("(", position):
        yield [*words, UNKNOWN]


def _value(word: str) -> str:
    if word != "[" and re.search(r'[$*?\[~{"]', _QUOTED.sub("", word)):
        return UNKNOWN
    return UNKNOWN if "\\\n" in word else "".join(shlex.split(word))
