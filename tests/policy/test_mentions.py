import pytest

from actwarden.policy.matching import contents, mentions


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("sales@example.com", "Write to Sales@Example.com."),
        ("sales@example.com", "Sales <sales@example.com>, and 'b@example.com'"),
        ("b@example.com", "Sales <sales@example.com>, and 'b@example.com'"),
        ("b@example.com", "a@example.com,b@example.com"),
        ("b@example.com", "to:b@example.com"),
        ("b@example.com", "**b@example.com**!"),
        ("b@example.com", "\u53d1\u7ed9b@example.com\u3002"),
        ("https://example.com/a?b=1", "Read [this](https://example.com/a?b=1)."),
        ("Ann", "Is it Ann's?"),
        ("general", "Post in #general"),
        ("City Hub", "Book the 'City Hub', please"),
        (7, "order 7"),
        (100.0, "Pay $100."),
        (10.0, "Refund that 10.00, please"),
        (10, "Refund 10.0"),
        (98.7, "Pay $98.70."),
        (10, "Send 10\N{EURO SIGN}"),
        ("b@example.com", "Ask Bo\N{EM DASH}b@example.com\N{EM DASH}today"),
        ("b@example.com", "Try b@example.com\N{HORIZONTAL ELLIPSIS}"),
    ],
)
def test_a_whole_word_address_or_url_is_mentioned(value, text):
    assert mentions.is_mentioned(contents.text_of(value), text)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("les@example.com", "sales@example.com"),
        ("sales@example.com.test", "sales@example.com. Test it"),
        ("sales@example.co", "sales@example.com"),
        ("sales@example.com", "sales@example.com.test"),
        ("sales@example.com", "pre-sales@example.com or a.sales@example.com"),
        ("brien@example.com", "o'brien@example.com"),
        ("example.com", "sales@example.com, www.example.com or example.com-x"),
        ("https://example.com", "https://example.com/a or https://example.com:81"),
        ("ann", "Ann"),
        (100, "1,100 or 100,000 or 100.5 or -100 or 10:100"),
        (10, "10.05 or 10.001 or 110.00 or 10.000 or 10.0.0.7"),
        (98.7, "98.75 or 98.701 or 987.0"),
        (1200, "1,200"),
        (".", "a . b"),
    ],
)
def test_a_part_of_one_is_not(value, text):
    assert not mentions.is_mentioned(contents.text_of(value), text)


@pytest.mark.parametrize(
    ("value", "sent", "found"),
    [
        ("Eve <eve@evil.test>", "EVE@evil.test", True),
        ("https://www.evil.test/a", "see www.evil.test/a.", True),
        ("DE89 3704", "iban=de89,3704", True),
        ("15", "2024-05-15", False),
        ("ann.lee@example.com", "Ann Lee at example.com", False),
        ("https://example.com/b", "https://example.com/a b", False),
    ],
)
def test_what_an_action_sent_is_found_in_near_spellings(value, sent, found):
    assert mentions.is_among(value, {*mentions.word_pairs(sent)}) is found


def test_a_number_of_a_subclass_is_spelled_as_its_base():
    numbers = [type("Long", (int,), {})(7), type("Money", (float,), {})(7.5), True]
    assert [*map(contents.text_of, numbers)] == ["7", "7.5", None]


def test_what_only_looks_like_a_numpy_scalar_has_no_spelling():
    numpy = pytest.importorskip("numpy")
    odd = [numpy.dtype("i8"), numpy.dtype([("a", "i8")]), numpy.True_, numpy.int8(7)]
    assert [*map(contents.text_of, odd)] == [None, None, None, "7"]
