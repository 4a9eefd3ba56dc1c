"""examples/analyst.py works as it says."""

import re

import pytest

from support import ROOT, python


@pytest.mark.slow
def test_the_analyst_reads_the_upload_and_gives_a_chart_a_file_and_a_summary():
    ran = python((ROOT / "examples/analyst.py").read_text())
    assert re.findall(r"--- Action \d: (\w+)", ran.stdout) == ["ok"] * 3, ran.stdout + ran.stderr
    made = re.findall(r"For the user: (\S+)", ran.stdout)
    assert made == ["figure-1.png", "growth.csv", "figure-2.md"]
    assert '"sales.csv"' in ran.stdout.partition("--- Action 1")[0]
    assert "The host received: 'south'" in ran.stdout
