"""What the README and the manual show really works."""

import re

import pytest

from actwarden import Policy

from support import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_print_what_their_comments_say(code, tmp_path):
    ran = python(code, cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    for promised in re.findall(r"print\(.*\)  # (.*)", code):
        assert promised in ran.stdout.splitlines()


@pytest.mark.parametrize("text", blocks("toml"))
def test_policy_examples_load(text):
    assert Policy.loads(text) != Policy.loads("")


def test_each_promise_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/security.md").read_text()))
    source = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named
    assert named <= set(re.findall(r"def (test_\w+)", source))


def test_the_demo_is_refused_once_and_then_answers():
    ran = python((ROOT / "examples/data_analysis.py").read_text())
    assert re.findall(r"--- Action \d: (\w+)", ran.stdout) == ["ok", "denied", "ok", "ok"]
    assert "The host received: {'fastest_growing': 'south'" in ran.stdout
