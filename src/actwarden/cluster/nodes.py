"""The caller's hold on the actors, and the choice of one for a session."""

import contextlib
import threading
import time
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actwarden.cluster.actor import NodeActor
from actwarden.errors import PoolFull, SandboxUnavailable
from actwarden.runtime_guard import protocol

# Each line to the proxy keeps up to two calls waiting, which must not hold up any other call.
_OPTIONS: dict[str, Any] = {"num_cpus": 0, "max_concurrency": 100_000}
_Actor: Any = ray.remote(**_OPTIONS)(NodeActor)
# The longest that any call but a wait for an action takes: that of a fork server's start.
_PATIENCE_SECONDS = 330.0
_SLICE_SECONDS = 1.0
_SURVEY_SECONDS = 10.0


class NodeLost(Exception):
    pass


class Node:
    """One actor. Once a call to it has failed, it is never used again."""

    def __init__(self, identity: str, settings: protocol.Settings) -> None:
        self.identity = identity
        self.sessions = 0
        self.lost = False
        there = NodeAffinitySchedulingStrategy(identity, soft=False)
        self._actor = _Actor.options(scheduling_strategy=there).remote(protocol.VERSION, settings)

    def tell(self, method: str, *arguments: object) -> Any:
        """Gives what `answer` takes. Without Ray running, a call would start a new one."""
        if not self.lost and ray.is_initialized():
            with contextlib.suppress(Exception):  # An actor of an earlier Ray, for one.
                return getattr(self._actor, method).remote(*arguments)
        self.give_up()
        return None

    def ask(self, method: str, *arguments: object) -> Any:
        """Raises what the method raised, or NodeLost."""
        return self.answer(self.tell(method, *arguments))

    def answer(self, reference: Any) -> Any:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        # In slices, as `ray.shutdown` may not end a wait.
        while reference is not None and ray.is_initialized() and time.monotonic() < deadline:
            try:
                return ray.get(reference, timeout=_SLICE_SECONDS)
            except RayTaskError as error:
                raise error.cause from None
            except GetTimeoutError:
                continue
            except Exception:
                break
            except SystemExit:  # From `ray.shutdown`, unless it is from a signal handler.
                if threading.current_thread() is threading.main_thread() and ray.is_initialized():
                    raise
                break
        self.give_up()
        raise NodeLost

    def give_up(self) -> None:
        """If it is only out of reach, its workers must not run on."""
        was_lost, self.lost = self.lost, True
        if not was_lost and ray.is_initialized():
            with contextlib.suppress(Exception):
                ray.kill(self._actor)


class Nodes:
    """Thread-safe."""

    def __init__(self, per_node: int, places: int, settings: protocol.Settings) -> None:
        self._per_node = per_node
        self._places = places
        self._settings = settings
        self._lock = threading.RLock()  # The garbage collector can release a place at any point.
        self._nodes: list[Node] = []
        self._next_survey = 0.0

    def alive(self) -> list[Node]:
        with self._lock:
            self._survey()
            return list(self._nodes)

    def reserve(self) -> Node:
        """The one with the fewest sessions."""
        with self._lock:
            if time.monotonic() >= self._next_survey or not self._with_room():
                self._survey()
            if not (candidates := self._with_room()):
                raise PoolFull(
                    f"All {len(self._nodes) * self._places} places on the cluster are taken."
                )
            node = min(candidates, key=lambda each: each.sessions)
            node.sessions += 1
            return node

    def release(self, node: Node) -> None:
        with self._lock:
            node.sessions -= 1

    def close(self) -> None:
        with self._lock:
            nodes, self._nodes = [each for each in self._nodes if not each.lost], []
        for node, closing in [(node, node.tell("close")) for node in nodes]:
            with contextlib.suppress(NodeLost):
                node.answer(closing)
                node.give_up()

    def _with_room(self) -> list[Node]:
        return [each for each in self._nodes if not each.lost and each.sessions < self._places]

    def _survey(self) -> None:
        """Nodes come and go, and an actor can die on one that lives."""
        if not ray.is_initialized():
            raise SandboxUnavailable("Ray has been shut down.", "Call ray.init() again.")
        self._next_survey = time.monotonic() + _SURVEY_SECONDS
        known = ray.nodes()  # type: ignore[no-untyped-call]
        usable = [n["NodeID"] for n in known if n["Alive"] and n["Resources"].get("CPU")]
        for node in self._nodes:
            node.lost |= node.identity not in usable
        self._nodes = [each for each in self._nodes if not each.lost]
        for identity in usable:
            missing = self._per_node - sum(each.identity == identity for each in self._nodes)
            self._nodes += [Node(identity, self._settings) for _ in range(missing)]
        if not self._nodes:
            raise SandboxUnavailable("The Ray cluster has no live node with a CPU.", "Add one.")
