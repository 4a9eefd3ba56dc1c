"""Runs many programs, each in a session of its own, some at a time."""

import contextvars
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor

from actwarden.checking import require_text
from actwarden.progress import progress
from actwarden.results import Result
from actwarden.session import Session

Program = str | Sequence[str]

# How far the work may run ahead of a slow program, whose result must come first.
_AHEAD = 16


def run_many(
    open_session: Callable[[bool], Session],
    programs: Iterable[Program],
    concurrency: int,
    show: bool,
) -> Iterator[Result | list[Result]]:
    """`open_session` is told whether the session is for one action only."""
    running: set[Session] = set()
    abandoned = False

    def run(program: Program) -> Result | list[Result]:
        actions = [program] if isinstance(program, str) else list(program)
        for code in actions:
            require_text(code)
        with open_session(len(actions) == 1) as session:
            running.add(session)
            try:
                results = [session.run(code) for code in actions if not abandoned]
            finally:
                running.discard(session)
        advance()
        return results[0] if isinstance(program, str) else results

    total = len(programs) if show and isinstance(programs, Sized) else 0
    with progress("Running", total) as advance, ThreadPoolExecutor(concurrency) as pool:
        pending: deque[Future[Result | list[Result]]] = deque()
        waiting = iter(programs)
        try:
            while True:
                for program in itertools.islice(waiting, concurrency * _AHEAD - len(pending)):
                    pending.append(pool.submit(contextvars.copy_context().run, run, program))
                if not pending:
                    return
                yield pending.popleft().result()
        finally:
            abandoned = True
            pool.shutdown(wait=False, cancel_futures=True)
            for session in running.copy():
                session.close()
