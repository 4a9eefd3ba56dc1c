"""What must hold for any action and any policy."""

import ast
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actwarden import Effect, Gate, Policy
from actwarden.analyzers import Bindings, Root, analyze
from actwarden.analyzers.bandit_scan import titles

from support import policy, rules

FRAGMENTS = st.sampled_from(
    [
        *"()[]{}:;,.=*@\\#'\"\n\t\r\x0c\0 ",
        *["import ", "from ", "os", "x", "def ", "class ", "lambda ", " if ", " else ", " for "],
        *[" in ", " as ", "del ", "global ", "await ", "f'", "1", "\n    ", ":=", "\ud800", "é"],
        *["getattr(", "range(", "while ", "__import__(", "'os'", "**", "1e999", "break"],
    ]
)

MODULES = ["os", "json", "shutil", "socket", "pickle", "os.path", "itertools"]
MEMBERS = ["system", "loads", "copy", "count", "getcwd"]
BUILTINS = ["eval", "len", "open", "print"]
ALIASES = ["alias0", "alias1", "alias2"]
PATTERNS = [*MODULES, *BUILTINS, "os.system", "shutil.*", "*.loads", "*"]

callees = st.sampled_from(BUILTINS) | st.builds(
    "{}.{}".format, st.sampled_from(ALIASES), st.sampled_from(MEMBERS)
)


def wrapped(inner, templates):
    return st.builds(str.format, st.sampled_from(templates), inner, inner)


expressions = st.recursive(
    st.sampled_from(["1", "v", "'text'"]) | callees.map("{}()".format),
    lambda inner: (
        st.builds("{}({}, k={})".format, callees, inner, inner)
        | wrapped(
            inner,
            [
                *("({} + {})", "[{}, *[{}]]", "({} if {} else 0)", "(lambda p={}: {})", "v[{}:{}]"),
                *("[{} for i in [{}]]", "{{{}: {}}}", "({} or {})", "v.method({})({})"),
                'f"""{{({})}} {{1:{{({})}}}}"""',
            ],
        ).filter(lambda text: text.count('"""') < 3)
    ),
    max_leaves=4,
)


def block(template, expression, body):
    return template.format(expression, "\n".join(f"    {line}" for line in body.split("\n")))


BLOCKS = [
    *("if {}:\n{}", "for i in [{}]:\n{}", "while {}:\n{}", "def f(p={}):\n{}", "class C({}):\n{}"),
    *("with {} as w:\n{}", "try: {}\nfinally:\n{}", "@decorate({})\nasync def g():\n{}"),
    *("for i in range(40):\n    {}\n{}", "while True:\n    {}\n{}"),
]
statements = st.recursive(
    expressions
    | wrapped(expressions, ["v = {}; v += {}", "assert {}, {}", "v: {} = {}", "del v[{}], v[{}]"])
    | st.sampled_from(MODULES).map("import {} as unused".format)
    | st.sampled_from(MODULES).map("from {} import a as unused, b as unused".format),
    lambda inner: st.builds(block, st.sampled_from(BLOCKS), expressions, inner),
    max_leaves=3,
)


@st.composite
def programs(draw):
    header = [f"import {draw(st.sampled_from(MODULES))} as {alias}" for alias in ALIASES]
    return "\n".join([*header, *draw(st.lists(statements, min_size=1, max_size=3))])


STRICTEST = Gate(
    policy(
        "loops = { max_depth = 1, max_iterations = 100 }",
        "calls.deny = ['shutil.*', 'open']",
        *(f"checks.bandit.{test} = 'warn'" for test in titles()),
        extends="default",
    )
)


@settings(max_examples=300)
@given(st.lists(FRAGMENTS, max_size=14).map("".join) | st.text() | programs())
def test_any_text_gets_a_verdict_and_never_breaks_the_analyzer(text):
    assert "analyzer" not in rules(STRICTEST.check(text))


def oracle(source):
    """Right for programs that bind each alias once, at the top."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = [
        (n, a) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom) for a in n.names
    ]
    aliases = {alias.asname: alias.name for _, alias in imported}
    called = [ast.unparse(node.func).partition(".") for node in nodes if isinstance(node, ast.Call)]
    return (
        sorted(getattr(node, "module", alias.name) for node, alias in imported),
        sorted(
            aliases.get(head, head) + dot + rest
            for head, dot, rest in called
            if head in [*BUILTINS, *ALIASES, "range"]
        ),
    )


@given(programs())
def test_the_imports_and_calls_are_those_that_a_simple_oracle_finds(source):
    facts = analyze(source, Bindings(), lambda *_: None, lambda *_: False)
    calls = [
        meaning.name
        for reference in facts.references
        for meaning in reference.meanings
        if reference.called and meaning.root is not Root.UNKNOWN
    ]
    assert (sorted(each.module for each in facts.imports), sorted(calls)) == oracle(source)


def judged(source):
    return {(f.rule, f.name, f.effect) for f in STRICTEST.check(source).findings}


@given(programs(), st.permutations(["os", "json", "é", "\uff58", "shutil", "_"]))
def test_renaming_an_alias_never_changes_a_verdict(source, names):
    renamed = re.sub(r"alias(\d)", lambda match: names[int(match[1])], source)
    assert judged(renamed) == judged(source)


@pytest.mark.slow
@given(programs(), st.sampled_from(["\n", "\r\n", "  # note\n\n"]), st.sampled_from(["\t", "  "]))
def test_reformatting_never_changes_a_verdict(source, ending, indent):
    spaced = source.replace("    ", indent).replace("(", "( ").replace(".", " . ")
    assert judged(spaced.replace("\n", ending)) == judged(source)
    assert judged(ast.unparse(ast.parse(source))) == judged(source)


denials = st.builds(
    str.format,
    st.sampled_from(
        [
            "imports.deny = ['{0}']",
            "calls.deny = ['{0}']",
            "calls.default = 'deny'",
            "loops.max_depth = 1",
            "[[rules]]\nid = 'ID'\neffect = '{1}'\ncall = '{0}'",
            "[[rules]]\nid = 'ID'\neffect = '{1}'\nimport = '{0}'",
        ]
    ),
    st.sampled_from(PATTERNS),
    st.sampled_from(["warn", "ask", "deny"]),
)


PARENTS = {name: Gate(name) for name in ("kernel-only", "default")}


@given(programs(), st.sampled_from([*PARENTS]), st.lists(denials, max_size=3))
def test_adding_a_denial_never_allows_more(tmp_path_factory, source, parent, added):
    folder = tmp_path_factory.mktemp("layers")
    effects = [PARENTS[parent].check(source).effect]
    for number, denial in enumerate(added):
        child = folder / f"{number}.toml"
        child.write_text(f"extends = '{parent}'\n" + denial.replace("ID", f"rule{number}"))
        effects.append(Gate(Policy.load(parent := child)).check(source).effect)
    assert effects == sorted(effects, key=list(Effect).index)


numbers = st.recursive(
    st.sampled_from(["i", "1", "len(log)", "6 // (i - 2)", "note(i)"]),
    lambda inner: wrapped(
        inner,
        [
            "sum([{} for i in range(3) if {}])",
            "sum(\n{} for j in 'ab' for i in [0, {}])",
            "len({{{}: {} for i in (0, 1)}})",
            "next(({} for i in range(9) if {}), 0)",
        ],
    ),
    max_leaves=3,
)
LOOPS = [
    "for i in range({} % 4):\n{}",
    "for i in range(3):\n    if {} % 2: continue\n{}\nelse: note(7)",
    "while note(i) and len(log) < 40:\n    if {} == 2: break\n{}\nelse: note(8)",
    "try:\n    note({})\n{}\nexcept ZeroDivisionError: note(9)",
    "def g():\n    global i\n    for i in (1, 3): yield {}\nfor i in g():\n{}",
    "class C:\n    i = {}\n{}",
]
looping = st.recursive(
    numbers.map("note({})".format),
    lambda inner: st.builds(block, st.sampled_from(LOOPS), numbers, inner),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def plain_and_counted():
    with Gate(policy()) as plain, Gate(policy("loops.max_iterations = 10_000_000")) as counted:
        yield plain, counted


@pytest.mark.slow
@given(st.lists(looping, min_size=1, max_size=2))
def test_counted_loops_give_the_same_results(plain_and_counted, parts):
    start = "import sys\nlog, i = [], 1\n"
    start += "def note(n): log.append(n); print(n, sys._getframe(1).f_lineno); return n + 1"
    code = "\n".join([start, *parts, "log, dir()"])
    plain, counted = (gate.run(code) for gate in plain_and_counted)
    assert plain.findings == ()
    assert (counted.status, counted.observation) == (plain.status, plain.observation)
