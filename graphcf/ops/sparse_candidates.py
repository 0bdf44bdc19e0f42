"""Inner products between the sparse rows of a history's items and those of its candidates."""

import numpy as np
from scipy.sparse import csr_array

from graphcf.data.histories import Histories
from graphcf.ops.cpu.common import get_csr_arrays
from graphcf.ops.cpu.sparse_candidates import multiply_row_sums


def sum_row_products(
    matrix: csr_array, histories: Histories, weights: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """Return Σ weights[e] · (matrix[item of e] · matrix[candidate]) over each history's entries e.

    Args:
        matrix: Items × features.
        weights: Of shape `(entry_count, weight_count)`.
        candidates: Item indices of shape `(history_count, candidate_count)`. The result for the
            padding value -1 is unspecified.

    Returns:
        float32 of shape `(history_count, candidate_count, weight_count)`.
    """
    return multiply_row_sums(
        get_csr_arrays(matrix),
        matrix.shape[1],
        histories.indptr.astype(np.int64),
        histories.items.astype(np.int32, copy=False),
        np.ascontiguousarray(weights, np.float32),
        np.maximum(candidates, 0, dtype=np.int32),
    )
