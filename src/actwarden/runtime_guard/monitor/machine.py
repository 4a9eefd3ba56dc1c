"""Describes this machine as a worker finds it."""

import sys

from actwarden.runtime_guard.wire import protocol
from actwarden.runtime_guard.wire.machine import Machine


def describe(settings: protocol.Settings) -> Machine:
    return Machine(sys.version_info[:2])
