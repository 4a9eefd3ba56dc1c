"""Starts, measures and stops workers. Trusted, and for Linux only."""

from collections.abc import Callable

from actwarden.runtime_guard.monitor.grants import Grants
from actwarden.runtime_guard.wire.protocol import Settings
from actwarden.runtime_guard.wire.sandbox import Backend


def local_backend(
    settings: Settings, grants: Grants, grant: Callable[[Settings], Grants] = Grants.of
) -> Backend:
    """Sandboxes on this machine. `grant` resolves and vets a session's own paths."""
    # Imported here, as checking must work where these modules cannot load.
    from actwarden.runtime_guard.monitor.backend import LocalBackend
    from actwarden.runtime_guard.monitor.worker_factory import WorkerFactory

    return LocalBackend(WorkerFactory(settings, grants), grants, grant)
