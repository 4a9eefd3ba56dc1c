"""The client needs nothing that is Linux's own. This imitates a Mac; it is no run on one."""

import json

import pytest
from web import grant, serving

from support import python

CLIENT = """
# These choose their parts by the platform as they load.
import asyncio, ctypes, subprocess, sysconfig, urllib.request, uuid
sysconfig.get_config_vars()

import errno, fcntl, importlib.abc, json, os, re, select, selectors, signal, socket, sys

LINUX_NAMES = re.compile(
    "eventfd.*|sched_[gs]etaffinity|pidfd_.*|P_PIDFD|splice|copy_file_range|memfd_create|pipe2|"
    "fdatasync|posix_fa.*|getrandom|.*xattr|[gs]etres[ug]id|unshare|setns|timerfd_.*|"
    "O_(TMPFILE|PATH|DIRECT|NOATIME|LARGEFILE)|e?poll|E?POLL.*|sig(timedwait|waitinfo)|SIGRT.*|"
    "MSG_(CMSG_CLOEXEC|NOSIGNAL|MORE)|SO_(PEERCRED|PASSCRED)|SOCK_(CLOEXEC|NONBLOCK)|"
    "TCP_(KEEPIDLE|CORK|QUICKACK|USER_TIMEOUT)|AF_NETLINK|F_(SETSIG|.ETPIPE_SZ|.ETLEASE)"
)
for module in (os, select, signal, socket, fcntl):
    for name in filter(LINUX_NAMES.fullmatch, dir(module)):
        delattr(module, name)
sys.platform, errno.ECONNREFUSED = "darwin", 61
selectors.DefaultSelector = selectors.SelectSelector

LINUX_MODULES = re.compile(
    r"fcntl|resource|pyseccomp|actwarden.remote.runner|actwarden.runtime_guard."
    # But for a table of refusals, and the judging of paths.
    r"(fork_server|worker|kernel\\.(?!syscalls$).*|monitor\\.(?!grants$).*)"
)

class WithoutLinux(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *_):
        if LINUX_MODULES.fullmatch(name):
            raise ImportError(f"{name} is Linux's own")

sys.meta_path.insert(0, WithoutLinux())
del sys.modules["fcntl"]

from actwarden import Gate, Policy, SessionPool
from actwarden.audit import History

def refuse():
    raise OSError(errno.ECONNREFUSED, "refused")

policy, url = Policy.loads(sys.argv[1]), sys.argv[2]
runner = [sys.executable, "-m", "actwarden", "runner"]
tools = {"double": lambda n: 2 * n, "refuse": refuse, "read": lambda path: None}
found = {}
with Gate(policy, runner=runner, tools=tools) as gate, gate.session() as session:
    for name, code in {
        "tool": "x = double(21)\\nx",
        "error": "try: refuse()\\nexcept OSError as error: n = error.errno\\nn",
        "request": f"import urllib.request\\nurllib.request.urlopen('{url}/').read().decode()",
    }.items():
        found[name] = session.run(code).value
    found["other case"] = session.run("read('/srv/KEYS/a')").status

sys.modules["fcntl"] = fcntl  # A Mac has flock, for the log and the store.
with Gate(runner=runner, audit_log="log") as gate:
    for code in ("x = 7", "x"):
        with SessionPool(gate, store="store") as pool, pool.use("a") as session:
            found["kept"] = session.run(code).value
    SessionPool(gate, store="store").discard("a")
found["logged"], found["left"] = [each.status for each in History("log")], os.listdir("store")
print(json.dumps(found))
"""
POLICY = """
extends = "kernel-only"
rules = [{ id = "keys", effect = "deny", tool = "read", when.path.path_under = "/srv/keys" }]
"""


@pytest.mark.slow
def test_a_client_without_linux_runs_actions_on_a_runner(tmp_path):
    with serving() as server:
        ran = python(CLIENT, POLICY + grant(f"{server.url}/*"), server.url, cwd=tmp_path)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert json.loads(ran.stdout) == {
        "tool": 42,
        "error": 111,
        "request": "hello",
        "other case": "denied",
        "kept": 7,
        "logged": ["ok", "ok"],
        "left": [],
    }
