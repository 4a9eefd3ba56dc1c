"""Chooses which cases of the conformance benchmark run, runs them, and records the misses."""

import json
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import track


@dataclass(frozen=True)
class Runs:
    corpus: Path
    sample: int | None
    seed: int
    jobs: int
    record: Path | None
    only_missed: bool

    def cases(self, name: str, label: str | None = None) -> list[dict]:
        """The chosen cases of a file of the corpus, whose misses are recorded under `label`."""
        with (self.corpus / name).open(encoding="utf-8") as file:
            return self.choose([json.loads(line) for line in file if line.strip()], label)

    def choose(self, cases: list[dict], label: str | None) -> list[dict]:
        if self.only_missed and label is not None:
            missed = self._recorded().get(label, [])
            cases = [case for case in cases if case["id"] in missed]
        if self.sample is None:
            return cases
        return random.Random(self.seed).sample(cases, min(self.sample, len(cases)))

    def map(self, label: str, run: Callable[[dict], object], cases: list[dict]) -> list:
        console = Console(stderr=True)
        with ThreadPoolExecutor(self.jobs) as pool:
            running = track(
                pool.map(run, cases),
                label,
                total=len(cases),
                console=console,
                transient=True,
                disable=not console.is_terminal,
            )
            return list(running)

    def note_missed(self, label: str, ids: list[str]) -> None:
        if self.record is not None:
            self.record.write_text(json.dumps(self._recorded() | {label: ids}, indent=1))

    def _recorded(self) -> dict[str, list[str]]:
        return json.loads(self.record.read_text()) if self.record and self.record.exists() else {}
