"""Describes what the presets and the stored samples say."""

import json
import shutil
import tempfile
from pathlib import Path

from actwarden import Policy
from actwarden.testing import Suite
from release.comparison import STORED

PRESETS = ("strict", "default", "data-science", "kernel-only")


def policies():
    with tempfile.TemporaryDirectory() as folder:
        sample = sample_settings(copy_samples(Path(folder)))
    return {
        **{name: settings(Policy.load(name)) for name in PRESETS},
        "empty": settings(Policy.loads("")),
        "policy-v1.toml": sample,
        "keys of a policy": sorted(_schema_keys(Policy.json_schema())),
        "keys of a test file": sorted(_schema_keys(Suite.json_schema())),
    }


def copy_samples(folder):
    """With the folders that the policy grants."""
    for name in ("policy-v1.toml", "policy-tests-v1.toml"):
        shutil.copy(STORED / name, folder)
    (folder / "data").mkdir()
    (folder / "out").mkdir()
    return folder


def sample_settings(folder):
    text = json.dumps(settings(Policy.load(folder / "policy-v1.toml")))
    return json.loads(text.replace(str(folder), "."))


def settings(policy):
    """Each value by its dotted key, in seconds and bytes. No limit is None."""
    table = policy.as_table()
    table["budgets"] = {part: dict(limits) for part, limits in policy.budgets}
    table["loops"] = dict(policy.loops)
    return dict(_flat(table))


def _flat(table, prefix=""):
    for key, value in table.items():
        if isinstance(value, dict) and key not in ("env", "max_calls", "timeout"):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _schema_keys(schema):
    """Each as its name alone, with the names of the tables that hold it left out."""
    return {
        key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())
    }
