"""What was written against release 0.1.0 keeps working, and its presets reach no further."""

import dataclasses
import enum
import math
import sys
import tomllib
import types

import pytest
from release import core, formats
from release.comparison import STORED, breaks, stored
from release.python_names import of_module

from actwarden import Gate, Policy
from actwarden.testing import Suite

from support import ROOT

POLICIES = stored("policies")
# The presets have gained this import, which only shows things.
DISPLAY_ONLY = "IPython.display"


def test_the_public_api_holds():
    assert breaks(stored("core"), core.describe(ROOT)) == []


def described(source):
    module = types.ModuleType("actwarden.sample")
    vars(module).update(dataclass=dataclasses.dataclass, StrEnum=enum.StrEnum)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        exec(source, vars(module))
    return of_module(module, [name for name in vars(module) if len(name) == 1])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def f(): ...", "def g(): ..."),
        ("def f(a): ...", "def f(b): ..."),
        ("def f(a, b): ...", "def f(b, a): ..."),
        ("def f(a, b=1): ...", "def f(a): ..."),
        ("def f(a): ...", "def f(a, b): ..."),
        ("def f(a): ...", "def f(a, *, b): ..."),
        ("def f(a=1): ...", "def f(b=0, a=1): ..."),
        ("def f(a=1): ...", "def f(a=2): ..."),
        ("def f(a=None): ...", "def f(a): ..."),
        ("def f(a): ...", "def f(*, a): ..."),
        ("def f(a): ...", "def f(a, /): ..."),
        ("def f(*a): ...", "def f(b=1, *a): ..."),
        ("def f(**a): ...", "def f(): ..."),
        ("def f(): ...", "async def f(): ..."),
        ("class C(ValueError): ...", "class C(Exception): ..."),
        ("class C:\n def m(self): ...", "class C:\n m = property()"),
        ("class C:\n def __enter__(self): ...", "class C: ..."),
        ("class C:\n @classmethod\n def m(c): ...", "class C:\n def m(self): ..."),
        ("@dataclass\nclass C: a: int; b: int", "@dataclass\nclass C: b: int; a: int"),
        ("@dataclass\nclass C: a: int = 1", "@dataclass\nclass C: ..."),
        ("class E(StrEnum): A = 'a'", "class E(StrEnum): A = 'b'"),
        ("class E(StrEnum): A = 'a'", "class E(StrEnum): B = 'a'"),
    ],
)
def test_a_removal_or_a_change_is_a_break(old, new):
    assert breaks(described(old), described(old)) == []
    assert breaks(described(old), described(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def f(): ...", "def f(): ...\ndef g(): ..."),
        ("def f(a): ...", "def f(a, b=1, *c, d=2, **e): ..."),
        ("def f(a): ...", "def f(a=1): ..."),
        ("def f(*, a, b): ...", "def f(b, a): ..."),
        ("def f(a: int): ...", "def f(a: '_Private'): ..."),
        ("def f(*a): ...", "def f(*b): ..."),
        ("class C:\n def m(self): ...", "class _B:\n def m(self): ...\nclass C(_B): ..."),
        ("class C:\n def _m(self): ...", "class C: ..."),
        ("@dataclass\nclass C: a: int", "@dataclass\nclass C: a: int; b: int = 1"),
        ("class E(StrEnum): A = 'a'", "class E(StrEnum): B = 'b'; A = 'a'"),
    ],
)
def test_an_addition_or_a_private_change_is_none(old, new):
    assert breaks(described(old), described(new)) == []


@pytest.mark.parametrize(
    "key",
    [
        "actwarden run --workspace",
        "exit status of run fails.py",
        "rule imports.allow",
        "span execute_tool python: actwarden.status",
        "metric actwarden.actions",
        "entry point pytest11 actwarden",
    ],
)
def test_each_kind_of_fact_is_held(key):
    released = stored("core")
    assert breaks(released, {k: v for k, v in released.items() if k != key}) == [f"{key} is gone"]
    assert len(breaks(released, released | {key: "other", "new": True})) == 1


def keys_in(value):
    if isinstance(value, dict):
        return {*value, *keys_in([*value.values()])}
    return {key for each in value for key in keys_in(each)} if isinstance(value, list) else set()


@pytest.mark.parametrize(
    ("sample", "kind"), [("policy-v1.toml", "a policy"), ("policy-tests-v1.toml", "a test file")]
)
def test_a_sample_uses_every_released_key(sample, kind):
    assert set(POLICIES[f"keys of {kind}"]) <= keys_in(tomllib.loads((STORED / sample).read_text()))


def test_a_policy_of_version_1_still_opens_whole(tmp_path):
    settings = formats.sample_settings(formats.copy_samples(tmp_path))
    settings["imports.allow"].remove(DISPLAY_ONLY)
    assert breaks(POLICIES["policy-v1.toml"], settings) == []


def test_policy_tests_of_version_1_still_open_whole_and_pass(tmp_path):
    with Suite(formats.copy_samples(tmp_path) / "policy-tests-v1.toml") as suite:
        outcomes = [suite.run(case) for case in suite.cases]
    assert [each.explanation() for each in outcomes if not each.passed] == []
    assert len(outcomes) == 10


# A preset may gain the new name of a module that it allows.
NEW_NAMES = {f"compression.{name}": name for name in ("bz2", "gzip", "lzma", "zlib")}
EFFECTS = ["allow", "warn", "ask", "deny"]


def widened(released, current):
    """The keys under which a policy lets more through than it did."""
    return [
        key
        for key in {*released, *current}
        if not _is_within(key, released.get(key), current.get(key), key in released)
    ]


def _is_within(key, old, new, existed):
    if key.startswith("checks."):
        return EFFECTS.index(new or "allow") >= EFFECTS.index(old or "allow")
    if key.startswith(("budgets.", "loops.")):
        return old is None or (math.inf if new is None else new) <= old
    if key.endswith(".deny"):
        return set(old or ()) <= set(new or ())
    if key == "imports.allow":
        return all(each in (*old, DISPLAY_ONLY) or NEW_NAMES.get(each) in old for each in new)
    return new == old if existed else not new


@pytest.mark.parametrize("name", [*formats.PRESETS, "empty"])
def test_a_released_preset_reaches_no_further(name):
    policy = Policy.loads("") if name == "empty" else Policy.load(name)
    assert widened(POLICIES[name], formats.settings(policy)) == []


@pytest.mark.parametrize(
    "change",
    [
        {"imports.allow": ["socket"]},
        {"imports.allow": ["compression"]},
        {"imports.allow": ["IPython"]},
        {"imports.deny": []},
        {"calls.deny": []},
        {"checks.process": "ask"},
        {"files.read": ["/etc"]},
        {"network.allow": ["*"]},
        {"budgets.session.memory": None},
        {"budgets.action.wall_time": 31},
        {"mode": "audit"},
        {"exceptions": [{"rule": "process"}]},
        {"programs.allow": ["git"]},
    ],
)
def test_reaching_further_is_noticed(change):
    harmless = {"imports.allow": ["compression.gzip"], "checks.new": "deny", "programs.allow": []}
    assert widened(POLICIES["default"], POLICIES["default"] | harmless) == []
    assert widened(POLICIES["default"], POLICIES["default"] | change) == [*change]


@pytest.mark.parametrize("preset", ["strict", "default"])
def test_the_gate_lets_no_other_standard_module_through(preset):
    allowed = POLICIES[preset]["imports.allow"]
    others = sorted({*sys.stdlib_module_names, "compression.zstd"} - {*allowed})
    with Gate(preset) as gate:
        verdict = gate.check("\n".join(f"import {name}" for name in others))
    refused = {others[each.line - 1] for each in verdict.findings if each.effect == "deny"}
    assert set(others) - refused == set()
