"""Times the audit commands on a small and a large log, and shows that their memory does not grow.

python benchmarks/audit_scale.py [--records N ...]
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

from msgspec.structs import replace

from actwarden.audit import History
from actwarden.telemetry.audit_log import AuditLog

EXAMPLE = Path(__file__).parent.parent / "examples/audit.py"
COMMANDS = {
    "verify": ["audit", "verify"],
    "show": ["audit", "show"],
    "report": ["audit", "report", "-o", "report.html"],
    "replay": ["audit", "replay", "--policy", "strict"],
    "learn": ["learn"],
}


def copies(history: History):
    """The example's records without end, each time as new sessions with code that is new."""
    actions = list(history)
    for number in itertools.count():
        for action in actions:
            code = f"{action.start.code}\n# {number}"
            start = replace(action.start, code=code, code_sha256=sha256(code.encode()).hexdigest())
            steps = [start, *action.approvals, *action.calls, *action.tool_results.values()]
            for step in (*steps, action.result):
                later = step.time + timedelta(seconds=30 * number)
                yield replace(step, session=f"{number:08x}{step.session[8:]}", time=later)


def measure(arguments: list[str], folder: str) -> tuple[float, float]:
    """Seconds, and the resident peak in MiB."""
    started, nowhere = time.perf_counter(), subprocess.DEVNULL
    command = [sys.executable, "-m", "actwarden", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=nowhere, stderr=nowhere)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, arguments
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, nargs="+", default=[100_000, 1_000_000])
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, EXAMPLE, "seed"], cwd=folder, check=True, capture_output=True
        )
        for records in parser.parse_args().records:
            seed, path = History(Path(folder, "seed")), Path(folder, f"log-{records}")
            seed.verify()
            log, started = AuditLog(path, None, seed.last_policy, False), time.perf_counter()
            for step in itertools.islice(copies(seed), records):
                log.append(step)
            each = (time.perf_counter() - started) / records * 1e6
            print(
                f"{records:,} records, {path.stat().st_size / 1e6:.0f} MB, {each:.0f} us to append"
            )
            for name, arguments in COMMANDS.items():
                seconds, memory = measure([*arguments, str(path)], folder)
                print(f"  {name:8} {seconds:7.1f} s {memory:6.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
