"""An event loop for async tools that are called under a synchronous `run`."""

import asyncio
import threading
import weakref


class BackgroundLoop:
    """One loop for all calls, so that a tool can keep a client from one to the next."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(
            target=_run, args=[self.loop], name="actwarden-tools", daemon=True
        )
        self.thread.start()
        self.close = weakref.finalize(self, self.loop.call_soon_threadsafe, self.loop.stop)


def _run(loop: asyncio.AbstractEventLoop) -> None:
    # The runner cancels what is left and closes the loop.
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()
