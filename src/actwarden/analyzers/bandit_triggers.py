"""Tells, without loading bandit, which of its tests could match an action."""

from collections.abc import Collection

from actwarden.analyzers.facts import Bindings

# A test that is not here is always run. B613 looks only for characters beyond ASCII.
_NEEDED_WORDS = {"B323": "_create_unverified_context", "B501": "verify", "B613": None}


def could_match(tests: Collection[str], source: str, bindings: Bindings) -> bool:
    # Beyond ASCII, a name has other spellings.
    if not source.isascii() or any(test not in _NEEDED_WORDS for test in tests):
        return bool(tests)
    earlier = (meaning.name for meanings in {*bindings.names.values()} for meaning in meanings)
    text = " ".join([source, *earlier])
    return any(word in text for test in tests if (word := _NEEDED_WORDS[test]))
