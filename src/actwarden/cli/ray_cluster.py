"""Connects a command to a Ray cluster."""

import contextlib
import logging
from collections.abc import Iterator

import actwarden
from actwarden.cli.terminal import as_usage_error


@contextlib.contextmanager
def gate_class(address: str | None) -> Iterator["type[actwarden.Gate]"]:
    if address is None:
        yield actwarden.Gate
        return
    with as_usage_error(ImportError):
        from actwarden.cluster import RayGate
    import ray

    unreachable = f"--ray: {address} cannot be reached: "
    with as_usage_error(ConnectionError, ValueError, prefix=unreachable):
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    try:
        yield RayGate
    finally:
        ray.shutdown()
