"""Small shims for libraries that resist confinement or fork."""

from actwarden.runtime_guard.wire.messages import Features
from actwarden.runtime_guard.worker.compat import (
    figures,
    kernel_objects,
    probes,
    process_state,
    thread_pools,
)


def prepare_interpreter(features: Features) -> None:
    """In the fork server, before anything is preloaded."""
    thread_pools.keep_threadpoolctl_out_of_procfs()
    probes.keep_uuid_in_python()
    kernel_objects.install()
    figures.install()


def prepare_worker(features: Features) -> None:
    """In a new worker."""
    process_state.reseed()
    process_state.forget_temporary_folder()


def after_rollback() -> None:
    """In a checkpoint that takes over."""
    thread_pools.revive_executors()
