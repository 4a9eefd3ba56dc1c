"""Real runners for the tests: behind a command, and listening on loopback."""

import contextlib
import os
import re
import subprocess
import sys
from types import SimpleNamespace

from support import eventually

STDIO = [sys.executable, "-m", "actwarden", "runner"]


@contextlib.contextmanager
def listening(folder, *options, port=0, **environment):
    """Gives its `url` and its `process`. Its temporary files go in `folder / "tmp"`."""
    (temporary := folder / "tmp").mkdir(exist_ok=True)
    with (log := folder / "runner.log").open("w") as said:
        process = subprocess.Popen(
            [*STDIO, "--listen", f"127.0.0.1:{port}", *map(str, options)],
            stderr=said,
            env=os.environ | {"TMPDIR": str(temporary)} | environment,
        )

    def url():
        assert process.poll() is None, log.read_text()
        return re.search(r"Listening on (ws\S+) with", log.read_text())

    try:
        yield SimpleNamespace(url=eventually(url, 120)[1], process=process, log=log)
    finally:
        process.terminate()
        process.wait()
