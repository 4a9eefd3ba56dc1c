"""Says which facts of a release no longer hold."""

import json
from pathlib import Path

STORED = Path(__file__).parent.parent / "stored"


def stored(part):
    return json.loads((STORED / f"api-0.1.0-{part}.json").read_text())


def breaks(released, current):
    """One line for each fact that is gone or has changed. New facts are no break."""
    found = []
    for key, old in released.items():
        if key not in current:
            found.append(f"{key} is gone")
        elif not (
            _takes_same_calls(old, current[key]) if key.endswith("()") else old == current[key]
        ):
            found.append(f"{key} was {old}, and is {current[key]}")
    return found


def _takes_same_calls(old, new):
    """Both are lists of parameters as a `def` spells them, without annotations."""
    old, new = _parameters(old), _parameters(new)
    for name, (position, by_name, default) in old.items():
        if name not in new:
            return False
        new_position, new_by_name, new_default = new[name]
        if position not in (None, new_position) or default not in (None, new_default):
            return False
        if by_name and not new_by_name:
            return False
    return all(name[0] == "*" or new[name][2] is not None for name in new.keys() - old.keys())


def _parameters(spelled):
    """For each name: its position if it has one, whether it can be named, and its default."""
    found, has_position = {}, True
    for index, each in enumerate(spelled):
        name, equals, default = each.partition("=")
        if name not in ("*", "/"):
            position = len(found) if has_position and not name.startswith("**") else None
            found[name] = (position, "/" not in spelled[index:], default if equals else None)
        has_position = has_position and not name.startswith("*")
    return found
