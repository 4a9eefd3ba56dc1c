"""The entry point for a cluster."""

import os
from functools import partial
from typing import Any

import ray

from actwarden.actions.shared import MakeBackend
from actwarden.cluster.nodes import Nodes
from actwarden.gate import Gate
from actwarden.policy import Policy
from actwarden.remote.client.address import LOCAL
from actwarden.remote.client.backend import RemoteBackend


class RayGate(Gate):
    """A `Gate` whose workers run in actors, on each node of the current Ray cluster that has CPUs.

    The check, the tools, the approver, the trace and the audit log stay in this process. A session
    that finds all `sessions_per_actor` places taken on every actor raises PoolFull.
    """

    def __init__(
        self,
        policy: str | os.PathLike[str] | Policy = "default",
        *,
        actors_per_node: int = 1,
        sessions_per_actor: int = 64,
        **options: Any,
    ) -> None:
        if min(actors_per_node, sessions_per_actor) < 1:
            raise ValueError("actors_per_node and sessions_per_actor must be at least 1.")
        if not ray.is_initialized():
            raise RuntimeError("Call ray.init() before making a RayGate.")
        self._capacity = actors_per_node, sessions_per_actor
        super().__init__(policy, runner=LOCAL, **options)

    def _backend_maker(self) -> MakeBackend:
        return partial(RemoteBackend, partial(Nodes, *self._capacity))
