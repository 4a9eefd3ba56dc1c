"""Collects `*.test.toml` files. pytest loads this on every start, so it imports little."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from actwarden._util.discovery import is_test_file
from actwarden._util.text import printable
from actwarden.errors import ActwardenError, PolicyError

if TYPE_CHECKING:
    from actwarden.testing import Suite


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if is_test_file(file_path):
        return PolicyTestFile.from_parent(parent, path=file_path)
    return None


class PolicyTestFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from actwarden.testing import Suite

        try:
            suite = Suite(self.path)
        except PolicyError as error:
            raise self.CollectError(printable(str(error))) from None
        self.config.add_cleanup(suite.close)
        for note in suite.notes:
            self.warn(pytest.PytestWarning(printable(note)))
        for position, case in enumerate(suite.cases):
            name = printable(case.name).replace("\n", " ")
            yield PolicyCase.from_parent(self, name=name, suite=suite, position=position)


class PolicyCase(pytest.Item):
    def __init__(self, *, suite: "Suite", position: int, **options: Any) -> None:
        super().__init__(**options)
        self._suite = suite
        self._case = suite.cases[position]

    def runtest(self) -> None:
        try:
            outcome = self._suite.run(self._case)
        except ActwardenError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if not outcome.passed:
            pytest.fail(printable(outcome.explanation()), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
