"""Counts the iterations of an action's own loops, for `loops.max_iterations`."""

import ast
import builtins
import itertools

from actwarden.runtime_guard.worker.host_connection import HostConnection

# No identifier, so that it can meet none of the action's names.
_TICK = "<iteration>"


class IterationCounter:
    """The count of iterations that the running action has made."""

    def __init__(self, most: int, host: HostConnection) -> None:
        self._most = most
        self._host = host

    def restart(self) -> None:
        """Functions from earlier actions draw on the new allowance too."""
        ticks = itertools.chain(itertools.repeat(True, self._most), iter(self._overrun, None))
        vars(builtins)[_TICK] = ticks.__next__

    def instrument(self, tree: ast.Module) -> None:
        """Each iteration then starts with a tick, which has the position of its loop."""
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.For | ast.AsyncFor | ast.While):
                node.body.insert(0, ast.copy_location(ast.Expr(_tick(node)), node))
            elif isinstance(node, ast.comprehension):
                node.ifs.insert(0, _tick(node.iter))

    def _overrun(self) -> bool:
        # The host answers only in audit mode. Otherwise it ends the action, past any `except`.
        if self._host.ask("iterations", ()) is None:
            stop_counting()
        return True


def stop_counting() -> None:
    """Until the next action, if it counts."""
    vars(builtins)[_TICK] = itertools.repeat(True).__next__


def _tick(place: ast.AST) -> ast.expr:
    name = ast.copy_location(ast.Name(_TICK, ast.Load()), place)
    return ast.copy_location(ast.Call(name, [], []), place)
