"""What one request may ask for, and how much a replica takes on at once."""

import contextlib
import math
from collections.abc import Iterator

from opforge.errors import InputError, OpforgeError
from opforge.models.inputs import Query

MAX_BODY_BYTES = 256 << 20
MAX_JSON_BYTES = 64 << 20
MAX_JSON_VALUES = 1 << 22
MAX_INPUT_VALUES = MAX_BODY_BYTES // 4
MAX_GRID_CELLS = 1 << 22
MAX_BATCH = 4096
MAX_STEPS = 10_000
MAX_ANSWER_CELLS = 1 << 24
MOST_REQUESTS = 128
MOST_BODY_BYTES = 4 * MAX_BODY_BYTES
MOST_ANSWER_CELLS = 2 * MAX_ANSWER_CELLS


class TooLargeError(InputError):
    pass


class UnavailableError(OpforgeError):
    """The same request may succeed later."""


def check_limit(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise TooLargeError(f"{what} is {amount:,}; the limit is {limit:,}.")


def checked_cells(query: Query, steps: int | None) -> int:
    """The work that a query asks for."""
    points = max(math.prod(query.grid), 0 if query.points is None else query.points.shape[1])
    check_limit("The number of grid points", points, MAX_GRID_CELLS)
    check_limit("The batch size", query.batch, MAX_BATCH)
    check_limit("The number of steps", steps or 1, MAX_STEPS)
    check_limit("Batch × steps × grid points", cells := query.batch * (steps or 1) * points, MAX_ANSWER_CELLS)
    return cells


class Capacity:
    """Refuses what does not fit, so that no queue grows. For one event loop."""

    def __init__(self, total: int) -> None:
        self.total, self.used = total, 0

    @contextlib.contextmanager
    def hold(self, amount: int) -> Iterator[None]:
        if self.used + amount > self.total:
            raise UnavailableError("The server is overloaded. Try again shortly.")
        self.used += amount
        try:
            yield
        finally:
            self.used -= amount
