"""Policy tests: `*.test.toml` files, for `actwarden test` and for pytest."""

from actwarden.testing.junit import junit_xml
from actwarden.testing.outcome import Outcome
from actwarden.testing.suite import Suite, unexercised

__all__ = ["Outcome", "Suite", "junit_xml", "unexercised"]
