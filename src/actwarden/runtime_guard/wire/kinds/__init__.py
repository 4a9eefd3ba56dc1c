"""The values beyond Python's plain ones that cross as what they are.

Each kind has a reducer, which takes a value apart into simpler ones, and a builder. A builder gets
whatever a worker chose to send, so it checks each part, and charges for memory before using it.
"""

from functools import lru_cache

from actwarden.runtime_guard.wire.kinds import arrays, images, records, standard, tables
from actwarden.runtime_guard.wire.kinds.registry import BUILDERS, REDUCERS, Reducer

__all__ = ["BUILDERS", "arrays", "images", "records", "reducer_for", "standard", "tables"]


@lru_cache(maxsize=1024)
def reducer_for(kind: type) -> Reducer | None:
    """By the names of its classes, so that no library is imported to find out."""
    if records.is_record_class(kind):
        return records.reduce
    names = (f"{str(each.__module__).partition('.')[0]}.{each.__name__}" for each in kind.__mro__)
    return next(filter(None, map(REDUCERS.get, names)), None)
