"""Hides the secrets that a response repeats. Each becomes as many `*`, so that lengths hold."""

import html
import json
from collections.abc import Collection, Iterable
from urllib.parse import quote, quote_plus


def spellings(secrets: Iterable[str]) -> frozenset[bytes]:
    """Each secret as it is sent, and as JSON, a URL or HTML would quote it."""
    found: set[str] = set()
    for secret in filter(None, secrets):
        in_json = json.dumps(secret)[1:-1]
        found |= {secret, in_json, in_json.replace("/", "\\/"), html.escape(secret)}
        found |= {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    return frozenset(map(str.encode, found))


def masked(data: bytes, secrets: Collection[bytes]) -> bytes:
    masker = Masker(secrets)
    return masker.feed(data) + masker.rest()


class Masker:
    """Masks one stream, wherever its pieces are cut.

    It holds back the end of an unfinished line, whether or not that looks like the start of a
    secret. Otherwise a client could guess a secret byte by byte, from what is held back.
    """

    def __init__(self, secrets: Collection[bytes]) -> None:
        self._secrets = secrets
        self._most_held = max(map(len, secrets), default=1) - 1
        # Both, as a secret may overlap another that is already masked.
        self._held_plain = self._held_masked = b""

    def feed(self, data: bytes) -> bytes:
        if not self._secrets:
            return data
        plain, hidden = self._held_plain + data, bytearray(self._held_masked + data)
        for secret in self._secrets:
            start = plain.find(secret)
            while start >= 0:
                hidden[start : start + len(secret)] = b"*" * len(secret)
                start = plain.find(secret, start + 1)
        cut = max(len(plain) - self._most_held, 0)
        cut = max(cut, plain.rfind(b"\n", cut) + 1)  # No header's value has a line break.
        self._held_plain, self._held_masked = plain[cut:], bytes(hidden[cut:])
        return bytes(memoryview(hidden)[:cut])

    def rest(self) -> bytes:
        """Call once the stream is complete."""
        return self._held_masked
