"""Turns what an action shows, by the conventions of notebooks, into figures for the host."""

from actwarden.runtime_guard.worker.display import ipython, libraries


def install() -> None:
    """In the fork server, before anything is preloaded."""
    ipython.install()
    libraries.capture_show()
