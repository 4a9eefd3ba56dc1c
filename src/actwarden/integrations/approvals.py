"""An `ApprovalRequest` for whoever must decide on it: as text, or as JSON's types."""

from typing import Any

from actwarden import ApprovalRequest
from actwarden._util.jsonable import as_json
from actwarden._util.text import lines_of, one_line

NOBODY = "There is nobody here to approve it."


def question(request: ApprovalRequest) -> str:
    finding = request.finding
    lines = [f"Approval needed ({one_line(finding.rule)}): {one_line(finding.message, 1000)}"]
    if request.url is not None:
        lines.append(one_line(f"The request is {request.method} {request.url}", 20_000))
    for argument, places in (request.seen_in or {}).items():
        where = f"in {', '.join(places)}" if places else "nowhere else"
        lines.append(one_line(f"The value of {argument} has appeared {where}.", 1000))
    return "\n".join(lines)


def numbered_code(request: ApprovalRequest) -> list[str]:
    """The action, with a mark at the line in question."""
    return [
        f"{'>' if number == request.finding.line else ' '}{number:4} | {line}"
        for number, line in enumerate(lines_of(request.code.rstrip()), 1)
    ]


def as_data(request: ApprovalRequest) -> dict[str, Any]:
    """It has the request's own fields. What JSON has no form for is given as text."""
    finding = request.finding
    data: Any = as_json(
        {
            "id": request.id,
            "session_id": request.session_id,
            "finding": {"rule": finding.rule, "message": finding.message, "line": finding.line},
            "code": request.code,
            "tool": request.tool,
            "arguments": None if request.arguments is None else dict(request.arguments),
            "command": request.command,
            "method": request.method,
            "url": request.url,
            "seen_in": dict(request.seen_in) if request.seen_in else None,
        }
    )
    return dict(data)
