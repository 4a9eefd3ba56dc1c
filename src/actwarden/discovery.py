"""Tells a policy's test file from other files. It imports little, for the pytest plugin's sake."""

import tomllib
from pathlib import Path


def is_test_file(path: Path) -> bool:
    """Not another tool's `config.test.toml`. An empty or broken file is ours, and so fails."""
    if not path.name.endswith(".test.toml"):
        return False
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError):
        return True
    return not table or not table.keys().isdisjoint({"policy", "cases"})
