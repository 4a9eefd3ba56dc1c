from hypothesis import given
from hypothesis import strategies as st

from actwarden.runtime_guard.broker.proxy.masking import Masker

TEXT = st.text("ab\n", max_size=6).map(str.encode)
SECRETS = st.sets(st.text("ab", min_size=2, max_size=5).map(str.encode), max_size=3)


@given(st.lists(TEXT), SECRETS)
def test_exactly_the_bytes_of_secrets_are_masked_wherever_the_stream_is_cut(pieces, secrets):
    whole, masker = b"".join(pieces), Masker(secrets)
    covered = {
        start + offset
        for secret in secrets
        for start in range(len(whole))
        if whole.startswith(secret, start)
        for offset in range(len(secret))
    }
    expected = bytes(ord("*") if n in covered else byte for n, byte in enumerate(whole))
    assert b"".join(map(masker.feed, pieces)) + masker.rest() == expected


def test_what_is_held_back_does_not_show_whether_a_guess_is_right():
    right, wrong = (Masker([b"secret"]).feed(b"a guess: " + each) for each in (b"sec", b"xyz"))
    assert right == wrong
