"""A Python that has imported actwarden, and forks a copy of itself for each program it is sent.

The fixture `host` sends it one job a line, and reads back the exit status.
"""

import gc
import json
import os
import signal
import sys
import types

import actwarden.cli
import actwarden.gate  # noqa: F401


def next_job():
    """Returns only in a copy, which then runs and ends like any Python."""
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    sys.exit()


def run(code, arguments, cwd, environment, streams):
    signal.alarm(120)  # A program that hangs must not hold up the next.
    for number, path in enumerate(streams):
        with open(path, "r+b") as stream:
            os.dup2(stream.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    exec(code, vars(main))


gc.freeze()
run(*next_job())
