"""Under `runtime.notebook`, a notebook's habits work, and the policy still decides."""

import re
from importlib import metadata

import pytest

from actwarden import PolicyWarning

from support import rules, value_of

NOTEBOOK = "runtime.notebook = true"
ONLY_PYTHON = "programs.allow = ['python']"
PER_LOOP = r"[\d.]+ .?s ± [\d.]+ .?s per loop \(mean ± std\. dev\. of {} runs?, {} loops? each\)\n"


@pytest.fixture
def notebook(open_session):
    return open_session(NOTEBOOK, extends="default")


@pytest.fixture
def shell(open_session):
    return open_session(NOTEBOOK, "programs.allow = ['*']", extends="default")


def printed(session, code):
    result = session.run(code)
    assert result.status == "ok", result.observation
    return result.stdout


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("%time 6 * 7", 42),
        ("x = %time 6 * 7\nx", 42),
        ("%time x = 6; x *= 7\nx", 42),
        ("x = 0\n%time for i in range(7): x += 6\nx", 42),
        ("def f(n):\n    %time n *= 7\n    return n\nf(6)", 42),
        ("import asyncio\n%time await asyncio.sleep(0, 42)", 42),
        ("%%time\nx = 6\nx * 7", 42),
    ],
)
def test_time_runs_the_code_once_and_keeps_its_value(notebook, cell, value):
    result = notebook.run(cell)
    assert result.value == value
    assert re.fullmatch(r"CPU times: user .*\nWall time: [\d.]+ .?s\n", result.stdout)
    assert printed(notebook, "1") == ""


@pytest.mark.parametrize(
    "cell",
    [
        "%timeit -n 3 -r 2 x.append(1)",
        "%timeit -n3 -r2 x += [1]",
        "%timeit -n 3 -r 2 for i in [1]: x.append(i)",
        "%%timeit -n 3 -r 2\nx.append(len('''\n'''))",
    ],
)
def test_timeit_repeats_as_it_is_told(notebook, cell):
    value_of(notebook, "x = []")
    assert re.fullmatch(PER_LOOP.format(2, 3), printed(notebook, cell))
    assert value_of(notebook, "x") == [1] * 6


def test_timeit_chooses_how_often_to_loop_and_can_give_its_result(notebook):
    result = notebook.run(
        "t = %timeit -q -o -r 2 1 + 1\nt.loops, len(t.timings), t.best <= t.worst"
    )
    assert (result.stdout, result.value[0] > 1, result.value[1:]) == ("", True, (2, True))


@pytest.mark.parametrize(
    "magic",
    ["%time eval('1')", "y = %timeit -o eval('1')", "%timeit y = eval('1')", "%cd {eval(x)}"],
)
def test_the_check_sees_the_python_in_a_magic(notebook, magic):
    result = notebook.run(f"%%time\nx = print('ran')\n{magic}")
    assert [(each.rule, each.line) for each in result.findings] == [("dynamic-code", 3)]
    assert (result.status, result.stdout) == ("denied", "")


@pytest.mark.parametrize(
    ("cell", "call"), [("%cd a", "os.chdir"), ("%env", "os.environ"), ("%%writefile a\n", "open")]
)
def test_a_magic_is_held_to_the_rules_on_calls(open_session, cell, call):
    session = open_session(NOTEBOOK, "calls.deny = ['os.chdir', 'os.environ', 'open']")
    assert [(f.rule, f.name) for f in session.check(cell).findings] == [("calls.deny", call)]


def test_a_traceback_has_the_cells_own_line_numbers(notebook):
    cell = "%matplotlib inline\n%env A=\\\n1\ndef f():\n    %time 1 / 0\nf()"
    assert re.findall(r"line (\d+)", notebook.run(cell).error.traceback) == ["6", "5"]


def test_cd_and_writefile(notebook):
    (folder := notebook.workspace / "my data").mkdir()
    value_of(notebook, "name = 'my data'")
    assert printed(notebook, "%cd {name}  # go").endswith("my data\n")
    text = "a = '''{name} $name\n!ls \\n'''\n"
    assert printed(notebook, f"%%writefile a.py\n{text}") == "Writing a.py\n"
    assert printed(notebook, "%%writefile -a 'a.py'\n  b") == "Appending to a.py\n"
    assert (folder / "a.py").read_text() == f"{text}  b\n"
    assert value_of(notebook, "a = %pwd\n%cd -\nb = %pwd\n%cd my data\n%cd\na == b + '/my data'")
    assert notebook.run("%cd absent").error.type == "FileNotFoundError"
    assert rules(notebook.run("%%writefile /etc/a\nb")) == ["files.write"]


def test_env(notebook):
    assert printed(notebook, "n = 2\n%env A=1=$n\n%env B b c") == "env: A=1=2\nenv: B=b c\n"
    assert value_of(notebook, "import os\nb = %env B\nall = %env\nos.getenv('A'), b, all['B']") == (
        "1=2",
        "b c",
        "b c",
    )


def test_underscore_is_the_last_value_unless_it_is_the_actions_own_function(notebook):
    assert notebook.run("_").error.type == "NameError"
    for code in ("for _ in range(3): pass", "len", "6", "print(1)"):
        value_of(notebook, code)
    assert value_of(notebook, "_ * 7") == 42
    value_of(notebook, "_ = str.upper\n1")
    assert value_of(notebook, "_('a')") == "A"


@pytest.mark.parametrize(
    "line",
    [
        "%pip install msgspec",
        "!pip install -q --upgrade msgspec 'LibCST>=1' pydantic[email]>=2 sqlite3  # needed",
        "!pip3 install -i https://example.com/simple msgspec > /dev/null 2>&1 || true",
        "import sys\n!{sys.executable} -m pip install msgspec 2>&1 | tail -1",
        "for name in ['msgspec']:\n    !python -m pip install {name}",
        "pip install -r requirements.txt",
    ],
)
def test_installing_what_is_there_succeeds_with_no_program(notebook, line):
    (notebook.workspace / "requirements.txt").write_text("# a\nmsgspec>0.1\n")
    result = notebook.run(f"{line}\n42")
    assert (result.value, result.stderr, result.findings) == (42, "", ())
    assert f"({metadata.version('msgspec')})" in result.stdout.splitlines()[0]


@pytest.mark.parametrize(
    ("wanted", "says"),
    [
        (
            "msgspec no-such-package",
            r"no-such-package is not installed\.\n.*What is there: .*numpy",
        ),
        ("msgspec==0.0.1", f"use msgspec {metadata.version('msgspec')}, which is there"),
        ("git+https://example.com/a.git", "is not installed"),
        ("-r absent.txt", "No such file"),
        ("", "no package was named"),
    ],
)
def test_installing_anything_else_says_what_is_there_and_goes_on(notebook, wanted, says):
    result = notebook.run(f"%pip install {wanted}\n42")
    assert (result.value, result.findings) == (42, ())
    assert re.search(says, result.stderr)


def test_packages_are_listed_with_no_program(notebook):
    result = notebook.run("%config InlineBackend.figure_format = 'retina'\n%pip list\n!pip freeze")
    version = metadata.version("msgspec")
    assert {f"msgspec {version}", f"msgspec=={version}"} <= {*result.stdout.splitlines()}
    assert (result.findings, result.programs) == ((), ())


def test_without_the_key_nothing_is_translated(session):
    assert rules(session.run("%time 1")) == ["syntax"]
    value_of(session, "1")
    assert [session.run(name).error.type for name in ("_", "__notebook__")] == ["NameError"] * 2


def test_a_wrapped_executor_is_never_given_a_translation(shared_gate):
    with pytest.warns(PolicyWarning, match="runtime.notebook"):
        execute = shared_gate(NOTEBOOK).wrap(lambda code: code, confined=True, on_refusal=rules)
    assert execute("%time 1") == ["syntax"]


@pytest.mark.parametrize(
    "cell",
    [
        "print('ran')\n!ls",
        "print('ran')\nx = !python -V | wc",
        "x = print('ran')\n!ls {x}",
        "print('ran')\n!pip install msgspec && ls",
        "\n%%bash\npython -V\nls",
    ],
)
def test_a_command_that_the_policy_does_not_allow_is_refused_before_anything_runs(
    open_session, cell
):
    result = open_session(NOTEBOOK, ONLY_PYTHON, extends="default").run(cell)
    assert (result.status, result.stdout) == ("denied", "")
    assert [(each.rule, each.line) for each in result.findings] == [("programs.allow", 2)]


def test_a_command_needs_no_grant_of_the_shell(open_session):
    session = open_session(NOTEBOOK, ONLY_PYTHON, extends="default")
    value_of(session, "%%writefile a.py\nprint(6 * 7)")
    assert printed(session, "!python a.py") == "42\n"


def test_a_command_prints_in_order_and_its_failure_does_not_end_the_action(shell):
    result = shell.run("n = 2\nprint(1)\n!echo {n} $n | tr 2 3; exit 4\nprint(5)\n!true")
    assert (result.status, result.stdout, result.value) == ("ok", "1\n3 3\n5\n", None)
    assert result.stderr == "The command ended with status 4.\n"


def test_a_commands_output_can_be_assigned(shell):
    assert value_of(shell, "x = !echo a; echo b >&2\nx, x.s, x.n") == (["a", "b"], "a b", "a\nb")


def test_a_script_that_fails_ends_the_action(shell):
    result = shell.run("%%bash\nfor n in {1..2}; do\n  echo $n\ndone\nexit 3")
    assert result.stdout == "1\n2\n"
    assert result.error.message == "Command 'bash' returned non-zero exit status 3."


@pytest.mark.slow
def test_a_wide_table_keeps_its_columns(notebook, session):
    code = "import pandas\npandas.DataFrame({f'column{n}': [n] for n in range(60)})"
    assert notebook.run(code).observation.splitlines()[0].count("column") == 60
    assert "column30" not in session.run(code).observation


@pytest.mark.parametrize(
    ("lines", "observation"),
    [
        (["a", *["b"] * 176, "c"], "a\nb\n[The line above was printed 176 times.]\nc"),
        (["a", "a", "b"] * 10 + ["a"], "a\na\nb\n[The 3 lines above were printed 10 times.]\na"),
        (["a"] * 9, "\n".join("a" * 9)),
    ],
)
def test_repeated_lines_are_folded_in_the_observation_only(notebook, session, lines, observation):
    code, whole = f"print(*{lines}, sep='\\n')", "\n".join(lines)
    result = notebook.run(code)
    assert (result.observation, result.stdout) == (observation, f"{whole}\n")
    assert session.run(code).observation == whole
