"""The signals at which a server tidies up and ends."""

import signal
from collections.abc import Callable

# Windows has SIGBREAK in place of SIGHUP.
_STOPPING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


def on_stop_signals(stop: Callable[[], object]) -> None:
    """For the rest of the process, so that a second signal cannot cut the tidying short."""
    for number in signal.Signals:
        # One that is ignored, as under nohup, stays so.
        if number.name in _STOPPING and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: stop())
