"""The versions of Python for which syntax can be judged."""

import sys

Version = tuple[int, int]

OLDEST: Version = (3, 11)
NEWEST: Version = (3, 14)
"""The last whose new syntax an older Python can check."""
OWN: Version = sys.version_info[:2]
