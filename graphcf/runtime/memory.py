"""Rejecting an operation that cannot fit in memory, before it starts."""

from functools import cache
from pathlib import Path

import psutil

from graphcf.errors import ResourceError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@cache
def get_memory_limit() -> int:
    """Return the machine's memory in bytes, or the container's limit if that is lower."""
    total_bytes = psutil.virtual_memory().total
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return min(total_bytes, int(limit)) if limit.isdigit() else total_bytes


def require_memory(required_bytes: float, operation: str, hint: str) -> None:
    """Raise `ResourceError` with the estimate and `hint` if `operation` cannot fit in memory."""
    limit = get_memory_limit()
    if required_bytes > limit:
        raise ResourceError(
            f"{operation} needs about {required_bytes / 1e9:,.1f} GB of memory and this machine "
            f"has {limit / 1e9:,.1f} GB. {hint}"
        )
