"""Removes the credentials that can be told by their shape or their name.

An action chooses the text. So each pattern takes linear time, and none can swallow a bracket, a
quote or a line break, behind which code could hide from the log.
"""

import re

REDACTED = "[redacted]"

_NAME = (
    r"pass(?:word|wd|phrase)|secret|credentials?|(?:api|access|private|secret|account)[_-]?key"
    r"|(?:access|api|auth|bearer|bot|github|hf|refresh|secret|session|slack)[_-]?token"
    r"|(?<![a-z0-9_])(?:token|pwd)"
)
_SECRET_NAME = re.compile(rf"(?:{_NAME}|authorization|cookie)\Z", re.IGNORECASE)

_KNOWN_SHAPES = (
    r"sk-[\w-]{20,}",
    r"[sr]k_(?:live|test)_\w{16,}",
    r"(?:gh[pousr]|github_pat|hf|npm|gsk)_[A-Za-z0-9]{20}\w*",
    r"(?:glpat|pypi|xox[abeprs]|xapp)-[\w-]{20,}",
    r"A[KS]IA[0-9A-Z]{16}",
    r"(?:AIza|ya29\.)[\w-]{30,}",
    r"eyJ[\w-]{8,}+\.eyJ[\w-]++\.[\w-]*",
)
_PLAIN = r"""[^\s"'`()\[\]{};\\]"""
_ASSIGNED = rf"""(?i:{_NAME})\\?["']?\]?(?:: ?str)? ?[:=] ?"""
# Each keeps its first group. The hint is a cheap test for whether to try it at all.
_PATTERNS = [
    (hint, re.compile(pattern, re.ASCII))
    for hint, pattern in (
        ("", rf"()(?:(?<![\w-])|(?<=\\n))(?:{'|'.join(_KNOWN_SHAPES)})"),
        ("@", r"""(://[^\s/:@"']{0,200}+:)[^\s/@"'(){}\[\];]{1,200}+(?=@)"""),
        (" ", r"(\b(?:[Bb]earer|Basic) )(?=[\w.~+/-]{0,60}[\d=])[\w.~+/=-]{12,}"),
        ("", rf"""({_ASSIGNED}b?\\?["']){_PLAIN}{{4,500}}+(?=\\?["'])"""),
        # Without quotes it is often a variable, unless it has a digit.
        (
            "",
            rf"((?i:{_NAME})(?:=|: ))(?=[\w+/-]{{0,60}}\d)[\w+/=!@#$%*~-]{{7,500}}+(?![\w.(\[])",
        ),
    )
]
_MAY_HOLD_ONE = re.compile(r"[\w-]{20}|://|[Bb]earer |Basic |(?i:pass|secret|cred|key|token|pwd)")
_PRIVATE_KEY = re.compile(
    r"""(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----)([\w+/=\s\\"']*)""", re.ASCII
)
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/=]{16,}")


def redact(text: str) -> str:
    """Also spells out lone surrogates, which neither JSON readers nor exporters can take."""
    if not text.isascii():
        text = text.encode(errors="backslashreplace").decode()
    if not _MAY_HOLD_ONE.search(text):
        return text
    text = _PRIVATE_KEY.sub(lambda key: key[1] + _KEY_LINE.sub(REDACTED, key[2]), text)
    for hint, pattern in _PATTERNS:
        if hint in text:
            text = pattern.sub(rf"\1{REDACTED}", text)
    return text


def shortened(text: str, limit: int) -> str:
    """Redacted before it is cut, as half a token would not be recognised."""
    kept = redact(text[: limit + 1000])
    return kept if len(text) <= limit else f"{kept[:limit]}[... {len(text):,} characters in all]"


def names_a_secret(name: str) -> bool:
    return _SECRET_NAME.search(name[-40:]) is not None
