"""Run kernels that release the GIL on a thread pool."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from graphcf.runtime.threads import get_thread_count

AdvanceProgress = Callable[[float], None]


def run_in_chunks(
    process_chunk: Callable[[slice], None],
    row_count: int,
    chunk_size: int,
    advance_progress: AdvanceProgress,
) -> None:
    """Call `process_chunk` on each slice of `chunk_size` rows, in parallel.

    `advance_progress` receives the fraction of `row_count` that each finished chunk holds.
    """

    def run_chunk(start: int) -> None:
        stop = min(start + chunk_size, row_count)
        process_chunk(slice(start, stop))
        advance_progress((stop - start) / row_count)

    with ThreadPoolExecutor(get_thread_count()) as pool:
        list(pool.map(run_chunk, range(0, row_count, chunk_size)))
