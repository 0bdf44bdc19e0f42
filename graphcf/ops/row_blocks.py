"""Running a function over blocks of rows, on a thread pool."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from graphcf.runtime.threads import get_thread_count, use_single_threaded_blas


def run_row_blocks(process: Callable[[slice], None], row_count: int, block_size: int) -> None:
    """Call `process` with each slice of at most `block_size` of `row_count` rows.

    A single block runs on the calling thread, without the cost of a pool.
    """
    starts = range(0, row_count, block_size)
    blocks = [slice(start, min(start + block_size, row_count)) for start in starts]
    if len(blocks) == 1:
        process(blocks[0])
    elif blocks:
        with use_single_threaded_blas(), ThreadPoolExecutor(get_thread_count()) as pool:
            list(pool.map(process, blocks))
