"""State that preloaded libraries set up once, and that each worker needs afresh."""

import sys
from typing import Any


def reseed() -> None:
    """Otherwise every session would draw the same numbers. `random` reseeds itself."""
    for name in ("numpy.random", "sympy.core.random"):
        if name in sys.modules:
            sys.modules[name].seed()


def forget_temporary_folder() -> None:
    tempfile: Any = sys.modules.get("tempfile")
    if tempfile is not None:
        tempfile.tempdir = None
