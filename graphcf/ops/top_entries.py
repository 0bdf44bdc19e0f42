"""The k largest stored entries in rows of a sparse matrix."""

import numpy as np
from scipy.sparse import csr_array

from graphcf.ops.cpu.common import get_csr_arrays
from graphcf.ops.cpu.sparse_rows import push_entries
from graphcf.ops.cpu.topk import HeapBlock, rank_row_blocks
from graphcf.ops.topk_types import TopK, TopKRequest

_BLOCK_ROWS = 1024


def select_top_entries(matrix: csr_array, rows: np.ndarray, request: TopKRequest) -> TopK:
    """Return `select_top_k` of `matrix[rows]`, in which an absent entry is -inf."""
    arrays = get_csr_arrays(matrix)
    rows = rows.astype(np.int64)

    def fill_heaps(block_rows: slice, block: HeapBlock) -> bool:
        return push_entries(arrays, rows[block_rows], block)

    return rank_row_blocks(fill_heaps, request, _BLOCK_ROWS)
