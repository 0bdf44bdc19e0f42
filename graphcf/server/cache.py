"""Encoded responses by request, within a memory limit."""

from collections import OrderedDict

from starlette.types import Scope

MAX_CACHE_BYTES = 2**26
_ENTRY_OVERHEAD_BYTES = 300

# A request's path and query string.
CacheKey = tuple[str, bytes]


def get_cache_key(scope: Scope) -> CacheKey:
    """Return the key of the request `scope`."""
    return scope["path"], scope["query_string"]


class ResponseCache:
    """When it is full, the oldest response is evicted."""

    def __init__(self, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._max_bytes = max_bytes
        self._used_bytes = 0
        self._bodies: OrderedDict[CacheKey, bytes] = OrderedDict()

    def get_body(self, key: CacheKey) -> bytes | None:
        """Return the response to the request `key`, or None."""
        return self._bodies.get(key)

    def add_body(self, key: CacheKey, body: bytes) -> None:
        """Store `body` as the response to the request `key`, unless there is one."""
        if key not in self._bodies:
            self._bodies[key] = body
            self._used_bytes += _count_bytes(key, body)
        while self._used_bytes > self._max_bytes:
            self._used_bytes -= _count_bytes(*self._bodies.popitem(last=False))

    def clear(self) -> None:
        """Remove every response."""
        self._bodies.clear()
        self._used_bytes = 0


def _count_bytes(key: CacheKey, body: bytes) -> int:
    return len(key[1]) + len(body) + _ENTRY_OVERHEAD_BYTES
