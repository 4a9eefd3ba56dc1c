"""Names the installed libraries that are worth telling a model about."""

import functools
import importlib.util
import re

WELL_KNOWN = (
    *("numpy", "pandas", "scipy", "sklearn", "matplotlib", "seaborn", "sympy", "PIL", "requests"),
    *("statsmodels", "networkx", "pyarrow", "openpyxl", "polars", "duckdb", "xarray", "numba"),
    *("plotly", "altair", "bokeh", "xgboost", "lightgbm", "torch", "tensorflow", "jax", "cv2"),
    *("skimage", "nltk", "spacy", "geopandas", "shapely", "bs4", "lxml", "yaml", "sqlalchemy"),
    *("docx", "pptx", "pypdf", "pdfplumber", "reportlab", "xlsxwriter", "h5py", "tqdm", "pytest"),
)
"""By the names that they are imported by."""

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,59}")


def is_importable(name: str) -> bool:
    try:
        return importlib.util.find_spec(name.partition(".")[0]) is not None
    except (ImportError, ValueError):
        return False


@functools.cache
def other_packages() -> tuple[str, ...]:
    """The import names of packages that no other one needs, which someone thus chose to install."""
    from importlib import metadata  # Slow to load, and every worker carries this module.

    # Each use of `metadata` or `name` reads the file again.
    found = [(each, each.metadata) for each in metadata.distributions()]
    needed = {
        _normalized(requirement)
        for _, about in found
        for requirement in about.get_all("Requires-Dist") or ()
        if "extra" not in requirement.partition(";")[2]
    }
    names = {
        module
        for each, about in found
        if _normalized(about["Name"] or "") not in needed
        for module in _modules(each.read_text("RECORD") or "")
    }
    return tuple(sorted(names - {*WELL_KNOWN, "actwarden", "pip", "setuptools", "pkg_resources"}))


def _normalized(requirement: str) -> str:
    name = _NAME.match(requirement)
    return re.sub(r"[-_.]+", "-", name[0]).lower() if name else ""


def _modules(record: str) -> list[str]:
    """The public modules at the top of a package's list of files."""
    return re.findall(r"^([A-Za-z]\w{0,59})(?:/__init__)?\.py,", record, re.MULTILINE)
