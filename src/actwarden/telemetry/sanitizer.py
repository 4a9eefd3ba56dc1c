"""Turns what happened into what may be kept of it: masked, redacted and bounded."""

import hashlib
import itertools
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Protocol
from urllib.parse import unquote_plus

from actwarden.findings import Finding, Origin
from actwarden.policy import Policy
from actwarden.policy.decide.requests import MASK_PREFIX, WITHHELD_TEXT, loose_name
from actwarden.policy.matching.urls import Url
from actwarden.results import Result
from actwarden.rules.patterns import NamePatterns
from actwarden.telemetry.arguments import ArgumentEncoder
from actwarden.telemetry.entries import Claims, Noted, OpenedFile, PolicyEntry, now
from actwarden.telemetry.redaction import REDACTED, names_a_secret, redact, shortened

# Above the limit on source, so that whatever ran is kept whole.
_LONGEST_CODE = 300_000
_LONGEST_NAME = 1024
_LONGEST_COMMAND = 4096
_LONGEST_QUERY = 4096
_SIGNING_PARAMETER = re.compile(r"key|sig|auth|jwt|.*signature")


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
        self._query_mask = NamePatterns(each.lower() for each in policy.telemetry.mask)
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
        for entry in settings["network"]["http"]:
            for header, text in entry.get("headers", {}).items():
                # Without a variable, a credential was written into the policy itself.
                is_secret = names_a_secret(header) and "${" not in text
                entry["headers"][header] = REDACTED if is_secret else redact(text)
        name = self._policy.layers[-1].label if self._policy.layers else ""
        return PolicyEntry(time=now(), sha256=self.policy_digest, name=name, settings=settings)

    def code(self, code: str) -> str | None:
        return shortened(code, _LONGEST_CODE) if self._keeps_code else None

    def reason(self, text: str) -> str:
        return shortened(text, _LONGEST_COMMAND)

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

    def url(self, url: Url) -> str:
        kept = redact(url.origin + url.path)
        if url.query is None:
            return kept
        parameters = url.query[:_LONGEST_QUERY].split("&")
        cut = [WITHHELD_TEXT] * (len(url.query) > _LONGEST_QUERY)
        whole = parameters[:-1] if cut else parameters
        return f"{kept}?{'&'.join([*map(self._parameter, whole), *cut])}"

    def _parameter(self, text: str) -> str:
        # Some servers split at a semicolon too, and to others it is a part of the value.
        for found in re.finditer(r"(?:^|;)([^=;]*)=", text):
            given = unquote_plus(found[1])
            names = (
                given.lower(),
                loose_name(given),
                re.sub(r"\]?\[", ".", given.lower()).strip("]"),
            )
            if any(map(self._hides, names)):
                return redact(text[: found.end()]) + WITHHELD_TEXT
        name, equals, value = text.partition("=")
        is_plain = redact(decoded := unquote_plus(text)) == decoded
        return text if is_plain else redact(name) + (equals + WITHHELD_TEXT) * bool(value)

    def _hides(self, parameter: str) -> bool:
        return bool(
            names_a_secret(parameter)
            or _SIGNING_PARAMETER.fullmatch(parameter)
            or self._query_mask.match(f"{MASK_PREFIX}.{parameter}")
        )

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
