"""Reads what gates have recorded: verifies it, shows it, and tries other policies on it."""

from actwarden.audit.actions import RecordedAction, Selection
from actwarden.audit.history import History
from actwarden.audit.integrity import Integrity
from actwarden.audit.learning import Learned, learn
from actwarden.audit.replay import Change, Judgement, replay
from actwarden.audit.report import write_report

__all__ = [
    "Change",
    "History",
    "Integrity",
    "Judgement",
    "Learned",
    "RecordedAction",
    "Selection",
    "learn",
    "replay",
    "write_report",
]
