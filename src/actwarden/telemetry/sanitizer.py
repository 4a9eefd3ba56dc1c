"""Turns what happened into what may be kept of it: masked, redacted and bounded."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Protocol

from actwarden.findings import Finding, Origin
from actwarden.policy import Policy
from actwarden.results import Result
from actwarden.rules.patterns import NamePatterns
from actwarden.telemetry.arguments import ArgumentEncoder
from actwarden.telemetry.entries import Claims, Noted, OpenedFile, PolicyEntry, now
from actwarden.telemetry.redaction import REDACTED, names_a_secret, redact, shortened

# Above the limit on source, so that whatever ran is kept whole.
_LONGEST_CODE = 300_000
_LONGEST_NAME = 1024
_LONGEST_COMMAND = 4096


class ReportedActivity(Protocol):
    """What a worker says that an action imported and opened."""

    imports: tuple[str, ...]
    files: tuple[tuple[str, bool], ...]
    capped: bool


def code_digest(code: str) -> str:
    return hashlib.sha256(code.encode(errors="surrogatepass")).hexdigest()


class Sanitizer:
    """Applies a policy's `[telemetry]`, for the log and the spans alike."""

    def __init__(self, policy: Policy) -> None:
        self.arguments = ArgumentEncoder(policy.telemetry.mask)
        self.hidden_places = NamePatterns([*policy.telemetry.mask, *policy.sealed])
        self._policy = policy
        self._keeps_code = policy.telemetry.code == "full"

    @cached_property
    def policy_digest(self) -> str:
        return self._policy.digest()

    def policy(self) -> PolicyEntry:
        settings: dict[str, Any] = self._policy.as_table()
        settings["runtime"]["env"] = {
            name: REDACTED if names_a_secret(name) and name != "PWD" else redact(value)
            for name, value in self._policy.runtime.env.items()
        }
        name = self._policy.layers[-1].label if self._policy.layers else ""
        return PolicyEntry(time=now(), sha256=self.policy_digest, name=name, settings=settings)

    def code(self, code: str) -> str | None:
        return shortened(code, _LONGEST_CODE) if self._keeps_code else None

    def output(self, result: Result) -> str | None:
        """A traceback quotes the code, and a tool's exception may quote a masked argument."""
        is_open = self._keeps_code and not self._policy.telemetry.mask
        text = result.observation if is_open else result.stdout
        return shortened(text, _LONGEST_CODE)

    def program_arguments(self, given: Sequence[str]) -> tuple[tuple[str, ...], int | None]:
        """What may be kept of them; and if that is not all, how many of the first are exact."""
        kept: list[str] = []
        # They quote the code, as in `sh -c` and `python -c`.
        room = _LONGEST_COMMAND if self._keeps_code else 0
        for before, argument in itertools.pairwise(["", *given]):
            if room <= 0:
                break
            is_secret = before.startswith("-") and names_a_secret(before)
            kept.append(REDACTED if is_secret else shortened(argument, room))
            room -= len(argument) + 1
        pairs = enumerate(itertools.zip_longest(kept, given))
        return tuple(kept), next((place for place, (one, other) in pairs if one != other), None)

    def findings(self, findings: Iterable[Finding]) -> tuple[Noted, ...]:
        return tuple(
            Noted(
                rule=each.rule,
                name=each.name and name(each.name),
                effect=each.effect,
                enforced=each.enforced,
                origin=each.origin,
                message=redact(each.message) if self._keeps_code or not _quotes(each) else "",
                line=each.line,
                column=each.column,
            )
            for each in findings
        )

    def claims(self, result: Result, activity: ReportedActivity | None) -> Claims:
        raised = result.error if result.status != "crashed" else None
        files = activity.files if activity else ()
        return Claims(
            findings=self.findings(
                each for each in result.findings if each.origin is Origin.WORKER
            ),
            error=None if raised is None else name(raised.type),
            finished=result.finished,
            imports=tuple(map(name, activity.imports if activity else ())),
            files=tuple(OpenedFile(path=name(path), writing=writing) for path, writing in files),
            capped=activity is not None and activity.capped,
        )


def name(text: str) -> str:
    return shortened(text, _LONGEST_NAME)


def _quotes(finding: Finding) -> bool:
    return finding.origin is Origin.STATIC
