"""Describes what needs no framework."""

import re
import tempfile
import tomllib
from importlib import import_module
from pathlib import Path

import actwarden
from actwarden.audit import History
from actwarden.testing import Suite
from release import command_line, formats, signals
from release.comparison import STORED
from release.python_names import of_instance, of_module


def describe(root):
    with tempfile.TemporaryDirectory() as folder:
        return {
            **_modules(),
            **_instances(Path(folder)),
            **_packaging(root),
            **command_line.of_commands(),
            **command_line.of_outcomes(),
            **signals.of_telemetry(Path(folder)),
            **{f"rule {each}": True for each in actwarden.Policy.load("default").rule_ids()},
        }


def _modules():
    facts = of_module(actwarden, [*actwarden.__all__, "__version__"])
    for name in ("agent", "audit", "testing"):
        facts |= of_module(import_module(f"actwarden.{name}"))
    facts |= of_module(import_module("actwarden.cli"), ["main"])
    return facts | of_module(import_module("actwarden.pytest_plugin"), ["pytest_collect_file"])


def _instances(folder):
    """What only an object shows: attributes that `__init__` sets, and types with no public name."""
    history = History(STORED / "audit-v1.jsonl")
    with Suite(formats.copy_samples(folder) / "policy-tests-v1.toml") as suite:
        samples = {
            "Policy": suite.policy,
            "Policy.entries": suite.policy.entries(),
            "Policy.explain": suite.policy.explain("process"),
            "Suite": suite,
            "RecordedAction": list(history),
            "History": history,
            "PolicyError": actwarden.PolicyError("a"),
            "Refused": actwarden.Refused(actwarden.Verdict()),
            "SandboxUnavailable": actwarden.SandboxUnavailable("a", "b"),
            "Output": actwarden.Output("a", "stdout"),
        }
    facts = {}
    for name, sample in samples.items():
        facts |= of_instance(f"a {name}", sample, skip=("layers", "policy"))
    return facts


def _packaging(root):
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    groups = {"console_scripts": project["scripts"], **project["entry-points"]}
    extras = project["optional-dependencies"].keys() - {"test", "test-all", "lint"}
    hooks = re.findall(r"- id: (\S+)", (root / ".pre-commit-hooks.yaml").read_text())
    return {
        **{f"entry point {g} {name}": to for g in groups for name, to in groups[g].items()},
        **{f"extra {name}": True for name in extras},
        **{f"pre-commit hook {name}": True for name in hooks},
    }
