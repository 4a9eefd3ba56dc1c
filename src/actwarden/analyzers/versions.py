"""The versions of Python for which syntax can be judged."""

import sys

PythonVersion = tuple[int, int]

OLDEST: PythonVersion = (3, 11)
NEWEST: PythonVersion = (3, 14)
"""The last whose new syntax an older Python can check."""
OWN: PythonVersion = sys.version_info[:2]
