"""numba kernels of `graphcf.ops.pair_products`."""

import numba
import numpy as np

from graphcf.ops.cpu.common import FAST_SUMS, Csr, compute_dot


@numba.njit(cache=True, parallel=True, fastmath=FAST_SUMS)
def multiply_pairs(pattern: Csr, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the result of `compute_pair_products`."""
    indptr, indices, _ = pattern
    products = np.empty(len(indices), np.float32)
    for row in numba.prange(len(left)):
        for offset in range(indptr[row], indptr[row + 1]):
            products[offset] = compute_dot(left[row], right[indices[offset]])
    return products


@numba.njit(cache=True, nogil=True, fastmath=FAST_SUMS)
def multiply_candidates(candidates: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the result of `compute_candidate_products`."""
    products = np.empty(candidates.shape, np.float32)
    for row in range(len(candidates)):
        for column, item in enumerate(candidates[row]):
            products[row, column] = compute_dot(left[row], right[item])
    return products
