"""Installing the core leaves an application free to choose the versions of its libraries."""

import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import ROOT

HARMLESS_CAPS = {
    # A program, which applications do not import. Its tests are run through internals.
    ("actwarden", "bandit"),
    # Parts of one release: each new one comes with a new release of what requires it.
    ("opentelemetry-sdk", "opentelemetry-api"),
    ("opentelemetry-sdk", "opentelemetry-semantic-conventions"),
    ("opentelemetry-semantic-conventions", "opentelemetry-api"),
    ("pydantic", "pydantic-core"),
    # Below a major version that does not exist.
    ("markdown-it-py", "mdurl"),
    ("rich", "pygments"),
}


def caps(requirements):
    """Each (package, library) with an upper bound, among all that `requirements` bring in."""
    pending, seen, found = [("actwarden", "", each) for each in requirements], set(), set()
    while pending:
        owner, extra, text = pending.pop()
        required = Requirement(text)
        if required.marker and not required.marker.evaluate({"extra": extra}):
            continue
        name = canonicalize_name(required.name)
        if any(each.operator not in (">", ">=", "!=") for each in required.specifier):
            found.add((owner, name))
        for wanted in {"", *required.extras}:
            if (name, wanted) not in seen:
                seen.add((name, wanted))
                pending += [(name, wanted, each) for each in metadata.requires(name) or ()]
    return found - HARMLESS_CAPS


def test_the_core_caps_no_library_that_applications_share():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert caps(project["dependencies"]) == set()


@pytest.mark.parametrize(
    ("requirement", "capped"),
    [("pydantic<3", "pydantic"), ("opentelemetry-exporter-otlp-json-file", "opentelemetry-sdk")],
)
def test_a_cap_is_seen_whoever_sets_it(requirement, capped):
    assert capped in {library for _, library in caps([requirement])}
