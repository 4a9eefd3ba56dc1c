"""The client in a Windows Python. run.py starts it, with ACTWARDEN_RUNNER naming a runner."""

import sys

collect_ignore_glob = [] if sys.platform == "win32" else ["*"]
