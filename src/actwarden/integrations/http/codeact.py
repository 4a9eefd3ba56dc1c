"""Words a result as the execution server of the CodeAct paper does."""

import base64
import re

from actwarden import Policy, Result, State, Status
from actwarden.integrations.common import printed_part

_NO_OUTPUT = "[Code executed successfully with no output]"
_CLOCKS = ("wall_time", "cpu_time", "total_time")
_FIGURE = re.compile(r"figure-\d+\.png")
# Remarks of an observation's that the original makes in its own way.
_REMARKS = re.compile(
    r"(?:\A|\n)(?:The action ran, with no output|The action is empty: it holds no code to run"
    r"|Figures shown: figure-\d+\.png(?:, figure-\d+\.png)*)\.$",
    re.MULTILINE,
)


def result_text(result: Result, policy: Policy) -> str:
    if (seconds := _time_limit_passed(result, policy)) is not None:
        timed_out = f"[Execution timed out ({seconds:.12g} seconds).]"
        return f"{timed_out}\n{result.observation}" if result.state is State.LOST else timed_out
    printed = printed_part(result)
    text = "" if printed is None else result.stdout + result.stderr
    if rest := _after_output(result, printed or ""):
        # The original runs a value on after an unfinished line, but has no refusals to set apart.
        runs_on = result.status is Status.OK and not result.findings
        text += rest if runs_on or not text or text.endswith("\n") else f"\n{rest}"
    for artifact in result.artifacts:
        if _FIGURE.fullmatch(artifact.name):
            text += f"![image](data:image/png;base64,{base64.b64encode(artifact.data).decode()})"
    return text or _NO_OUTPUT


def _after_output(result: Result, printed: str) -> str:
    """The value, the traceback, the refusals and what became of the session."""
    rest = result.observation.removeprefix(printed)
    return _REMARKS.sub("", rest).removeprefix("\n")


def _time_limit_passed(result: Result, policy: Policy) -> float | None:
    rules = {finding.rule for finding in result.findings}
    passed = (clock for clock in _CLOCKS if f"budgets.action.{clock}" in rules)
    return next((getattr(policy.budgets.action, clock) for clock in passed), None)
