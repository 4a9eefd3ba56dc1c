"""Uses each dependency, and what differs between Pythons, once. It needs only the core and pytest.

`make test-versions` runs it on each supported Python, and at the lowest declared versions.
"""

import datetime
import decimal
import json
import subprocess
import sys

import pydantic
import pytest

from actwarden import Gate, Policy
from actwarden.audit import History

from support import SEGFAULT, policy, rules, value_of

from_3_12 = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs Python 3.12")
from_3_14 = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")


class Order(pydantic.BaseModel):
    item: str
    count: int


def order(item: str, count: int = 1) -> Order:
    return Order(item=item, count=count)


@pytest.fixture(scope="module")
def gate():
    with Gate("default", tools=[order]) as shared:
        yield shared


@pytest.fixture
def session(gate):
    with gate.session() as opened:
        yield opened


@pytest.fixture(scope="module")
def coding_gate():
    with Gate("coding") as shared:
        yield shared


@pytest.fixture
def coding(coding_gate):
    with coding_gate.session() as opened:
        yield opened


@pytest.fixture
def command(tmp_path):
    def run(*arguments, code=""):
        line = [sys.executable, "-m", "actwarden", *arguments]
        ran = subprocess.run(line, input=code, capture_output=True, text=True, cwd=tmp_path)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    return run


def test_every_protection_holds(command):
    checks = json.loads(command("doctor", "--format", "json"))["checks"]
    assert [each for each in checks if not each["holds"]] == []
    assert checks[-1]["name"] == "rollback"


def test_a_starter_policy_is_written_and_passes_its_tests(command):
    command("init")
    command("validate")
    assert "passed" in command("test")
    assert "budgets" in json.loads(command("schema"))["properties"]
    assert "doctor" in command("--help")


def test_a_run_is_recorded_and_read_back(command, tmp_path):
    records = ("--audit-log", "log", "--trace-file", "spans")
    assert command("run", "-", *records, code="import csv\n1 + 1") == "2\n"
    command("audit", "verify", "log")
    for name in ("log", "spans"):
        assert "csv" in command("learn", name, "--policy", "default")
        assert len([*History(tmp_path / name)]) == 1


def test_values_cross_in_both_directions(gate):
    sent = [2**70, -0.5, "é", b"\0", (None, True), {1: {2}}]
    sent += [decimal.Decimal("9.99"), datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)]
    with gate.session(variables={"sent": sent}) as session:
        assert value_of(session, "sent") == sent


def test_a_tool_is_called_with_checked_arguments(session):
    assert value_of(session, "order('tea', 2).count") == 2
    assert "count" in session.run("order('tea', 'many')").error.message


def test_top_level_await_and_threads(session):
    assert value_of(session, "import asyncio\nawait asyncio.to_thread(abs, -3)") == 3


def test_a_crash_is_rolled_back():
    with Gate("kernel-only") as gate, gate.session() as session:
        session.run("from concurrent import futures\npool = futures.ThreadPoolExecutor(1)")
        session.run("kept = pool.submit(abs, -1).result()")
        assert session.run(f"kept = 2\n{SEGFAULT}").state == "rolled_back"
        assert value_of(session, "kept, pool.submit(abs, -2).result()") == (1, 2)


def test_a_program_runs(coding):
    result = coding.run("import subprocess\nsubprocess.check_output(['echo', 'a'], text=True)")
    assert (result.value, [each.name for each in result.programs]) == ("a\n", ["echo"])


POOLS = {
    "multiprocessing": "multiprocessing.Pool(2)",
    "executor": "futures.ProcessPoolExecutor(2)",
    "child Pythons": "futures.ProcessPoolExecutor(1, multiprocessing.get_context('spawn'))",
}


@pytest.mark.parametrize("name", POOLS)
def test_a_pool_of_processes_works(coding, name):
    coding.run("import multiprocessing\nfrom concurrent import futures\ndef own(x): return -x")
    function = "abs" if name == "child Pythons" else "own"
    result = coding.run(f"with {POOLS[name]} as pool: got = [*pool.map({function}, [-1, -2])]\ngot")
    assert (result.value, result.findings, result.stderr) == ([1, 2], (), ""), result.observation


def test_a_child_python_can_have_a_pool(coding):
    script = "import multiprocessing as m\nwith m.Pool(1) as pool: print(pool.apply(abs, [-3]))"
    value_of(coding, f"%%writefile job.py\n{script}")
    assert coding.run("!python job.py").observation.strip() == "3"


def test_magics(coding):
    assert value_of(coding, "%env NAME=a\nsaid = !printenv NAME\n%time n = 2\n[*said] * n") == [
        "a",
        "a",
    ]


def test_undo_takes_back_files_and_variables(coding):
    value_of(coding, "from pathlib import Path\nx = Path('a').write_text('old')")
    value_of(coding, "x = Path('a').write_text('newer')\n!touch b")
    coding.undo()
    assert value_of(coding, "x, Path('a').read_text(), Path('b').exists()") == (3, "old", False)


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("import socket", "imports.allow"),
        ("import os\ngetattr(os, 'sys' + str('tem'))('true')", "process"),
        ("import builtins\ngetattr(builtins, 'ev' + str('al'))('1')", "dynamic-code"),
        ("x = 1\n" + "f'{x}' " * 501, "source.nesting"),
    ],
    ids=["import", "computed call", "computed eval", "nesting"],
)
def test_what_the_policy_refuses_is_refused(session, code, rule):
    result = session.run(code)
    assert (result.status, rules(result)) == ("denied", [rule])


def test_bandits_tests_run():
    gate = Gate(Policy.loads("imports.allow = ['ssl']"))
    assert rules(gate.check("import ssl\nssl._create_unverified_context()")) == ["bandit.B323"]


def test_strings_side_by_side_are_counted_only_while_they_are_side_by_side(session):
    assert value_of(session, "x = 1\nlen([" + "f'{x}' 'a', " * 501 + "])") == 501


@from_3_12
def test_type_parameters_and_nested_quotes(session):
    assert value_of(session, 'type N = int\ndef f[T](x: T): return f"{"a" * x}"\nf(2)') == "aa"


@from_3_14
def test_template_strings_side_by_side(session):
    assert value_of(session, 'x = 1\nboth = t"a" t"{x}"\nboth.strings, both.values') == (
        ("a", ""),
        (1,),
    )
    for hidden in ("t'a' t'{eval(\"1\")}'", "t'''{t'a' t'{1:{eval(\"1\")}}'}'''"):
        assert rules(session.run(hidden)) == ["dynamic-code"]


@from_3_14
def test_exceptions_without_brackets(session):
    assert value_of(session, "try: 1 / 0\nexcept KeyError, ArithmeticError: x = 1\nx") == 1


@from_3_14
def test_the_package_compression(session):
    code = "from compression import gzip\ngzip.decompress(gzip.compress(b'a'))"
    assert value_of(session, code) == b"a"
    computed = "import importlib\nimportlib.import_module('compression.' + str({!r})).__name__"
    with Gate(policy("imports.deny = ['gzip']")) as gate:
        assert rules(gate.run(computed.format("gzip"))) == ["imports.deny"]
        assert value_of(gate, computed.format("lzma")) == "compression.lzma"


def test_shutil_copies_a_file(session):
    code = "import shutil\nopen('a', 'w').write('text')\nopen(shutil.copy2('a', 'b')).read()"
    assert value_of(session, code) == "text"


@from_3_14
def test_a_path_is_copied_and_moved(session):
    session.run("from pathlib import Path\nPath('a').write_text('text')")
    assert value_of(session, "Path('a').copy('b').move('c').read_text()") == "text"
    assert value_of(session, "Path('a').copy('d', preserve_metadata=True).read_text()") == "text"
