"""Tells our files and tables from others'. It imports little, for the pytest plugin's sake."""

import difflib
import re
from pathlib import Path
from typing import Any

from actwarden._util.text import marked_encoding

SUFFIX = ".test.toml"

# Loose, so that a file of ours with a mistake in it is claimed, and then fails.
_OUR_KEYS = re.compile(
    r"""^\s*(?:policy\s*=\s*["']|cases\s*=\s*\[|\[\[\s*cases?\s*\]\])""", re.I | re.M
)


def is_test_file(path: Path) -> bool:
    """Not another tool's `config.test.toml`."""
    if not path.name.endswith(SUFFIX):
        return False
    try:
        data = path.read_bytes()
    except OSError:
        return True
    text = data.decode(marked_encoding(data) or "utf-8", "replace")
    return _OUR_KEYS.search(text.replace("\0", "").replace("\r", "\n")) is not None


def misnamed_tables(pyproject: dict[str, Any]) -> list[str]:
    """The tables that were meant to be `[tool.actwarden]`, and are not."""
    names = [key for key in pyproject if is_like_our_name(key)]
    for key, table in pyproject.items():
        if key.lower() in ("tool", "tools") and isinstance(table, dict):
            names += [f"{key}.{name}" for name in table if is_like_our_name(name)]
    return [name for name in names if name != "tool.actwarden"]


def is_like_our_name(name: str) -> bool:
    """Whether it is `actwarden`, but for case, punctuation and one wrong letter."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return len(letters) <= 10 and difflib.SequenceMatcher(None, letters, "actwarden").ratio() > 0.85
