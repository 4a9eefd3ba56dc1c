"""The most that a runner gives any client."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path

from actwarden.actions.settings import monitor_settings
from actwarden.errors import PolicyError
from actwarden.policy import Policy
from actwarden.policy.decide.network import WEB_PORTS, Destinations
from actwarden.policy.engine import PolicyEngine
from actwarden.policy.matching.commands import canonical
from actwarden.remote.runner.guard import Guard
from actwarden.runtime_guard import MAX_WORKER_FRAME, Grants, local_backend, messages, protocol

DEFAULT = "coding"
"""The preset that every other one fits under. It grants no files and no network."""

_MAY_BE_ZERO = ("output", "artifacts", "disk")
_KEYS = {
    **{name: f"budgets.session.{name}" for name in ("memory", "disk", "threads", "processes")},
    "open_files": "budgets.session.open_files",
    "max_concurrent": "tools.max_concurrent",
}


class Ceiling:
    """A policy's files, hosts, programs and budgets, as limits on what clients may ask for."""

    def __init__(self, policy: Policy, secret_files: Sequence[Path] = ()) -> None:
        """Raises PolicyError, also if a grant holds one of the runner's `secret_files`."""
        self._engine = PolicyEngine(policy.without_secrets())
        self._policy = policy
        self._most = most = monitor_settings(self._engine, None)
        self._grants = Grants.of(most)
        for file in secret_files:
            if self._holder(file, [*self._grants.readable, *self._grants.writable]):
                raise PolicyError(
                    f"The policy lets clients read {file}: keep it outside `[files]`."
                )
        memory, disk = (
            math.inf if n is None else n for n in (most.limits.memory, most.limits.disk)
        )
        self.largest_message = max(memory, MAX_WORKER_FRAME)
        self.largest_file = 2 * max(memory, disk)

    def prove(self) -> None:
        """Start one worker, so that a machine which cannot raises SandboxUnavailable now."""
        plain = replace(self._most, preload=(), features=messages.NO_FEATURES)
        with contextlib.closing(local_backend(plain, self._grants)) as backend:
            backend.start()

    def guard(self) -> Guard:
        """For one session."""
        return Guard(self._engine)

    def admit(self, asked: protocol.Settings) -> tuple[protocol.Settings, Grants]:
        """What a client gets for these settings. Raises PolicyError if they ask for more."""
        most, paths = self._most, asked.paths
        _refuse([*self._paths([*paths.read], [*paths.write]), *self._excesses(asked)])
        own_files = (*paths.policy_files, *most.paths.policy_files)
        settings = replace(
            asked,
            paths=replace(paths, policy_files=own_files),
            # These two can load code that nothing confines.
            preload=tuple(name for name in most.preload if name in asked.preload),
            environment=most.environment,
            loads_links=most.features.metadata,
        )
        grants = Grants.of(settings)
        _refuse([*self._paths(grants.readable, grants.writable)])  # A link may have changed since.
        return settings, grants

    def admit_workspace(self, folder: Path) -> None:
        """`folder` is a real path. One deeper down could have a client's link on the way to it."""
        if {folder, folder.parent}.isdisjoint(self._grants.writable):
            places = " or ".join(map(str, self._grants.writable))
            remedy = f"use {places}, or a folder directly inside" if places else "it grants none"
            _refuse([f"that folder as a workspace; {remedy}"])

    def _paths(self, read: Sequence[Path], write: Sequence[Path]) -> Iterator[str]:
        readable, writable = self._grants.readable, self._grants.writable
        for key, asked, granted in (
            ("read", read, readable + writable),
            ("write", write, writable),
        ):
            yield from (f"files.{key} {path}" for path in asked if not self._holder(path, granted))

    @staticmethod
    def _holder(path: Path, folders: Sequence[Path]) -> Path | None:
        real = Path(os.path.realpath(path))
        return next(filter(real.is_relative_to, folders), None)

    def _excesses(self, asked: protocol.Settings) -> Iterator[str]:
        most, features = self._most, asked.features
        for name in (each.name for each in fields(protocol.ResourceLimits)):
            value, limit = getattr(asked.limits, name), getattr(most.limits, name)
            is_sound = value is None or value > 0 or (value == 0 and name in _MAY_BE_ZERO)
            is_over = limit is not None and (value is None or value > limit)
            if not is_sound or (is_over and (features.programs or name != "processes")):
                key = _KEYS.get(name, f"budgets.action.{name}")
                yield f"{key} = {'unlimited' if value is None else value}; the most is {limit}"
        for key, is_asked, is_granted in (
            ("files.workspace", asked.has_workspace, most.has_workspace),
            ("files.metadata", features.metadata, most.features.metadata),
            ("files.undo", features.undo, most.features.undo),
            ("[programs]", features.programs, most.features.programs),
        ):
            if is_asked and not is_granted:
                yield key
        yield from (
            f"files.aliases {n}" for n in features.aliases if n not in most.features.aliases
        )
        for name, value in asked.environment.items():
            if most.environment.get(name) != value:
                yield f"runtime.env {name}; only the runner's own policy can set it"
        allowed = {*map(canonical, most.programs)}
        if allowed and "*" not in allowed:
            yield from (
                f"programs.allow {n}" for n in asked.programs if canonical(n) not in allowed
            )
        yield from self._hosts(asked)

    def _hosts(self, asked: protocol.Settings) -> Iterator[str]:
        granted = Destinations(self._policy.network.allow)
        yield from (f"network.allow {each}" for each in asked.hosts if not _covers(granted, each))


def _covers(granted: Destinations, entry: str) -> bool:
    ((pattern, port),) = Destinations([entry])
    return all(granted.covering(pattern, each) for each in ([port] if port else WEB_PORTS))


def _refuse(excesses: Sequence[str]) -> None:
    if excesses:
        raise PolicyError(*(f"The runner's policy does not allow {each}." for each in excesses))
