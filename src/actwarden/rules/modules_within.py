"""Which attributes of a module are other modules, as `random._os` is `os`."""

from functools import cache

from actwarden.rules.standard_modules import TABLE

# In any package, these names stand for the module.
EVERYWHERE = {
    f"{underscore}{name}": name
    for name in ("os", "sys", "subprocess", "ctypes", "builtins", "importlib", "shutil")
    for underscore in ("", "_")
}
_OWN_SUBMODULES = {("asyncio", "subprocess")}


def module_behind(owner: str, attribute: str) -> str | None:
    if (owner, attribute) in _OWN_SUBMODULES:
        return None
    return _standard().get(owner, {}).get(attribute) or EVERYWHERE.get(attribute)


@cache
def _standard() -> dict[str, dict[str, str]]:
    table: dict[str, dict[str, str]] = {}
    for word in TABLE.split():
        if word.endswith(":"):
            members = table[word[:-1]] = {}
        else:
            attribute, _, module = word.partition("=")
            members[attribute] = module or attribute
    return table
