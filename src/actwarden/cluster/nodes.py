"""The runners of a Ray cluster, and the choice of one for a session."""

import threading
import time
from collections import Counter

import ray

from actwarden.cluster.actor import PATIENCE_SECONDS
from actwarden.cluster.transport import RayTransport
from actwarden.errors import PoolFull, SandboxUnavailable
from actwarden.remote.client.runner import RunnerClient
from actwarden.remote.connection import RunnerConnection
from actwarden.runtime_guard import CancelToken, Fault, StateLoss, protocol

_SURVEY_SECONDS = 10.0


class Nodes:
    """`Runners` in actors, on each node that has a CPU."""

    loss = StateLoss(node=True)

    def __init__(self, per_node: int, places: int, settings: protocol.Settings) -> None:
        self._per_node = per_node
        self._places = places
        self._settings = settings
        self._lock = threading.RLock()  # The garbage collector can release a place at any point.
        self._nodes: dict[RunnerClient, str] = {}
        self._sessions: Counter[RunnerClient] = Counter()
        self._next_survey = 0.0

    def fault(self, why: str) -> Fault:
        return Fault(f"was lost with its node ({why})")

    def unreachable(self, why: str) -> SandboxUnavailable:
        return SandboxUnavailable(
            f"No actor could be started on the Ray cluster: {why}.",
            "Install the same actwarden on every node, and see Ray's logs.",
        )

    def alive(self) -> list[RunnerClient]:
        with self._lock:
            if time.monotonic() >= self._next_survey or any(each.is_lost for each in self._nodes):
                self._survey()
            return [*self._nodes]

    def reserve(self, cancel_token: CancelToken) -> RunnerClient:
        """The one with the fewest sessions."""
        with self._lock:
            if time.monotonic() >= self._next_survey or not self._with_room():
                self._survey()
            if not (candidates := self._with_room()):
                raise PoolFull(
                    f"All {len(self._nodes) * self._places} places on the cluster are taken."
                )
            runner = min(candidates, key=self._sessions.__getitem__)
            self._sessions[runner] += 1
            return runner

    def release(self, runner: RunnerClient) -> None:
        with self._lock:
            self._sessions[runner] -= 1
            if not self._sessions[runner]:
                del self._sessions[runner]

    def to_leave(self) -> list[RunnerClient]:
        return [*self._nodes]

    def _with_room(self) -> list[RunnerClient]:
        return [n for n in self._nodes if not n.is_lost and self._sessions[n] < self._places]

    def _survey(self) -> None:
        """Nodes come and go, and an actor can die on one that lives."""
        if not ray.is_initialized():
            raise SandboxUnavailable("Ray has been shut down.", "Call ray.init() again.")
        self._next_survey = time.monotonic() + _SURVEY_SECONDS
        known = ray.nodes()  # type: ignore[no-untyped-call]
        usable = [n["NodeID"] for n in known if n["Alive"] and n["Resources"].get("CPU")]
        for runner, node in [*self._nodes.items()]:
            if runner.is_lost or node not in usable:
                runner.connection.close()
                del self._nodes[runner]
        for node in usable:
            for _ in range(self._per_node - [*self._nodes.values()].count(node)):
                connection = RunnerConnection(
                    RayTransport(node), patience=PATIENCE_SECONDS, first_patience=PATIENCE_SECONDS
                )
                self._nodes[RunnerClient(connection, self._settings)] = node
        if not self._nodes:
            raise SandboxUnavailable("The Ray cluster has no live node with a CPU.", "Add one.")
