"""Removes the credentials that can be told by their shape or their name.

An action chooses the text. So each pattern takes linear time, and none can swallow a bracket, a
quote or a line break, behind which code could hide from the log.
"""

import re

REDACTED = "[redacted]"

_NAME = (
    r"pass(?:word|wd|phrase)|pwd|secret|credentials?|(?:api|access|private|secret|account)[_-]?key"
)
# Tokens of a language model, a parser or a listing are no secrets.
_TOKEN = r"(?<!page.)(?<!page)(?<!next.)(?<!continuation.)(?<!pad.)(?<![be]os.)(?<!unk.)token"
_SECRET_NAME = re.compile(rf"(?:{_NAME}|{_TOKEN}|authorization|cookie)\Z", re.IGNORECASE)

_KNOWN_SHAPES = (
    r"sk-[\w-]{20,}",
    r"[sr]k_(?:live|test)_\w{16,}",
    r"(?:gh[pousr]|github_pat|hf|npm|gsk)_[A-Za-z0-9]{20}\w*",
    r"(?:glpat|pypi|xox[abeprs]|xapp)-[\w-]{20,}",
    r"A[KS]IA[0-9A-Z]{16}",
    r"(?:AIza|ya29\.)[\w-]{30,}",
    r"eyJ[\w-]{8,}+\.eyJ[\w-]++\.[\w-]*",
)
_WORD_START = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_HAS_DIGIT = r"(?=[\w.:~+/-]{0,60}[\d=])"
_OPENS_TEXT = r"""\\?["']?\]?(?:: ?str)? {0,30}+[:=] {0,30}+[bfru]{0,2}(?:\\?["']){1,3}"""
# If it starts as an operator does, the quote before it may have closed a string.
_TEXT = r"""(?![ +%,./])[^\n\r"'`()\[\]{};\\]{4,500}+(?=\\?["'])"""
# Each keeps its first group.
_PATTERNS = [
    re.compile(pattern, re.ASCII | re.MULTILINE)
    for pattern in (
        rf"(){_WORD_START}(?:{'|'.join(_KNOWN_SHAPES)})",
        r"(hooks\.slack\.com/services/)[\w/]{20,}",
        r"""(://[^\s/:@"']{0,200}+:)[^\s/"'(){}\[\];]{1,200}(?=@)""",
        rf"(\b(?:[Bb]earer |Basic {_HAS_DIGIT}|Token {_HAS_DIGIT}))[\w.~+/=-]{{16,}}",
        rf"((?i:{_NAME}){_OPENS_TEXT}){_TEXT}",
        rf"((?i:{_TOKEN}){_OPENS_TEXT}){_HAS_DIGIT}(?=\S{{12}}){_TEXT}",
        # Without quotes: in an address, a connection string or a file of settings.
        rf"((?:(?i:{_NAME}|{_TOKEN})=|^ {{0,30}}+\w{{0,30}}?(?i:{_NAME}): )){_HAS_DIGIT}"
        r"[\w+/=!@#$%*~-]{7,500}+(?![\w.,()\[])",
    )
]
_MAY_HOLD_ONE = re.compile(r"[\w-]{20}|://|(?i:bearer|basic|pass|secret|cred|key|token|pwd)")
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY)(.*?)(?=-----END|\Z)", re.DOTALL)
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/=]{16,}")


def redact(text: str) -> str:
    """Also spells out lone surrogates, which neither JSON readers nor exporters can take."""
    if not text.isascii():
        text = text.encode(errors="backslashreplace").decode()
    if not _MAY_HOLD_ONE.search(text):
        return text
    text = _PRIVATE_KEY.sub(lambda key: key[1] + _KEY_LINE.sub(REDACTED, key[2]), text)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{REDACTED}", text)
    return text


def shortened(text: str, limit: int) -> str:
    """Redacted before it is cut, as half a token would not be recognised."""
    kept = redact(text[: limit + 1000])
    return kept if len(text) <= limit else f"{kept[:limit]}[... {len(text):,} characters in all]"


def names_a_secret(name: str) -> bool:
    return _SECRET_NAME.search(name[-40:]) is not None
