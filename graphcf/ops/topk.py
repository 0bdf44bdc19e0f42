"""The k best columns of each row of a score matrix that is computed in blocks of rows."""

from collections.abc import Callable

import numpy as np

from graphcf.ops.cpu.topk import HeapBlock, push_rows, rank_row_blocks
from graphcf.ops.topk_types import TopK, TopKRequest

__all__ = ["TopK", "TopKRequest", "select_top_k"]

_BLOCK_SCORES = 2**21  # a block of this many float32 scores stays in cache
_MIN_BLOCK_ROWS = 64  # a matrix product with fewer rows is inefficient


def select_top_k(compute_scores: Callable[[slice], np.ndarray], request: TopKRequest) -> TopK:
    """Return each row's `request.k` best columns and their scores.

    Args:
        compute_scores: Returns a new array with the scores of a slice of the rows. It may be
            called from several threads at once.

    Raises:
        TrainingError: A score is NaN.
    """

    def fill_heaps(rows: slice, block: HeapBlock) -> bool:
        return push_rows(np.ascontiguousarray(compute_scores(rows), np.float32), block)

    block_rows = max(_MIN_BLOCK_ROWS, _BLOCK_SCORES // len(request.allowed))
    return rank_row_blocks(fill_heaps, request, block_rows)
