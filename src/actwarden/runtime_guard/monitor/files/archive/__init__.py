"""A workspace, or the way back from one action's changes to it, as bytes for another process."""

from actwarden.runtime_guard.monitor.files.archive.layout import DamagedArchive
from actwarden.runtime_guard.monitor.files.archive.packing import pack, pack_reversal
from actwarden.runtime_guard.monitor.files.archive.unpacking import unpack

__all__ = ["DamagedArchive", "pack", "pack_reversal", "unpack"]
