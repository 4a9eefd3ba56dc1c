"""From Python 3.14 `compression.gzip` is another name for `gzip`, and is judged as `gzip` is."""

import pytest

from actwarden import Gate, Refused

from support import policy, rules

SPELLINGS = [
    "import compression.{0}\ncompression.{0}.compress(b'')",
    "from compression import {0}\n{0}.compress(b'')",
    "from compression.{0} import compress\ncompress(b'')",
]


@pytest.mark.parametrize("module", ["bz2", "gzip", "lzma", "zlib"])
def test_a_module_that_is_allowed_is_allowed_by_its_new_name(gate, module):
    assert [rules(gate.check(each.format(module))) for each in SPELLINGS] == [[]] * 3


@pytest.mark.parametrize(
    ("preset", "module"), [("default", "zstd"), ("default", "gzipped"), ("strict", "gzip")]
)
def test_a_preset_gains_no_other_module(preset, module):
    gate = Gate(preset)
    assert [rules(gate.check(each.format(module))) for each in SPELLINGS] == [["imports.allow"]] * 3


def test_the_package_is_no_way_to_its_other_modules(gate):
    assert rules(gate.check("import compression.gzip\ncompression.zstd")) == ["imports.allow"]


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("imports.deny = ['gzip']", "imports.deny"),
        ("imports.deny = ['gz*']", "imports.deny"),
        ("calls.deny = ['gzip.compress']", "calls.deny"),
        ("rules = [{id = 'own', effect = 'deny', import = ['gzip']}]", "own"),
    ],
)
def test_a_denial_is_not_passed_by_the_new_name(line, rule):
    gate = Gate(policy(line))
    for code in SPELLINGS:
        assert set(rules(gate.check(code.format("gzip")))) == {rule}
        assert rules(gate.check(code.format("lzma"))) == []


@pytest.mark.parametrize(
    "code",
    [
        "from compression import gzip\ngzip.GzipFile('a', 'w')",
        "from compression import zstd\nzstd.ZstdFile('a', 'w')",
        "from concurrent import interpreters",
    ],
)
@pytest.mark.filterwarnings("ignore::actwarden.PolicyWarning")
def test_new_ways_to_files_and_code_are_refused_without_confinement(code):
    ran = []
    guarded = Gate("kernel-only").wrap(lambda code: ran.append(code), confined=False)
    guarded("from compression import zstd\nzstd.compress(b'')")
    with pytest.raises(Refused, match="Files and the operating system"):
        guarded(code)
    assert len(ran) == 1
