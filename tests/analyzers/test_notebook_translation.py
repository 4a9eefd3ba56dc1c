"""Magics become plain Python, line for line."""

import ast
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actwarden.analyzers import SourceRejected
from actwarden.analyzers.notebook import to_python
from actwarden.runtime_guard.worker.magics import Magics


def refusal(cell):
    with pytest.raises(SourceRejected) as raised:
        to_python(cell)
    return raised.value.finding


def command_of(cell, **variables):
    """The command that the cell would start, and whether the check can read it as a literal."""
    (call,) = [
        node
        for node in ast.walk(ast.parse(to_python(cell, variables)))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "run"
    ]
    code = compile(ast.Expression(call.args[0]), "", "eval")
    command = eval(code, {"__notebook__": Magics("."), **variables})
    return command, isinstance(call.args[0], ast.Constant)


@pytest.mark.parametrize(
    "code",
    [
        "x = (7\n% 4\n!= 0)",
        "x = 7 \\\n  % 4",
        "x = [  # ]\n1\n% 2]",
        "x = '''\n!ls\n%time 1\ny = !ls\n'''",
        'x = r"""\\"""\n!ls\n"""',
        "x = '''a\"\"\"''\n!ls\n'''",
        "x = 'a\\\n!ls'",
        "x = 'y = !ls'  # z = %time 1",
        "x = ')', (1\n% 2)",
        "print(f'{x=!r}')",
        "pip = 1\npip_install = pip % 2",
        "# %% a cell marker\n# !ls",
    ],
)
def test_plain_python_stays_as_it_is(code):
    ast.parse(code)
    assert to_python(code) == code


@pytest.mark.parametrize(
    "cell",
    [
        "!echo it's (\n",
        "!echo a \\\n  b \\\n  c\n",
        "if x:\n\t!ls\nelse:\n    a, b = !ls\n",
        "def f():\n    %matplotlib inline  # for plots\n",
        "x: list = !ls\nd['='] = %pwd\n",
        "%time y = f(1,\n  2)  # slow\n",
        "y = %time f('é',\n  '''\n!''')  # slow\n",
        "%timeit -n 1 -r1 for i in 1, 2: f(i)\n",
        "%time for i in x: f(i); g(i)\n",
        "# first\n\n%%time\n!ls\n",
        "%%timeit -n 2\nif x:\n\ty = '''\n'''\n",
        "pip install a\n!pip install b && pip install c; ls\n",
    ],
)
def test_each_line_stays_where_it_was(cell):
    python = to_python(f"{cell}marker")
    (marker,) = [n for n in ast.walk(ast.parse(python)) if getattr(n, "id", "") == "marker"]
    assert marker.lineno == cell.count("\n") + 1 == len(python.split("\n"))
    assert to_python(python) == python


@pytest.mark.parametrize(
    ("written", "command"),
    [
        ('cat {name} $name ${name} "$name" $name.txt', 'cat a a a "a" a.txt'),
        (
            "echo {d['k']} {d[\"k\"] + 1} { name.upper() } {d['k']:.1f} {name!r}",
            "echo 1 2 A 1.0 'a'",
        ),
        ("echo '{name}' '$name' \"it's $name\" \\$name", "echo 'a' '$name' \"it's a\" \\$name"),
        ("echo {{name}} $$name {name} $HOME {} '''\\n", "echo {name} $name a $HOME {} '''\\n"),
        ("{o.program} -V", "python -V"),
    ],
)
def test_variables_are_filled_in(written, command):
    variables = {"name": "a", "d": {"k": 1}, "o": types.SimpleNamespace(program="python")}
    assert command_of(f"!{written}", **variables) == (command, False)


@pytest.mark.parametrize(
    "command",
    [
        "echo $HOME ${HOME} ${name:-x} $1 $$ $(date)",
        "awk '{print $1}' f; awk '{print}' f; awk '{name += 1}'",
        "find . -exec wc {} \\; ; echo {1..3} {name,b}; grep -E '[0-9]{3}'",
        """echo '{"a": {"name": 1}}'""",
        "for f in *; do echo $f $in {in}; done",
    ],
)
def test_what_names_no_variable_is_left_to_the_shell_as_a_literal(command):
    assert command_of(f"print(f'', x.f in y)\n!{command}", name="a") == (command, True)


def test_a_word_that_only_looks_like_a_variable_is_left_to_the_shell():
    assert command_of("plot(x=1)\n!echo $x") == ("echo $x", False)


def test_a_script_is_one_literal_with_nothing_filled_in():
    command, _ = command_of("%%bash\necho $x {x}\n!ls", x=1)
    assert command == ["bash", "-c", "echo $x {x}\n!ls\n"]


@pytest.mark.parametrize(
    ("cell", "line", "says"),
    [
        ("x = 1\n%load_ext autoreload", 2, "The magic %load_ext is not available."),
        ("%timit f()", 1, "did you mean '%timeit'?"),
        ("%%capture\nx = 1", 1, "The magic %%capture is not available"),
        ("%pip uninstall x", 1, "%pip uninstall x is not available"),
        ("%matplotlib inline; import socket", 1, "is not available"),
        ("x = 1\n%%time\ny = 2", 2, "only on the first line"),
        ("%%writefile\ntext", 1, "needs the name of a file"),
        ("%%bash --bg\nls", 1, "alone on its line"),
        ("%%timeit x = 1\nx", 1, "takes only -n"),
        ("%time", 1, "has no code"),
        ("%time a) + (b)", 1, "not valid Python"),
        ("%time while x: pass", 1, "no compound statement"),
        ("%timeit for i in x: break", 1, "cannot repeat a loop"),
        ("%timeit -n 0 f()", 1, "above 0"),
        ("y = %time x = 1", 1, "only for a plain expression"),
        pytest.param("%time " + "-" * 9000 + "1", 1, "very long", id="deep"),
        pytest.param("\n!" + "a" * 40_000, 2, "at most 32,768", id="long"),
    ],
)
def test_what_cannot_be_translated_is_refused_with_its_line(cell, line, says):
    finding = refusal(cell)
    assert (finding.rule, finding.line) == ("syntax", line)
    assert says in finding.message


def test_the_translation_is_held_to_the_size_limit():
    assert refusal("!a\n" * 5000).rule == "source.size"


PIECES = [
    *"!%{}$'\"\\#=(); \n",
    "x",
    "é",
    "%time ",
    "%timeit ",
    "%%",
    "time",
    "pip install",
    "%cd ",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_refused_or_keeps_its_lines(text):
    for cell in (text, f"!{text}"):
        try:
            python = to_python(cell, ["x"])
        except SourceRejected:
            continue
        assert python.count("\n") == cell.count("\n")
        if cell[:1] == "!" and "\n" not in cell:
            ast.parse(python)
