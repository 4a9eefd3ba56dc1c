"""examples/coding_agent.py works as it says."""

import re

import pytest

from support import ROOT, python


@pytest.mark.slow
def test_the_agent_has_a_bad_edit_undone_and_commits_a_fix():
    ran = python((ROOT / "examples/coding_agent.py").read_text())
    assert re.findall(r"--- Action: (\w+)", ran.stdout) == ["ok"] * 4, ran.stdout + ran.stderr
    assert "--- Undone: prices.py, test_prices.py\n" in ran.stdout
    summaries = re.findall(r"^(\d .*) in [\d.]+s", ran.stdout, re.M)
    assert summaries == [
        "1 failed, 1 passed",
        "2 passed",
    ]
    assert "1 file changed" in ran.stdout
    assert "Refused" not in ran.stdout
