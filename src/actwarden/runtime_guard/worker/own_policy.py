"""Fits a worker to its session's own policy, as the fork server was prepared for the gate's.

None of this protects. The shims that only the gate's policy needs stay, where they do no harm.
"""

import os
import sys

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.worker import children
from actwarden.runtime_guard.worker.compat import kernel_copies, kernel_objects


def adopt(own: messages.OwnPolicy, gates: messages.Features) -> None:
    """In a new worker, before anything else is set up."""
    for name, value in own.environment.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    features = own.config.features
    kernel_objects.install(has_children=features.programs)
    if features.metadata and not gates.metadata:
        kernel_copies.install()
    if features.programs and not gates.programs:
        children.prepare_interpreter()
    if gates.programs and not features.programs:
        _keep_joblib_on_threads()
    children.limit_cpus(own.config.max_processes if features.programs else None)


def _keep_joblib_on_threads() -> None:
    """It decides when it is imported, and a preloaded one has decided on processes."""
    if joblib := sys.modules.get("joblib"):
        for name in ("loky", "multiprocessing"):
            joblib.register_parallel_backend(name, joblib.parallel.ThreadingBackend)
