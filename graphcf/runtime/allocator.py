"""Keeping a step's temporary arrays mapped from one step to the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Parameters of mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


@contextmanager
def reuse_freed_memory() -> Iterator[None]:
    """Stop glibc from unmapping large freed blocks, which each step would page-fault in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL("libc.so.6")
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)
