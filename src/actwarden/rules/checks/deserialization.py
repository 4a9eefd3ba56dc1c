"""The `deserialization` check."""

from collections.abc import Iterator

import libcst as cst

from actwarden.analyzers import Code, literals
from actwarden.analyzers.nodes import argument
from actwarden.rules.check import Check, Match

_MESSAGE = "{name} can run code that is hidden in the data."
_SAFE_LOADERS = ("SafeLoader", "BaseLoader")
_LOADERS = frozenset({"numpy.load", "torch.load", "yaml.load", "yaml.load_all"})
_KEYWORD_ONLY = 99


def _unsafe_arguments(code: Code) -> Iterator[Match]:
    for call in code.nodes(cst.Call) if code.all_names & _LOADERS else ():
        for name in sorted(code.names(call.func)):
            if _is_unsafe(name, call, code):
                yield Match(call, _MESSAGE.format(name=name), name)


def _is_unsafe(name: str, call: cst.Call, code: Code) -> bool:
    if name == "numpy.load":
        flag = argument(call, 2, "allow_pickle")
        return flag is not None and literals.number(flag) != 0
    if name == "torch.load":
        return not literals.number(argument(call, _KEYWORD_ONLY, "weights_only"))
    if name in ("yaml.load", "yaml.load_all"):
        loader = argument(call, 1, "Loader")
        return not (loader and any(each.endswith(_SAFE_LOADERS) for each in code.names(loader)))
    return False


CHECK = Check(
    id="deserialization",
    summary="Loading a format that can hold code",
    rationale="A pickle is a program. Loading one that came from a tool, a user or the web runs "
    "whatever its author chose, unchecked.",
    remedy="Load only what this session wrote itself, or use JSON, CSV, Parquet or yaml.safe_load.",
    limits="It cannot tell where the data came from, which is why `default` only warns.",
    names=(
        *(
            f"{module}.{name}"
            for module in ("pickle", "_pickle", "dill", "cloudpickle")
            for name in ("load", "loads", "Unpickler")
        ),
        *("marshal.load", "marshal.loads", "shelve.open", "joblib.load", "pandas.read_pickle"),
        *("jsonpickle.decode", "yaml.unsafe_load*"),
    ),
    message=_MESSAGE,
    find=_unsafe_arguments,
    accepted=(
        "import json\njson.loads(text)",
        "import pickle\npickle.dumps(model)",
        "import numpy\nnumpy.load('a.npy')",
        "import yaml\nyaml.load(text, Loader=yaml.SafeLoader)",
        "import torch\ntorch.load('a.pt', weights_only=True)",
    ),
    rejected=(
        "import pickle\npickle.loads(data)",
        "import pandas as pd\npd.read_pickle('a.pkl')",
        "import numpy\nnumpy.load('a.npy', allow_pickle=True)",
        "import yaml\nyaml.load(text, yaml.Loader)",
        "import torch\ntorch.load('a.pt')",
    ),
)
