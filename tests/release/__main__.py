import json
import sys
from pathlib import Path

from release import core, extras, formats

PARTS = {
    "core": lambda: core.describe(Path.cwd()),
    "integrations": extras.integrations,
    "cluster": extras.cluster,
    "policies": formats.policies,
}

facts = PARTS[sys.argv[1]]()
lines = (f"{json.dumps(key)}: {json.dumps(facts[key])}" for key in sorted(facts))
print("{\n" + ",\n".join(lines) + "\n}")
