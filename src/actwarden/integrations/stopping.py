"""The signals at which a server tidies up and ends."""

import signal
from collections.abc import Callable


def on_stop_signals(stop: Callable[[], object]) -> None:
    """For the rest of the process, so that a second signal cannot cut the tidying short."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda *_: stop())
