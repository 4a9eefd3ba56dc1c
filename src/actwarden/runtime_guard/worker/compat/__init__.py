"""Small shims for libraries that resist confinement or fork."""

import uuid

from actwarden.runtime_guard.wire.messages import Features
from actwarden.runtime_guard.worker.compat import (
    figures,
    kernel_copies,
    kernel_objects,
    native_files,
    numba_needs,
    own_process,
    polars_threads,
    process_state,
    thread_pools,
)
from actwarden.runtime_guard.worker.compat.on_import import when_imported


def prepare_interpreter(features: Features) -> None:
    """In the fork server, before anything is preloaded."""
    own_process.install(when_imported)
    numba_needs.install()
    thread_pools.install()
    polars_threads.install()
    native_files.install()
    own_process.make_up_a_hardware_address(uuid)
    kernel_objects.install(has_children=features.programs)
    if features.metadata:
        kernel_copies.install()
    figures.install()


def prepare_worker(features: Features, memory: int | None) -> None:
    """In a new worker."""
    own_process.announce_memory(memory)
    process_state.reseed()
    process_state.forget_temporary_folder()


def after_rollback() -> None:
    """In a checkpoint that takes over."""
    thread_pools.revive_executors()
    polars_threads.refuse_if_used()
