import pickle
import re

import pytest
from pydantic import ValidationError

from actwarden import Gate, Policy, PolicyError

PRESETS = ["strict", "default", "data-science", "notebook", "coding", "kernel-only"]
SAMPLE = '# caf\u00e9\n[imports]\nallow = ["math"]\n[budgets.action]\nwall_time = "2s"\n'
RULE = "[[rules]]\nid = 'x'\neffect = 'deny'\ntool = 't'\n"
WAIVER = "[[exceptions]]\nreason = 'why'\n"


def problems(text):
    with pytest.raises(PolicyError) as raised:
        Policy.loads(text)
    return raised.value.problems


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_runs_an_action(preset):
    with Gate(preset) as gate:
        assert gate.run("import math\nmath.factorial(5)").value == 120


def test_an_empty_policy_has_the_default_budgets_and_grants_no_import():
    empty = Policy.loads("")
    assert empty.budgets == Policy.load("default").budgets
    assert empty.budgets.action.wall_time == 30
    assert empty.budgets.session.memory == 2**30
    assert not Gate(empty).check("import math").allowed


def test_a_policy_is_immutable_and_can_be_pickled():
    policy = Policy.loads('extends = "default"\nruntime.env = { TZ = "UTC" }')
    with pytest.raises(ValidationError):
        policy.budgets.action.wall_time = 1
    assert pickle.loads(pickle.dumps(policy)) == policy


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("30s", 30), ("30 s", 30), ("250ms", 0.25), ("1.5m", 90), ("2H", 7200), ("unlimited", None)],
)
def test_durations(written, seconds):
    loaded = Policy.loads(f'budgets.action.wall_time = "{written}"')
    assert loaded.budgets.action.wall_time == seconds


@pytest.mark.parametrize(
    ("written", "size"),
    [
        ("1GiB", 2**30),
        ("1 GB", 10**9),
        ("512mb", 512 * 10**6),
        ("0.5KiB", 512),
        ("unlimited", None),
    ],
)
def test_sizes(written, size):
    assert Policy.loads(f'budgets.session.disk = "{written}"').budgets.session.disk == size


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("version = 2", "version: this release reads version 1"),
        ("version = true", "version: this release reads version 1"),
        ("imports.allow = 'math'", "imports.allow: expected a list"),
        ("imports.allow = [1]", "imports.allow: expected text"),
        ("imports.allow = ['scikit-learn']", "'scikit-learn' is not a dotted name"),
        ("imports = 3", "imports: expected a table"),
        ("import.allow = []", "did you mean 'imports'"),
        ("calls.default = 'ask'", 'expected "allow" or "deny"'),
        ("calls.deny = ['builtins.*']", "name each builtin by itself"),
        ("budgets.action.wall_time = 30", "expected a duration"),
        ("budgets.action.wall_time = '0s'", "must be at least"),
        ("budgets.action.wall_time = '99999999999h'", "too large"),
        ("budgets.action.memory = '1GiB'", "did you mean 'budgets.session.memory'"),
        ("budgets.session.memory = '1 gig'", "expected a size"),
        ("budgets.session.threads = 1.5", "expected a whole number"),
        ("budgets.session.threads = true", "expected a whole number"),
        ("budgets.session.open_files = 3", "must be at least 16"),
        ("files.workspace = 'no'", "expected true or false"),
        ("files.read = ['']", "expected a path"),
        ("runtime.env = { A = 1 }", "the value of A must be text"),
        ("runtime.preload = ['a b']", "is not a module name"),
        ("extends = 'defualt'", "did you mean 'default'"),
        ("extends = 'gone.toml'", "gone.toml: cannot be read"),
        ("extends = 3", "extends: expected a list"),
        ("mode = 'audti'", "did you mean 'audit'"),
        ("[imports]\nmode = 'audit'", "did you mean 'mode', above the first table"),
        ("loops.max_depht = 3", "did you mean 'max_depth'"),
        ("checks.dynamic_code = 'ask'", "checks.dynamic_code: no such check"),
        ("checks.dynamic_code = 'ask'", "did you mean 'dynamic-code'"),
        ("checks.B608 = 'ask'", "did you mean 'bandit.B608'"),
        ("checks.bandit.b608 = 'ask'", "did you mean 'bandit.B608'"),
        ("checks.'bandit.B001' = 'ask'", "bandit has no such test"),
        ("checks.process = false", 'expected "allow", "warn", "ask" or "deny"'),
        ("tools.deny = ['a.b']", "is not the name of a tool"),
        ("network.allow = ['https://a.org']", "without a scheme or a path"),
        ("network.allow = ['a.org:70000']", "is not a destination"),
        ("network.allow = ['a.*']", "is not a destination"),
        ("network.allow = ['127.1']", "is not a destination"),
        ("tools.max_calls = 3", "tools.max_calls: expected a table"),
        ("tools.max_calls.send = -1", "tools.max_calls.send: must be at least 0"),
        ("[rules]\nid = 'x'", "expected tables that each start with [[rules]]"),
        ("[[rules]]\nid = 'x'\ntool = 't'", "rules[1].effect: is required"),
        ("[[rules]]\nid = 'x'\ntool = 't'\neffect = 'allow'", '"warn", "ask" or "deny"'),
        (
            "[[rules]]\nid = 'x'\neffect = 'deny'",
            "exactly one of tool, network, program, import and call",
        ),
        (RULE + "call = 'f'", "exactly one of tool, network, program, import and call"),
        (RULE + "after = []", "an empty list would match nothing"),
        (RULE + "unles = {}", "did you mean 'unless'"),
        (RULE + "unless = {}", "needs at least one argument"),
        (RULE + "when.to = {}", "rules[1].when.to: needs a matcher"),
        (RULE + "when.to.email_domian = 'a.com'", "did you mean 'email_domain'"),
        (RULE + "when.range.range.mx = 1", "did you mean 'max'"),
        (RULE + "when.n.range = { min = 2, max = 1 }", "min is above max"),
        (RULE + "when.n.range.max = '1000'", "expected a number"),
        (RULE + "when.n.range.max = nan", "expected a number"),
        (RULE + "when.n.regex = '(?=a)'", "look-around"),
        (RULE + "when.n.email_domain = '@a.com'", "without a scheme, port or @"),
        (RULE + "when.n.url_host = 'https://a.com'", "without a scheme, port or @"),
        (RULE + "when.n.path_under = '~/a'", "is not a plain path"),
        (RULE.replace("tool", "call") + "when.n = 1", "only a rule on a tool can see arguments"),
        (RULE.replace("'x'", "'process'"), "is the id of a check"),
        (RULE.replace("'x'", "'calls.deny'"), "only letters, digits"),
        (RULE + RULE, "rules[2].id: 'x' is already the id of <policy>: rules[1]"),
        ("[[exceptions]]\nrule = 'process'", "exceptions[1].reason: is required"),
        (WAIVER + "rule = 'proces'", "did you mean 'process'"),
        (WAIVER + "rule = 'kernel.socket'", "no exception lifts"),
        (WAIVER + "rule = 'bandit.B608'", "is not on"),
        (WAIVER + "rule = 'process'\nexpires = 2020-01-31", "expired on 2020-01-31"),
        (WAIVER + "rule = 'process'\nexpires = 'June'", "expected a date"),
        ("[imports", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
)
def test_a_mistake_is_named(line, says):
    (problem,) = problems(line)
    assert says in problem


@pytest.mark.parametrize(
    "line",
    [
        "sources = []",
        "layers = []",
    ],
)
def test_a_key_that_nothing_enforces_is_rejected(line):
    assert "unknown key" in problems(line)[0]


def test_all_mistakes_come_at_once_with_their_files(tmp_path):
    (tmp_path / "base.toml").write_text("budgets.action.output = 'big'")
    (tmp_path / "team.toml").write_text("extends = 'base.toml'\nimports.alow = []\nversion = 0")
    with pytest.raises(PolicyError) as raised:
        Policy.load(tmp_path / "team.toml")
    places = [re.match(r".*/(\w+\.toml): ([\w.]+):", p).groups() for p in raised.value.problems]
    assert places == [
        ("base.toml", "budgets.action.output"),
        ("team.toml", "version"),
        ("team.toml", "imports.alow"),
    ]


def test_mistakes_between_keys_come_with_those_within_them():
    text = RULE + "when.a = {}\n" + RULE.replace("tool", "tol") + "[[exceptions]]\nrule = 'y'"
    assert [problem.split(": ")[1] for problem in problems(text)] == [
        *("rules[1].when.a", "rules[2].tol", "exceptions[1].reason"),
        *("rules[2]", "rules[2].id", "exceptions[1].rule"),
    ]


def test_a_child_narrows_tools_overrides_checks_and_cannot_reuse_a_rule_id(tmp_path):
    (tmp_path / "base.toml").write_text(
        "tools.allow = ['a', 'get_*']\ntools.max_calls = { a = 1, b = 2 }\nloops.max_depth = 2\n"
        f"checks = {{ process = 'warn', internals = 'ask' }}\n{RULE}"
    )
    (tmp_path / "top.toml").write_text(
        "extends = 'base.toml'\ntools.allow = ['c', 'get_x']\ntools.max_calls.a = 'unlimited'\n"
        "checks.process = 'allow'\nloops.max_depth = 'unlimited'"
    )
    merged = Policy.load(tmp_path / "top.toml")
    assert (merged.tools.allow, merged.tools.max_calls) == (("get_x",), {"a": None, "b": 2})
    assert (merged.checks, merged.loops.max_depth) == (
        {"process": "allow", "internals": "ask"},
        None,
    )
    origins = {(each.key, each.item): each.origin.split("/")[-1] for each in merged.entries()}
    assert origins["checks", "process"] == origins["tools.max_calls", "a"] == "top.toml"
    assert origins["checks", "internals"] == origins["rules", "x"] == "base.toml"
    assert origins["checks", "endless-loop"] == "built in"
    assert pickle.loads(pickle.dumps(merged)) == merged
    with pytest.raises(TypeError):
        merged.checks["process"] = "deny"
    (tmp_path / "top.toml").write_text(f"extends = 'base.toml'\n{RULE}")
    with pytest.raises(PolicyError, match=r"already the id of .*base\.toml"):
        Policy.load(tmp_path / "top.toml")


def test_scalars_override_lists_accumulate_and_parents_load_once(tmp_path):
    (tmp_path / "base.toml").write_text(
        "imports.allow = ['a']\nruntime.env = { X = '1', Y = '1' }\n"
        "[budgets.session]\nthreads = 2\nactions = 5\ndenials = 3"
    )
    (tmp_path / "left.toml").write_text("extends = 'base.toml'\nbudgets.session.threads = 4")
    (tmp_path / "right.toml").write_text("extends = 'base.toml'\nimports.allow = ['b', 'a']")
    (tmp_path / "top.toml").write_text(
        "extends = ['left.toml', 'right.toml']\nruntime.env = { Y = '2' }\n"
        "budgets.session.actions = 'unlimited'"
    )
    merged = Policy.load(tmp_path / "top.toml")
    session = merged.budgets.session
    assert merged.imports.allow == ("a", "b")
    assert (session.threads, session.actions, session.denials) == (4, None, 3)
    assert dict(merged.runtime.env) == {"X": "1", "Y": "2"}


def test_a_cycle_is_named(tmp_path):
    (tmp_path / "a.toml").write_text("extends = 'b.toml'")
    (tmp_path / "b.toml").write_text("extends = 'a.toml'")
    with pytest.raises(PolicyError, match=r"a\.toml -> .*b\.toml -> .*a\.toml"):
        Policy.load(tmp_path / "a.toml")


def test_paths_start_at_the_file_that_names_them(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/base.toml").write_text("files.read = ['data']")
    (tmp_path / "top.toml").write_text("extends = 'shared/base.toml'\nfiles.read = ['data']")
    read = Policy.load(tmp_path / "top.toml").files.read
    assert read == (tmp_path / "shared/data", tmp_path / "data")


def test_pyproject_is_read_from_its_own_table(tmp_path):
    path = tmp_path / "pyproject.toml"
    path.write_text("[project]\nname = 'x'\n[tool.actwarden.imports]\nallow = ['math']")
    assert Policy.load(path).imports.allow == ("math",)
    path.write_text("[project]\nname = 'x'")
    with pytest.raises(PolicyError, match=r"no \[tool.actwarden\] table"):
        Policy.load(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    (tmp_path / "p.toml").write_bytes(SAMPLE.replace("\n", newline).encode(encoding))
    loaded = Policy.load(tmp_path / "p.toml")
    assert (loaded.imports.allow, loaded.budgets.action.wall_time) == (("math",), 2)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_unmarked_encoding_is_not_guessed(tmp_path, encoding):
    (tmp_path / "p.toml").write_bytes(SAMPLE.encode(encoding))
    with pytest.raises(PolicyError, match="save the file as UTF-8"):
        Policy.load(tmp_path / "p.toml")


@pytest.mark.parametrize("path", ["/dev/zero", "/", "a\0b.toml"])
def test_what_is_no_policy_file_is_a_policy_error(path):
    with pytest.raises(PolicyError):
        Policy.load(path)
