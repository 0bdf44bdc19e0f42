"""File locks that keep the concurrent jobs of a sweep within the machine's cores."""

import platform
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from graphcf.runtime.threads import count_physical_cores, get_usable_cpus
from graphcf.sweeps.names import compute_digest

_POLL_SECONDS = 0.1


@contextmanager
def reserve_cores(scratch_directory: Path, core_count: int) -> Iterator[None]:
    """Wait until `core_count` of this process's usable cores are free of the sweep's other jobs.

    Some launchers start every job at once. Jobs with disjoint CPU affinities, as under Slurm,
    never wait.
    """
    host = platform.node()
    cores = get_usable_cpus()[: max(core_count, count_physical_cores())]
    unheld_locks = [FileLock(scratch_directory / f"{host}-{core}.lock") for core in cores]
    with ExitStack() as held_locks:
        # One job acquires at a time: two jobs that each held half of their locks would deadlock.
        with FileLock(scratch_directory / f"{host}-queue-{compute_digest(str(cores))}.lock"):
            while len(cores) - len(unheld_locks) < core_count:
                for lock in unheld_locks:
                    with suppress(Timeout):
                        held_locks.enter_context(lock.acquire(timeout=0))
                        unheld_locks.remove(lock)
                        break
                else:
                    time.sleep(_POLL_SECONDS)
        yield
