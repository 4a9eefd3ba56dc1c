"""Gates whose workers have a private view, or lack one as on a host without namespaces."""

import contextlib

import pytest

from actwarden import Gate
from actwarden.runtime_guard import support

from support import value_of

LIKE_CODING = (
    'programs.allow = ["*"]',
    'files = { aliases = ["/mnt/data", "/workspace"], metadata = true, undo = true }',
    "runtime.notebook = true",
)
"""Lines of policy for what `coding` does with files, without the seconds that it preloads for."""


@contextlib.contextmanager
def gate_with_view(has_view, policy):
    with Gate(policy) as gate:
        with pytest.MonkeyPatch.context() as patch:
            if not has_view:
                patch.setattr(support, "view_obstacle", lambda: "a test has turned it off")
            gate.run("1")  # A gate asks once, for its first worker.
        is_aliased = "os.path.exists('/mnt/data') and os.path.samefile('/mnt/data', '.')"
        assert value_of(gate, f"import os\n{is_aliased}") == has_view
        yield gate
