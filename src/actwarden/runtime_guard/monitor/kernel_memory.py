"""The memory that the kernel spends on a worker, which its address-space limit does not count."""

from collections.abc import Callable

from actwarden.runtime_guard.kernel import holdings
from actwarden.runtime_guard.kernel.processes import Snapshot

# Each takes about 200 bytes. The host does not learn when a watch is removed.
MAX_WATCHES = 100_000
MAX_LOCKS = 10_000
# Memory that is in use needs a 512th of its size in page tables; scattered pages need twice theirs.
_PAGE_TABLE_SHARE, _LEAST_PAGE_TABLE_BYTES = 64, 8 * 2**20
_CPU_SECONDS_BETWEEN_LOCK_COUNTS = 1.0


class KernelMemory:
    """The bounds on that memory for one worker, and for the checkpoints that take its place."""

    def __init__(self, budget: int, at_start: Snapshot) -> None:
        allowance = _LEAST_PAGE_TABLE_BYTES + budget // _PAGE_TABLE_SHARE
        self._max_page_table_bytes = at_start.page_table_bytes + allowance
        self.max_shared_bytes = budget + at_start.peak_resident_bytes
        """What the worker and its children may hold together."""
        self._watches = 0
        self._locks_counted_at = 0.0

    def admit_watch(self) -> bool:
        """Whether the worker may add one more descriptor to an epoll set."""
        self._watches += 1
        return self._watches <= MAX_WATCHES

    def has_too_many_page_tables(self, now: Snapshot) -> bool:
        return now.page_table_bytes > self._max_page_table_bytes

    def has_too_many_locks(self, pids: Callable[[], list[int]], cpu_seconds: float) -> bool:
        """Counting is slow, and so is taking locks."""
        # A checkpoint's clock starts again at zero.
        if 0 <= cpu_seconds - self._locks_counted_at < _CPU_SECONDS_BETWEEN_LOCK_COUNTS:
            return False
        self._locks_counted_at = cpu_seconds
        return holdings.has_more_locks_than(pids(), MAX_LOCKS)
