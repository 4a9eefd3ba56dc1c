"""The `process` check."""

from actwarden.rules import remedies
from actwarden.rules.check import Check

_NATIVE = ("system", "execv*", "posix_spawn*", "fork", "forkpty", "kill", "killpg")

CHECK = Check(
    id="process",
    summary="Starting or signalling a process",
    rationale="Another program is beyond the check's sight. Without `programs.allow` the "
    "kernel refuses it in any case; this check says so before the first line has run.",
    remedy=remedies.NO_PROCESSES,
    limits="Only the standard library's ways are known. Allowing this check does not lift the "
    "kernel's refusal; `programs.allow` does, and this check then denies nothing.",
    names=(
        *(f"{module}.{name}" for module in ("os", "posix") for name in _NATIVE),
        *("os.popen", "os.execl*", "os.spawnl*", "os.spawnv*", "os.startfile"),
        *("subprocess.Popen", "subprocess.run", "subprocess.call", "subprocess.check_*"),
        *("subprocess.get*output", "_posixsubprocess.fork_exec", "pty.spawn", "pty.fork"),
        *("multiprocessing.Process", "multiprocessing.Pool", "multiprocessing.pool.Pool"),
        *("multiprocessing.Manager", "concurrent.futures*.ProcessPoolExecutor"),
        *("asyncio*.create_subprocess_*", "*.subprocess_exec", "*.subprocess_shell"),
    ),
    message="{name} starts or signals a process.",
    accepted=(
        "import os\nos.listdir('.')",
        "from concurrent.futures import ThreadPoolExecutor",
        "import platform\nplatform.system()",
    ),
    rejected=(
        "import os\nos.system('ls')",
        "import subprocess\nsubprocess.run(['ls'])",
        "from concurrent.futures import ProcessPoolExecutor",
        "import os\nrun = getattr(os, 'popen')",
    ),
)
