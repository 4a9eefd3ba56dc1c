import pytest

from actwarden import Gate

from support import policy, rules, value_of

LIMITED = Gate(policy("loops = { max_depth = 2, max_iterations = 1000 }", extends="default"))


def found(gate, code):
    return [(f.rule, f.effect, f.line) for f in gate.check(code).findings]


@pytest.mark.parametrize(
    ("code", "effect"),
    [
        ("while True: n = n // 2 if n % 2 else 3 * n + 1", "deny"),
        ("while not False: continue", "deny"),
        ("while 'yes':\n    def f(): return 1", "deny"),
        ("while True:\n    while x: break", "deny"),
        ("while True: pass\nelse: raise Stop", "deny"),
        ("import itertools as it; c = it.count(5)\nfor i, n in enumerate(c): pass", "deny"),
        ("from itertools import *\nfor n in cycle('ab'): pass", "deny"),
        ("import itertools\nfor n in itertools.repeat(1): pass", "deny"),
        ("import itertools\nsum(n for n in itertools.count())", "deny"),
        ("try:\n    while True: pass\nexcept BaseException: pass", "deny"),
        ("try:\n    while True: a, *b = b\nexcept ValueError: pass", "warn"),
        ("try:\n    while True: next(it)\nexcept StopIteration: pass", "allow"),
        ("while True:\n    try: step()\n    except Exception: pass", "warn"),
        ("while True: step()", "warn"),
        ("while True: await event", "warn"),
        ("while True: n = items[n]", "warn"),
        ("while True: n = 1 / n - 1", "warn"),
        ("import itertools\nfor n in itertools.count(): print(n)", "warn"),
        ("while True:\n    for a in b: pass\n    else: break", "allow"),
        ("def f():\n    while True:\n        for a in b: return a", "allow"),
        ("while True:\n    if x: raise ValueError", "allow"),
        ("import sys\nwhile True: sys.exit()", "allow"),
        ("while x: pass\nwhile 0: pass\nwhile None: pass", "allow"),
        ("import itertools\nfor n in zip(itertools.count(), 'ab'): pass", "allow"),
        ("import itertools\nfor n in itertools.repeat(1, 3): pass", "allow"),
        ("def count(): return [1]\nfor n in count(): pass", "allow"),
    ],
)
def test_an_endless_loop(gate, code, effect):
    expected = [] if effect == "allow" else [("endless-loop", effect)]
    assert [each[:2] for each in found(gate, code)] == expected


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("for a in s:\n  while b:\n    for c in s:\n      for d in s: pass", 3),
        ("for a in s:\n  [c for b in s for c in s]", 2),
        ("[[[0 for c in s] for b in s] for a in s]", 1),
        ("for a in s:\n  for b in s:\n    def f():\n      for c in s: pass", None),
        ("for a in [b for b in s for c in s]: pass\nelse: [0 for b in s for c in s]", None),
    ],
)
def test_depth(code, line):
    assert found(LIMITED, code) == ([("loops.max_depth", "deny", line)] if line else [])


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("for a in range(1001): print(a)", 1),
        ("for a in range(10**100): pass", 1),
        ("for a in enumerate(range(int(1e9), 0, -2)): pass", 1),
        ("for a in range(40):\n  for b in range(2 * 20): pass", 2),
        ("for a in range(2000):\n  for b in range(2000): pass", 1),
        ("for a in 'abc':\n  x = [b for b in range(400)]", 2),
        ("sum(a for a in range(40) for b in range(40))", 1),
        ("import itertools\nfor a in itertools.product(range(10), repeat=4): pass", 2),
        ("for a in range(10):\n  for b in range(100): pass", 2),
        ("for a in range(10):\n  for b in range(99): pass", None),
        ("for a in range(1000): pass", None),
        ("for a in range(10**9, 10**9 + 3): pass", None),
        ("for a in range(10**9):\n  if f(a): break", None),
        ("for a in range(40):\n  if a == 3:\n    for b in range(40): pass", None),
        ("for a in range(40):\n  if a: continue\n  for b in range(40): pass", None),
        ("for a in range(0):\n  for b in range(4000): pass", None),
        ("[b for a in range(40) if not a for b in range(40)]", None),
        ("any(a > 3 for a in range(10**9))", None),
        ("try:\n  for a in range(10**9): next(it)\nexcept StopIteration: pass", None),
        ("def range(n): return []\nfor a in range(10**9): pass", None),
        ("for a in range(9**9**9): pass\nfor a in range(1 << 10**12, 1 // 0, 0): pass", None),
    ],
)
def test_a_bound_that_is_plainly_over_budget(code, line):
    assert found(LIMITED, code) == ([("loops.max_iterations", "deny", line)] if line else [])


@pytest.fixture(scope="module")
def counted():
    with Gate(policy("loops.max_iterations = 100")) as gate:
        yield gate


@pytest.mark.parametrize(
    "loop",
    [
        "for i in range(n): pass",
        "while (n := n - 1) >= 0: continue",
        "[i for i in range(n) if False]",
        "{i: j for i in [0] for j in range(n - 1)}",
        "list(i for i in range(n))",
        "class A: items = [0 for _ in range(n)]",
        "async def g():\n    for i in range(n - n // 2): yield i\nasync for i in g(): pass",
    ],
)
def test_iterations_are_counted_exactly(counted, loop):
    assert rules(counted.run(f"n = 100\n{loop}")) == []
    result = counted.run(f"n = 101\n{loop}")
    assert (result.status, rules(result)) == ("over_budget", ["loops.max_iterations"])


def test_an_overrun_cannot_be_caught_and_is_rolled_back(counted):
    with counted.session() as session:
        session.run("x = 1\ndef spin(n):\n    for i in range(n): pass")
        code = "x = 2\nprint('before')\ntry:\n    spin(500)\nexcept BaseException:\n    print('on')"
        result = session.run(code)
        assert (result.state, result.stdout) == ("rolled_back", "before\n")
        assert "Stopped (loops.max_iterations, line 4)" in result.observation
        assert [value_of(session, "spin(90)\nx") for _ in range(2)] == [1, 1]


def test_a_librarys_loops_are_not_counted(counted):
    assert value_of(counted, "import statistics\nstatistics.mean(range(5001))") == 2500


def test_counting_leaves_tracebacks_and_names_as_they_are(counted, open_gate):
    code = "def f():\n    'doc'\n    for i in (1, 0):\n        [1 / i\n         for _ in 'a']\n"
    code += "print(f.__doc__, dir())\nf()"
    plain, instrumented = open_gate().run(code), counted.run(code)
    assert "line 4" in plain.observation
    assert instrumented.observation == plain.observation
