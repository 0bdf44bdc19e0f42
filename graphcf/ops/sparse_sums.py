"""The product of two sparse matrices, added to dense scores or ranked."""

import numpy as np
from scipy.sparse import csr_array

from graphcf.ops.cpu.common import get_csr_arrays
from graphcf.ops.cpu.sparse_rows import add_product_rows, push_product_rows
from graphcf.ops.cpu.topk import HeapBlock, rank_row_blocks
from graphcf.ops.topk_types import TopK, TopKRequest

_BLOCK_ROWS = 256


def add_sparse_product(output: np.ndarray, left: csr_array, right: csr_array) -> np.ndarray:
    """Add `left @ right` to the float32 `output` in place, and return `output`."""
    # The kernel does not check its indices.
    if left.shape[1] != right.shape[0] or output.shape != (left.shape[0], right.shape[1]):
        raise ValueError(
            f"Shape mismatch: left.shape={left.shape}, right.shape={right.shape}, "
            f"output.shape={output.shape}; expected (m, k), (k, n) and (m, n)."
        )
    add_product_rows(output, 0, get_csr_arrays(left), get_csr_arrays(right))
    return output


def select_top_sparse_products(left: csr_array, right: csr_array, request: TopKRequest) -> TopK:
    """Return `select_top_k` of `left @ right`, computed one row at a time to stay in cache."""
    left_arrays = get_csr_arrays(left)
    right_arrays = get_csr_arrays(right)

    def fill_heaps(rows: slice, block: HeapBlock) -> bool:
        return push_product_rows(rows.start, left_arrays, right_arrays, block)

    return rank_row_blocks(fill_heaps, request, _BLOCK_ROWS)
