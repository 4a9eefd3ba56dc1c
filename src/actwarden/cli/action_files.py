"""Reads the files that `check` and `run` are given: scripts, notebooks and JSON Lines."""

from actwarden.cli.action_lines import holds_lines, read_records
from actwarden.cli.inputs import StoredAction
from actwarden.cli.notebooks import is_notebook, read_cells
from actwarden.cli.scripts import read_script
from actwarden.cli.terminal import UsageError

_MAX_PROBLEMS = 20


def read_conversations(names: list[str], all_are_lines: bool) -> list[list[StoredAction]]:
    """The actions of each session. All are read first, so that a mistake runs nothing."""
    conversations: list[list[StoredAction]] = []
    problems: list[str] = []
    for name in names:
        try:
            if all_are_lines or holds_lines(name):
                conversations += read_records(name, problems)
            else:
                conversations.append(read_cells(name) if is_notebook(name) else [read_script(name)])
        except UsageError as error:
            problems.append(str(error))
    if len(problems) > _MAX_PROBLEMS:
        problems[_MAX_PROBLEMS:] = [f"and {len(problems) - _MAX_PROBLEMS:,} more"]
    if problems:
        raise UsageError("\n".join(problems))
    return conversations
