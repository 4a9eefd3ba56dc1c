"""The smoke test has these, so that each Python runs them. Here `make test` does too."""

from smoke.test_stored_sessions import (  # noqa: F401
    test_a_saved_session_of_version_1_opens_whole,
    test_a_store_of_version_1_opens_whole,
)
