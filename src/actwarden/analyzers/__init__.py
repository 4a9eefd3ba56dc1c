"""Source in, facts out."""

from actwarden.analyzers.analysis import analyze
from actwarden.analyzers.facts import Bindings, Facts, Import, Meaning, Reference, Root, Site
from actwarden.analyzers.positions import locate
from actwarden.analyzers.roomy_stack import on_roomy_stack
from actwarden.analyzers.source import SourceRejected, clean

__all__ = [
    "Bindings",
    "Facts",
    "Import",
    "Meaning",
    "Reference",
    "Root",
    "Site",
    "SourceRejected",
    "analyze",
    "clean",
    "locate",
    "on_roomy_stack",
]
