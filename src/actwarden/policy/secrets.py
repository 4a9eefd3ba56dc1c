"""The values of a policy's `${NAME}`s. They stay in the host."""

import os
from collections.abc import Mapping
from string import Template
from typing import NoReturn, Self

from actwarden.errors import PolicyError
from actwarden.policy.config.http_grants import is_header_text
from actwarden.policy.config.loading import Policy

# A shorter one would be masked all over a response, and could be guessed from where that happens.
_SHORTEST = 4


class Secrets:
    """It shows no value, and cannot be pickled."""

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        self._values = dict(values or {})

    @classmethod
    def read(cls, policy: Policy) -> Self:
        """From the host's environment. Raises PolicyError."""
        if not policy.needs_secrets:
            return cls({name: f"placeholder-for-{name}" for name in policy.network.secret_names})
        values, problems = {}, []
        for name in policy.network.secret_names:
            # A file that was read into a variable often ends with a line break.
            values[name] = os.environ.get(name, "").strip()
            if problem := _problem(values[name], policy):
                problems.append(f"network.http: the environment variable {name} {problem}")
        if problems:
            raise PolicyError(*problems)
        return cls(values)

    @property
    def values(self) -> tuple[str, ...]:
        """Longest first, for masking."""
        return tuple(sorted({*self._values.values()}, key=lambda each: (-len(each), each)))

    def filled_in(self, header_value: str) -> str:
        return Template(header_value).substitute(self._values).strip()

    def __repr__(self) -> str:
        return f"<Secrets {', '.join(self._values)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("Secrets stay in the host, and cannot be pickled.")


def _problem(value: str, policy: Policy) -> str | None:
    if not value:
        return "is not set, or is empty"
    if not is_header_text(value):
        return "must be one line of ASCII text, as it goes into a header"
    if len(value) < _SHORTEST:
        return "is too short to be kept secret; write the value into the policy instead"
    shown = next((name for name, text in policy.runtime.env.items() if value in text), None)
    return shown and f"has a value that runtime.env.{shown} would show to actions"
