"""Holds an action's facts against `[imports]` and `[calls]`."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from actwarden.analyzers import Facts, Import, Meaning, Reference, Root, Site
from actwarden.policy.schema import Calls, Imports
from actwarden.rules import remedies
from actwarden.rules.patterns import NamePatterns


@dataclass(frozen=True, slots=True)
class Violation:
    rule: str
    name: str
    message: str
    hint: str
    site: Site


class Judge:
    """Decides on facts. Deny beats allow, whatever the order."""

    def __init__(self, imports: Imports, calls: Calls) -> None:
        self._importable = NamePatterns(imports.allow)
        self._not_importable = NamePatterns(imports.deny)
        self._callable = NamePatterns(calls.allow)
        self._not_callable = NamePatterns(calls.deny)
        self._only_listed_calls = calls.default == "deny"

    def violations(self, facts: Facts, tools: Collection[str]) -> Iterator[Violation]:
        refused_modules = set()
        for imported in facts.imports:
            if violation := self._judge_import(imported, tools):
                refused_modules.add(violation.name)
                yield violation
        # Where an import is refused, each use of the module would only repeat that.
        already_refused = NamePatterns(refused_modules)
        for reference in facts.references:
            if violation := self._judge_reference(reference, already_refused):
                yield violation

    def _judge_import(self, imported: Import, tools: Collection[str]) -> Violation | None:
        module, member = imported.module, imported.member
        names = (module, f"{module}.{member}") if member else (module,)
        for name in names:
            if self._not_importable.match(name):
                return self._denied_module(name, imported.site)
        if any(map(self._importable.match, names)):
            return None
        return self._ungranted_module(module, imported.site, tools)

    def _judge_reference(self, reference: Reference, refused: NamePatterns) -> Violation | None:
        site, meanings = reference.site, reference.meanings
        for meaning in meanings:
            if name := self._not_callable.match(meaning.name):
                name = name.rpartition(".")[2] if meaning.root is Root.UNKNOWN else name
                message = f"The policy denies calling {name}."
                return Violation("calls.deny", name, message, remedies.for_call(name), site)
            if meaning.root is not Root.MODULE or refused.reaches(meaning.name):
                continue
            if module := self._not_importable.match(meaning.name):
                return self._denied_module(module, site)
            # `import os.path` also binds `os`, which a grant of `os.path` does not cover.
            if not self._importable.reaches(meaning.name):
                return self._ungranted_module(meaning.name, site, ())
        if self._only_listed_calls and reference.called and (name := self._unlisted(meanings)):
            message = f"The policy allows only listed calls, and {name} is not one."
            hint = remedies.for_unlisted("calls", self._callable.patterns)
            return Violation("calls.allow", name, message, hint, site)
        return None

    def _unlisted(self, meanings: tuple[Meaning, ...]) -> str | None:
        certain = [m.name for m in meanings if m.root in (Root.MODULE, Root.BUILTIN)]
        guesses = [m.name for m in meanings if m.root is Root.STAR_IMPORT]
        if not certain and any(map(self._callable.match, guesses)):
            return None
        return next((name for name in certain or guesses if not self._callable.match(name)), None)

    def _denied_module(self, name: str, site: Site) -> Violation:
        hint = remedies.for_module(name) or remedies.DO_WITHOUT
        return Violation("imports.deny", name, f"The policy denies importing {name}.", hint, site)

    def _ungranted_module(self, name: str, site: Site, tools: Collection[str]) -> Violation:
        if name in tools:
            hint = f"{name} is already defined; call it without an import."
        elif parts := [each for each in self._importable.patterns if each.startswith(f"{name}.")]:
            hint = f"Import only what is allowed of it: {', '.join(parts)}."
        else:
            hint = remedies.for_module(name) or remedies.for_unlisted(
                "imports", self._importable.patterns
            )
        message = f"The policy does not allow importing {name}."
        return Violation("imports.allow", name, message, hint, site)
