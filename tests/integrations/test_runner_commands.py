"""The commands that serve a model, with `--runner`."""

import pytest


@pytest.mark.parametrize(
    "arguments",
    [["mcp"], ["agent", "Go.", "--model", "m", "--base-url", "http://127.0.0.1:1/v1"]],
    ids=["mcp", "agent"],
)
def test_the_commands_use_the_runner_that_is_given(actwarden, arguments):
    ran = actwarden(*arguments, "--runner", "no-such-runner")
    assert ran.returncode == 3, ran.stderr
    assert "The runner started by `no-such-runner` cannot be used" in ran.stderr
    assert "Traceback" not in ran.stderr
