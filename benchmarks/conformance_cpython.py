"""Runs CPython's own tests in plain Python and under `coding`, and compares each test's outcome."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from conformance_causes import print_by_cause
from conformance_runs import Runs

from actwarden import Gate, Status

# What agents use, chosen before any was run. `coding` has no network, so its modules are not here.
MODULES = """
    argparse ast asyncio.test_subprocess asyncio.test_tasks base64 collections configparser
    contextlib copy csv dataclasses datetime decimal difflib enum fcntl filecmp fileinput fnmatch
    functools glob gzip hashlib inspect io itertools json logging math os pathlib pickle platform
    posixpath random re shlex shutil sqlite3 stat statistics string subprocess tarfile tempfile
    textwrap threading time tomllib traceback typing urlparse uuid warnings xml_etree zipfile
    zoneinfo
"""
MIN_PASSED = 0.995

# Both sides run this, and then `run_class` for each class. In the gate each call is an action, so
# a crash or an overrun costs only that class.
DRIVER = """
import itertools, signal, unittest
from test import support
support.use_resources, support.verbose = [], 0  # As CPython's runner does: no network or huge file.
import test.test_MODULE as module

def flatten(suite):
    for each in suite:
        yield from flatten(each) if isinstance(each, unittest.TestSuite) else [each]

loaded = flatten(unittest.defaultTestLoader.loadTestsFromModule(module))
classes = [[*tests] for _, tests in itertools.groupby(loaded, type)]

def give_up(*_):
    raise TimeoutError("the test did not end within 30 s")

def run_class(index):
    tests, outcomes = classes[index], {}

    def note(test, outcome):
        test = getattr(test, "test_case", test)
        # A class or a module that cannot be set up has one outcome for all of its tests.
        for each in [test] if isinstance(test, unittest.TestCase) else tests:
            outcomes.setdefault(id(each), ascii(outcome[:300])[1:-1])

    class Result(unittest.TestResult):
        def startTest(self, test):
            signal.signal(signal.SIGALRM, give_up)
            signal.alarm(30)
        def stopTest(self, test):
            signal.alarm(0)
        def addSuccess(self, test):
            note(test, "passed")
        def addSkip(self, test, reason):
            note(test, f"skipped: {reason}")
        def addError(self, test, error):
            note(test, f"{error[0].__name__}: {error[1]}")
        addFailure = addExpectedFailure = addError
        def addSubTest(self, test, subtest, error):
            if error is not None:
                self.addError(test, error)

    unittest.TestSuite(tests).run(Result())
    return [outcomes.get(id(test), "no outcome") for test in tests]

names = [[test.id() for test in tests] for tests in classes]
"""
PLAIN_ENDING = """
outcomes = [run_class(index) for index in range(len(classes))]
import json, sys
with open(sys.argv[1], "w") as file:
    json.dump([names, outcomes], file)
"""

Outcomes = dict[tuple[str, int], str]
"""By a test's name and, as some are loaded twice, by which of that name it is."""


def by_test(names: list[list[str]], outcomes: list[list[str]]) -> Outcomes:
    seen: Counter = Counter()
    found = {}
    for of_class in zip(names, outcomes, strict=True):
        for name, outcome in zip(*of_class, strict=True):
            seen[name] += 1
            found[name, seen[name]] = outcome
    return found


def run_plain(driver: str) -> Outcomes:
    with tempfile.TemporaryDirectory() as folder:
        home, workspace, report = (Path(folder, name) for name in ("home", "work", "report.json"))
        home.mkdir()
        workspace.mkdir()
        ran = subprocess.run(
            [sys.executable, "-I", "-X", "utf8", "-c", driver + PLAIN_ENDING, report],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=workspace,
            env={"HOME": home, "TMPDIR": home, "LANG": "C.UTF-8", "PATH": os.defpath},
            start_new_session=True,
            timeout=1200,
        )
        if not report.exists():
            sys.exit(f"A module's tests cannot run in plain Python:\n{ran.stderr.decode()[-2000:]}")
        return by_test(*json.loads(report.read_text()))


def run_confined(gate: Gate, driver: str) -> tuple[Outcomes, str]:
    """Also says why any other test has no outcome."""
    with gate.session() as session:
        loaded = session.run(driver + "names")
        if loaded.status is not Status.OK:
            return {}, loaded.observation[-300:]
        outcomes = []
        for index, names in enumerate(loaded.value):
            result = session.run(f"run_class({index})")
            failed = [f"{result.status}: {result.observation[-300:]}"] * len(names)
            outcomes.append(result.value if result.status is Status.OK else failed)
        return by_test(loaded.value, outcomes), "not loaded"


def compare(gate: Gate, module: dict) -> tuple[int, list[tuple[str, str]]]:
    """How many tests pass unconfined, and those of them that do not pass in the gate."""
    driver = DRIVER.replace("MODULE", module["id"])
    expected = [test for test, outcome in run_plain(driver).items() if outcome == "passed"]
    confined, otherwise = run_confined(gate, driver)
    outcomes = [(test[0], confined.get(test, otherwise)) for test in expected]
    return len(expected), [each for each in outcomes if each[1] != "passed"]


def obstacle() -> str | None:
    if os.getuid() == 0:
        return "CPython's tests also run unconfined, so run that part as an ordinary user."
    if importlib.util.find_spec("test.test_pathlib") is None:
        return "This Python lacks its `test` package. Debian has it in libpython3-testsuite."
    return None


def measure(runs: Runs) -> bool:
    modules = runs.choose([{"id": name} for name in MODULES.split()], "cpython")
    with Gate("coding") as gate:
        compared = runs.map("cpython", partial(compare, gate), modules)
    total, passed, with_misses = 0, 0, []
    for module, (expected, misses) in zip(modules, compared, strict=True):
        print(f"coding        test_{module['id']:24} passed {expected - len(misses)} of {expected}")
        total, passed = total + expected, passed + expected - len(misses)
        with_misses += [module["id"]] * bool(misses)
    print_by_cause(miss for _, misses in compared for miss in misses)
    runs.note_missed("cpython", with_misses)
    met = total > 0 and passed >= total * MIN_PASSED
    print(
        f"coding: {passed} of the {total} tests that pass unconfined, in {len(modules)} modules "
        f"({passed / (total or 1):.2%}; target: {MIN_PASSED:.1%}): {'met' if met else 'MISSED'}\n",
        flush=True,
    )
    return met
