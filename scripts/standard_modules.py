"""Writes the table of the modules that each standard module holds as attributes.

    python scripts/standard_modules.py python3.11 python3.12 python3.13 python3.14

Name every supported Python: the table is their union.
"""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

from actwarden.rules import standard_modules
from actwarden.rules.modules_within import EVERYWHERE

# Importing some of these opens a window or a browser, or prints.
SURVEY = """
import importlib, json, pkgutil, sys, types, warnings
warnings.simplefilter("ignore")
skipped = {"antigravity", "this", "idlelib", "tkinter", "turtle", "turtledemo", "test", "tests",
           "lib2to3", "distutils", "ensurepip", "pydoc_data", "__main__"}
pending = [name for name in sys.stdlib_module_names if not name.startswith("_")] + ["os.path"]
loaded = {}
while pending:
    name = pending.pop()
    if skipped.isdisjoint(name.split(".")):
        try:
            module = loaded[name] = importlib.import_module(name)
        except Exception:
            continue
        if name != "encodings":
            parts = pkgutil.iter_modules(getattr(module, "__path__", []), name + ".")
            pending += [part.name for part in parts]
print(json.dumps([
    (name, attribute, value.__name__)
    for name, module in loaded.items()
    for attribute, value in vars(module).items()
    if isinstance(value, types.ModuleType) and not attribute.startswith("__")
    and f"{name}.{attribute}" not in sys.modules
    and value.__name__.partition(".")[0] != name.partition(".")[0]
]))
"""

HEADER = '''"""Written by scripts/standard_modules.py.

Each module is followed by its attributes that are modules of another package: `attribute=module`,
or one word if they have the same name.
"""

TABLE = """
'''


def survey(python: str) -> list[list[str]]:
    return json.loads(subprocess.check_output([python, "-I", "-c", SURVEY]))


def main() -> None:
    table: dict[str, set[str]] = {}
    for python in sys.argv[1:] or sys.exit(__doc__):
        for owner, attribute, module in survey(python):
            if EVERYWHERE.get(attribute) != module:
                word = attribute if attribute == module else f"{attribute}={module}"
                table.setdefault(owner, set()).add(word)
    lines = (
        textwrap.fill(" ".join([f"{owner}:", *sorted(words)]), 100, subsequent_indent="  ")
        for owner, words in sorted(table.items())
    )
    Path(standard_modules.__file__).write_text(HEADER + "\n".join(lines) + '\n"""\n')


if __name__ == "__main__":
    main()
