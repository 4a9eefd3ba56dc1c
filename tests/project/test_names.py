import ast
from collections import defaultdict

from support import ROOT

PACKAGE = ROOT / "src" / "actwarden"
# Release 0.1.0 made each of these public in both places, one of them in the OpenAPI document.
RELEASED_TWICE = {
    "Artifact": {"results.py", "integrations/http/bodies.py"},
    "GateCodeExecutor": {"integrations/adk.py", "integrations/autogen.py"},
    "Outcome": {"agent/loop.py", "testing/outcome.py"},
}
# Actions import this one by IPython's name for it.
IPYTHONS = {"Code": {"analyzers/code.py", "runtime_guard/worker/display/objects.py"}}


def test_no_class_has_the_name_of_another_class_or_of_a_type_alias():
    classes, homes = set(), defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                classes.add(node.name)
                homes[node.name].add(path.relative_to(PACKAGE).as_posix())
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                homes[node.targets[0].id].add(path.relative_to(PACKAGE).as_posix())
    shared = {name: homes[name] for name in classes if name[0] != "_" and len(homes[name]) > 1}
    assert shared == RELEASED_TWICE | IPYTHONS
