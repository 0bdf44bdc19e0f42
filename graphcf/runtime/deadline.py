"""A deadline for training, which covers every fit that starts inside its context."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)


@contextmanager
def use_deadline(seconds: float) -> Iterator[None]:
    """Set a deadline `seconds` from now. An earlier deadline of an outer context still holds."""
    token = _deadline.set(min(_deadline.get(), time.perf_counter() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def get_remaining_seconds() -> float:
    """Return the seconds until the deadline: negative after it, and infinite without one."""
    return _deadline.get() - time.perf_counter()
