"""The one text that the model is shown after an action."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from actwarden._util.text import clip
from actwarden.findings import Finding, describe, stops
from actwarden.results import Result, ToolCall

_MAX_FINDINGS = 20
_LONGEST_TRACEBACK = 8192
_LONGEST_VALUE = 16384
_FEWEST_FOLDED = 10
# A warning is two lines, and several may take turns.
_LONGEST_FOLDED_BLOCK = 8


def observed(
    result: Result, *, value_text: str | None = None, notes: Sequence[str] = (), fold: bool = False
) -> Result:
    """`result` with its observation. `notes` come last, and say what became of the session.

    With `fold`, printed lines that repeat many times in a row are given once.
    """
    parts = [_folded(each) if fold else each for each in (result.stdout, result.stderr)]
    if value_text is not None:
        label = "Final answer: " if result.finished else ""
        parts.append(label + clip(value_text, _LONGEST_VALUE))
    if result.error is not None:
        parts.append(clip(result.error.traceback, _LONGEST_TRACEBACK))
    # Refusals come first. What audit mode or the approver let through is no news to the model.
    shown = sorted((f for f in result.findings if f.enforced), key=lambda f: not stops(f))
    parts += [*_describe_all(shown), *notes]
    text = "\n".join(part.removesuffix("\n") for part in parts if part)
    return replace(result, observation=text if text.strip() else "The action ran, with no output.")


def calls_that_ran(calls: Sequence[ToolCall]) -> str:
    counts = Counter(call.name for call in calls)
    listed = ", ".join(name if n == 1 else f"{name} ({n} times)" for name, n in counts.items())
    return f"These tool calls had already run and are not undone: {listed}."


def _folded(text: str) -> str:
    lines, kept, at = text.removesuffix("\n").split("\n"), [], 0
    while at < len(lines):
        size, times = _repetition(lines, at)
        kept += lines[at : at + size]
        if times > 1:
            what = "line above was" if size == 1 else f"{size} lines above were"
            kept.append(f"[The {what} printed {times:,} times.]")
        at += size * times
    return "\n".join(kept) + "\n" * text.endswith("\n")


def _repetition(lines: list[str], at: int) -> tuple[int, int]:
    """The size of the block that repeats from here and how often it comes, or else 1 and 1."""
    if lines[at] in lines[at + 1 : at + 1 + _LONGEST_FOLDED_BLOCK]:
        for size in range(1, _LONGEST_FOLDED_BLOCK + 1):
            block, times = lines[at : at + size], 1
            while lines[at + size * times : at + size * (times + 1)] == block:
                times += 1
            if times >= _FEWEST_FOLDED:
                return size, times
    return 1, 1


def _describe_all(findings: Sequence[Finding]) -> Iterator[str]:
    hints_given = set()
    for finding in findings[:_MAX_FINDINGS]:
        hint = "" if finding.hint is None or finding.hint in hints_given else f" {finding.hint}"
        hints_given.add(finding.hint)
        if finding.rule == "syntax":  # The traceback has said where and why.
            yield hint.strip()
            continue
        yield describe(finding) + hint
    if len(findings) > _MAX_FINDINGS:
        names = dict.fromkeys(each.name or each.rule for each in findings[_MAX_FINDINGS:])
        yield clip(f"And {len(findings) - _MAX_FINDINGS} more: {', '.join(names)}.", 1000)
