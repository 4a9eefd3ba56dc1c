"""Matches dotted names against a policy's list."""

import re
from collections.abc import Iterable
from functools import cached_property

# From Python 3.14, each of these can also be imported from the package `compression`.
_ALSO_IN_COMPRESSION = ("bz2", "gzip", "lzma", "zlib")
_OTHER_NAME = rf"(?:compression\.(?=(?:{'|'.join(_ALSO_IN_COMPRESSION)})\b))?"


class NamePatterns:
    """A pattern covers a name and all below it; `*` stands for any text, dots included.

    What covers `gzip` covers `compression.gzip` too, whether it allows or denies.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        self._ancestors = {
            pattern[: dot.start()]
            for pattern in self.patterns
            for dot in re.finditer(r"\.", pattern)
        }

    @cached_property
    def regex(self) -> re.Pattern[str]:
        alternatives = map(_as_regex, self.patterns)
        return re.compile(rf"{_OTHER_NAME}(?:{'|'.join(alternatives) or '(?!)'})(?=\.|\Z)")

    def match(self, name: str) -> str | None:
        """The leading part of `name` that a pattern covers."""
        match = self.regex.match(name)
        # `*` covers a relative import's leading dot with an empty match.
        return (match[0] or name) if match else None

    def reaches(self, name: str) -> bool:
        """Whether `name` is covered, or lies on the way to something that is."""
        if name == "compression" and any(map(self.reaches, _ALSO_IN_COMPRESSION)):
            return True
        return name in self._ancestors or self.match(name) is not None

    def covering(self, name: str) -> list[str]:
        """Each pattern that covers `name`. Slow."""
        return [pattern for pattern in self.patterns if NamePatterns([pattern]).match(name)]


class CallPatterns(NamePatterns):
    """Where `*.name` is what matches, the finding is about the method, whoever owns it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        super().__init__(patterns)
        self._owned = NamePatterns(each for each in self.patterns if not each.startswith("*."))

    def match(self, name: str) -> str | None:
        if (covered := super().match(name)) is None:
            return None
        owned = None if name.startswith("?") else self._owned.match(name)
        return owned or covered.rpartition(".")[2]


def _as_regex(pattern: str) -> str:
    first, *rest = map(re.escape, pattern.split("*"))
    # The first place for a middle part is as good as any. Trying the others would take hours.
    middle = "".join(f"(?>.*?{each})" for each in rest[:-1])
    return f"{first}{middle}.*?{rest[-1]}" if rest else first


def is_pattern(text: str) -> bool:
    return all(part.replace("*", "x").isidentifier() for part in text.split("."))
