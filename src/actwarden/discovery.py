"""Tells a policy's test file from other files. It imports little, for the pytest plugin's sake."""

import re
from pathlib import Path

from actwarden.text import marked_encoding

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
