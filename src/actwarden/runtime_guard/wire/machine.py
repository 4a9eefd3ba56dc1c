"""What a model is told of the machine that runs its actions."""

import msgspec


class Machine(msgspec.Struct, frozen=True):
    """A runner may have said it, so its texts are anybody's."""

    python: tuple[int, int]
