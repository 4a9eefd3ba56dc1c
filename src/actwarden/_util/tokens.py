"""The secret that a server's clients must send."""

import hashlib
import hmac
import re

_SHORTEST = 16


class Token:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        if not re.fullmatch(rf"[!-~]{{{_SHORTEST},}}", text):
            raise ValueError(
                f"The token must be {_SHORTEST} or more ASCII characters, with no spaces."
            )
        self._digest = _digest(text)

    def is_in(self, authorization: str) -> bool:
        """Whether the value of an Authorization header offers it."""
        scheme, _, offered = authorization.partition(" ")
        # Digests have one length, so the time taken does not show the token's either.
        matches = hmac.compare_digest(_digest(offered.strip()), self._digest)
        return matches and scheme.lower() == "bearer"


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
