"""The host checks an index's frequency only where that is quick."""

import pandas as pd
import pytest

from actwarden.runtime_guard.broker.handles import Handles
from actwarden.runtime_guard.wire import values


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("frequency", "length", "arrives_with"),
    [("3bh", 50, "3bh"), ("3bh", 1001, None), ("bh", 1001, "bh"), ("60min", 20_001, "60min")],
)
def test_a_slow_frequency_is_kept_if_short_or_inferred(frequency, length, arrives_with):
    sent = pd.date_range("2020-01-01", periods=length, freq=frequency)
    arrived = values.decode(values.encode(sent, Handles()), Handles())
    assert arrived.equals(sent)
    assert arrived.freqstr == arrives_with
