"""Connects a command to a Ray cluster."""

import contextlib
import logging
from collections.abc import Iterator

import actwarden
from actwarden.cli.terminal import UsageError


@contextlib.contextmanager
def gate_class(address: str | None) -> Iterator["type[actwarden.Gate]"]:
    if address is None:
        yield actwarden.Gate
        return
    try:
        from actwarden.cluster import RayGate
    except ImportError as error:
        raise UsageError(str(error)) from None
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"--ray: {address} cannot be reached: {error}") from None
    try:
        yield RayGate
    finally:
        ray.shutdown()
