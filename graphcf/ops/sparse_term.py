"""Evaluating a `SparseTerm`, the part of a score that comes from sparse item-item matrices.

Both functions run on the calling thread and release the GIL. No torch here.
"""

import numpy as np

from graphcf.ops.cpu.sparse_term import add_entries, compute_term_block, gather_entries
from graphcf.ops.topk_types import SparseTerm

_BLOCK_ROWS = 256


def add_sparse_term(scores: np.ndarray, term: SparseTerm) -> np.ndarray:
    """Add `term` in place to float32 `scores` of rows × columns, and return them."""
    add_entries(compute_term_block(term, slice(0, len(scores)), scores.shape[1]), scores)
    return scores


def compute_term_entries(term: SparseTerm, columns: np.ndarray, column_count: int) -> np.ndarray:
    """Return `term` at `columns`, which has a row of non-negative indices for each of its rows."""
    entries = np.empty(columns.shape, np.float32)
    for start in range(0, len(columns), _BLOCK_ROWS):
        rows = slice(start, min(start + _BLOCK_ROWS, len(columns)))
        block = compute_term_block(term, rows, column_count)
        gather_entries(block, columns[rows].astype(np.int64), entries[rows])
    return entries
