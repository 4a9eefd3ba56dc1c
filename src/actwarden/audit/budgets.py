"""What a recorded action used of each budget that a record can be held against."""

from actwarden.audit.actions import RecordedAction
from actwarden.audit.sessions import Past


def amounts_used(action: RecordedAction, past: Past) -> dict[str, float]:
    """By the key under `budgets`."""
    used: dict[str, float] = {
        "action.tool_calls": action.tool_attempts,
        "action.connections": len(action.connections) + len(action.http_requests),
        "session.actions": action.start.action,
        "session.tool_calls": action.tool_attempts and past.state.tool_calls,
    }
    # A wrapped executor is held to no time limit.
    if (result := action.result) and result.ran and action.start.executor == "own":
        # The first includes a worker's start, and the second counts calls side by side twice.
        elapsed = (result.time - action.start.time).total_seconds()
        waits = sum(each.seconds for each in action.tool_results.values())
        used["action.wall_time"], used["action.cpu_time"] = result.wall_seconds, result.cpu_seconds
        used["action.total_time"] = min(elapsed, result.wall_seconds + waits)
    return used
