"""Selected entries of the product of two dense matrices (SDDMM). No torch here."""

import numpy as np
from scipy.sparse import csr_array

from graphcf.ops.cpu.common import get_csr_arrays
from graphcf.ops.cpu.pair_products import multiply_candidates, multiply_pairs


def compute_pair_products(pattern: csr_array, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left[row] · right[column]` for each entry of `pattern`, of shape `(nnz,)`.

    `left` and `right` are float32, of shapes `(row_count, dim)` and `(column_count, dim)`.
    """
    return multiply_pairs(get_csr_arrays(pattern), left, right)


def compute_candidate_products(
    candidates: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Return `left[row] · right[candidates[row, column]]`, of the shape of `candidates`.

    Unlike `compute_pair_products`, it runs on the calling thread and releases the GIL.
    """
    return multiply_candidates(candidates.astype(np.uint32), left, right)
