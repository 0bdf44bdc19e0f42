"""One thread count for torch, numba, faiss, BLAS and the project's thread pools."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache

import psutil
from threadpoolctl import ThreadpoolController, threadpool_limits

_configured_count: int | None = None


def get_usable_cpus() -> list[int]:
    """Return the indices of the logical CPUs on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def count_physical_cores() -> int:
    """Return the number of the machine's physical cores."""
    return psutil.cpu_count(logical=False) or len(get_usable_cpus())


def get_thread_count(requested: int | None = None) -> int:
    """Return `requested`, else the run's `threads`, else OMP_NUM_THREADS, else the physical cores.

    The result is at most the number of usable CPUs.
    """
    variable = os.environ.get("OMP_NUM_THREADS", "")
    environment_count = int(variable) if variable.isdigit() else 0
    count = requested or _configured_count or environment_count or count_physical_cores()
    return min(count, len(get_usable_cpus()))


def count_parallel_jobs(threads: int | None) -> int:
    """Return how many jobs of `threads` threads fit on the usable cores; at least 1."""
    core_count = min(count_physical_cores(), len(get_usable_cpus()))
    return max(1, core_count // get_thread_count(threads))


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Limit every loaded library to `count` threads, and restore the caller's settings after."""
    import numba

    global _configured_count
    torch = sys.modules.get("torch")
    previous_torch_count = torch.get_num_threads() if torch else 0
    # This starts numba's pool, which resets torch's count, so torch is set last.
    previous_numba_count = numba.get_num_threads()
    previous_count = _configured_count
    _configured_count = count
    try:
        with threadpool_limits(get_thread_count()):
            max_numba_count = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
            numba.set_num_threads(min(get_thread_count(), max_numba_count))
            if torch:
                torch.set_num_threads(get_thread_count())
            yield
    finally:
        _configured_count = previous_count
        numba.set_num_threads(previous_numba_count)
        if torch:
            torch.set_num_threads(previous_torch_count)


def use_single_threaded_blas() -> AbstractContextManager:
    """Limit BLAS to one thread, for a pool in which each worker multiplies its own block."""
    return _get_thread_controller(len(sys.modules)).limit(limits=1, user_api="blas")


@lru_cache(maxsize=1)
def _get_thread_controller(module_count: int) -> ThreadpoolController:
    """Scanning the loaded libraries takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()
