"""Shows a finding as a compiler would."""

from rich.cells import cell_len

import actwarden
from actwarden._util.text import one_line, printable
from actwarden.cli.inputs import StoredAction

_SHOWN_BEFORE = 80
_SHOWN_AFTER = 80


def diagnostic(action: StoredAction, finding: actwarden.Finding) -> str:
    place = ":".join(str(part) for part in (action.label, finding.line, finding.column) if part)
    audited = "" if finding.enforced else " (audit mode: not enforced)"
    lines = [f"{place}: {finding.effect} [{finding.rule}] {finding.message}{audited}"]
    if finding.line is not None:
        lines += _excerpt(action.line(finding.line), finding.line, finding.column)
    if finding.hint:
        lines.append(f"{'':5} = {one_line(finding.hint, 2000)}")
    return "\n".join(lines)


def _excerpt(text: str, line: int, column: int | None) -> list[str]:
    at = (column or 1) - 1
    before = ("..." if at > _SHOWN_BEFORE else "") + text[max(at - _SHOWN_BEFORE, 0) : at]
    after = text[at : at + _SHOWN_AFTER] + ("..." if len(text) > at + _SHOWN_AFTER else "")
    before, after = (printable(part).replace("\t", "    ") for part in (before, after))
    caret = [f"{'':5} | {' ' * cell_len(before)}^"] if column else []
    return [f"{line:5} | {before}{after}", *caret]
