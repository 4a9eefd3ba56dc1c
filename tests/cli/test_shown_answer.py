"""What `actwarden agent` prints of an answer."""

import dataclasses
import types
from decimal import Decimal

import pytest

from actwarden.cli.agent_display import show_answer
from actwarden.cli.terminal import Format


@dataclasses.dataclass
class User:
    name: str
    _token: str


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        ([types.MappingProxyType({"key": "hidden"})], '["<mappingproxy>"]'),
        (User("Ann", "hidden"), '{"name": "Ann"}'),
        ("two\nlines", "two\nlines"),
        ({1: Decimal("2.5")}, "{1: Decimal('2.5')}"),
        (Decimal("2.5"), "2.5"),
    ],
)
def test_only_plain_data_is_printed_as_text(capsys, answer, shown):
    show_answer(None, "final_answer", answer, Format.TEXT)
    assert capsys.readouterr().out == f"{shown}\n"
